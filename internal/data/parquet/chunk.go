package parquet

import (
	"encoding/binary"
	"errors"
	"io"
	"slices"
	"sync"

	"github.com/parquet-go/parquet-go/format"

	"github.com/edgectl/edgectl/data/table"
)

const (
	// A chunk has each number in numberSize bytes, and each other value after its length in lengthSize.
	numberSize, lengthSize = 8, 4
	// maxGap is how much that is not wanted is read between two chunks, to save a read, which may be a request.
	maxGap = 64 << 10
	// zstdSlack is the room past a page's end that lets zstd copy in whole words.
	zstdSlack = 64
)

// Chunk is one column of a row group. Its values stay as their page has them, so that a row that is not asked for costs next to nothing.
type Chunk struct {
	Type table.Type
	// values are those that are not null. If each row has one and all take the same, that is stride.
	// Otherwise stride is 0, and starts has where each row's begins, and then their end.
	values []byte
	stride uint32
	starts []uint32
	// page, valid and expanded are memory that serves the next chunk too.
	page, valid, expanded []byte
}

var (
	spareChunks = sync.Pool{New: func() any { return new(Chunk) }}
	spareReads  = sync.Pool{New: func() any { return new([]byte) }}
)

// Release lets the chunk's memory serve another. Its values must no longer be used.
func (c *Chunk) Release() { spareChunks.Put(c) }

// Has reports whether a row is not null.
func (c *Chunk) Has(row int32) bool { return c.stride != 0 || c.starts[row] != c.starts[row+1] }

// Number returns that of a row that is not null, for a type that is kept as a number.
func (c *Chunk) Number(row int32) int64 {
	return int64(binary.LittleEndian.Uint64(c.values[c.start(row):]))
}

func (c *Chunk) start(row int32) uint32 {
	if c.stride != 0 {
		return c.stride * uint32(row)
	}
	return c.starts[row]
}

// Bytes returns those of a row that is not null, for a type that is kept as bytes.
func (c *Chunk) Bytes(row int32) []byte { return c.values[c.start(row)+lengthSize : c.start(row+1)] }

// Value returns a row's. Its bytes are the chunk's.
func (c *Chunk) Value(row int32) table.Value {
	switch {
	case !c.Has(row):
		return table.Value{}
	case c.Type < table.String:
		return table.Value{Valid: true, Number: c.Number(row)}
	}
	return table.Value{Valid: true, Bytes: c.Bytes(row)}
}

// Joined returns the Bytes of all rows in order, with some other bytes between them.
func (c *Chunk) Joined() []byte { return c.values }

// RowAt returns the row that has a byte of Joined, and where in Joined it ends. The byte is not before the row from.
func (c *Chunk) RowAt(offset int, from int32) (row int32, end int) {
	row = from
	for int(c.start(row+1)) <= offset {
		row++
	}
	return row, int(c.start(row + 1))
}

// Nulls returns how many rows of a row group are null in one of Columns, in a file that OpenOwn opened.
func (f *File) Nulls(group, column int) int64 {
	return f.chunks(group, column)[0].Meta.Statistics.NullCount
}

// ReadChunks reads some of Columns, given in rising order, of a file that OpenOwn opened. It puts each at its index in chunks.
// The caller releases them, also after an error. Several goroutines may call it at once.
func (f *File) ReadChunks(group int, columns []int, chunks []*Chunk) error {
	room := spareReads.Get().(*[]byte)
	defer spareReads.Put(room)
	for len(columns) > 0 {
		count, start, end := f.neighbours(group, columns)
		*room = slices.Grow((*room)[:0], int(end-start))
		n, err := f.source.ReadAt((*room)[:end-start], start)
		if int64(n) < end-start && errors.Is(err, io.EOF) {
			return ErrDamaged
		} else if int64(n) < end-start {
			return err
		}
		held := window{f.source, start, (*room)[:n]}
		for _, column := range columns[:count] {
			chunks[column] = spareChunks.Get().(*Chunk)
			if err := f.readChunk(held, group, column, chunks[column]); err != nil {
				return err
			}
		}
		columns = columns[count:]
	}
	return nil
}

