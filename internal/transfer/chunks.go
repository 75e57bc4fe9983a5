package transfer

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"io"
	"math/bits"
	"os"
	"slices"
	"sync"

	"github.com/minio/highwayhash"

	"github.com/edgectl/edgectl/internal/wire"
)

const (
	// The usual size of a chunk is from 1 KiB to 1 MiB, and the largest is four times that.
	minChunkBits, maxChunkBits = 10, 20
	// maxChunks keeps their hashes within a frame. What lies beyond them is not reused.
	maxChunks = 1 << 18
	hashSize  = 8
)

// gear gives each byte a number that looks random. Both ends must have the same.
var gear = sync.OnceValue(func() *[256]uint64 {
	var table [256]uint64
	for i := range table {
		digest := sha256.Sum256([]byte{byte(i)})
		table[i] = binary.LittleEndian.Uint64(digest[:])
	}
	return &table
})

// chunkBits balances the hashes of all chunks against the bytes of the chunk or two that a small change spoils.
func chunkBits(size int64) int {
	return min(max((bits.Len64(uint64(size))+2)/2, minChunkBits), maxChunkBits)
}

// firstChunk returns the length of data's first chunk. It ends where the 64 bytes before
// look a certain way, so bytes that are put in or taken out move no boundary but the nearest.
func firstChunk(data []byte, sizeBits int) int {
	least, most := 1<<(sizeBits-1), min(len(data), 4<<sizeBits)
	if most <= least {
		return most
	}
	table, below := gear(), uint64(1)<<(64-(sizeBits-1))
	var rolling uint64
	for _, b := range data[least-64 : least] {
		rolling = rolling<<1 + table[b]
	}
	for i, b := range data[least:most] {
		rolling = rolling<<1 + table[b]
		if rolling < below {
			return least + i + 1
		}
	}
	return most
}

// eachChunk reads a span into room, and calls use for each of its chunks. It returns io.EOF if r ends too soon.
func eachChunk(r io.ReaderAt, part span, sizeBits int, room *[]byte, use func(chunk []byte) error) error {
	largest := 4 << sizeBits
	buffer := sized(room, largest+blockSize)
	var data []byte
	for at := part.start; at < part.end || len(data) > 0; {
		if len(data) < largest && at < part.end {
			left := copy(buffer, data)
			data = buffer[:min(int64(len(buffer)), int64(left)+part.end-at)]
			if _, err := r.ReadAt(data[left:], at); err != nil {
				return err
			}
			at += int64(len(data) - left)
		}
		size := firstChunk(data, sizeBits)
		if err := use(data[:size]); err != nil {
			return err
		}
		data = data[size:]
	}
	return nil
}

// oldFile is the file that a copy replaces, as a store of chunks for the new one.
type oldFile struct {
	*os.File
	chunks wire.Chunks
	spans  []span
}

// cut finds the chunks of the file. If it cannot all be read, those that could are still of use.
func (o *oldFile) cut(size int64, room *[]byte) {
	// With a key of its own, a copy that fails because two chunks have one hash does not fail so again.
	o.chunks = wire.Chunks{Bits: chunkBits(size), Key: make([]byte, highwayhash.Size)}
	rand.Read(o.chunks.Key)
	for at := int64(0); at < size; {
		data := nextData(o.File, span{at, size})
		at = data.start
		err := eachChunk(o, data, o.chunks.Bits, room, func(chunk []byte) error {
			if len(o.spans) == maxChunks {
				return io.EOF
			}
			o.chunks.Hashes = binary.LittleEndian.AppendUint64(o.chunks.Hashes, highwayhash.Sum64(chunk, o.chunks.Key))
			o.spans = append(o.spans, span{at, at + int64(len(chunk))})
			at += int64(len(chunk))
			return nil
		})
		if err != nil {
			return
		}
	}
}

// chunkIndex finds the receiver's chunks by their content.
type chunkIndex struct {
	bits   int
	key    []byte
	hashes []uint64
	first  map[uint64]int
}

// newChunkIndex returns nil if there are no chunks. It keeps nothing that chunks points to.
func newChunkIndex(chunks wire.Chunks) (*chunkIndex, error) {
	if len(chunks.Hashes) == 0 {
		return nil, nil
	}
	if chunks.Bits < minChunkBits || chunks.Bits > maxChunkBits || len(chunks.Key) != highwayhash.Size ||
		len(chunks.Hashes)%hashSize != 0 || len(chunks.Hashes) > maxChunks*hashSize {
		return nil, errOrder
	}
	index := &chunkIndex{bits: chunks.Bits, key: slices.Clone(chunks.Key), first: map[uint64]int{}}
	for hash := range slices.Chunk(chunks.Hashes, hashSize) {
		index.hashes = append(index.hashes, binary.LittleEndian.Uint64(hash))
	}
	for i, hash := range slices.Backward(index.hashes) {
		index.first[hash] = i
	}
	return index, nil
}

// find returns the number of a chunk with this content. Of several it takes likely, which makes a run longer.
func (x *chunkIndex) find(chunk []byte, likely int) (number int, found bool) {
	hash := highwayhash.Sum64(chunk, x.key)
	if likely < len(x.hashes) && x.hashes[likely] == hash {
		return likely, true
	}
	number, found = x.first[hash]
	return number, found
}
