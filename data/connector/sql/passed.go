package sql

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/cespare/xxhash/v2"

	"github.com/edgectl/edgectl/data/pipe"
	rows "github.com/edgectl/edgectl/data/table"
	"github.com/edgectl/edgectl/fleet"
)

// The checks here find the rows that reading on from the floor would never meet.

// openingRows is how many rows an opening has.
const openingRows = 16

// opening is the first rows of a table whose cursor is a counter. When others have taken their numbers, the counter has started again.
type opening struct {
	// Columns is the sum of the names and types that the rows were read with, and Rows has the sum of each row.
	Columns uint64   `json:"columns"`
	Rows    []uint64 `json:"rows"`
	First   place    `json:"first"`
	Last    place    `json:"last"`
}

// counts reports whether the cursor is a number.
func (t *table) counts() bool {
	declared := strings.ToUpper(t.types[t.order[0]])
	holds := t.holding[t.order[0]]
	return holds == rows.Int || holds == rows.Decimal || t.Types == nil && strings.Contains(declared, "INT")
}

// opening reads the first rows whose cursor meets a comparison.
func (t *table) opening(ctx context.Context, comparison string, values ...any) (o opening, err error) {
	q := statement{table: t}
	r, err := q.query(ctx, q.cursor(comparison, values...), "ASC", openingRows)
	if err != nil {
		return o, err
	}
	defer r.Close()
	o.Columns = xxhash.Sum64String(fmt.Sprint(t.columns, t.types))
	var row []byte
	for r.Next() {
		if err := r.scan(); err != nil {
			return o, err
		}
		row, _ = r.appendObject(row[:0])
		o.Rows = append(o.Rows, xxhash.Sum64(row))
		o.Last = t.place(r)[:1]
		if o.First == nil {
			o.First = o.Last
		}
	}
	return o, r.Err()
}

func (o opening) sharesRowWith(other opening) bool {
	return slices.ContainsFunc(o.Rows, func(sum uint64) bool { return slices.Contains(other.Rows, sum) })
}

// checkCounter goes back to the beginning if the table was emptied, and its counter has started again.
func (s *source) checkCounter(ctx context.Context, b *pipe.Batch) error {
	if !s.table.counts() {
		return nil
	}
	now, err := s.table.opening(ctx, "IS NOT NULL")
	if err != nil {
		return err
	}
	emptied := len(now.Rows) == 0 && (s.floor != nil || len(s.seen) > 0)
	if !emptied && slices.Equal(now.Rows, s.opening.Rows) {
		return nil
	}
	replaced, err := s.replaced(ctx, now)
	if err != nil {
		return err
	}
	if replaced {
		b.Gaps = append(b.Gaps, fmt.Sprintf("the table %s has other rows under its first values of %s, so it is read again from the beginning; "+
			"any that came and went since the last poll are lost", fleet.PrintableLine(s.Table), fleet.PrintableLine(s.Cursor)))
	}
	if replaced || emptied {
		s.floor, s.horizon = nil, horizon{}
		clear(s.seen)
	}
	s.opening, s.moved = now, true
	return nil
}

// replaced reports whether none of the rows of the last opening is left, though there are rows where they were.
func (s *source) replaced(ctx context.Context, now opening) (bool, error) {
	before := s.opening
	if len(before.Rows) == 0 || before.Columns != now.Columns || before.sharesRowWith(now) {
		return false, nil
	}
	// Rows that committed late may only have pushed them out of the opening.
	further, err := s.table.opening(ctx, ">=", before.First[0])
	if err != nil || before.sharesRowWith(further) {
		return false, err
	}
	// The rows of a view may differ at every look, as with now() in it.
	again, err := s.table.opening(ctx, "IS NOT NULL")
	if err != nil || !again.sharesRowWith(now) {
		return false, err
	}
	successor, err := s.table.last(ctx, "<=", before.Last[0])
	return successor != nil, err
}

// checkFloor lowers the floor to the table's last row if that is below it, as after a restore. It follows each poll that met no row.
func (s *source) checkFloor(ctx context.Context, b *pipe.Batch) error {
	if s.floor == nil || len(s.met) > 0 {
		return nil
	}
	above, err := s.table.last(ctx, ">=", s.floor[0])
	if err != nil || above != nil {
		return err
	}
	below, err := s.table.last(ctx, "<", s.floor[0])
	if err != nil || below == nil {
		return err
	}
	if slices.Contains(below, nil) {
		return errNullKey
	}
	b.Gaps = append(b.Gaps, fmt.Sprintf("the table %s now ends before the rows that were last read, so reading goes on from its end; "+
		"any row that was added below that since the last poll is missed", fleet.PrintableLine(s.Table)))
	s.floor, s.horizon, s.moved = below, horizon{}, true
	return nil
}

// checkNulls counts the rows that have no cursor, and so no place in the order. Each new height of their number is a gap.
func (s *source) checkNulls(ctx context.Context, b *pipe.Batch) (err error) {
	s.nulls, err = s.table.countNulls(ctx)
	if err != nil {
		return err
	}
	if s.nulls > s.toldNulls {
		b.Gaps = append(b.Gaps, s.nullsWarning())
	}
	if s.nulls > s.toldNulls || s.nulls == 0 && s.toldNulls > 0 {
		s.toldNulls, s.moved = s.nulls, true
	}
	return nil
}

func (s *source) nullsWarning() string {
	return fmt.Sprintf("rows whose %s is NULL are not read until it is set, and the table has %d; give the column a default, or choose another cursor",
		fleet.PrintableLine(s.Cursor), s.nulls)
}
