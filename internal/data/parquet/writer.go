package parquet

import (
	"encoding/binary"
	"encoding/json"
	"hash/crc32"
	"io"
	"maps"
	"slices"
	"sync"

	"github.com/klauspost/compress/zstd"
	"github.com/parquet-go/parquet-go/encoding/rle"
	"github.com/parquet-go/parquet-go/encoding/thrift"
	"github.com/parquet-go/parquet-go/format"

	"github.com/edgectl/edgectl/data/table"
)

const magic = "PAR1"

// Writer writes one file, a row group at a time. After an error the file is of no use.
type Writer struct {
	out      io.Writer
	size     int64
	columns  []table.Column
	elements []format.SchemaElement
	groups   []format.RowGroup
	notes    map[string]string
	sums     Checksums
	err      error
}

// NewWriter begins a file.
func NewWriter(out io.Writer, columns []table.Column) *Writer {
	w := &Writer{out: out, columns: columns, notes: map[string]string{}}
	var digits []string
	for _, c := range columns {
		w.elements = append(w.elements, element(c))
		if stored(c) != c {
			digits = append(digits, c.Name)
		}
	}
	if digits != nil {
		list, _ := json.Marshal(digits) // it is plain data
		w.SetNote(digitsKey, string(list))
	}
	w.write([]byte(magic))
	return w
}

// SetNote puts a key and its value in the file's footer.
func (w *Writer) SetNote(key, value string) { w.notes[key] = value }

// Note returns the value of a key in the file's footer, or "".
func (f *File) Note(key string) string {
	return f.meta.note(key)
}

// Size returns the bytes written so far.
func (w *Writer) Size() int64 { return w.size }

// Groups returns the row groups written so far.
func (w *Writer) Groups() int { return len(w.groups) }

// Checksums returns those of a file that has been closed.
func (w *Writer) Checksums() Checksums { return w.sums }

func (w *Writer) write(p []byte) {
	if w.err == nil {
		_, w.err = w.out.Write(p)
		w.size += int64(len(p))
		w.sums.File = crc32.Update(w.sums.File, castagnoli, p)
	}
}

// Write adds a batch of the file's columns as one row group.
func (w *Writer) Write(b *table.Batch) error {
	if b.Rows == 0 {
		return w.err
	}
	return w.group(int64(b.Rows), func(i int) (format.ColumnMetaData, error) { return w.chunk(i, &b.Vectors[i]) })
}

// Copy adds a row group of a file that this package wrote. What has the right type and encoding already is not decoded.
func (w *Writer) Copy(f *File, group int) error {
	source := f.fetch(group, w.columns)
	return w.group(f.Groups[group].Rows, func(i int) (meta format.ColumnMetaData, err error) {
		if at, ok := f.index[w.columns[i].Name]; ok && f.Columns[at] == w.columns[i] {
			meta = f.chunk(group, at)
			if meta.DictionaryPageOffset == 0 && slices.Contains(meta.Encoding, format.Plain) {
				raw := make([]byte, meta.TotalCompressedSize)
				_, err = source.ReadAt(raw, meta.DataPageOffset)
				meta.DataPageOffset = w.size
				w.write(raw)
				return meta, err
			}
		}
		whole := table.NewBatch(w.columns[i : i+1])
		for b, err := range f.Read(group, w.columns[i:i+1]) {
			if err != nil {
				return meta, err
			}
			whole.Append(b)
		}
		return w.chunk(i, &whole.Vectors[0])
	})
}

func (w *Writer) group(rows int64, chunk func(column int) (format.ColumnMetaData, error)) error {
	group := format.RowGroup{NumRows: rows, FileOffset: w.size, Ordinal: int16(len(w.groups))}
	for i, c := range w.columns {
		meta, err := chunk(i)
		if err != nil {
			return columnError(c, err)
		}
		group.Columns = append(group.Columns, format.ColumnChunk{MetaData: meta})
		group.TotalByteSize += meta.TotalUncompressedSize
		group.TotalCompressedSize += meta.TotalCompressedSize
	}
	w.groups = append(w.groups, group)
	return w.err
}

// encoder is the memory that making a page takes.
type encoder struct {
	zstd               *zstd.Encoder
	page, part, packed []byte
}

var encoders = sync.Pool{New: func() any {
	// The options are constant, so it cannot fail.
	z, _ := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(1<<20))
	return &encoder{zstd: z}
}}

// chunk writes a vector as one page.
func (w *Writer) chunk(column int, v *table.Vector) (meta format.ColumnMetaData, err error) {
	e := encoders.Get().(*encoder)
	defer encoders.Put(e)
	if e.part, err = (&rle.Encoding{BitWidth: 1}).EncodeLevels(e.part, v.Valid); err != nil {
		return meta, err
	}
	e.page = append(binary.LittleEndian.AppendUint32(e.page[:0], uint32(len(e.part))), e.part...)
	if e.page, err = appendPlain(e.page, v); err != nil {
		return meta, err
	}
	e.packed = e.zstd.EncodeAll(e.page, e.packed[:0])
	p := page{values: int64(len(v.Valid)), encoding: format.Plain, stats: statistics(v), size: int64(len(e.page)), packed: int64(len(e.packed))}
	header, err := encode(p.header())
	meta = w.chunkOf(column, p, int64(len(header)))
	w.write(header)
	w.write(e.packed)
	return meta, err
}

