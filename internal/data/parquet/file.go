package parquet

import (
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"iter"
	"math"
	"slices"

	"github.com/parquet-go/parquet-go/format"

	"github.com/edgectl/edgectl/data/table"
	"github.com/edgectl/edgectl/fleet"
)

const (
	// A batch that is read has up to batchRows, or about batchSize bytes.
	batchRows, batchSize = 4096, 4 << 20
	// nestedEntrySize is a guess at what a nested scalar adds to its JSON, beyond its size in the file.
	nestedEntrySize = 8
	// maxFetch is the size of a row group that is fetched at one go, since each read may be a request.
	maxFetch = 32 << 20
)

// ErrDamaged is in the error for what is not Parquet, or not all of a file.
var ErrDamaged = errors.New("it is not a whole Parquet file")

// File is an open Parquet file.
type File struct {
	Columns []table.Column
	Groups  []Group

	source io.ReaderAt
	size   int64
	meta   *footer
	index  map[string]int
	// fields has a node for each of Columns, and leaves one for each chunk of a row group.
	fields, leaves []*node
	// own is set if OpenOwn opened it. footer is the checksum of its footer.
	own    bool
	footer uint32
}

// Group describes a row group. Size is before compression.
type Group struct{ Rows, Size int64 }

// survive turns the library's panic on a damaged file into an error.
func survive(err *error) {
	if recover() != nil {
		*err = ErrDamaged
	}
}

// watched remembers a failure to read, to tell it from damage.
type watched struct {
	io.ReaderAt
	err error
}

func (w *watched) ReadAt(p []byte, offset int64) (int, error) {
	n, err := w.ReaderAt.ReadAt(p, offset)
	if err != nil && !errors.Is(err, io.EOF) && offset >= 0 {
		w.err = err
	}
	return n, err
}

// Open reads a file's footer.
func Open(source io.ReaderAt, size int64) (f *File, err error) {
	defer survive(&err)
	meta, raw, err := readFooter(source, size)
	if err != nil {
		return nil, err
	}
	f = &File{source: source, size: size, meta: meta, index: map[string]int{}, footer: crc32.Checksum(raw, castagnoli)}
	f.fields, f.leaves, err = parseSchema(meta.Schema)
	if err != nil {
		return nil, err
	}
	var digits []string
	_ = json.Unmarshal([]byte(meta.note(digitsKey)), &digits) // without it they are strings
	for i, field := range f.fields {
		column := field.column
		if field.nested() {
			column = table.Column{Name: field.name, Type: table.JSON}
		} else if column.Type == table.String && slices.Contains(digits, column.Name) {
			column.Type = table.Decimal
		}
		if _, taken := f.index[column.Name]; taken {
			return nil, fleet.Invalid("it has two columns named %q", fleet.Clip(column.Name, 80)).WithHint("rename one")
		}
		f.Columns, f.index[column.Name] = append(f.Columns, column), i
	}
	for _, group := range meta.RowGroups {
		if err := group.check(len(f.leaves), size); err != nil {
			return nil, err
		}
		f.Groups = append(f.Groups, Group{group.Rows, group.Size})
	}
	return f, nil
}

// chunks returns those that hold a column in a row group. One that is not nested has one.
func (f *File) chunks(group, column int) []columnChunk {
	field := f.fields[column]
	return f.meta.RowGroups[group].Columns[field.firstLeaf:field.endLeaf]
}

// chunk describes a column that is not nested, as a footer is written.
func (f *File) chunk(group, column int) format.ColumnMetaData {
	c := &f.chunks(group, column)[0].Meta
	return format.ColumnMetaData{
		Type: c.Type, Encoding: c.Encodings, PathInSchema: c.Path, Codec: c.Codec, NumValues: c.Values, Statistics: c.Statistics,
		TotalUncompressedSize: c.Size, TotalCompressedSize: c.PackedSize, DataPageOffset: c.DataOffset, DictionaryPageOffset: c.DictionaryOffset,
	}
}

