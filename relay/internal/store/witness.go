package store

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/edgectl/edgectl/internal/disk"
	"github.com/edgectl/edgectl/internal/wire"
)

// A stream that has lost its last writes looks just like one that never had them. So the witness, a small file beside
// JetStream's, says what each stream must hold. It is written after a write and before a removal. Thus it may ask for
// less than was acknowledged, but never for more, and a write costs it no sync.
const (
	witnessFile   = "witness"
	witnessFormat = 1
	// slotSize is one stream's share of the file. A disk writes that much whole or not at all.
	slotSize = 512
)

// syncedTables are written seldom, and say who may do what. The witness knows of each write to them even after a power cut.
var syncedTables = []string{"authority", "members", "sso-groups", "removed", "revocations", "config", holdTable}

// Counts are two numbers of a log's owner, such as those of the records before its first entry and through its last.
// The store gives them back when the entries that would have told them are lost.
type Counts struct{ Before, Through uint64 }

// testimony is what the witness says of one stream.
type testimony struct {
	name, id string
	kind     kind
	// A log holds each entry from first through last. The others have been written to through last.
	span
	// digest is the sum of rowDigest over a table's rows as of last, or 0 if that is not known.
	digest uint64
	counts Counts
	// suspect is set once damage has been met, so that the next start reads all of the stream.
	suspect bool
}

func (t *testimony) fields(c *wire.Codec) {
	c.String(&t.name)
	c.String(&t.id)
	c.String((*string)(&t.kind))
	c.Uint(&t.first)
	c.Uint(&t.last)
	c.Uint(&t.digest)
	c.Uint(&t.counts.Before)
	c.Uint(&t.counts.Through)
	c.Bool(&t.suspect)
}

// encode gives a slot: the format, the fields, zeros, and a checksum. That of a slot which is free has no name.
func (t *testimony) encode(slot []byte) {
	clear(slot)
	c := wire.WriteState(append(slot[:0], witnessFormat))
	t.fields(c)
	binary.LittleEndian.PutUint32(slot[slotSize-4:], crc32.ChecksumIEEE(slot[:slotSize-4]))
}

func decodeTestimony(slot []byte) (t testimony, whole bool) {
	if len(slot) != slotSize || slot[0] != witnessFormat || binary.LittleEndian.Uint32(slot[slotSize-4:]) != crc32.ChecksumIEEE(slot[:slotSize-4]) {
		return t, false
	}
	c := wire.ReadState(slot[1 : slotSize-4])
	t.fields(c)
	return t, c.Err() == nil
}

// rowDigest scatters a revision, so that different sets of rows have different sums. That of 0, which is no row, is 0.
func rowDigest(revision uint64) uint64 {
	x := revision * 0x9e3779b97f4a7c15
	x = (x ^ x>>31) * 0xbf58476d1ce4e5b9
	return x ^ x>>29
}

// emptyDigest is that of a table with no rows.
const emptyDigest = 1

// witness is the open file.
type witness struct {
	file *os.File
	log  *slog.Logger
	// syncs is false in a store that is synced once, when it is complete.
	syncs bool

	mu    sync.Mutex
	slots map[string]*slot
	// free are the places in the file that no stream has, and size counts all places.
	free []int64
	size int64
}

// slot is one stream's place in the witness. A store on a cluster has nil ones.
type slot struct {
	witness *witness
	place   int64

	mu sync.Mutex
	testimony
	// unanswered counts the writes before last that have yet to be noted. The digest is not right until it is 0.
	unanswered uint64
	buffer     [slotSize]byte
}

// openWitness takes what is whole of the file, and makes it if there is none.
func openWitness(dir string, log *slog.Logger, syncs bool) (*witness, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(filepath.Join(dir, witnessFile), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	w := &witness{file: file, log: log, syncs: syncs, slots: map[string]*slot{}}
	data, err := io.ReadAll(file)
	if err == nil {
		err = disk.SyncDir(dir)
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	for raw := range slices.Chunk(data, slotSize) {
		if t, whole := decodeTestimony(raw); whole && t.name != "" {
			w.slots[t.name] = &slot{witness: w, place: w.size, testimony: t}
		} else {
			w.free = append(w.free, w.size)
		}
		w.size++
	}
	return w, nil
}

func (w *witness) close() {
	_ = w.file.Sync() // it may be behind
	_ = w.file.Close()
}

// slotOf returns a stream's slot, which says nothing if it is new.
func (w *witness) slotOf(name string) *slot {
	w.mu.Lock()
	defer w.mu.Unlock()
	if s := w.slots[name]; s != nil {
		return s
	}
	if len(w.free) == 0 {
		w.free = append(w.free, w.size)
		w.size++
	}
	s := &slot{witness: w, place: w.free[0]}
	w.free = w.free[1:]
	w.slots[name] = s
	return s
}

// forget comes before a stream is removed.
func (w *witness) forget(name string) {
	s := w.slotOf(name)
	s.release(func(t *testimony) { *t = testimony{} })
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.slots, name)
	w.free = append(w.free, s.place)
}

func (s *slot) read() testimony {
	if s == nil {
		return testimony{}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.testimony
}

// change edits the testimony, and writes it.
func (s *slot) change(edit func(*testimony)) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	edit(&s.testimony)
	written := s.testimony
	if s.unanswered > 0 {
		written.digest = 0
	}
	written.encode(s.buffer[:])
	_, err := s.witness.file.WriteAt(s.buffer[:], s.place*slotSize)
	return err
}

// note follows something that has happened. If it fails the witness is behind, which it may be.
func (s *slot) note(edit func(*testimony)) {
	if s != nil {
		_ = s.change(edit)
	}
}

// noteRows follows the reading of a whole table, whose last revision was last. A write meanwhile makes its digest useless.
func (s *slot) noteRows(last, digest uint64) {
	s.note(func(t *testimony) {
		if t.last == last && s.unanswered == 0 {
			t.digest = digest
		}
	})
}

// noteRow follows a write to a table, which added this much to its digest. Writes may be answered out of order.
func (s *slot) noteRow(revision, added uint64) {
	if s == nil {
		return
	}
	var name string
	s.note(func(t *testimony) {
		s.unanswered += max(t.last, revision) - t.last - 1
		t.last = max(t.last, revision)
		if t.digest != 0 {
			t.digest += added
		}
		name = t.name
	})
	if s.witness.syncs && slices.Contains(syncedTables, name) {
		_ = s.witness.file.Sync()
	}
}

// release comes before a removal, and is on disk when it returns. A witness that cannot be told would raise a false alarm,
// so it is removed. The next start makes another.
func (s *slot) release(edit func(*testimony)) {
	if s == nil {
		return
	}
	w := s.witness
	err := s.change(edit)
	if err == nil && w.syncs {
		err = w.file.Sync()
	}
	if err != nil && os.Remove(w.file.Name()) == nil {
		w.log.Warn("the store's witness cannot be written, so there is none until the next start", "error", err)
	}
}
