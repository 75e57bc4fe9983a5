package sql

import (
	"bytes"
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
)

// position is a floor and the rows above it that have been read. Each poll reads all the rows above the
// floor, and passes over those. So a row that commits late is found, and no row is given twice.
type position struct {
	// Order names the table and the columns that the rest is about.
	Order string `json:"order"`
	Floor place  `json:"floor"`
	// Seen holds a sum of eight bytes for each row.
	Seen []byte `json:"seen"`
}

// metRow is a row that this poll has met.
type metRow struct {
	place place
	sum   uint64
}

type source struct {
	*spec
	table table
	floor place
	seen  map[uint64]struct{}
	moved bool

	// top is the highest cursor when the poll began. It is nil between polls. The poll stops there, so
	// that however long it takes, the floor stays a whole overlap behind what was committed before it.
	top place
	// met are the last rows of this poll, and from is where its next page starts.
	met     []metRow
	from    place
	limit   int
	due     time.Time
	warning string
	nulls   bool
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
		for s.floor = at.Floor; len(at.Seen) >= 8; at.Seen = at.Seen[8:] {
			s.seen[binary.LittleEndian.Uint64(at.Seen)] = struct{}{}
		}
	} else if s.Start == connector.End {
		if s.floor, err = s.table.last(ctx, "IS NOT NULL"); err != nil {
			return err
		}
		if slices.Contains(s.floor, nil) {
			return errNullKey
		}
	}
	unordered, err := s.table.last(ctx, "IS NULL")
	s.nulls = unordered != nil
	return err
}

var (
	errNullKey = fleet.Invalid("a row's key is NULL").WithHint("set key to the table's primary key")
	errTie     = fleet.Invalid("two rows have the same cursor and key, so one could be missed").WithHint("set key to the table's primary key")
)

func (s *source) Read(ctx context.Context) (*pipe.Batch, error) {
	b := new(pipe.Batch)
	for warned := s.warning; ; {
		if s.top == nil {
			if err := await.Sleep(ctx, time.Until(s.due)); err != nil {
				return nil, err
			}
		}
		if err := s.step(ctx, b); err != nil {
			return nil, fmt.Errorf("read the table %q: %w", s.Table, err)
		}
		if !b.Empty() || s.moved && s.top == nil {
			b.Position, s.moved = s.position(), false
		}
		b.Warning = s.warning
		if !b.Empty() || s.warning != warned {
			return b, nil
		}
	}
}

func (s *source) position() []byte {
	at := position{s.order(), s.floor, make([]byte, 0, 8*len(s.seen))}
	for sum := range s.seen {
		at.Seen = binary.LittleEndian.AppendUint64(at.Seen, sum)
	}
	return connector.Position(&at)
}

// step reads one page. No statement stays open between steps, so a full sink holds no lock.
func (s *source) step(ctx context.Context, b *pipe.Batch) (err error) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	if s.top == nil {
		s.due, s.from, s.met = time.Now().Add(time.Duration(s.Every)), s.floor, s.met[:0]
		if err := s.table.describe(ctx, s.spec); err != nil {
			return err
		}
		s.top, err = s.table.last(ctx, "IS NOT NULL")
		if s.top == nil || err != nil {
			s.warn(false)
			return err
		}
	}
	// One row more is asked for than is taken, to see that it does not tie with the last.
	r, err := s.table.page(ctx, s.from, s.top[0], s.limit+1)
	if err != nil {
		return err
	}
	defer r.Close()
	more, err := s.rows(r, b)
	if err == nil && !more {
		s.finish()
	}
	return err
}

func (s *source) rows(r *reader, b *pipe.Batch) (more bool, err error) {
	var this, previous, row []byte
	top := s.top[:1].appendTo(nil)
	for taken := 0; r.Next(); taken++ {
		if err := r.scan(); err != nil {
			return false, err
		}
		at := s.table.place(r)
		if slices.Contains(at, nil) {
			return false, errNullKey
		}
		this, previous = at.appendTo(previous[:0]), this
		if bytes.Equal(this, previous) {
			return false, errTie
		}
		if b.Full() {
			s.limit = taken + 1 // the rest of a page is fetched for nothing
			return true, nil
		} else if taken == s.limit {
			s.limit = min(s.limit+s.limit/4+1, pipe.BatchRecords)
			return true, nil
		}
		// A row at the top can change again within the same tick of a coarse clock, so it is known by all its values.
		sum, hot := xxhash.Sum64(this), len(at) > 1 && bytes.HasPrefix(this, top)
		if _, seen := s.seen[sum]; !seen {
			row = r.appendObject(row[:0])
			sum = s.add(b, row, sum, hot)
		}
		s.meet(metRow{at, sum})
	}
	return false, r.Err()
}

// add gives a row unless it was read while it was at the top, and returns the sum to know it by.
func (s *source) add(b *pipe.Batch, row []byte, sum uint64, hot bool) uint64 {
	whole := sum ^ xxhash.Sum64(row)
	_, seen := s.seen[whole]
	if hot {
		sum = whole
	} else {
		delete(s.seen, whole)
	}
	s.seen[sum] = struct{}{}
	if seen {
		s.moved = s.moved || !hot
	} else if record, err := format.Check(row); err != nil {
		b.Bury(err.Error(), string(row))
	} else {
		b.Add(bytes.Clone(record))
	}
	return sum
}

// meet raises the floor to the row that this one pushes out of the overlap.
func (s *source) meet(m metRow) {
	s.from, s.met = m.place, append(s.met, m)
	if len(s.met) > s.Overlap {
		delete(s.seen, s.met[0].sum)
		s.floor, s.met = s.met[0].place, s.met[1:]
	}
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
	s.warn(len(s.met) == 0 && s.floor != nil && !bytes.Equal(s.floor[:1].appendTo(nil), s.top[:1].appendTo(nil)))
	s.top = nil
}

func (s *source) warn(behind bool) {
	s.warning = ""
	switch {
	case behind:
		s.warning = "every row is before the last one read; if the cursor has started again, rename the collector to read them"
	case s.nulls:
		s.warning = fmt.Sprintf("rows whose %s is NULL are not read", fleet.PrintableLine(s.Cursor))
	}
}
