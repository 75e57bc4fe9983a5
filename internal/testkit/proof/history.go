// Package proof owns the fault run: a fleet of real processes works while they are killed,
// paused, cut off, and denied disk, power and the right time, and a checker then holds what happened
// against each guarantee. The history and the checker are here, and the tests are the run. See docs/testing.md.
package proof

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/edgectl/edgectl/fleet"
)

// Kind is what an event tells of.
type Kind string

// What the operator did with a run, and heard of it.
const (
	Sent       Kind = "sent"       // Action is about to go to Bots
	Accepted   Kind = "accepted"   // the relay acknowledged it as Run
	Told       Kind = "told"       // Bot's result was Status, with the output Detail
	Unanswered Kind = "unanswered" // the client gave up, so it may or may not have been accepted
)

// What an action wrote as it ran on Bot. This is the truth that statuses are held to.
const (
	Began Kind = "began"
	Ended Kind = "ended" // Status is ok, failed, or cancelled if it was stopped
)

// What else the fleet was given to do.
const (
	Wrote    Kind = "wrote"    // Count records of Source from First were acknowledged, at Seq if the answer said
	Repeated Kind = "repeated" // they were sent again with their key, and acknowledged at Seq
	JobDone  Kind = "job-done"
	Upgraded Kind = "upgraded"
)

// What was done to the machine called Source, and what came of it. Detail says more.
const (
	Fault    Kind = "fault"
	Healed   Kind = "healed"
	Takeover Kind = "takeover"
	ClockSet Kind = "clock"   // Detail is how far ahead its clock now is
	Exited   Kind = "exited"  // a process ended unasked
	Stalled  Kind = "stalled" // the run gave up waiting
)

// The steps of a restore. Each is written before the step is taken.
const (
	BackingUp Kind = "backing-up"
	Restoring Kind = "restoring" // the old relay is dead
	Resuming  Kind = "resuming"
	LetIn     Kind = "let-in" // the relay served Source, which was revoked after the backup
)

// The actions of the run's bots.
const (
	ActionOnce       = "once"
	ActionIdempotent = "again"
	ActionEcho       = "echo"  // read-only
	ActionUsage      = "usage" // read-only; its output is a Usage
	ActionLeak       = "leak"  // takes a Usage and holds on to that much
)

// HistoryVariable tells a bot where the history is.
const HistoryVariable = "EDGECTL_PROOF_HISTORY"

// Task is the arguments of once, again and echo, which answer with the tag.
type Task struct {
	Tag  string        `json:"tag"`
	Take time.Duration `json:"take,omitempty"`
	Fail bool          `json:"fail,omitempty"`
}

// Event is one line of the history.
type Event struct {
	// At is for people. The checker goes by the order of the lines, and so trusts no clock.
	At   time.Time `json:"at"`
	Kind Kind      `json:"kind"`
	// Tag names one wish of the operator's, however often it is sent.
	Tag    string       `json:"tag,omitempty"`
	Action string       `json:"action,omitempty"`
	Run    fleet.RunID  `json:"run,omitzero"`
	Bots   []string     `json:"bots,omitempty"`
	Bot    string       `json:"bot,omitempty"`
	Status fleet.Status `json:"status,omitempty"`
	// Life tells one process of a bot from the next.
	Life   string `json:"life,omitempty"`
	Source string `json:"source,omitempty"`
	First  int    `json:"first,omitempty"`
	Count  int    `json:"count,omitempty"`
	Seq    uint64 `json:"seq,omitempty"`
	Detail string `json:"detail,omitempty"`
}

// History is one file to which the operator and every bot append. Each event is one
// write, so the order of its lines is the order in which things happened.
type History struct{ file *os.File }

// OpenHistory opens the file, or makes it.
func OpenHistory(path string) (*History, error) {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	return &History{file}, err
}

// Add appends an event. It panics if it cannot, since a history with a hole proves nothing.
func (h *History) Add(e Event) {
	e.At = time.Now()
	if err := json.NewEncoder(h.file).Encode(e); err != nil {
		panic(fmt.Errorf("write the history: %w", err))
	}
}

// ReadHistory returns the events of a file.
func ReadHistory(path string) (events []Event, err error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	for lines := json.NewDecoder(file); ; {
		var e Event
		if err := lines.Decode(&e); errors.Is(err, io.EOF) {
			return events, nil
		} else if err != nil {
			return nil, fmt.Errorf("line %d of %s: %w", len(events)+1, path, err)
		}
		events = append(events, e)
	}
}
