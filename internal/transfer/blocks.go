package transfer

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"hash"
	"io"
	"sync"

	"github.com/klauspost/compress/zstd"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/wire"
)

// Blocks is a file as a relay keeps it: cut into blocks of one size, each a frame of zstd.
// Any part can be read alone, and all the blocks together are the file as zstd.
type Blocks interface {
	Size() int64
	// Block returns a block, packed. It must not be changed.
	Block(index int) ([]byte, error)
}

// The options of these are valid.
var (
	encoder = sync.OnceValue(func() *zstd.Encoder {
		z, _ := zstd.NewWriter(nil, zstd.WithWindowSize(blockSize), zstd.WithEncoderCRC(false), zstd.WithEncoderConcurrency(4), zstd.WithLowerEncoderMem(true))
		return z
	})
	decoder = sync.OnceValue(func() *zstd.Decoder {
		z, _ := zstd.NewReader(nil, zstd.WithDecoderMaxMemory(blockSize))
		return z
	})
)

var errBadBlock = errors.New("a block of the file is damaged")

// packBlock returns data packed, in room.
func packBlock(data []byte, room *[]byte) []byte {
	*room = encoder().EncodeAll(data, (*room)[:0])
	return *room
}

// unpackBlock returns a block's bytes, in room. It refuses a block that is empty, or that has been padded.
func unpackBlock(packed []byte, room *[]byte) ([]byte, error) {
	data, err := decoder().DecodeAll(packed, (*room)[:0])
	if err != nil || len(data) == 0 || len(packed) > len(data)+len(data)/128+64 {
		return nil, errBadBlock
	}
	*room = data
	return data, nil
}

// BlocksOf returns a file that is in memory. Each block is packed when it is asked for.
func BlocksOf(data []byte) Blocks { return memoryBlocks(data) }

type memoryBlocks []byte

func (m memoryBlocks) Size() int64 { return int64(len(m)) }

func (m memoryBlocks) Block(index int) ([]byte, error) {
	rest := m[index*blockSize:]
	return packBlock(rest[:min(len(rest), blockSize)], new([]byte)), nil
}

// Unpacked returns the bytes that blocks hold.
func Unpacked(blocks Blocks) *io.SectionReader {
	return io.NewSectionReader(&blockReader{blocks: blocks}, 0, blocks.Size())
}

// blockReader keeps the block that it unpacked last.
type blockReader struct {
	blocks Blocks

	mu    sync.Mutex
	index int
	data  []byte
}

// ReadAt implements io.ReaderAt, for a range that is within the file.
func (r *blockReader) ReadAt(into []byte, at int64) (n int, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for n < len(into) {
		if err := r.loadLocked(int(at / blockSize)); err != nil {
			return n, err
		}
		copied := copy(into[n:], r.data[at%blockSize:])
		n += copied
		at += int64(copied)
	}
	return n, nil
}

func (r *blockReader) loadLocked(index int) error {
	if index == r.index && len(r.data) > 0 {
		return nil
	}
	packed, err := r.blocks.Block(index)
	if err != nil {
		return err
	}
	r.index = index
	data, err := unpackBlock(packed, &r.data)
	if err != nil || int64(len(data)) != min(blockSize, r.blocks.Size()-int64(index)*blockSize) {
		r.data = nil
		return errBadBlock
	}
	return nil
}

// Packer cuts files into packed blocks, one file after another.
type Packer struct {
	from          io.Reader
	digest        hash.Hash
	size          int64
	block, packed []byte
}

// Begin starts on a file.
func (p *Packer) Begin(file io.Reader) { p.from, p.digest, p.size = file, sha256.New(), 0 }

// Block returns the next block, which is good until the next call, or io.EOF.
func (p *Packer) Block() ([]byte, error) {
	block := sized(&p.block, blockSize)
	n := 0
	// io.ReadFull would not tell the file's end from a source that was cut short.
	for n < len(block) {
		read, err := p.from.Read(block[n:])
		n += read
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, err
		}
	}
	if n == 0 {
		return nil, io.EOF
	}
	p.digest.Write(block[:n])
	p.size += int64(n)
	return packBlock(block[:n], &p.packed), nil
}

// Content names what has been read of the file.
func (p *Packer) Content() fleet.Content {
	return fleet.Content{SHA256: hex.EncodeToString(p.digest.Sum(nil)), Size: p.size}
}

func toWire(file fleet.Content) (wire.Content, error) {
	if err := file.Check(); err != nil {
		return wire.Content{}, err
	}
	digest, _ := hex.DecodeString(file.SHA256) // Check has read it
	return wire.Content{SHA256: [sha256.Size]byte(digest), Size: file.Size}, nil
}

func fromWire(file wire.Content) fleet.Content {
	return fleet.Content{SHA256: hex.EncodeToString(file.SHA256[:]), Size: file.Size}
}
