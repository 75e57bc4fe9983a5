package store

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats-server/v2/server/avl"

	"github.com/edgectl/edgectl/internal/disk"
)

const (
	blockSuffix = ".blk"
	indexFile   = "index.db"
	// indexMagic and indexVersion begin the one layout of an index that is read here. Any other counts as no index.
	indexMagic, indexVersion = 11, 4
)

// folder is where the embedded JetStream keeps one stream.
type folder struct {
	kind kind
	name string
	// id is the stream's, and path the folder's.
	id, path string
	// window is how far back JetStream reads the stream's messages when it starts.
	window time.Duration
}

func streamsFolder(dir string) string { return filepath.Join(dir, "jetstream", "$G", "streams") }

func folderOf(dir, name string) folder {
	return folder{name: name, path: filepath.Join(streamsFolder(dir), streamPrefix+name)}
}

func (f *folder) String() string { return f.name + " " + string(f.kind) }

// messages returns the folder of the blocks. A trim that was cut short has left them in another, which JetStream will move.
func (f *folder) messages() string {
	moved := filepath.Join(f.path, "__new_msgs__")
	if numbers, _ := blocksIn(moved); len(numbers) > 0 {
		return moved
	}
	return filepath.Join(f.path, "msgs")
}

func (f *folder) blockPath(number int) string {
	return filepath.Join(f.messages(), strconv.Itoa(number)+blockSuffix)
}

// blocksIn returns the numbers of the blocks in a folder, in order.
func blocksIn(dir string) (numbers []int, err error) {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, entry := range entries {
		text, isBlock := strings.CutSuffix(entry.Name(), blockSuffix)
		if number, err := strconv.Atoi(text); isBlock && err == nil {
			numbers = append(numbers, number)
		}
	}
	slices.Sort(numbers)
	return numbers, err
}

// checksum returns that of the stream's own files.
func (f *folder) checksum(data []byte) []byte {
	h := newChecksum(streamPrefix + f.name)
	h.Write(data)
	return h.Sum(nil)
}

// readMeta takes the stream's kind and id from JetStream's description of it, if that is whole.
func (f *folder) readMeta() (whole bool) {
	data, _ := os.ReadFile(filepath.Join(f.path, server.JetStreamMetaFile)) // what cannot be read does not match
	sum, _ := os.ReadFile(filepath.Join(f.path, server.JetStreamMetaFileSum))
	var meta struct {
		Metadata map[string]string
		Window   time.Duration `json:"duplicate_window"`
	}
	if string(sum) != hex.EncodeToString(f.checksum(data)) || json.Unmarshal(data, &meta) != nil {
		return false
	}
	f.kind, f.id = kind(meta.Metadata[kindKey]), meta.Metadata[idKey]
	f.window = meta.Window
	return true
}

// writeMeta describes the stream afresh. JetStream passes over one that has no description. Its opening sets the rest.
func (f *folder) writeMeta() error {
	config := server.StreamConfig{
		Name: streamPrefix + f.name, Storage: server.FileStorage, Replicas: 1, AllowDirect: f.kind != tableKind,
		Duplicates: leastWindow, Metadata: map[string]string{kindKey: string(f.kind), idKey: f.id},
	}
	if f.kind != logKind {
		config.MaxMsgsPer = 1
	}
	data, err := json.Marshal(server.FileStreamInfo{Created: time.Now().UTC(), StreamConfig: config})
	if err != nil {
		return err
	}
	if err := os.MkdirAll(f.messages(), 0o700); err != nil {
		return err
	}
	if err := disk.Write(filepath.Join(f.path, server.JetStreamMetaFile), data, 0o600); err != nil {
		return err
	}
	return disk.Write(filepath.Join(f.path, server.JetStreamMetaFileSum), hex.AppendEncode(nil, f.checksum(data)), 0o600)
}

// guessKind tells a stream's kind by its messages' keys. It returns "" if there are none.
func (f *folder) guessKind() (guess kind) {
	numbers, _ := blocksIn(f.messages()) // without them there is no guess
	for _, number := range numbers {
		data, _ := os.ReadFile(f.blockPath(number))
		newBlockCodec(blobsKind, f.name, number).walk(data, func(r record) {
			switch {
			case r.tombstone, string(r.key) == lostKey:
			case string(r.key) == entryKey:
				guess = logKind
			case bytes.ContainsRune(r.key, '.'):
				guess = blobsKind
			default:
				guess = tableKind
			}
		})
		if guess != "" {
			break
		}
	}
	return guess
}

// index is what JetStream wrote down of a stream's blocks, at a clean stop or some minutes before a crash.
type index struct {
	first, last uint64
	blocks      []indexedBlock
	// lastChecksum ended the last block.
	lastChecksum []byte
}

type indexedBlock struct {
	number int
	span
	// bytes counts its messages that have not been removed, and holes those in its span that have.
	bytes, holes uint64
	// written is the time of its last message.
	written time.Time
}

// readIndex returns nil if there is no whole one.
func (f *folder) readIndex() *index {
	data, _ := os.ReadFile(filepath.Join(f.messages(), indexFile)) // JetStream does without it too
	end := len(data) - checksumSize
	if end < 0 || !bytes.Equal(f.checksum(data[:end]), data[end:]) {
		return nil
	}
	return parseIndex(data[:end])
}

func parseIndex(data []byte) *index {
	data, ok := bytes.CutPrefix(data, []byte{indexMagic, indexVersion})
	number := func() uint64 {
		value, size := binary.Uvarint(data)
		ok = ok && size > 0
		data = data[max(size, 0):]
		return value
	}
	nanos := func() int64 {
		zigzag := number()
		return int64(zigzag>>1) ^ -int64(zigzag&1)
	}
	skip := func(numbers int) {
		for range numbers {
			number()
		}
	}
	x := &index{}
	skip(2) // the counts of messages and of bytes
	x.first = number()
	base := nanos()
	x.last = number()
	skip(1) // its time
	for subjects := number(); ok && subjects > 0; subjects-- {
		size := number()
		data = data[min(size, uint64(len(data))):]
		skip(3) // its count, and its first and last blocks
	}
	for blocks := number(); ok && blocks > 0; blocks-- {
		b := indexedBlock{number: int(number()), bytes: number()}
		b.first = number()
		skip(1) // its time
		b.last = number()
		b.written = time.Unix(0, base+nanos())
		b.holes = number()
		skip(2) // the counts of messages that expire, and that are scheduled
		if ok && b.holes > 0 {
			_, size, err := avl.Decode(data)
			if err != nil {
				return nil
			}
			data = data[size:]
		}
		x.blocks = append(x.blocks, b)
	}
	skip(1) // the number of the last block
	if !ok || len(data) != checksumSize || len(x.blocks) == 0 {
		return nil
	}
	x.lastChecksum = data
	return x
}

// dropIndex makes JetStream read the blocks as they are.
func (f *folder) dropIndex() error {
	err := os.Remove(filepath.Join(f.messages(), indexFile))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return errors.Join(err, disk.SyncDir(f.messages()))
}
