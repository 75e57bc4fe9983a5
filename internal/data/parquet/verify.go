package parquet

import (
	"bytes"
	"cmp"
	"errors"
	"hash/crc32"
	"io"
	"math"
	"slices"

	"github.com/parquet-go/parquet-go/encoding/thrift"
	"github.com/parquet-go/parquet-go/format"

	"github.com/edgectl/edgectl/data/table"
)

// Parquet has no checksum of its footer or of a page's header. A file that Writer wrote is verified all the same:
// zstd has a checksum of each page, a page's header must agree with the footer, and the footer says everything twice
// but for the bounds of values, which the pages give.

const (
	// trailerSize is that of the footer's length and the magic. tailSize is read at once, in the hope that it holds the footer.
	trailerSize, tailSize = 8, 16 << 10
	// maxPageHeader is above the size of any that Writer writes.
	maxPageHeader = 64
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Checksums are the CRC-32C of a whole file, and of its footer.
type Checksums struct{ File, Footer uint32 }

// Checksum returns the File of Checksums.
func Checksum(source io.ReaderAt, size int64) (uint32, error) {
	sum := crc32.New(castagnoli)
	_, err := io.CopyBuffer(sum, io.NewSectionReader(source, 0, size), make([]byte, max(1, min(size, batchSize))))
	return sum.Sum32(), err
}

// OpenOwn is Open for a file that Writer wrote. To read a page that has changed since is then ErrDamaged.
// The footer is to be believed only if FooterChecksum is as it was, or after VerifyFooter.
func OpenOwn(source io.ReaderAt, size int64) (*File, error) {
	w := &watched{ReaderAt: source}
	f, err := Open(w, size)
	if err != nil {
		return nil, cmp.Or(w.err, ErrDamaged) // Writer writes no column that cannot be read
	}
	f.source, f.own = source, true
	return f, nil
}

func readTail(source io.ReaderAt, size, length int64) ([]byte, error) {
	if length < trailerSize || length > size {
		return nil, ErrDamaged
	}
	tail := make([]byte, length)
	n, err := source.ReadAt(tail, size-length)
	switch {
	case n == len(tail):
		return tail, nil
	case errors.Is(err, io.EOF):
		return nil, ErrDamaged
	}
	return nil, err
}

// FooterChecksum returns the Footer of Checksums, for a file that OpenOwn opened.
func (f *File) FooterChecksum() uint32 { return f.footer }

// VerifyFooter returns ErrDamaged unless the footer is one that Writer writes. It does not judge Bounds or notes.
func (f *File) VerifyFooter() error {
	w := NewWriter(io.Discard, f.Columns)
	for _, note := range f.meta.Notes {
		w.SetNote(note.Key, note.Value)
	}
	for group, g := range f.Groups {
		err := w.group(g.Rows, func(column int) (format.ColumnMetaData, error) {
			p, err := f.page(group, column, 0)
			meta := w.chunkOf(column, p, 0)
			w.size += p.packed
			return meta, err
		})
		if err != nil {
			return err
		}
	}
	if w.Close() != nil || w.size != f.size || w.sums.Footer != f.footer {
		return ErrDamaged
	}
	return nil
}

// page returns what the footer says of a chunk's page.
func (f *File) page(group, column int, headerSize int64) (page, error) {
	meta := f.chunk(group, column)
	if len(meta.Encoding) == 0 {
		return page{}, ErrDamaged
	}
	return page{
		values: f.Groups[group].Rows, encoding: meta.Encoding[len(meta.Encoding)-1],
		size: meta.TotalUncompressedSize - headerSize, packed: meta.TotalCompressedSize - headerSize,
		stats: format.Statistics{NullCount: meta.Statistics.NullCount, MinValue: meta.Statistics.MinValue, MaxValue: meta.Statistics.MaxValue},
	}, nil
}

// checkPageHeader returns ErrDamaged if a page of an own file is not what the footer says. A failure to read is that too.
func (f *File) checkPageHeader(source io.ReaderAt, group, column int) (err error) {
	if f.own {
		_, err = f.checkedPage(source, group, column)
	}
	return err
}

// checkedPage is checkPageHeader, and describes the page.
func (f *File) checkedPage(source io.ReaderAt, group, column int) (p page, err error) {
	defer survive(&err)
	meta := f.chunk(group, column)
	raw := make([]byte, min(maxPageHeader, meta.TotalCompressedSize))
	n, _ := source.ReadAt(raw, meta.DataPageOffset)
	var header format.PageHeader
	reader := new(thrift.CompactProtocol).NewReaderFromBytes(raw[:n])
	if thrift.NewDecoder(reader).Decode(&header) != nil {
		return p, ErrDamaged
	}
	p, err = f.page(group, column, int64(reader.BytesRead()))
	if err != nil {
		return p, err
	}
	want, err := encode(p.header())
	if err != nil || !bytes.HasPrefix(raw[:n], want) {
		return p, ErrDamaged
	}
	return p, nil
}

// VerifyColumns reads all of these columns, and returns ErrDamaged unless they are whole and have the Bounds that the footer gives.
func (f *File) VerifyColumns(columns []table.Column) error {
	for group := range f.Groups {
		least := slices.Repeat([]int64{math.MaxInt64}, len(columns))
		greatest := slices.Repeat([]int64{math.MinInt64}, len(columns))
		for b, err := range f.Read(group, columns) {
			if err != nil {
				return err
			}
			for i := range b.Vectors {
				if v := &b.Vectors[i]; hasBounds(v) {
					least[i], greatest[i] = min(least[i], slices.Min(v.Numbers)), max(greatest[i], slices.Max(v.Numbers))
				}
			}
		}
		for i, c := range columns {
			low, high := f.Bounds(group, c.Name)
			if least[i] <= greatest[i] && (low != least[i] || high != greatest[i]) {
				return columnError(c, ErrDamaged)
			}
		}
	}
	return nil
}

// VerifyStart returns ErrDamaged unless the file begins as Parquet does, which only other readers look at.
func (f *File) VerifyStart() error {
	start, err := readTail(f.source, trailerSize, trailerSize)
	if err == nil && !bytes.HasPrefix(start, []byte(magic)) {
		return ErrDamaged
	}
	return err
}
