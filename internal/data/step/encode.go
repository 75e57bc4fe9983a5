package step

import (
	"bytes"
	"cmp"
	"io"
	"slices"

	"github.com/edgectl/edgectl/data/format"
	"github.com/edgectl/edgectl/data/objects"
	"github.com/edgectl/edgectl/data/table"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/job"
	"github.com/edgectl/edgectl/internal/data/parquet"
)

// groupSize is that of a row group before compression. Two are in memory.
const groupSize = 8 << 20

// noColumns are those of a Parquet file of no rows whose source named none, since readers need one.
var noColumns = []table.Column{{Name: "_empty", Type: table.Boolean}}

// encoder writes rows in a format.
type encoder interface {
	write(*table.Batch) error
	close() error
	// abandon returns once nothing more will be written.
	abandon()
}

// written returns columns as a format names them. What is read back as a record cannot have the relay's own fields.
func written(columns []table.Column, f format.Format) []table.Column {
	columns = slices.Clone(columns)
	all := names(columns)
	for i, name := range all {
		if f != job.Parquet && fleet.IsAddedField(name) {
			all[i] = "_" + name
		}
	}
	for i, name := range format.Distinct(all) {
		columns[i].Name = name
	}
	return columns
}

func jsonKey(name string) []byte { return append(format.AppendText(nil, []byte(name)), ':') }

func newEncoder(out io.Writer, columns []table.Column, o format.Options) encoder {
	columns = written(columns, o.Format)
	if o.Format == job.Parquet {
		if len(columns) == 0 {
			columns = noColumns
		}
		e := &parquetEncoder{writer: parquet.NewWriter(out, columns), filling: table.NewBatch(columns), spare: table.NewBatch(columns), idle: make(chan error, 1)}
		e.idle <- nil
		return e
	}
	e := &lineEncoder{out: out}
	if o.Format == format.JSON {
		for _, c := range columns {
			e.keys = append(e.keys, jsonKey(c.Name))
		}
		return e
	}
	e.delimiter = cmp.Or(o.Delimiter, ",")[0]
	for _, c := range columns {
		e.text = e.appendCell(e.text, []byte(c.Name))
	}
	// With no columns the header is an empty line, since a file of no bytes passes for a failed export.
	e.text = append(e.text[:max(len(e.text)-1, 0)], '\n')
	return e
}

// lineEncoder writes CSV if it has a delimiter, and else JSON Lines.
type lineEncoder struct {
	out        io.Writer
	keys       [][]byte
	delimiter  byte
	text, cell []byte
	// limit, if set, is the size of a line.
	limit int
}

// appendCell quotes an empty text, which tells it from a null, and what a reader could take for padding, a delimiter or a byte order mark.
func (e *lineEncoder) appendCell(dst, text []byte) []byte {
	if len(text) > 0 && text[0] != ' ' && bytes.IndexByte(text, e.delimiter) < 0 && !bytes.ContainsAny(text, "\"\r\n,;|\t") && !bytes.HasPrefix(text, []byte("\ufeff")) {
		return append(append(dst, text...), e.delimiter)
	}
	return append(append(append(dst, '"'), bytes.ReplaceAll(text, []byte(`"`), []byte(`""`))...), '"', e.delimiter)
}

func (e *lineEncoder) write(b *table.Batch) error {
	for _, row := range b.All() {
		start := len(e.text)
		if e.delimiter == 0 {
			e.text = append(e.text, '{')
			for i, value := range row {
				e.text = b.Vectors[i].Type.AppendJSON(append(format.Separate(e.text), e.keys[i]...), value)
			}
			e.text = append(e.text, '}', '\n')
			if e.limit > 0 && len(e.text)-start > e.limit {
				return format.ErrLarge
			}
		} else if len(row) > 0 {
			for i, value := range row {
				if !value.Valid {
					e.text = append(e.text, e.delimiter)
					continue
				}
				e.cell = b.Vectors[i].Type.AppendText(e.cell[:0], value)
				e.text = e.appendCell(e.text, e.cell)
			}
			e.text[len(e.text)-1] = '\n'
		}
		if len(e.text) >= 256<<10 {
			if err := e.close(); err != nil {
				return err
			}
		}
	}
	return nil
}

// close only passes on what it holds, so more can be written after it.
func (e *lineEncoder) close() error {
	_, err := e.out.Write(e.text)
	e.text = e.text[:0]
	return err
}

func (e *lineEncoder) abandon() {}

// streamSink hands the rows to the relay, which adds them to the stream once it has them all.
type streamSink struct {
	objects.Draft
	packed io.WriteCloser
	lines  *lineEncoder
}

func newStreamSink(draft objects.Draft, columns []table.Column) job.Sink {
	s := &streamSink{Draft: draft, packed: Pack(draft)}
	s.lines = newEncoder(s.packed, columns, format.Options{Format: format.JSON}).(*lineEncoder)
	s.lines.limit = fleet.MaxRecord
	return s
}

func (s *streamSink) Write(b *table.Batch) error { return s.lines.write(b) }

func (s *streamSink) Commit() error {
	if err := cmp.Or(s.lines.close(), s.packed.Close()); err != nil {
		return err
	}
	return s.Draft.Commit()
}
