// Package events owns two logs: what happened to the fleet, and the audit log of
// who asked for what. They are apart so that a flapping fleet cannot push the
// audit log's lines out.
package events

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/await"
	"github.com/edgectl/edgectl/internal/commit"
	"github.com/edgectl/edgectl/relay/internal/gateway"
	"github.com/edgectl/edgectl/relay/internal/store"
)

const (
	day = 24 * time.Hour
	// entrySize is the size past which a group is split.
	entrySize = 1 << 20
	// maxRefusers bounds the identities whose refusals are rationed apart.
	maxRefusers = 10_000
)

// Logs are the events and the audit log.
type Logs struct {
	// SeesRollout reports whether a rollout has a bot that the caller sees. It is set before any request is served.
	SeesRollout func(caller *gateway.Caller, id string) bool

	events, audit *journal
	group         *commit.Group[note]
	failed        context.Context

	mu       sync.Mutex
	refusers map[string]*ration
}

// note is what is written whole or not at all.
type note struct {
	events []Item
	// position is how far the runs log has been audited, if the note says.
	position uint64
}

// Item is an event, and whether it is for the audit log alone.
type Item struct {
	fleet.Event
	Private bool
	// AuditDetail, if set, is the Detail of the audit log's line.
	AuditDetail string
	// unaudited is true if the audit log has a line of its own for the event.
	unaudited bool
}

// journal is one log. An entry is the audited position, then events as JSON Lines.
type journal struct {
	log      *store.Log
	epochs   epochs
	position uint64
	pending  []byte

	mu    sync.Mutex
	last  uint64
	grown await.Signal
}

// Open opens both logs.
func Open(ctx context.Context, s *store.Store) (*Logs, error) {
	events, err := openJournal(ctx, s, "events", store.Retention{Age: 30 * day, Bytes: 1 << 30})
	if err != nil {
		return nil, err
	}
	audit, err := openJournal(ctx, s, "audit", store.Retention{Age: 400 * day, Bytes: 8 << 30})
	if err != nil {
		return nil, err
	}
	if _, events.epochs, err = openEpochs(ctx, s); err != nil {
		return nil, err
	}
	l := &Logs{events: events, audit: audit, failed: s.Failed(), refusers: map[string]*ration{}}
	l.group = commit.Start(l.write)
	return l, nil
}

func openJournal(ctx context.Context, s *store.Store, name string, keep store.Retention) (*journal, error) {
	log, err := s.Log(ctx, name, keep)
	if err != nil {
		return nil, err
	}
	_, last, err := log.Bounds(ctx)
	if err != nil {
		return nil, err
	}
	j := &journal{log: log, last: last}
	entry, err := log.Nearest(ctx, last, false)
	if errors.Is(err, store.ErrNotFound) {
		return j, nil
	}
	j.position, _ = binary.Uvarint(entry.Data)
	return j, err
}

// AuditHasGaps reports whether the audit log is known to have lost lines to damage.
func (l *Logs) AuditHasGaps() bool { return len(l.audit.log.Lost()) > 0 }

// Audited returns the position that RecordRuns last stored. It is for use at start.
func (l *Logs) Audited() uint64 { return l.audit.position }

// Note records an event within a second, and returns at once. An event with By is audited too.
func (l *Logs) Note(e fleet.Event) {
	if e.Type == fleet.EventRefused && !l.allowRefusal(&e) {
		return
	}
	e.Time = time.Now().UTC()
	l.group.AddLazy(note{events: []Item{{Event: e, Private: private(&e)}}})
}

// NoteWithAuditDetail is Note for an event whose line in the audit log says more than its followers may hear.
func (l *Logs) NoteWithAuditDetail(e fleet.Event, detail string) {
	e.Time = time.Now().UTC()
	l.group.AddLazy(note{events: []Item{{Event: e, Private: private(&e), AuditDetail: detail}}})
}

// private reports whether an event is for the audit log alone: who was refused, who
// only looked, and what was done to no bot.
func private(e *fleet.Event) bool {
	switch e.Type {
	case fleet.EventRefused, fleet.EventTail, fleet.EventCopyFrom, fleet.EventCopyEnded, fleet.EventConsoleViewed, fleet.EventForwardConnection,
		fleet.EventDeploymentCompared:
		return true
	}
	return len(e.Subjects()) == 0 && e.By != "" && !ofUpgrades(e)
}

// ofUpgrades reports whether an event tells of a release or a rollout, which every viewer can list.
func ofUpgrades(e *fleet.Event) bool {
	return e.Type == fleet.EventReleasePublished || e.Type == fleet.EventReleaseRemoved || ofRollout(e)
}

