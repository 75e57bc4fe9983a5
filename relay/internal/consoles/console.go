package consoles

import (
	"context"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/await"
)

// row is what is stored of a console.
type row struct {
	fleet.Console
	// Setting is the operator's terminal at the start.
	Setting fleet.Terminal `json:"setting"`
	// Recorded is the offset before which its output is on disk, in entries of the recordings from First to Last.
	Recorded uint64 `json:"recorded"`
	First    uint64 `json:"first"`
	Last     uint64 `json:"last"`
	// RecordedAtEnd is what Recorded was when it ended.
	RecordedAtEnd uint64 `json:"recorded_at_end"`
	// Settled means that no more will be recorded.
	Settled bool `json:"settled"`
}

// console is one console, open or over. It has at most one pipe to its bot at a time.
type console struct {
	service *Service
	// changed is raised when the row changes, and when a turn ends.
	changed await.Signal
	// saving is held across each write to the store, and guards revision.
	saving   sync.Mutex
	revision uint64
	// reached is set when the bot answers, and endTold once the follower has begun to tell it of the console's end.
	reached, endTold atomic.Bool

	mu  sync.Mutex
	row row
	// turn is the present use of the bot's pipe, or nil. queued counts the operator's requests that wait for it to end.
	turn   *turn
	queued int
	// hasBeenAttached is false until the attaching that follows the start.
	hasBeenAttached bool
	// holder names the process that last took the console over. After a start of the relay only the bot knows that.
	holder string
}

type turn struct {
	attended bool
	end      func()
}

func newConsole(s *Service, stored row, revision uint64) *console {
	return &console{service: s, row: stored, revision: revision, hasBeenAttached: revision != 0}
}

func (c *console) snapshot() row {
	c.mu.Lock()
	defer c.mu.Unlock()
	r := c.row
	r.Attached = c.turn != nil && c.turn.attended && r.Ended == nil
	return r
}

// firstEntry waits for a write that is under way, which may be of the first.
func (c *console) firstEntry() uint64 {
	c.saving.Lock()
	defer c.saving.Unlock()
	return c.snapshot().First
}

// change stores the row as edit leaves it. If that ends the console, the audit log is told who did.
func (c *console) change(by string, edit func(*row) error) error {
	c.saving.Lock()
	defer c.saving.Unlock()
	next := c.snapshot()
	next.Attached = false
	wasOpen := next.Ended == nil
	if err := edit(&next); err != nil {
		return err
	}
	revision, err := c.service.table.Put(next.ID, &next, c.revision)
	if err != nil {
		return err
	}
	if wasOpen && next.Ended != nil {
		c.service.Events.Note(endedEvent(&next, by))
	}
	c.mu.Lock()
	c.row, c.revision = next, revision
	c.mu.Unlock()
	if next.Settled {
		c.service.markSettled(c)
	}
	c.changed.Raise()
	return nil
}

func (c *console) deleteRow() error {
	c.saving.Lock()
	defer c.saving.Unlock()
	if c.revision == 0 {
		return nil
	}
	err := c.service.table.Delete(c.revision)
	c.revision = 0
	return err
}

func (r *row) event(kind, by, detail string) fleet.Event {
	return fleet.Event{Type: kind, By: by, Bot: r.Bot, Action: fleet.ConsoleAction, Detail: r.ID + detail}
}

func endedEvent(r *row, by string) fleet.Event {
	if r.Reason != "" || r.ExitCode == nil {
		event := r.event(fleet.EventConsoleEnded, by, ": "+r.Reason)
		event.Statuses = []fleet.Status{fleet.Interrupted}
		return event
	}
	return r.event(fleet.EventConsoleEnded, by, fmt.Sprintf(": exit code %d", *r.ExitCode))
}

// markEnded leaves the first time and reason as they are.
func (r *row) markEnded(reason string) {
	if r.Ended == nil {
		r.Ended = new(time.Now().UTC())
		r.RecordedAtEnd = r.Recorded
		r.Reason = reasonOf(reason)
	}
}

const maxReason = 500

// reasonOf makes a text, which may be a bot's, fit for a list.
func reasonOf(text string) string { return fleet.PrintableLine(fleet.Clip(text, maxReason)) }

// end cuts the operator off at once. The console's follower then tells the bot, as soon as that can be reached.
func (c *console) end(reason, by string) error {
	err := c.change(by, func(r *row) error {
		r.markEnded(reason)
		return nil
	})
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.turn != nil {
		c.turn.end()
	}
	return err
}

// abandon settles a console whose last output the bot cannot give.
func (c *console) abandon(reason string) error {
	return c.change(c.snapshot().By, func(r *row) error {
		r.markEnded(reason)
		r.Settled = true
		return nil
	})
}

// over is the problem of one who would attach to a console that has ended.
func (r *row) over() error {
	if r.Reason == "" {
		return fleet.Problemf(http.StatusGone, "the console %s has ended", r.ID).WithHint("`edgectl consoles play %s` shows it", r.ID)
	}
	return fleet.Problemf(http.StatusGone, "the console was ended: %s", r.Reason)
}

// takeTurn waits until the bot's pipe is free. An operator ends the turn of whoever has it, and the follower waits for that.
// The context that it returns ends with the turn.
func (c *console) takeTurn(ctx context.Context, attended bool) (turnCtx context.Context, release func(), err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if attended {
		c.queued++
		defer c.changed.Raise()
		defer func() { c.queued-- }()
	}
	for c.turn != nil || !attended && c.queued > 0 {
		if attended {
			c.turn.end()
		}
		changed := c.changed.Next()
		c.mu.Unlock()
		select {
		case <-changed:
		case <-ctx.Done():
		}
		c.mu.Lock()
		if ctx.Err() != nil {
			return nil, nil, ctx.Err()
		}
	}
	turnCtx, end := context.WithCancel(ctx)
	c.turn = &turn{attended, end}
	return turnCtx, func() {
		end()
		c.mu.Lock()
		defer c.mu.Unlock()
		c.turn = nil
		c.changed.Raise()
	}, nil
}
