package store

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/edgectl/edgectl/fleet"
)

// holdTable has one row while the store is on hold, whose key is the table's name.
const holdTable = "hold"

// hold is the state of a store that was restored or repaired, and so may lack what the fleet has since been told.
type hold struct {
	// state is nil unless the store is on hold.
	state atomic.Pointer[holdState]

	// changing guards the others.
	changing sync.Mutex
	table    *Table[fleet.Hold]
	revision uint64
}

type holdState struct {
	why     *fleet.Hold
	resumed chan struct{}
}

// notHeld is always closed.
var notHeld = func() chan struct{} {
	closed := make(chan struct{})
	close(closed)
	return closed
}()

// OpenSingle opens a table that has at most one row. The row's value is nil if it has none.
func OpenSingle[T any](ctx context.Context, s *Store, name string) (*Table[T], Row[T], error) {
	table, err := OpenTable[T](ctx, s, name)
	if err != nil {
		return nil, Row[T]{}, err
	}
	rows, err := table.Rows(ctx)
	if err != nil || len(rows) == 0 {
		return table, Row[T]{}, err
	}
	return table, rows[0], nil
}

func (h *hold) loadLocked(ctx context.Context, s *Store) error {
	if h.table != nil {
		return nil
	}
	table, row, err := OpenSingle[fleet.Hold](ctx, s, holdTable)
	if err != nil {
		return err
	}
	h.table, h.revision = table, row.Revision
	if row.Value != nil {
		h.state.Store(&holdState{row.Value, make(chan struct{})})
	}
	return nil
}

func (h *hold) putLocked(state *holdState) error {
	revision, err := h.table.Put(holdTable, state.why, h.revision)
	if err != nil {
		return err
	}
	h.revision = revision
	h.state.Store(state)
	return nil
}

// LoadHold reads whether the store is on hold. It comes before any service is opened.
func (s *Store) LoadHold(ctx context.Context) error {
	s.hold.changing.Lock()
	defer s.hold.changing.Unlock()
	return s.hold.loadLocked(ctx, s)
}

// PutOnHold begins a hold, in place of any that there is. It is for a store that is not being served.
func (s *Store) PutOnHold(ctx context.Context, why fleet.Hold) error {
	h := &s.hold
	h.changing.Lock()
	defer h.changing.Unlock()
	if err := h.loadLocked(ctx, s); err != nil {
		return err
	}
	return h.putLocked(&holdState{&why, make(chan struct{})})
}

// AmendHold stores a change to the hold, if there is one. edit is given a shallow copy.
func (s *Store) AmendHold(edit func(*fleet.Hold)) error {
	h := &s.hold
	h.changing.Lock()
	defer h.changing.Unlock()
	state := h.state.Load()
	if state == nil {
		return nil
	}
	amended := *state.why
	edit(&amended)
	return h.putLocked(&holdState{&amended, state.resumed})
}

// Resume ends the hold, if there is one.
func (s *Store) Resume() error {
	h := &s.hold
	h.changing.Lock()
	defer h.changing.Unlock()
	state := h.state.Load()
	if state == nil {
		return nil
	}
	if err := h.table.Delete(h.revision); err != nil {
		return err
	}
	h.revision = 0
	h.state.Store(nil)
	close(state.resumed)
	return nil
}

// Hold returns why the store is on hold, or nil.
func (s *Store) Hold() *fleet.Hold {
	if state := s.hold.state.Load(); state != nil {
		return state.why
	}
	return nil
}

// OnHold reports whether the relay must destroy nothing, and send its bots nothing.
func (s *Store) OnHold() bool { return s.Hold() != nil }

// Resumed returns a channel that is closed while the store is not on hold.
func (s *Store) Resumed() <-chan struct{} {
	if state := s.hold.state.Load(); state != nil {
		return state.resumed
	}
	return notHeld
}
