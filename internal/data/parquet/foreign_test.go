package parquet_test

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"slices"
	"strings"
	"testing"

	pq "github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/compress"
	"github.com/parquet-go/parquet-go/deprecated"
	"github.com/parquet-go/parquet-go/encoding/thrift"
	"github.com/parquet-go/parquet-go/format"
	"pgregory.net/rapid"

	"github.com/edgectl/edgectl/internal/testkit/property"
)

func wantLines(t *testing.T, data []byte, want ...string) {
	t.Helper()
	_, rows, err := read(data)
	check(t, err)
	if got := lines(rows); !slices.Equal(got, want) {
		t.Errorf("got\n%s\nwant\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}

func TestListsMapsAndStructsAreJSON(t *testing.T) {
	_, data := byDuckDB(t, `SELECT * FROM (VALUES
		([1, NULL], 1, {'at': DATE '2026-03-01', 'net': 19.90, 'tags': ['é"']}, MAP {7: [1.1::FLOAT]}, [[{'b': '\xFF'::BLOB}], [], NULL]),
		([], 2, {'at': NULL, 'net': NULL, 'tags': []}, MAP {}, [[NULL]]),
		(NULL, 3, NULL, NULL, NULL)) t(l, n, s, m, deep)`)
	wantLines(t, data,
		`[1,null] 1 {"at":"2026-03-01","net":19.90,"tags":["é\""]} {"7":[1.1]} [[{"b":"/w=="}],[],null]`,
		`[] 2 {"at":null,"net":null,"tags":[]} {} [[null]]`,
		`null 3 null null null`)
}

type orderLine struct {
	Code  string  `parquet:"code,dict" json:"code"`
	Count *int64  `parquet:"count,optional" json:"count"`
	Flags []bool  `parquet:"flags" json:"flags"`
	Sizes []int32 `parquet:"sizes,list" json:"sizes"`
}

type order struct {
	Lines []orderLine `parquet:"lines,list"`
	Gift  *orderLine  `parquet:"gift,optional"`
}

var anyLine = rapid.Custom(func(t *rapid.T) orderLine {
	return orderLine{
		Code: rapid.StringMatching(`[a-c]{0,3}`).Draw(t, "code"), Count: rapid.Ptr(rapid.Int64(), true).Draw(t, "count"),
		Flags: rapid.SliceOf(rapid.Bool()).Draw(t, "flags"), Sizes: rapid.SliceOf(rapid.Int32()).Draw(t, "sizes"),
	}
})

// byLibrary returns a file of random orders in small pages, and the lines that it should be read as.
func byLibrary(t *rapid.T) (data []byte, want []string) {
	var out bytes.Buffer
	codec := rapid.SampledFrom([]compress.Codec{&pq.Uncompressed, &pq.Snappy, &pq.Gzip, &pq.Lz4Raw}).Draw(t, "codec")
	w := pq.NewGenericWriter[order](&out, pq.Compression(codec), pq.PageBufferSize(64), pq.MaxRowsPerRowGroup(7),
		pq.DataPageVersion(rapid.IntRange(1, 2).Draw(t, "version")))
	for range rapid.IntRange(1, 10).Draw(t, "rows") {
		row := order{rapid.SliceOfN(anyLine, 0, 4).Draw(t, "lines"), rapid.Ptr(anyLine, true).Draw(t, "gift")}
		_, err := w.Write([]order{row})
		check(t, err)
		first, _ := json.Marshal(row.Lines)
		second, _ := json.Marshal(row.Gift)
		want = append(want, string(first)+" "+string(second))
	}
	check(t, w.Close())
	return out.Bytes(), want
}

func TestNestedValuesAreWholeAcrossPagesAndGroups(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		data, want := byLibrary(t)
		_, rows, err := read(data)
		check(t, err)
		if got := lines(rows); !slices.Equal(got, want) {
			t.Fatalf("got\n%s\nwant\n%s", got, want)
		}
	})
}

func TestADamagedNestedFileIsAnErrorOrValidJSON(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		data, _ := byLibrary(t)
		for range 20 {
			damaged := slices.Clone(data)
			damaged[rapid.IntRange(0, len(data)-1).Draw(t, "byte")] ^= 1 << rapid.IntRange(0, 7).Draw(t, "bit")
			_, rows, err := read(damaged)
			if err != nil {
				continue
			}
			for _, row := range rows.All() {
				for i, value := range row {
					if text := rows.Vectors[i].Type.AppendJSON(nil, value); !json.Valid(text) {
						t.Fatalf("it gave %s", text)
					}
				}
			}
		}
	})
}