// neighbours returns how many of the first columns are read at one go, and where they lie.
func (f *File) neighbours(group int, columns []int) (count int, start, end int64) {
	start = f.chunks(group, columns[0])[0].Meta.start()
	end = start
	for _, column := range columns {
		meta := &f.chunks(group, column)[0].Meta
		gap := meta.start() - end
		if count > 0 && (gap < 0 || gap > maxGap || meta.start()+meta.PackedSize-start > maxFetch) {
			break
		}
		count++
		end = meta.start() + meta.PackedSize
	}
	return count, start, end
}

func (f *File) readChunk(held window, group, column int, c *Chunk) (err error) {
	defer survive(&err)
	c.Type = f.Columns[column].Type
	p, err := f.checkedPage(held, group, column)
	if err != nil {
		return err
	}
	if p.encoding != format.Plain || c.Type == table.Date || c.Type == table.Decimal {
		return f.decodeChunk(group, column, c)
	}
	if p.size < 0 || p.size > maxPage {
		return ErrDamaged
	}
	meta := &f.chunks(group, column)[0].Meta
	end := meta.start() + meta.PackedSize - held.start
	c.page = slices.Grow(c.page[:0], int(p.size)+zstdSlack)
	data, err := decompress(&c.page, format.Zstd, held.held[end-p.packed:end], int(p.size))
	if err != nil {
		return err
	}
	levels, values, ok := cutPrefixed(data, binary.LittleEndian)
	if !ok {
		return ErrDamaged
	}
	var valid []byte
	if p.stats.NullCount > 0 {
		valid, err = decodeLevels(&c.valid, levels, 1, int(p.values))
		if err != nil {
			return err
		}
	}
	c.values = values
	if c.Type == table.Boolean {
		c.expanded = c.expanded[:0]
		for i := range p.values - p.stats.NullCount {
			c.expanded = binary.LittleEndian.AppendUint64(c.expanded, uint64(values[i/8]>>(i%8)&1))
		}
		c.values = c.expanded
	}
	return c.findStarts(int(p.values), valid)
}

// decodeChunk reads a chunk whose page has its values in another form, as those of version 0.1.0 do.
func (f *File) decodeChunk(group, column int, c *Chunk) error {
	c.valid, c.expanded = c.valid[:0], c.expanded[:0]
	for b, err := range f.Read(group, f.Columns[column:column+1]) {
		if err != nil {
			return err
		}
		// A chunk has all numbers as a page has integers, and all else as it has bytes.
		v := b.Vectors[0]
		v.Column = table.Column{Type: table.Bytes}
		if c.Type < table.String {
			v.Type = table.Int
		}
		c.valid = append(c.valid, v.Valid...)
		c.expanded, _ = appendPlain(c.expanded, &v) // only a decimal can fail
	}
	c.values = c.expanded
	return c.findStarts(len(c.valid), c.valid)
}

// findStarts sets stride or starts. valid has a 0 for each null, or is nil if there is none.
func (c *Chunk) findStarts(rows int, valid []byte) error {
	values, isNumber := c.values, c.Type < table.String
	c.stride = strideOf(values, rows, isNumber)
	if c.stride != 0 {
		return nil
	}
	starts := slices.Grow(c.starts[:0], rows+1)[:rows+1]
	at, size := uint64(0), uint64(len(values))
	for row := range rows {
		starts[row] = uint32(at)
		switch {
		case valid != nil && valid[row] == 0:
		case isNumber:
			at += numberSize
		case at+lengthSize > size:
			return ErrDamaged
		default:
			at += lengthSize + uint64(binary.LittleEndian.Uint32(values[at:at+lengthSize]))
		}
	}
	if at != size {
		return ErrDamaged
	}
	starts[rows] = uint32(at)
	c.starts = starts
	return nil
}

// strideOf returns the size of each value if there is one for each row, and all are alike in that, as ids are. Otherwise it returns 0.
func strideOf(values []byte, rows int, isNumber bool) uint32 {
	if len(values) < lengthSize {
		return 0
	}
	length := binary.LittleEndian.Uint32(values)
	stride := lengthSize + int64(length)
	if isNumber {
		stride = numberSize
	}
	if stride*int64(rows) != int64(len(values)) {
		return 0
	}
	for at := 0; !isNumber && at < len(values); at += int(stride) {
		if binary.LittleEndian.Uint32(values[at:at+lengthSize]) != length {
			return 0
		}
	}
	return uint32(stride)
}
