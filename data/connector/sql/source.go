package sql

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/edgectl/edgectl/data/connector"
	"github.com/edgectl/edgectl/data/format"
	"github.com/edgectl/edgectl/data/pipe"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/await"
)

const (
	firstPage    = 1000
	queryTimeout = 10 * time.Minute
	// firstPause follows a poll that an open transaction cut short.
	firstPause = 100 * time.Millisecond
)

// position is a floor and the rows above it that have been read. Each poll reads all the rows above the
// floor, and passes over those. So a row that commits late is found, and no row is given twice.
type position struct {
	// Order names the table and the columns that the rest is about.
	Order string `json:"order"`
	Floor place  `json:"floor"`
	// Seen holds a sum of eight bytes for each row.
	Seen []byte `json:"seen"`
	// Opening and Nulls are what checkCounter and checkNulls last found.
	Opening opening `json:"opening,omitzero"`
	Nulls   int64   `json:"nulls,omitempty"`
}

// metRow is a row that this poll has met.
type metRow struct {
	place place
	sum   uint64
	// settled is set if no open transaction can commit a row before it.
	settled bool
}

type source struct {
	*spec
	table table
	floor place
	seen  map[uint64]struct{}
	// moved is set while the position has changed since it was last given.
	moved bool

	opening          opening
	nulls, toldNulls int64
	horizon          horizon

	// top is the highest cursor when the poll began. The poll stops there, so that
	// however long it takes, the floor stays a whole overlap behind what was committed before it.
	top     place
	polling bool
	// met are the last rows of this poll, and from is where its next page starts.
	met  []metRow
	from place
	// unsettled is set from the first row of this poll that is not settled.
	unsettled bool
	limit     int
	due       time.Time
	// cuts counts the polls in a row that stopped at maxRemembered.
	cuts    int
	pauses  await.Backoff
	warning string
}

func (s *source) Close() error { return s.table.db.Close() }

func (s *source) order() string {
	names := []string{s.table.name}
	for i := range s.table.order {
		names = append(names, s.table.column(i))
	}
	return strings.Join(names, " ")
}

func (s *source) resume(ctx context.Context, at position) (err error) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	if err := s.table.describe(ctx, s.spec); err != nil {
		return err
	}
	s.seen = map[uint64]struct{}{}
	if at.Order == s.order() {
		s.floor, s.opening, s.toldNulls = at.Floor, at.Opening, at.Nulls
		for ; len(at.Seen) >= 8; at.Seen = at.Seen[8:] {
			s.seen[binary.LittleEndian.Uint64(at.Seen)] = struct{}{}
		}
		return nil
	}
	if s.Start != connector.End {
		return nil
	}
	s.floor, err = s.table.last(ctx, "IS NOT NULL")
	if err != nil {
		return err
	}
	if slices.Contains(s.floor, nil) {
		return errNullKey
	}
	s.toldNulls, err = s.table.countNulls(ctx)
	return err
}

var (
	errNullKey = fleet.Invalid("a row's key is NULL").WithHint("set key to the table's primary key")
	errTie     = fleet.Invalid("two rows have the same cursor and key, so one could be missed").WithHint("set key to the table's primary key")
)

func (s *source) Read(ctx context.Context) (*pipe.Batch, error) {
	b := new(pipe.Batch)
	for warned := s.warning; ; {
		if !s.polling {
			if err := await.Sleep(ctx, time.Until(s.due)); err != nil {
				return nil, err
			}
		}
		if err := s.step(ctx, b); err != nil {
			return nil, fmt.Errorf("read the table %q: %w", s.Table, err)
		}
		if !b.Empty() || s.moved && !s.polling {
			b.Position, s.moved = s.position(), false
		}
		b.Warning = s.warning
		if !b.Empty() || s.warning != warned {
			return b, nil
		}
	}
}

func (s *source) position() []byte {
	at := position{Order: s.order(), Floor: s.floor, Seen: make([]byte, 0, 8*len(s.seen)), Opening: s.opening, Nulls: s.toldNulls}
	for sum := range s.seen {
		at.Seen = binary.LittleEndian.AppendUint64(at.Seen, sum)
	}
	return connector.Position(&at)
}

// begin starts a poll, unless the table has no rows.
func (s *source) begin(ctx context.Context, b *pipe.Batch) (err error) {
	s.due = time.Now().Add(time.Duration(s.Every))
	if err := s.table.describe(ctx, s.spec); err != nil {
		return err
	}
	if err := s.checkNulls(ctx, b); err != nil {
		return err
	}
	if err := s.checkCounter(ctx, b); err != nil {
		return err
	}
	s.warn()
	// A poll that was cut short keeps its top, so that it can end on a table that is always being written.
	if s.cuts == 0 || len(s.seen) == 0 {
		s.top, err = s.table.last(ctx, "IS NOT NULL")
	}
	if s.top == nil || err != nil {
		return err
	}
	s.polling, s.unsettled = true, false
	s.from, s.met = s.floor, s.met[:0]
	return s.watchTransactions(ctx)
}

