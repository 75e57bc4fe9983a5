package parquet

import (
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"math"
	"slices"

	pq "github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/format"

	"github.com/edgectl/edgectl/data/table"
)

const (
	// A batch that is read has up to batchRows, or about batchSize bytes.
	batchRows, batchSize = 4096, 4 << 20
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
	file   *pq.File
	index  map[string]int
	adders []adder
	// own is set if OpenOwn opened it. footer is then the checksum of its footer.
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
	f = &File{source: source, index: map[string]int{}}
	w := &watched{ReaderAt: source}
	f.file, err = pq.OpenFile(w, size, pq.SkipMagicBytes(true), pq.SkipPageIndex(true), pq.SkipBloomFilters(true), pq.OptimisticRead(true))
	if err != nil {
		return nil, cmp.Or(w.err, ErrDamaged)
	}
	meta := f.file.Metadata()
	var digits []string
	list, _ := f.file.Lookup(digitsKey)
	_ = json.Unmarshal([]byte(list), &digits) // without it they are strings
	for i := range meta.Schema[1:] {
		column, add, err := describe(&meta.Schema[i+1])
		if err != nil {
			return nil, err
		} else if column.Type == table.String && slices.Contains(digits, column.Name) {
			column.Type = table.Decimal
		}
		f.Columns, f.adders, f.index[column.Name] = append(f.Columns, column), append(f.adders, add), i
	}
	for _, group := range meta.RowGroups {
		if len(group.Columns) != len(f.Columns) || group.NumRows < 0 {
			return nil, ErrDamaged
		}
		for _, chunk := range group.Columns {
			if chunk.MetaData.TotalCompressedSize < 0 || chunk.MetaData.TotalCompressedSize > size {
				return nil, ErrDamaged
			}
		}
		f.Groups = append(f.Groups, Group{group.NumRows, group.TotalByteSize})
	}
	return f, nil
}

func (f *File) chunk(group, column int) format.ColumnMetaData {
	return f.file.Metadata().RowGroups[group].Columns[column].MetaData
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
			chunk := f.chunk(group, at)
			offset := cmp.Or(chunk.DictionaryPageOffset, chunk.DataPageOffset)
			start, end, wanted = min(start, offset), max(end, offset+chunk.TotalCompressedSize), wanted+chunk.TotalCompressedSize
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
// file lacks is null, and its integers can be read as a Float. An error is the last thing yielded.
func (f *File) Read(group int, columns []table.Column) iter.Seq2[*table.Batch, error] {
	return func(yield func(*table.Batch, error) bool) {
		g, source := f.Groups[group], &watched{ReaderAt: f.fetch(group, columns)}
		readers := make([]*columnReader, len(columns))
		for i, c := range columns {
			at, ok := f.index[c.Name]
			if !ok {
				continue
			}
			own := f.Columns[at]
			widen := own.Type == table.Int && c.Type == table.Float
			if own != c && !widen {
				yield(nil, columnError(c, fmt.Errorf("it is %s in this file, and %s elsewhere", own.TypeName(), c.TypeName())))
				return
			}
			if err := f.checkPageHeader(source, group, at); err != nil {
				yield(nil, cmp.Or(source.err, columnError(c, err)))
				return
			}
			chunk := f.file.RowGroups()[group].ColumnChunks()[at].(*pq.FileColumnChunk)
			readers[i] = &columnReader{pages: chunk.PagesFrom(source), add: f.adders[at], widen: widen}
			defer readers[i].close()
		}
		b, scratch := table.NewBatch(columns), make([]pq.Value, 256)
		step := min(batchRows, max(1, batchSize/max(1, g.Size/max(1, g.Rows))))
		for left := g.Rows; left > 0; left -= step {
			b.Reset()
			b.Rows = int(min(left, step))
			for i, r := range readers {
				if r == nil {
					b.Vectors[i].Pad(b.Rows)
				} else if err := r.fill(&b.Vectors[i], b.Rows, scratch); err != nil {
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

// columnReader holds one page of a column at a time.
type columnReader struct {
	pages  pq.Pages
	page   pq.Page
	values pq.ValueReader
	add    adder
	widen  bool
}

func (r *columnReader) close() {
	pq.Release(r.page)
	_ = r.pages.Close()
}

func (r *columnReader) fill(v *table.Vector, rows int, scratch []pq.Value) (err error) {
	defer survive(&err)
	for len(v.Valid) < rows {
		if r.page == nil {
			if r.page, err = r.pages.ReadPage(); err != nil {
				return ErrDamaged
			}
			r.values = valuesOf(r.page)
		}
		n, ended := r.values.ReadValues(scratch[:min(len(scratch), rows-len(v.Valid))])
		for i := range n {
			if scratch[i].IsNull() {
				v.AddNull()
			} else if err := r.add(v, &scratch[i]); err != nil {
				return err
			}
		}
		if errors.Is(ended, io.EOF) {
			pq.Release(r.page)
			r.page = nil
		} else if ended != nil || n == 0 {
			return ErrDamaged
		}
	}
	if r.widen {
		v.Widen()
	}
	return nil
}
