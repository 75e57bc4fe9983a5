package release

import (
	"time"

	"github.com/edgectl/edgectl/fleet"
)

// What shells and bots say to the relay is JSON, in which unknown fields are
// skipped. A shell may be of any age, so no field may change its meaning.
const (
	// SyncPath takes a shell's Report, and answers with Desired.
	SyncPath = "/v1/shell"
	// Scope is what the files of releases and plugins are uploaded for, and fetched for.
	Scope = "plugins"
	// DeltasPath, with a digest and ?from=DIGEST, answers with the fleet.Content of the delta between them.
	DeltasPath = "/v1/release-deltas/"
	// FilesPath, with a digest, is a file as zstd, for version 0.1.0. With ?from=DIGEST it is a delta, and &offset=N resumes either.
	FilesPath = "/v1/release-files/"

	// UpgradeDocument changes when a bot's Desired does. Its status is Readiness.
	UpgradeDocument = "upgrade"
	// PluginsDocument is Plugins, and its status a list of PluginStatus.
	PluginsDocument = "plugins"
)

// Order tells a shell to move to a release.
type Order struct {
	// Rollout names the attempt. A shell that has given up on one does not try it again.
	Rollout   string        `json:"rollout"`
	Release   fleet.Signed  `json:"release"`
	Probation time.Duration `json:"probation"`
	// Check is true if the relay has a say in whether probation is passed.
	Check bool `json:"check,omitempty"`
}

// Desired is what the relay wants of a shell.
type Desired struct {
	Rotations []fleet.Signed `json:"rotations,omitempty"`
	Order     *Order         `json:"order,omitempty"`
	// Checking and CheckFailed answer a report of fleet.UpgradeChecking. With neither, it has passed.
	Checking    bool   `json:"checking,omitempty"`
	CheckFailed string `json:"check_failed,omitempty"`
}

// Report is how a shell is getting on with the last order that it took.
type Report struct {
	Format  int                `json:"format"`
	Rollout string             `json:"rollout,omitempty"`
	State   fleet.UpgradeState `json:"state,omitempty"`
	Detail  string             `json:"detail,omitempty"`
	Fetched int64              `json:"fetched,omitempty"`
	Delta   bool               `json:"delta,omitempty"`
	// Warnings are what the shell has found damaged. Its bot may be too old, or too broken, to pass them on.
	Warnings []string `json:"warnings,omitempty"`
}

// Readiness is a bot's word on whether it could be upgraded now.
type Readiness struct {
	Shell bool `json:"shell"`
	// Hold is why its owner does not allow it.
	Hold string `json:"hold,omitempty"`
}

// Plugins are all the pushed plugins that a bot should have.
type Plugins struct {
	Rotations []fleet.Signed `json:"rotations,omitempty"`
	Plugins   []fleet.Signed `json:"plugins,omitempty"`
}

// PluginStatus is what a bot has made of one of them.
type PluginStatus struct {
	Name     string            `json:"name"`
	Revision string            `json:"revision"`
	State    fleet.PluginState `json:"state"`
	Detail   string            `json:"detail,omitempty"`
}
