package store

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"hash"
	"strconv"

	"github.com/minio/highwayhash"
)

// JetStream keeps a stream's messages as records in numbered files, which it calls blocks. When it meets a bad record it
// cuts the block off there, and tells nobody. So the store reads the blocks itself, before JetStream does.
//
// A record is: its size (4 bytes), its number (8), its time (8), the size of its subject (2), the subject,
// perhaps the size of its headers (4) and those, the data, and a checksum (8).
const (
	recordHead   = 22
	checksumSize = 8
	// hasHeaders is a bit of the size. isTombstone and isErased are bits of the number.
	hasHeaders  = 1 << 31
	isErased    = 1 << 63
	isTombstone = 1 << 62
)

// lostKey is the key of a message that stands in for one that was lost. No table's key is spelled like it.
const lostKey = "lost"

// record is a message in a block, or a tombstone, which says that the message with its number was removed.
type record struct {
	seq       uint64
	tombstone bool
	nanos     int64
	key, data []byte
	// raw is the record as the block holds it.
	raw []byte
}

// blockCodec reads and writes the records of one block.
type blockCodec struct {
	kind kind
	hash hash.Hash
}

// newChecksum returns JetStream's checksum under a key.
func newChecksum(key string) hash.Hash {
	sum := sha256.Sum256([]byte(key))
	h, _ := highwayhash.New64(sum[:]) // it fails only for a key of another size
	return h
}

func newBlockCodec(kind kind, name string, block int) blockCodec {
	return blockCodec{kind, newChecksum(streamPrefix + name + "-" + strconv.Itoa(block))}
}

func (c blockCodec) checksum(parts ...[]byte) []byte {
	c.hash.Reset()
	for _, part := range parts {
		c.hash.Write(part)
	}
	return c.hash.Sum(nil)
}

// claimedSize returns the size that the record at the start of data says it has, or 0 if data cannot hold that.
func claimedSize(data []byte) int {
	if len(data) < recordHead+checksumSize {
		return 0
	}
	size := int(binary.LittleEndian.Uint32(data) &^ hasHeaders)
	if size < recordHead+checksumSize || size > len(data) {
		return 0
	}
	return size
}

// decode returns the record at the start of data, if that is whole.
func (c blockCodec) decode(data []byte) (r record, whole bool) {
	size := claimedSize(data)
	if size == 0 {
		return r, false
	}
	body := data[recordHead : size-checksumSize]
	subjectSize := int(binary.LittleEndian.Uint16(data[20:]))
	if subjectSize > len(body) {
		return r, false
	}
	subject, rest := body[:subjectSize], body[subjectSize:]
	// This is far cheaper than the checksum, which matters to a search for the next whole record.
	if len(body) > 0 && !bytes.HasPrefix(subject, []byte(keyPrefix)) {
		return r, false
	}
	seq := binary.LittleEndian.Uint64(data[4:])
	r = record{
		seq: seq &^ (isTombstone | isErased), tombstone: seq&(isTombstone|isErased) != 0,
		nanos: int64(binary.LittleEndian.Uint64(data[12:])), key: bytes.TrimPrefix(subject, []byte(keyPrefix)), data: rest, raw: data[:size],
	}
	// The checksum covers neither the size of the headers nor that of the subject, so each is checked by what it cuts off.
	if binary.LittleEndian.Uint32(data)&hasHeaders != 0 {
		if len(rest) < 4 {
			return r, false
		}
		headerSize := uint64(binary.LittleEndian.Uint32(rest))
		rest = rest[4:]
		headers, after, found := bytes.Cut(rest, []byte("\r\n\r\n"))
		r.data = after
		whole = found && uint64(len(headers))+4 == headerSize
	} else {
		whole = r.tombstone || c.fits(r.key, r.data)
	}
	return r, whole && bytes.Equal(c.checksum(data[4:20], subject, rest), data[size-checksumSize:size])
}

// fits reports whether a message could have been written to a stream of this kind.
func (c blockCodec) fits(key, data []byte) bool {
	switch {
	case string(key) == lostKey, c.kind == blobsKind:
		return true
	case c.kind == logKind:
		return string(key) == entryKey
	}
	_, err := hex.DecodeString(string(key))
	return err == nil && (len(data) == 0 || json.Valid(data))
}

// flaws are the stretches of a block that are no whole records.
type flaws struct {
	// inner is set if a message follows one.
	inner bool
	// tail is what follows the last whole record, and count includes that.
	tail  []byte
	count int
}

// walk passes each whole record of a block to each.
func (c blockCodec) walk(data []byte, each func(record)) (found flaws) {
	for len(data) > 0 {
		r, whole := c.decode(data)
		if whole {
			found.inner = found.inner || found.count > 0 && !r.tombstone
			each(r)
			data = data[len(r.raw):]
			continue
		}
		found.count++
		next := c.nextWhole(data)
		if next == len(data) {
			found.tail = data
		}
		data = data[next:]
	}
	return found
}

// nextWhole returns where the first whole record after a bad one begins, or else the end of data.
func (c blockCodec) nextWhole(data []byte) int {
	// The bad one's size is tried first, so that its data is not taken for records.
	if size := claimedSize(data); size > 0 {
		if _, whole := c.decode(data[size:]); whole {
			return size
		}
	}
	for at := 1; at < len(data); at++ {
		if _, whole := c.decode(data[at:]); whole {
			return at
		}
	}
	return len(data)
}

// appendRecord adds a record with no headers. A tombstone has no subject either.
func (c blockCodec) appendRecord(block []byte, seq uint64, nanos int64, subject string, data []byte) []byte {
	start := len(block)
	block = binary.LittleEndian.AppendUint32(block, uint32(recordHead+len(subject)+len(data)+checksumSize))
	block = binary.LittleEndian.AppendUint64(block, seq)
	block = binary.LittleEndian.AppendUint64(block, uint64(nanos))
	block = binary.LittleEndian.AppendUint16(block, uint16(len(subject)))
	block = append(block, subject...)
	block = append(block, data...)
	return append(block, c.checksum(block[start+4:start+20], block[start+recordHead:])...)
}