// Bounds returns the least and greatest values of a row group in a column of 64-bit integers or
// timestamps. If the file does not say, they are the least and greatest that there can be.
func (f *File) Bounds(group int, column string) (least, greatest int64) {
	if at, ok := f.index[column]; ok {
		if stats := f.chunk(group, at).Statistics; len(stats.MinValue) == 8 && len(stats.MaxValue) == 8 {
			return int64(binary.LittleEndian.Uint64(stats.MinValue)), int64(binary.LittleEndian.Uint64(stats.MaxValue))
		}
	}
	return math.MinInt64, math.MaxInt64
}

// window holds a part of a file.
type window struct {
	io.ReaderAt
	start int64
	held  []byte
}

func (w window) ReadAt(p []byte, offset int64) (int, error) {
	if from := offset - w.start; from >= 0 && from+int64(len(p)) <= int64(len(w.held)) {
		return copy(p, w.held[from:]), nil
	}
	return w.ReaderAt.ReadAt(p, offset)
}

// fetch returns the file, with the columns of a row group in memory if they lie close together.
func (f *File) fetch(group int, columns []table.Column) io.ReaderAt {
	start, end, wanted := int64(math.MaxInt64), int64(0), int64(0)
	for _, c := range columns {
		if at, ok := f.index[c.Name]; ok {
			for _, chunk := range f.chunks(group, at) {
				offset, size := chunk.Meta.start(), chunk.Meta.PackedSize
				start, end, wanted = min(start, offset), max(end, offset+size), wanted+size
			}
		}
	}
	if start < 0 || end <= start || end-start > min(maxFetch, 2*wanted+64<<10) {
		return f.source
	}
	held := make([]byte, end-start)
	n, _ := f.source.ReadAt(held, start) // a failure shows when the rest is asked for
	return window{f.source, start, held[:n]}
}

// Read yields a row group as these columns, in one batch that it uses again. A column that the
// file lacks is null, and its integers and decimals can be read as a Float. An error is the last thing yielded.
func (f *File) Read(group int, columns []table.Column) iter.Seq2[*table.Batch, error] {
	return func(yield func(*table.Batch, error) bool) {
		g, source := f.Groups[group], &watched{ReaderAt: f.fetch(group, columns)}
		size := g.Size
		readers := make([]*columnReader, len(columns))
		for i, c := range columns {
			at, ok := f.index[c.Name]
			if !ok {
				continue
			}
			own := f.Columns[at]
			widen := own.Type == table.Int && c.Type == table.Float
			asFloat := own.Type == table.Decimal && c.Type == table.Float
			bothDecimal := own.Type == table.Decimal && c.Type == table.Decimal // digits are the same at any size
			if own != c && !widen && !asFloat && !bothDecimal {
				yield(nil, columnError(c, fmt.Errorf("it is %s in this file, and %s elsewhere", own.TypeName(), c.TypeName())))
				return
			}
			if err := f.checkPageHeader(source, group, at); err != nil {
				yield(nil, cmp.Or(source.err, columnError(c, err)))
				return
			}
			readers[i] = &columnReader{field: f.fields[at], widen: widen, asFloat: asFloat}
			for j, chunk := range f.chunks(group, at) {
				readers[i].leaves = append(readers[i].leaves, newLeafReader(f.leaves[f.fields[at].firstLeaf+j], &chunk.Meta, source, f.size))
				if f.fields[at].nested() {
					size += nestedEntrySize * chunk.Meta.Values
				}
			}
			defer readers[i].close()
		}
		b := table.NewBatch(columns)
		step := min(batchRows, max(1, batchSize/max(1, size/max(1, g.Rows))))
		for left := g.Rows; left > 0; left -= step {
			b.Reset()
			b.Rows = int(min(left, step))
			for i, r := range readers {
				if r == nil {
					b.Vectors[i].Pad(b.Rows)
				} else if err := r.fill(&b.Vectors[i], b.Rows); err != nil {
					if f.own {
						err = ErrDamaged // Writer writes nothing that cannot be read
					}
					yield(nil, cmp.Or(source.err, columnError(columns[i], err)))
					return
				}
			}
			if !yield(b, nil) {
				return
			}
		}
	}
}