// handmade is a file with one chunk of one page, for what no writer at hand writes.
type handmade struct {
	// schema is that of its one column. The default is an optional INT32.
	schema []format.SchemaElement
	codec  format.CompressionCodec
	header format.PageHeader
	page   []byte
	// rows counts them, and entries the page's values and nulls.
	rows, entries int32
}

func scalar(name string, repetition format.FieldRepetitionType) format.SchemaElement {
	return format.SchemaElement{Name: name, Type: thrift.New(format.Int32), RepetitionType: thrift.New(repetition)}
}

func group(name string, repetition format.FieldRepetitionType, converted ...deprecated.ConvertedType) format.SchemaElement {
	e := format.SchemaElement{Name: name, NumChildren: thrift.New[int32](1), RepetitionType: thrift.New(repetition)}
	if len(converted) > 0 {
		e.ConvertedType.Set(converted[0])
	}
	return e
}

func headerV1(entries int32, size int) format.PageHeader {
	return format.PageHeader{Type: format.DataPage, UncompressedPageSize: int32(size), DataPageHeader: thrift.New(format.DataPageHeader{
		NumValues: entries, Encoding: format.Plain, DefinitionLevelEncoding: format.RLE, RepetitionLevelEncoding: format.RLE,
	})}
}

// levels encodes each as a run of one, after their length.
func levels(each ...byte) []byte {
	data := binary.LittleEndian.AppendUint32(nil, uint32(2*len(each)))
	for _, level := range each {
		data = append(data, 2, level)
	}
	return data
}

func int32s(values ...int32) []byte {
	data, _ := binary.Append(nil, binary.LittleEndian, values)
	return data
}

func (h handmade) bytes(t *testing.T) []byte {
	marshal := func(v any) []byte {
		data, err := thrift.Marshal(new(thrift.CompactProtocol), v)
		check(t, err)
		return data
	}
	if h.schema == nil {
		h.schema = []format.SchemaElement{scalar("a", format.Optional)}
	}
	h.header.CompressedPageSize = int32(len(h.page))
	chunk := append(marshal(&h.header), h.page...)
	notes := []format.KeyValue{{Key: "bare", Value: "gone"}}
	footer := marshal(&format.FileMetaData{
		Schema: append([]format.SchemaElement{group("root", format.Required)}, h.schema...), KeyValueMetadata: notes,
		RowGroups: []format.RowGroup{{NumRows: int64(h.rows), Columns: []format.ColumnChunk{{MetaData: format.ColumnMetaData{
			Type: format.Int32, Codec: h.codec, NumValues: int64(h.entries), DataPageOffset: 4, TotalCompressedSize: int64(len(chunk)), KeyValueMetadata: notes,
		}}}}},
	})
	// Each such file has keys with no value, in its own metadata and in its chunk's.
	if valued := []byte("\x18\x04gone"); bytes.Count(footer, valued) == 2 {
		footer = bytes.ReplaceAll(footer, valued, nil)
	} else {
		t.Fatalf("the footer is %q", footer)
	}
	return slices.Concat([]byte("PAR1"), chunk, footer, int32s(int32(len(footer))), []byte("PAR1"))
}

func TestAVersion2PageOfOnlyNullsNeedsNoBytes(t *testing.T) {
	header := format.PageHeader{Type: format.DataPageV2, UncompressedPageSize: 2, DataPageHeaderV2: thrift.New(format.DataPageHeaderV2{
		NumValues: 1, NumNulls: 1, NumRows: 1, DefinitionLevelsByteLength: 2,
	})}
	wantLines(t, handmade{codec: format.Snappy, header: header, page: []byte{2, 0}, rows: 1, entries: 1}.bytes(t), "null")
}