// step reads one page. No statement stays open between steps, so a full sink holds no lock.
func (s *source) step(ctx context.Context, b *pipe.Batch) error {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	if !s.polling {
		if err := s.begin(ctx, b); err != nil || !s.polling {
			return err
		}
	}
	foreseen, err := s.foresee(ctx, s.limit)
	if err != nil {
		return err
	}
	// One row more is asked for than is taken, to see that it does not tie with the last.
	q := statement{table: &s.table}
	r, err := q.page(ctx, s.from, s.top[0], s.limit+1)
	if err != nil {
		return err
	}
	err = s.rows(r, &foreseen, b)
	_ = r.Close() // rows has seen any error of it
	if err != nil || s.polling {
		return err
	}
	return s.checkFloor(ctx, b)
}

func (s *source) rows(r *reader, foreseen *forecast, b *pipe.Batch) error {
	var this, previous, row, types []byte
	top := s.top[:1].appendTo(nil)
	for taken := 0; r.Next(); taken++ {
		if err := r.scan(); err != nil {
			return err
		}
		at := s.table.place(r)
		if slices.Contains(at, nil) {
			return errNullKey
		}
		this, previous = at.appendTo(previous[:0]), this
		if bytes.Equal(this, previous) {
			return errTie
		}
		if b.Full() {
			s.limit = taken + 1 // the rest of a page is fetched for nothing
			return nil
		}
		if taken == s.limit {
			s.limit = min(s.limit+s.limit/4+1, pipe.BatchRecords)
			return nil
		}
		sum := xxhash.Sum64(this)
		s.unsettled = s.unsettled || !foreseen.confirms(sum)
		if _, seen := s.seen[sum]; !seen {
			if len(s.met) > s.Overlap && len(s.seen) >= maxRemembered {
				s.cutShort()
				return nil
			}
			// A row at the top can change again within the same tick of a coarse clock, so it is known by all its values.
			hot := len(at) > 1 && bytes.HasPrefix(this, top)
			row, types = r.appendObject(row[:0])
			var fresh bool
			sum, fresh = s.remember(sum, row, hot)
			if fresh {
				addRow(b, r, row, types)
			}
		}
		s.meet(metRow{at, sum, !s.unsettled})
	}
	if err := r.Err(); err != nil {
		return err
	}
	s.finish()
	return nil
}

// remember returns the sum to know a row by. The row is fresh unless it was read while it was at the top.
func (s *source) remember(placeSum uint64, row []byte, hot bool) (sum uint64, fresh bool) {
	whole := placeSum ^ xxhash.Sum64(row)
	_, seen := s.seen[whole]
	if hot {
		s.seen[whole] = struct{}{}
		return whole, !seen
	}
	delete(s.seen, whole)
	s.seen[placeSum] = struct{}{}
	s.moved = true
	return placeSum, !seen
}

func addRow(b *pipe.Batch, r *reader, row, types []byte) {
	if types != nil && r.find(typesField) < 0 {
		row = format.AppendKey(row[:len(row)-1], typesField)
		row = append(append(row, types...), '}')
	}
	record, err := format.Check(row)
	if err != nil {
		b.Bury(err.Error(), string(row))
		return
	}
	b.Add(bytes.Clone(record))
}

// meet raises the floor to the row that this one pushes out of the overlap, if that is settled.
func (s *source) meet(m metRow) {
	s.from, s.met = m.place, append(s.met, m)
	if len(s.met) > s.Overlap && s.met[0].settled {
		delete(s.seen, s.met[0].sum)
		s.floor, s.met, s.moved = s.met[0].place, s.met[1:], true
	}
}

// cutShort ends a poll that can remember no more rows, until the floor can rise.
func (s *source) cutShort() {
	s.polling = false
	s.cuts++
	s.due = time.Now().Add(s.pauses.Next())
	s.warn()
}

// finish ends a poll, and forgets the rows that have gone or changed.
func (s *source) finish() {
	if len(s.seen) > len(s.met) {
		clear(s.seen)
		for _, m := range s.met {
			s.seen[m.sum] = struct{}{}
		}
		s.moved = true
	}
	s.polling, s.cuts = false, 0
	s.pauses.Reset()
	s.warn()
}

func (s *source) warn() {
	switch {
	case s.cuts > 1: // on a busy database, one cut is usual in a backlog
		s.warning = fmt.Sprintf("it waits for %s to end, which may yet commit a row before the last %d that were read",
			cmp.Or(s.horizon.blocker, "a transaction that has written to the table"), maxRemembered)
	case s.nulls > 0:
		s.warning = s.nullsWarning()
	default:
		s.warning = ""
	}
}
