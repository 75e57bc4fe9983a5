// Package schedule owns the entries of `schedules:` and `facts:` in the fleet file, what relay
// and bot say to each other of them, and the reckoning of when a schedule is due.
package schedule

import (
	"encoding/json"
	"time"

	"github.com/edgectl/edgectl/fleet"
)

// Document carries a bot's Slice, and its status is a Status for each schedule, by name.
const Document = "schedules"

const (
	// MaxSplay bounds a schedule's splay.
	MaxSplay = 7 * 24 * time.Hour
	// DefaultEvery is how often a fact is gathered.
	DefaultEvery = time.Hour
	// LeastEvery bounds that, since each change of a fact costs the relay a write.
	LeastEvery = time.Second
)

// Slice is a bot's schedules and facts. They are decoded one by one, so that an older bot refuses only those that it does not understand.
type Slice struct {
	Schedules map[string]json.RawMessage `json:"schedules,omitempty"`
	Facts     map[string]json.RawMessage `json:"facts,omitempty"`
}

// Call is an action with its arguments.
type Call struct {
	Do      string                     `json:"do"`
	Args    map[string]json.RawMessage `json:"args,omitempty"`
	Timeout time.Duration              `json:"timeout,omitempty"`
}

// Spec is a schedule's entry in the fleet file.
type Spec struct {
	Cron string `json:"cron"`
	// Timezone is the bot's own if it is empty.
	Timezone string        `json:"timezone,omitempty"`
	Splay    time.Duration `json:"splay,omitempty"`
	// CatchUp, if set, is how late a run may still start.
	CatchUp time.Duration `json:"catch_up,omitempty"`
	Call
}

// Fact is a fact's entry in the fleet file.
type Fact struct {
	Every time.Duration `json:"every,omitempty"`
	Call
}

// Status is what a bot says of one schedule.
type Status struct {
	// Spec is the short digest of the entry that the bot has.
	Spec   string              `json:"spec"`
	State  fleet.ScheduleState `json:"state"`
	Next   *time.Time          `json:"next,omitempty"`
	Last   *fleet.ScheduledRun `json:"last,omitempty"`
	Missed int                 `json:"missed,omitempty"`
	Error  string              `json:"error,omitempty"`
}