func TestLZ4IsReadInHadoopsFramesOrBare(t *testing.T) {
	plain := append(levels(1, 0, 1), int32s(7, 8)...)
	size := func(data []byte) []byte { return binary.BigEndian.AppendUint32(nil, uint32(len(data))) }
	pack := func(data []byte) []byte {
		packed, err := pq.Lz4Raw.Encode(nil, data)
		check(t, err)
		return packed
	}
	block := func(data []byte) []byte { return append(size(pack(data)), pack(data)...) }
	for _, page := range [][]byte{
		pack(plain),
		slices.Concat(size(plain[:5]), block(plain[:5]), size(plain[5:]), block(plain[5:])),
		slices.Concat(size(plain), block(plain[:5]), block(plain[5:])),
	} {
		wantLines(t, handmade{codec: format.Lz4, header: headerV1(3, len(plain)), page: page, rows: 3, entries: 3}.bytes(t), "7", "null", "8")
	}
}

func TestTheListsOfOlderWritersAreRead(t *testing.T) {
	list := group("a", format.Required, deprecated.List)
	page := slices.Concat(levels(0, 1, 0), levels(1, 1, 0), int32s(7, 8))
	for want, schemas := range map[string][][]format.SchemaElement{
		`[7,8]`: {
			{scalar("a", format.Repeated)},
			{list, scalar("array", format.Repeated)},
			{list, group("bag", format.Repeated), scalar("x", format.Required)},
			{group("a", format.Required, deprecated.Map), group("key_value", format.Repeated), scalar("key", format.Required)},
		},
		`[{"x":7},{"x":8}]`: {
			{group("a", format.Repeated), scalar("x", format.Required)},
			{list, group("array", format.Repeated), scalar("x", format.Required)},
			{list, group("a_tuple", format.Repeated), scalar("x", format.Required)},
		},
	} {
		for _, schema := range schemas {
			wantLines(t, handmade{schema: schema, header: headerV1(3, len(page)), page: page, rows: 2, entries: 3}.bytes(t), want, "[]")
		}
	}
}

func TestAHalfFloatHasItsFewestDigits(t *testing.T) {
	half := format.SchemaElement{Name: "a", Type: thrift.New(format.FixedLenByteArray), TypeLength: thrift.New[int32](2), RepetitionType: thrift.New(format.Required)}
	half.LogicalType.Value = &format.Float16Type{}
	page, _ := binary.Append(nil, binary.LittleEndian, []uint16{0x3c66, 0xc000, 0x7bff, 1, 0, 0xfc00, 0x7e00})
	wantLines(t, handmade{schema: []format.SchemaElement{half}, header: headerV1(7, len(page)), page: page, rows: 7, entries: 7}.bytes(t),
		"1.1", "-2", "65504", "6e-08", "0", `"-Inf"`, `"NaN"`)
}

func TestWhatCannotBeReadIsRefusedForItsTrueReason(t *testing.T) {
	page := append(levels(1), int32s(7)...)
	changed := func(change func(*handmade)) []byte {
		file := handmade{header: headerV1(1, len(page)), page: page, rows: 1, entries: 1}
		change(&file)
		return file.bytes(t)
	}
	deep := append(slices.Repeat([]format.SchemaElement{group("a", format.Required)}, 60), scalar("a", format.Optional))
	for reason, data := range map[string][]byte{
		"encrypted":              []byte("PARE\x00\x00\x00\x00PARE"),
		"compressed with LZO":    changed(func(h *handmade) { h.codec = format.LZO }),
		"the encoding 77":        changed(func(h *handmade) { h.header.DataPageHeader.V.Encoding = 77 }),
		"not match its checksum": changed(func(h *handmade) { h.header.CRC = 1 }),
		"the limit of 512 MiB":   changed(func(h *handmade) { h.header.UncompressedPageSize = 1 << 30 }),
		"the limit of 60 levels": changed(func(h *handmade) { h.schema = deep }),
		"not a whole Parquet":    changed(func(h *handmade) { h.codec = format.Lz4Raw }),
		`"a": it is not a whole`: changed(func(h *handmade) { h.page = levels(1) }),
	} {
		if _, _, err := read(data); err == nil || !strings.Contains(err.Error(), reason) {
			t.Errorf("for %q it gave %v", reason, err)
		}
	}
}
