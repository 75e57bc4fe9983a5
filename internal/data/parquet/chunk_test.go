package parquet

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	pq "github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/encoding/rle"
	"github.com/parquet-go/parquet-go/format"

	"github.com/edgectl/edgectl/data/table"
)

// randomBatch has each type that a lake has, with no nulls, some, or only those. Its texts are all of one length, or not.
func randomBatch(seed uint64) *table.Batch {
	random := rand.New(rand.NewPCG(seed, 1))
	var columns []table.Column
	for _, of := range []table.Type{table.Boolean, table.Int, table.Float, table.Timestamp, table.String, table.JSON} {
		columns = append(columns, table.Column{Name: of.String(), Type: of})
	}
	b := table.NewBatch(columns)
	b.Rows = 1 + random.IntN(20)
	for i := range b.Vectors {
		nulls, lengths := random.IntN(3), 1+random.IntN(3)
		for range b.Rows {
			text := strings.Repeat("1", 1+random.IntN(lengths))
			b.Vectors[i].Add(table.Value{Valid: random.IntN(2) >= nulls, Number: random.Int64N(2), Bytes: []byte(text)})
		}
	}
	return b
}

// writeDeltas writes a row group with the encodings that version 0.1.0 gave to integers and text.
func writeDeltas(w *Writer, b *table.Batch) error {
	return w.group(int64(b.Rows), func(i int) (format.ColumnMetaData, error) {
		v := &b.Vectors[i]
		p := page{values: int64(b.Rows), stats: statistics(v)}
		var values []byte
		switch v.Type {
		case table.Int, table.Timestamp:
			p.encoding = format.DeltaBinaryPacked
			values, _ = pq.DeltaBinaryPacked.EncodeInt64(nil, v.Numbers)
		case table.String, table.JSON:
			offsets := []uint32{0}
			for _, size := range v.Sizes {
				offsets = append(offsets, offsets[len(offsets)-1]+uint32(size))
			}
			p.encoding = format.DeltaLengthByteArray
			values, _ = pq.DeltaLengthByteArray.EncodeByteArray(nil, v.Data, offsets)
		default:
			return w.chunk(i, v)
		}
		levels, _ := (&rle.Encoding{BitWidth: 1}).EncodeLevels(nil, v.Valid)
		data := slices.Concat(binary.LittleEndian.AppendUint32(nil, uint32(len(levels))), levels, values)
		packed := encoders.Get().(*encoder).zstd.EncodeAll(data, nil)
		p.size, p.packed = int64(len(data)), int64(len(packed))
		header, err := encode(p.header())
		meta := w.chunkOf(i, p, int64(len(header)))
		w.write(slices.Concat(header, packed))
		return meta, err
	})
}

// fileOfBatch returns a file of one row group, the size of its pages, and its cells as cellsOfChunks gives them.
func fileOfBatch(t *testing.T, b *table.Batch, write func(*Writer, *table.Batch) error) (data []byte, pages int64, cells string) {
	var columns []table.Column
	for _, v := range b.Vectors {
		columns = append(columns, v.Column)
	}
	var out bytes.Buffer
	w := NewWriter(&out, columns)
	err := write(w, b)
	pages = w.Size()
	if err = errors.Join(err, w.Close()); err != nil {
		t.Fatal(err)
	}
	for _, row := range b.All() {
		for _, value := range row {
			cells += fmt.Sprint(value)
		}
	}
	return out.Bytes(), pages, cells
}

func cellsOfChunks(data []byte) (cells string, err error) {
	f, err := OpenOwn(bytes.NewReader(data), int64(len(data)))
	if err != nil {
		return "", err
	}
	chunks := make([]*Chunk, len(f.Columns))
	if err := f.ReadChunks(0, []int{0, 1, 2, 3, 4, 5}, chunks); err != nil {
		return "", err
	}
	for row := range int32(f.Groups[0].Rows) {
		for _, c := range chunks {
			cells += fmt.Sprint(c.Value(row))
		}
	}
	for _, c := range chunks {
		c.Release()
	}
	return cells, nil
}

func TestChunksHaveWhatWasWrittenByThisVersionOrTheFirst(t *testing.T) {
	for seed := range uint64(40) {
		for _, write := range []func(*Writer, *table.Batch) error{(*Writer).Write, writeDeltas} {
			data, _, want := fileOfBatch(t, randomBatch(seed), write)
			if got, err := cellsOfChunks(data); err != nil || got != want {
				t.Fatalf("seed %d gives %s, %v; want %s", seed, got, err, want)
			}
		}
	}
}

func TestNoFlippedBitInAPageChangesAChunk(t *testing.T) {
	data, pages, want := fileOfBatch(t, randomBatch(1), (*Writer).Write)
	for bit := 8 * int64(len(magic)); bit < 8*pages; bit++ {
		data[bit/8] ^= 1 << (bit % 8)
		if got, err := cellsOfChunks(data); !errors.Is(err, ErrDamaged) && (err != nil || got != want) {
			t.Fatalf("bit %d gives %s, %v; want %s", bit, got, err, want)
		}
		data[bit/8] ^= 1 << (bit % 8)
	}
}
