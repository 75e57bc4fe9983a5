package sql

import (
	"context"
	"database/sql"
	"maps"
	"slices"

	"github.com/cespare/xxhash/v2"

	rows "github.com/edgectl/edgectl/data/table"
)

// A row is settled once no open transaction can still commit another before it. The collector's floor passes only
// settled rows. A database shows which those are by listing its transactions, or by showing what they have written.

// Transactions are the open ones that could yet commit a row.
type Transactions struct {
	// Names tells people of each, by an id that no later one has.
	Names map[string]string
	// Others may have the numbers from First up to Next, which is all that a replica knows of them.
	First, Next int64
}

// survivor returns the name of one of these transactions that is still open later, or "".
func (t Transactions) survivor(later Transactions) string {
	for _, id := range slices.Sorted(maps.Keys(t.Names)) {
		if name, open := later.Names[id]; open {
			return name
		}
	}
	if later.First < min(t.Next, later.Next) {
		return "a transaction on the primary"
	}
	return ""
}

// Uncommitted is how to read rows that have yet to be committed: at an isolation level, or with a hint after the table.
type Uncommitted struct {
	Isolation sql.IsolationLevel
	Hint      string
}

// horizon follows how far a table is settled, by the database's list of transactions. It is not stored, since
// the transactions that are open at a start include all that matter of those that were open before it.
type horizon struct {
	// settled is the cursor up to which all is settled, or nil. reached is set if this poll found no transaction open.
	settled any
	reached bool
	// awaited is a cursor that was read earlier, which is settled once the transactions that were open after that have ended.
	awaited any
	open    Transactions
	// blocker names one of those.
	blocker string
}

// advance takes the transactions that were found open after a cursor was read.
func (h *horizon) advance(cursor any, open Transactions) {
	if h.awaited != nil {
		h.blocker = h.open.survivor(open)
		if h.blocker != "" {
			return
		}
		h.settled = h.awaited
	}
	h.awaited, h.open, h.blocker = cursor, open, open.survivor(open)
	if h.blocker == "" {
		h.settled, h.awaited, h.reached = cursor, nil, true
	}
}

// watchTransactions asks for the open transactions, if the database lists them.
func (s *source) watchTransactions(ctx context.Context) error {
	if s.table.OpenTransactions == nil {
		return nil
	}
	// This is as far as the floor could rise. The top would not do: one row dated in the future would settle all before it.
	s.horizon.reached = false
	candidate, err := s.table.beforeLast(ctx, s.Overlap, "<=", s.top[0])
	if candidate == nil || err != nil {
		return err
	}
	t, err := s.table.begin(ctx, s.table.db, s.table.readOnly())
	if err != nil {
		return err
	}
	defer t.rollback()
	holds := s.table.holding[s.table.order[0]]
	open, err := s.table.OpenTransactions(ctx, t.tx, holds == rows.Timestamp || holds == rows.LocalTimestamp || holds == rows.Date)
	if err != nil {
		return err
	}
	s.horizon.advance(candidate[0], open)
	return nil
}

// forecast is the places that a page is to have, in order. Its rows are settled for as long as they keep to it.
type forecast struct {
	// certain is set if every row is settled.
	certain bool
	sums    []uint64
}

// confirms reports whether the next row of the page is the one foreseen.
func (f *forecast) confirms(sum uint64) bool {
	if f.certain {
		return true
	}
	if len(f.sums) == 0 || f.sums[0] != sum {
		return false
	}
	f.sums = f.sums[1:]
	return true
}

// foresee returns the forecast for the next page. It must be made before the page is read.
func (s *source) foresee(ctx context.Context, limit int) (f forecast, err error) {
	q := statement{table: &s.table, placesOnly: true}
	through := s.top[0]
	switch {
	case s.unsettled:
		return f, nil
	case s.table.Uncommitted != nil:
		q.uncommitted = *s.table.Uncommitted
	case s.table.OpenTransactions == nil || s.horizon.reached:
		return forecast{certain: true}, nil
	case s.horizon.settled == nil:
		return f, nil
	default:
		through = s.horizon.settled
	}
	r, err := q.page(ctx, s.from, through, limit)
	if err != nil {
		return f, err
	}
	defer r.Close()
	var spelled []byte
	for r.Next() {
		if err := r.scan(); err != nil {
			return f, err
		}
		spelled = place(r.values).appendTo(spelled[:0])
		f.sums = append(f.sums, xxhash.Sum64(spelled))
	}
	return f, r.Err()
}