func ofRollout(e *fleet.Event) bool { return strings.HasPrefix(e.Type, "rollout.") }

// Record is Note that returns once the event is on disk. It fails only if the store has, which stops the relay.
func (l *Logs) Record(e fleet.Event) error {
	l.Note(e)
	return l.AwaitDisk()
}

// AwaitDisk is Flush that fails if the store has.
func (l *Logs) AwaitDisk() error {
	l.Flush()
	if l.failed.Err() != nil {
		return gateway.Stopping()
	}
	return nil
}

// Flush returns once all that was noted so far is on disk.
func (l *Logs) Flush() { <-l.group.Flushed() }

// RecordRuns records, within a second, what the entry of the runs log at position said.
func (l *Logs) RecordRuns(position uint64, items []Item) { l.group.AddLazy(note{items, position}) }

// AuditOf yields the audit log's events of some types, oldest first. An error is the last thing yielded.
func (l *Logs) AuditOf(ctx context.Context, types ...string) iter.Seq2[fleet.Event, error] {
	return func(yield func(fleet.Event, error) bool) {
		for entry, err := range l.audit.log.All(ctx) {
			if err != nil {
				yield(fleet.Event{}, err)
				return
			}
			// Most entries are about runs, and to decode them all would take minutes.
			if !slices.ContainsFunc(types, func(t string) bool { return bytes.Contains(entry.Data, []byte(t)) }) {
				continue
			}
			for _, event := range l.audit.decode(entry) {
				if slices.Contains(types, event.Type) && !yield(event, nil) {
					return
				}
			}
		}
	}
}

// Close writes what waits.
func (l *Logs) Close() { l.group.Close() }

// ration keeps one caller's refusals from filling the audit log.
type ration struct {
	limit   *rate.Limiter
	skipped int
}

func (l *Logs) allowRefusal(e *fleet.Event) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	r := l.refusers[e.By]
	if r == nil {
		if len(l.refusers) >= maxRefusers {
			clear(l.refusers)
		}
		r = &ration{limit: rate.NewLimiter(1, 200)}
		l.refusers[e.By] = r
	}
	if !r.limit.Allow() {
		r.skipped++
		return false
	}
	if r.skipped > 0 {
		e.Detail += fmt.Sprintf(" (after %d refusals that came too fast to list)", r.skipped)
		r.skipped = 0
	}
	return true
}

func (l *Logs) write(notes []note) {
	var line bytes.Buffer
	encoder := json.NewEncoder(&line)
	encoder.SetEscapeHTML(false)
	for i, n := range notes {
		for at := range n.events {
			item := &n.events[at]
			line.Reset()
			_ = encoder.Encode(&item.Event) // it is plain data
			if !item.Private {
				l.events.pending = append(l.events.pending, line.Bytes()...)
			}
			if item.AuditDetail != "" {
				item.Detail = item.AuditDetail
				line.Reset()
				_ = encoder.Encode(&item.Event)
			}
			if item.Private || item.By != "" && !item.unaudited {
				l.audit.pending = append(l.audit.pending, line.Bytes()...)
			}
		}
		l.audit.position = max(l.audit.position, n.position)
		for _, j := range []*journal{l.audit, l.events} {
			if len(j.pending) >= entrySize || i == len(notes)-1 {
				j.flush()
			}
		}
	}
}

func (j *journal) flush() {
	if len(j.pending) == 0 {
		return
	}
	seq, err := j.log.Append(append(binary.AppendUvarint(nil, j.position), j.pending...))
	j.pending = nil
	if err != nil {
		return // the relay stops
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	j.last = seq
	j.grown.Raise()
}

// end returns the last entry's number, and a channel that is closed when there is another.
func (j *journal) end() (uint64, <-chan struct{}) {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.last, j.grown.Next()
}

// place is the position of an event: its entry, and its line there, from 1.
type place struct{ seq, line uint64 }

func (p place) String() string {
	return strconv.FormatUint(p.seq, 10) + "-" + strconv.FormatUint(p.line, 10)
}

func (j *journal) decode(entry store.Entry) iter.Seq2[place, fleet.Event] {
	return func(yield func(place, fleet.Event) bool) {
		_, size := binary.Uvarint(entry.Data)
		at := place{seq: entry.Seq}
		for line := range bytes.Lines(entry.Data[max(size, 0):]) {
			at.line++
			var e fleet.Event
			if json.Unmarshal(line, &e) != nil {
				e = fleet.Event{Type: fleet.EventGap, Time: entry.Time, Detail: "this event is damaged"}
			}
			e.ID = j.epochs.id(at)
			if !yield(at, e) {
				return
			}
		}
	}
}
