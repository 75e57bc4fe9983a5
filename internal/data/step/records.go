package step

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"strconv"
	"time"

	"github.com/klauspost/compress/zstd"

	"github.com/edgectl/edgectl/data/format"
	"github.com/edgectl/edgectl/data/table"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/job"
)

var (
	errTooWide = fleet.Invalid("it has more than the limit of %d columns", fleet.MaxColumns)
	errChanged = errors.New("it changed while it was read")
)

// records calls yield with each checked JSON object of a dataset, as often as it is asked.
type records func(ctx context.Context, yield func(record []byte) error) error

// Lines calls yield with each line of JSON Lines in zstd.
func Lines(packed io.Reader, yield func([]byte) error) error {
	unpacked, err := zstd.NewReader(packed, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(8<<20))
	if err != nil {
		return err
	}
	defer unpacked.Close()
	for lines := bufio.NewReaderSize(unpacked, 2*fleet.MaxRecord); ; {
		line, err := lines.ReadSlice('\n')
		if errors.Is(err, io.EOF) && len(line) == 0 {
			return nil
		} else if err != nil {
			return err
		} else if err := yield(line[:len(line)-1]); err != nil {
			return err
		}
	}
}

// Pack returns the writer of what Lines reads.
func Pack(out io.Writer) io.WriteCloser {
	// The options are constant, so it cannot fail.
	w, _ := zstd.NewWriter(out, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(1<<20))
	return w
}

func (r *Runner) streamRecords(ctx context.Context, yield func([]byte) error) error {
	packed, err := r.ReadStream(ctx)
	if err != nil {
		return err
	}
	defer packed.Close()
	return Lines(packed, func(line []byte) error {
		if !json.Valid(line) || line[0] != '{' {
			return errors.New("a record is damaged")
		}
		return yield(line)
	})
}

// recordSource reads records twice: once for their columns, and once for their values.
type recordSource struct {
	all     records
	columns []table.Column
	kinds   []seen
	index   map[string]int
}

// seen is the kinds of value that a field has had.
type seen uint8

const (
	seenBoolean seen = 1 << iota
	seenInt
	seenLargeInt
	seenFloat
	seenLongNumber
	seenString
	seenNested
)

func see(value []byte) seen {
	if value[0] == 'n' {
		return 0
	}
	switch t, n := table.Classify(value); {
	case t == table.Boolean:
		return seenBoolean
	case t == table.Int && n <= table.MaxExact && n >= -table.MaxExact:
		return seenInt
	case t == table.Int:
		return seenLargeInt
	case t == table.Float:
		return seenFloat
	case t == table.String:
		return seenString
	case value[0] == '{' || value[0] == '[':
		return seenNested
	}
	return seenLongNumber
}

// narrowest returns the first type that holds every kind.
func (s seen) narrowest() table.Type {
	switch {
	case s&^seenString == 0:
		return table.String
	case s == seenBoolean:
		return table.Boolean
	case s&^(seenInt|seenLargeInt) == 0:
		return table.Int
	case s&^(seenInt|seenFloat) == 0:
		return table.Float
	case s&(seenBoolean|seenString|seenNested) == 0:
		return table.Decimal
	}
	return table.JSON
}

func (r *Runner) streamSource(ctx context.Context) (job.Source, error) {
	s := &recordSource{all: r.streamRecords, index: map[string]int{}}
	err := s.survey(ctx)
	if i, found := s.index[fleet.FieldTime]; found {
		s.columns[i].Type = table.Timestamp
	}
	return s, err
}

// note makes a column for a name that is new, and adds to the kinds that it must hold.
func (s *recordSource) note(name []byte, kind seen) error {
	i, known := s.index[string(name)]
	if !known {
		i = len(s.kinds)
		if i == fleet.MaxColumns {
			return errTooWide
		}
		s.index[string(name)], s.columns, s.kinds = i, append(s.columns, table.Column{Name: string(name)}), append(s.kinds, 0)
	}
	s.kinds[i] |= kind
	return nil
}

// survey reads every record, to find the columns and their types.
func (s *recordSource) survey(ctx context.Context) error {
	err := s.all(ctx, func(record []byte) error {
		for key, value := range format.Fields(record) {
			if err := s.note(format.Unquote(key), see(value)); err != nil {
				return err
			}
		}
		return ctx.Err()
	})
	for i := range s.columns {
		s.columns[i].Type = s.kinds[i].narrowest()
	}
	return err
}

func (s *recordSource) Columns() []table.Column { return s.columns }
func (s *recordSource) Close() error            { return nil }

func (s *recordSource) Each(ctx context.Context, yield func(*table.Batch) error) error {
	b, values, size := table.NewBatch(s.columns), make([][]byte, len(s.columns)), 0
	err := s.all(ctx, func(record []byte) error {
		clear(values)
		for key, value := range format.Fields(record) {
			i, known := s.index[string(format.Unquote(key))]
			if !known {
				return errChanged
			}
			values[i] = value
		}
		for i, value := range values {
			if !addJSON(&b.Vectors[i], value) {
				return errChanged
			}
		}
		b.Rows, size = b.Rows+1, size+len(record)
		if b.Rows < job.BatchRows && size < job.BatchSize {
			return nil
		}
		defer b.Reset()
		size = 0
		return yield(b)
	})
	if err != nil || b.Rows == 0 {
		return err
	}
	return cmp.Or(ctx.Err(), yield(b))
}

// addJSON adds a checked value, or a null for none. It returns false if the vector's type cannot hold it.
func addJSON(v *table.Vector, value []byte) bool {
	if len(value) == 0 || value[0] == 'n' {
		v.AddNull()
		return true
	}
	switch t, n := table.Classify(value); {
	case v.Type == table.JSON, v.Type == table.Decimal && format.IsNumber(value):
		v.AddBytes(value)
	case v.Type == table.String && t == table.String:
		v.AddAppended(table.AppendUnquoted(v.Data, value))
	case v.Type == t:
		v.AddNumber(n)
	case v.Type == table.Float:
		f, err := strconv.ParseFloat(string(value), 64)
		v.AddFloat(f)
		return err == nil
	case v.Type == table.Timestamp:
		var at time.Time
		err := at.UnmarshalJSON(value)
		v.AddNumber(at.UnixMicro())
		return err == nil
	default:
		return false
	}
	return true
}
