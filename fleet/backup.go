package fleet

import "time"

// The events of a backup, which holds the fleet's secrets, and of a relay that goes on from one.
const (
	EventBackupTaken   = "relay.backup"
	EventRelayRestored = "relay.restored"
)

// Backup is what a backup says of itself.
type Backup struct {
	// Taken is when it was begun. It holds all that the relay had acknowledged by then.
	Taken time.Time `json:"taken"`
	By    string    `json:"by"`
	// Version is the relay's, and CA the fingerprint of the fleet's authority.
	Version string `json:"version"`
	CA      string `json:"ca"`
	// Addresses are where bots dialled the relay.
	Addresses []string `json:"addresses"`
	// Lake is where the lake was, if there was one. Its files are not in the backup.
	Lake string `json:"lake,omitempty"`
}

// Restored is what a restore did.
type Restored struct {
	Backup Backup `json:"backup"`
	Recovered
}

// Recovered is what a restore or a repair did about all that may have happened without the store's knowing.
type Recovered struct {
	// Context names the admin's context that was made, which is the only one that the relay serves until it is resumed.
	Context string `json:"context,omitempty"`
	// Runs and Jobs now have the status unknown, and Rollouts are paused.
	Runs     []string `json:"held_runs"`
	Jobs     []string `json:"held_jobs"`
	Rollouts []string `json:"held_rollouts"`
	// Tokens counts the tokens and invites that were revoked.
	Tokens int `json:"void_tokens"`
}