// page describes the one page of a column chunk. size is before compression, and packed after.
type page struct {
	values, size, packed int64
	encoding             format.Encoding
	stats                format.Statistics
}

func (p page) header() *format.PageHeader {
	return &format.PageHeader{
		Type: format.DataPage, UncompressedPageSize: int32(p.size), CompressedPageSize: int32(p.packed),
		DataPageHeader: thrift.New(format.DataPageHeader{
			NumValues: int32(p.values), Encoding: p.encoding, DefinitionLevelEncoding: format.RLE, RepetitionLevelEncoding: format.RLE,
			Statistics: format.Statistics{NullCount: p.stats.NullCount},
		}),
	}
}

// chunkOf returns what the footer says of a page that is written next.
func (w *Writer) chunkOf(column int, p page, headerSize int64) format.ColumnMetaData {
	return format.ColumnMetaData{
		Type: w.elements[column].Type.V, Encoding: []format.Encoding{format.RLE, p.encoding}, PathInSchema: []string{w.columns[column].Name},
		Codec: format.Zstd, NumValues: p.values, DataPageOffset: w.size, Statistics: p.stats,
		TotalUncompressedSize: headerSize + p.size, TotalCompressedSize: headerSize + p.packed,
	}
}

func encode[T format.PageHeader | format.FileMetaData](value *T) ([]byte, error) {
	return thrift.Marshal(new(thrift.CompactProtocol), value)
}

// appendPlain appends the values that are not null in the plain encoding, which is the only one that every reader takes.
func appendPlain(page []byte, v *table.Vector) ([]byte, error) {
	switch stored(v.Column).Type {
	case table.Boolean:
		start := len(page)
		page = append(page, make([]byte, (len(v.Numbers)+7)/8)...)
		for i, n := range v.Numbers {
			page[start+i/8] |= byte(n) << (i % 8)
		}
	case table.String, table.JSON, table.Bytes:
		data := v.Data
		for _, size := range v.Sizes {
			page = append(binary.LittleEndian.AppendUint32(page, uint32(size)), data[:size]...)
			data = data[size:]
		}
	case table.Date:
		for _, n := range v.Numbers {
			page = binary.LittleEndian.AppendUint32(page, uint32(n))
		}
	case table.Decimal:
		return appendDecimals(page, v)
	default:
		for _, n := range v.Numbers {
			page = binary.LittleEndian.AppendUint64(page, uint64(n))
		}
	}
	return page, nil
}

func appendDecimals(page []byte, v *table.Vector) ([]byte, error) {
	data := v.Data
	for _, size := range v.Sizes {
		high, low, err := unscaled(data[:size], v.Column)
		data = data[size:]
		switch {
		case err != nil:
			return page, err
		case v.Precision > smallPrecision:
			page = appendWide(page, high, low)
		default:
			page = binary.LittleEndian.AppendUint64(page, low)
		}
	}
	return page, nil
}

// statistics has bounds for integers and timestamps, which is what readers skip by.
func statistics(v *table.Vector) format.Statistics {
	stats := format.Statistics{NullCount: int64(len(v.Valid) - len(v.Numbers) - len(v.Sizes))}
	if hasBounds(v) {
		stats.MinValue = binary.LittleEndian.AppendUint64(nil, uint64(slices.Min(v.Numbers)))
		stats.MaxValue = binary.LittleEndian.AppendUint64(nil, uint64(slices.Max(v.Numbers)))
	}
	return stats
}

func hasBounds(v *table.Vector) bool {
	return len(v.Numbers) > 0 && (v.Type == table.Int || v.Type == table.Timestamp || v.Type == table.LocalTimestamp)
}

// Close ends the file.
func (w *Writer) Close() error {
	footer, err := encode(w.metadata())
	if err != nil {
		return err
	}
	footer = append(binary.LittleEndian.AppendUint32(footer, uint32(len(footer))), magic...)
	w.sums.Footer = crc32.Checksum(footer, castagnoli)
	w.write(footer)
	return w.err
}

func (w *Writer) metadata() *format.FileMetaData {
	root := format.SchemaElement{Name: "schema", NumChildren: thrift.New(int32(len(w.columns)))}
	meta := format.FileMetaData{
		Version: 2, CreatedBy: "edgectl version 1", Schema: append([]format.SchemaElement{root}, w.elements...),
		RowGroups:    append([]format.RowGroup{}, w.groups...),
		ColumnOrders: slices.Repeat([]format.ColumnOrder{{Value: &format.TypeDefinedOrder{}}}, len(w.columns)),
	}
	for _, group := range w.groups {
		meta.NumRows += group.NumRows
	}
	for _, key := range slices.Sorted(maps.Keys(w.notes)) {
		meta.KeyValueMetadata = append(meta.KeyValueMetadata, format.KeyValue{Key: key, Value: w.notes[key]})
	}
	return &meta
}
