package parquet

import (
	"encoding/binary"
	"encoding/json"
	"hash/crc32"
	"io"
	"slices"
	"sync"

	"github.com/klauspost/compress/zstd"
	"github.com/parquet-go/parquet-go/encoding/delta"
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
	sums     Checksums
	err      error
}

// NewWriter begins a file.
func NewWriter(out io.Writer, columns []table.Column) *Writer {
	w := &Writer{out: out, columns: columns}
	for _, c := range columns {
		w.elements = append(w.elements, element(c))
	}
	w.write([]byte(magic))
	return w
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

// Copy adds a row group of a file that this package wrote. What has the right type already is not decoded.
func (w *Writer) Copy(f *File, group int) error {
	source := f.fetch(group, w.columns)
	return w.group(f.Groups[group].Rows, func(i int) (meta format.ColumnMetaData, err error) {
		if at, ok := f.index[w.columns[i].Name]; ok && f.Columns[at] == w.columns[i] {
			meta = f.chunk(group, at)
			if meta.DictionaryPageOffset == 0 {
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
	small              []int32
	large              []int64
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
	encoding, err := e.values(v)
	if err != nil {
		return meta, err
	}
	e.packed = e.zstd.EncodeAll(e.page, e.packed[:0])
	p := page{values: int64(len(v.Valid)), encoding: encoding, stats: statistics(v), size: int64(len(e.page)), packed: int64(len(e.packed))}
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

// values appends the values that are not null to the page.
func (e *encoder) values(v *table.Vector) (encoding format.Encoding, err error) {
	if len(v.Numbers)+len(v.Sizes) == 0 {
		return format.Plain, nil
	}
	var deltas delta.BinaryPackedEncoding
	switch stored(v.Column).Type {
	case table.Boolean:
		start := len(e.page)
		e.page = append(e.page, make([]byte, (len(v.Numbers)+7)/8)...)
		for i, n := range v.Numbers {
			e.page[start+i/8] |= byte(n) << (i % 8)
		}
		return format.Plain, nil
	case table.Float:
		for _, n := range v.Numbers {
			e.page = binary.LittleEndian.AppendUint64(e.page, uint64(n))
		}
		return format.Plain, nil
	case table.String, table.JSON, table.Bytes:
		e.part, err = deltas.EncodeInt32(e.part, v.Sizes)
		e.page = append(append(e.page, e.part...), v.Data...)
		return format.DeltaLengthByteArray, err
	case table.Date:
		e.small = e.small[:0]
		for _, n := range v.Numbers {
			e.small = append(e.small, int32(n))
		}
		e.part, err = deltas.EncodeInt32(e.part, e.small)
	case table.Decimal:
		if err := e.decimals(v); err != nil || v.Precision > smallPrecision {
			return format.Plain, err
		}
		e.part, err = deltas.EncodeInt64(e.part, e.large)
	default:
		e.part, err = deltas.EncodeInt64(e.part, v.Numbers)
	}
	e.page = append(e.page, e.part...)
	return format.DeltaBinaryPacked, err
}

// decimals appends wide ones to the page, and leaves others in large.
func (e *encoder) decimals(v *table.Vector) error {
	data := v.Data
	e.large = e.large[:0]
	for _, size := range v.Sizes {
		high, low, err := unscaled(data[:size], v.Column)
		data = data[size:]
		if err != nil {
			return err
		} else if v.Precision > smallPrecision {
			e.page = appendWide(e.page, high, low)
		} else {
			e.large = append(e.large, int64(low))
		}
	}
	return nil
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
	var digits []string
	for _, c := range w.columns {
		if stored(c) != c {
			digits = append(digits, c.Name)
		}
	}
	if list, _ := json.Marshal(digits); digits != nil {
		meta.KeyValueMetadata = []format.KeyValue{{Key: digitsKey, Value: string(list)}}
	}
	return &meta
}
