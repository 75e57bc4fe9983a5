package parquet_test

import (
	"bytes"
	"errors"
	"fmt"
	"testing"

	"github.com/edgectl/edgectl/data/table"
	"github.com/edgectl/edgectl/internal/data/parquet"
	"github.com/edgectl/edgectl/internal/testkit/testnet"
)

// smallFile has two row groups, and a column of each type that the lake writes.
func smallFile(t testing.TB) ([]byte, parquet.Checksums) {
	columns := []table.Column{
		{Name: "at", Type: table.Timestamp}, {Name: "n", Type: table.Int}, {Name: "v", Type: table.Float},
		{Name: "ok", Type: table.Boolean}, {Name: "text", Type: table.String}, {Name: "more", Type: table.JSON},
	}
	var file bytes.Buffer
	w := parquet.NewWriter(&file, columns)
	for group := range int64(2) {
		b := table.NewBatch(columns)
		for n := range int64(3) {
			b.Vectors[0].AddNumber(1e15 + n)
			b.Vectors[1].AddNumber(10*group + n)
			b.Vectors[2].AddFloat(float64(n) / 4)
			b.Vectors[3].AddBool(n == 1)
			b.Vectors[4].AddBytes(fmt.Append(nil, n))
		}
		b.Rows = 3
		b.Vectors[5].AddBytes([]byte("[1]"))
		b.Vectors[5].Pad(b.Rows)
		if err := w.Write(b); err != nil {
			t.Fatal(err)
		}
	}
	if err := w.Close(); err != nil {
		t.Fatal(err)
	}
	return file.Bytes(), w.Checksums()
}

// verified returns all that a reader learns of a file, if it passes with no checksum to compare.
func verified(data []byte) (string, error) {
	f, err := parquet.OpenOwn(bytes.NewReader(data), int64(len(data)))
	if err != nil {
		return "", err
	}
	if err := f.VerifyFooter(); err != nil {
		return "", err
	}
	if err := errors.Join(f.VerifyStart(), f.VerifyColumns(f.Columns)); err != nil {
		return "", err
	}
	all := fmt.Sprint(f.Columns)
	for group := range f.Groups {
		for b, err := range f.Read(group, f.Columns) {
			if err != nil {
				return "", err
			}
			all += fmt.Sprint(lines(b))
		}
		all += fmt.Sprint(f.Bounds(group, "n"))
	}
	return all, nil
}

func TestNoFlippedBitGivesOtherRowsThoughNoChecksumIsKnown(t *testing.T) {
	testnet.Slow(t)
	data, _ := smallFile(t)
	want, err := verified(data)
	check(t, err)
	for bit := range 8 * len(data) {
		data[bit/8] ^= 1 << (bit % 8)
		if got, err := verified(data); err == nil && got != want || err != nil && !errors.Is(err, parquet.ErrDamaged) {
			t.Fatalf("with bit %d of byte %d flipped it gives %s, %v", bit%8, bit/8, got, err)
		}
		data[bit/8] ^= 1 << (bit % 8)
	}
}

func TestAReaderFindsTheChecksumsThatTheWriterGave(t *testing.T) {
	data, want := smallFile(t)
	f, err := parquet.OpenOwn(bytes.NewReader(data), int64(len(data)))
	check(t, err)
	whole, err := parquet.Checksum(bytes.NewReader(data), int64(len(data)))
	check(t, err)
	if got := (parquet.Checksums{File: whole, Footer: f.FooterChecksum()}); got != want {
		t.Errorf("they are %v, and were %v", got, want)
	}
}

func FuzzVerifyCallsWhatItRefusesDamaged(f *testing.F) {
	data, _ := smallFile(f)
	f.Add(data)
	f.Add(data[:len(data)/2])
	f.Add([]byte("\xff\xff\xff\xffPAR1"))
	f.Fuzz(func(t *testing.T, data []byte) {
		if _, err := verified(data); err != nil && !errors.Is(err, parquet.ErrDamaged) {
			t.Error(err)
		}
	})
}
