package store

import (
	"context"
	"sync"

	"github.com/edgectl/edgectl/fleet"
)

// holdTable has one row while the store is on hold, whose key is the table's name.
const holdTable = "hold"

// hold is the state of a store that was restored or repaired, and so may lack what the fleet has since been told.
type hold struct {
	mu    sync.Mutex
	table *Table[fleet.Hold]
	row   Row[fleet.Hold]
	// resumed is nil unless the store has been on hold.
	resumed chan struct{}
}

// neverHeld stands for the end of a hold that there has not been.
var neverHeld = func() chan struct{} {
	closed := make(chan struct{})
	close(closed)
	return closed
}()

func (h *hold) loadLocked(ctx context.Context, s *Store) (err error) {
	if h.table != nil {
		return nil
	}
	h.table, h.row, err = OpenSingle[fleet.Hold](ctx, s, holdTable)
	if h.row.Value != nil {
		h.resumed = make(chan struct{})
	}
	return err
}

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

// LoadHold reads whether the store is on hold. It comes before any service is opened.
func (s *Store) LoadHold(ctx context.Context) error {
	s.hold.mu.Lock()
	defer s.hold.mu.Unlock()
	return s.hold.loadLocked(ctx, s)
}

// PutOnHold begins a hold, in place of any that there is. It is for a store that is not being served.
func (s *Store) PutOnHold(ctx context.Context, why fleet.Hold) error {
	h := &s.hold
	h.mu.Lock()
	defer h.mu.Unlock()
	if err := h.loadLocked(ctx, s); err != nil {
		return err
	}
	revision, err := h.table.Put(holdTable, &why, h.row.Revision)
	if err != nil {
		return err
	}
	h.row = Row[fleet.Hold]{&why, revision}
	h.resumed = make(chan struct{})
	return nil
}

// Resume ends the hold, if there is one.
func (s *Store) Resume() error {
	h := &s.hold
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.row.Value == nil {
		return nil
	}
	if err := h.table.Delete(h.row.Revision); err != nil {
		return err
	}
	h.row = Row[fleet.Hold]{}
	close(h.resumed)
	return nil
}

// Hold returns why the store is on hold, or nil.
func (s *Store) Hold() *fleet.Hold {
	s.hold.mu.Lock()
	defer s.hold.mu.Unlock()
	return s.hold.row.Value
}

// OnHold reports whether the relay must destroy nothing, and send its bots nothing.
func (s *Store) OnHold() bool { return s.Hold() != nil }

// Resumed returns a channel that is closed while the store is not on hold.
func (s *Store) Resumed() <-chan struct{} {
	s.hold.mu.Lock()
	defer s.hold.mu.Unlock()
	if s.hold.resumed == nil {
		return neverHeld
	}
	return s.hold.resumed
}
