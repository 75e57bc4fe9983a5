package pushed

import (
	"maps"
	"path/filepath"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/digest"
	"github.com/edgectl/edgectl/internal/disk"
	"github.com/edgectl/edgectl/internal/managed"
)

const (
	recordFile   = "managed-policy.json"
	recordFormat = 1
)

// push names one signed policy.
type push struct {
	Fleet  string `json:"fleet"`
	Name   string `json:"name"`
	Serial int    `json:"serial"`
}

func (k *keeper) pushOf(name string, serial int) push { return push{k.fleet.Short(), name, serial} }

// group names the pushes whose serials are compared.
func (p push) group() string { return p.Fleet + "/" + p.Name }

func (p push) outcome(state fleet.UpgradeState, detail string) managed.Outcome {
	return managed.Outcome{Name: p.Name, Serial: p.Serial, State: state, Detail: detail}
}

// record is what the bot keeps on disk of the pushes that it has had.
type record struct {
	Format int `json:"format"`
	// Serials has, for each group, the highest that was applied or undone. It outlasts a change of `managed`.
	Serials map[string]int `json:"serials,omitempty"`
	Applied applied        `json:"applied,omitzero"`
	Undone  undone         `json:"undone,omitzero"`
	// Trial is stored before bot.yaml is replaced, and removed once that file is settled.
	Trial *trial `json:"trial,omitempty"`
}

type applied struct {
	push
	// Digest is that of the bot.yaml that was written.
	Digest string `json:"digest"`
}

type undone struct {
	push
	Reason string `json:"reason"`
}

// trial is a push under which the bot has yet to link.
type trial struct {
	applied
	Before    []byte        `json:"before"`
	Probation time.Duration `json:"probation"`
	// Starts counts those of the bot since the trial began.
	Starts int `json:"starts,omitempty"`
}

func digestOf(text []byte) string { return digest.Short(text) }

func (k *keeper) load() {
	stored, damage := disk.ReadTwice[record](filepath.Join(k.Dir, recordFile), recordFormat)
	if stored != nil {
		k.record = *stored
	} else if damage != nil {
		k.Warn("policy record", "it has lost its record of pushed policies, so until the next push it cannot tell an older one: "+damage.Error())
	}
}

// change stores what edit makes of a copy of the record. If that fails, the record is as it was.
func (k *keeper) change(edit func(*record)) error {
	next := k.record
	next.Format = recordFormat
	next.Serials = map[string]int{}
	maps.Copy(next.Serials, k.record.Serials)
	edit(&next)
	if err := disk.WriteTwice(filepath.Join(k.Dir, recordFile), &next); err != nil {
		return err
	}
	k.Warn("policy record", "")
	k.mu.Lock()
	defer k.mu.Unlock()
	k.record = next
	return nil
}
