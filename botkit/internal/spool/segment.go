package spool

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"slices"

	"github.com/edgectl/edgectl/internal/wire"
)

// A segment is a file of entries. Each entry is its length, that length's checksum,
// the body's checksum and the body. The length has a checksum of its own so that
// after damage the next entry can be found.
const (
	headSize = 12
	maxEntry = 64 << 20
)

var errDamaged = errors.New("the entry is damaged")

// entry is a batch together with the source's position after it. One write stores both.
type entry struct {
	// Before counts the lane's earlier records, and Count this entry's own.
	Before, Count uint64
	// Position is only a stand-in if there is a Change.
	Position []byte
	// Frame is the batch as it is uploaded, numbered in Store. It is empty if only the position moved.
	Store uint64
	Frame []byte
	// Change leads from the position of the entry before to that of this one.
	Change []byte
}

func (e *entry) Fields(c *wire.Codec) {
	c.Uint(&e.Before)
	c.Uint(&e.Count)
	c.Bytes(&e.Position)
	c.Uint(&e.Store)
	c.Bytes(&e.Frame)
	c.Bytes(&e.Change)
}

// seal returns v as it is stored.
func seal(v wire.Value) []byte { return sealBody(wire.Marshal(v)) }

// sealAt is seal for an entry that starts at offset in its file. If another like it would not fit in the
// same page, it is padded to that page's end. Each write of a trickle then changes one page, and never two.
func sealAt(e *entry, offset int64) []byte {
	const pageSize, maxPadded, leeway = 4096, 1024, 16
	body := wire.Marshal(e)
	size := int64(headSize + len(body))
	if left := pageSize - offset%pageSize - size; size <= maxPadded && left > 0 && left < size+leeway {
		body = append(body, make([]byte, left)...)
	}
	return sealBody(body)
}

func sealBody(body []byte) []byte {
	out := binary.BigEndian.AppendUint32(make([]byte, 0, headSize+len(body)), uint32(len(body)))
	out = binary.BigEndian.AppendUint32(out, crc32.ChecksumIEEE(out))
	out = binary.BigEndian.AppendUint32(out, crc32.ChecksumIEEE(body))
	return append(out, body...)
}

func bodySize(head []byte) (size int64, ok bool) {
	size = int64(binary.BigEndian.Uint32(head))
	return size, size <= maxEntry && crc32.ChecksumIEEE(head[:4]) == binary.BigEndian.Uint32(head[4:])
}

// unseal reads what is stored at offset and ends by limit, and returns where it ends.
func unseal(f io.ReaderAt, offset, limit int64, v wire.Value) (end int64, err error) {
	read := func(size int64) ([]byte, error) {
		if offset+size > limit {
			return nil, errDamaged
		}
		data := make([]byte, size)
		_, err := f.ReadAt(data, offset)
		offset += size
		if errors.Is(err, io.EOF) {
			err = errDamaged
		}
		return data, err
	}
	head, err := read(headSize)
	if err != nil {
		return 0, err
	}
	size, ok := bodySize(head)
	if !ok {
		return 0, errDamaged
	}
	body, err := read(size)
	if err != nil {
		return 0, err
	}
	if crc32.ChecksumIEEE(body) != binary.BigEndian.Uint32(head[8:]) || wire.Unmarshal(body, v) != nil {
		return 0, errDamaged
	}
	return offset, nil
}

// nextWhole returns the first whole entry that starts at or after offset. It
// returns io.EOF if there is none before limit.
func nextWhole(f io.ReaderAt, offset, limit int64) (e entry, start, end int64, err error) {
	end, err = unseal(f, offset, limit, &e)
	if !errors.Is(err, errDamaged) {
		return e, offset, end, err
	}
	for window := make([]byte, min(max(limit-offset, 0), 64<<10)); offset+headSize <= limit; {
		n, err := f.ReadAt(window, offset)
		if err != nil && !errors.Is(err, io.EOF) {
			return e, 0, 0, err
		}
		if n < headSize {
			break
		}
		for i := range n - headSize + 1 {
			if _, ok := bodySize(window[i:]); ok {
				end, err = unseal(f, offset+int64(i), limit, &e)
				if !errors.Is(err, errDamaged) {
					return e, offset + int64(i), end, err
				}
			}
		}
		offset += int64(n - headSize + 1)
	}
	return entry{}, 0, 0, io.EOF
}

// segmentName spells the offset in the lane at which a segment starts.
func segmentName(base int64) string { return fmt.Sprintf("%020d.seg", base) }

// segmentAt returns the index of the last segment that starts at or before offset.
func segmentAt(bases []int64, offset int64) int {
	i, found := slices.BinarySearch(bases, offset)
	if found {
		return i
	}
	return max(i-1, 0)
}
