package executor

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"sync"
	"syscall"
	"time"

	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/commit"
	"github.com/edgectl/edgectl/internal/disk"
	"github.com/edgectl/edgectl/internal/wire"
)

// StoreFile is the bot's store, in its folder, and StoreFormat the latest format that this version reads.
const (
	StoreFile   = "store.db"
	StoreFormat = 1
)

// maxLineage bounds the processes that a hello names.
const maxLineage = 64

var (
	metaBucket, metaKey = []byte("meta"), []byte("meta")
	runsBucket          = []byte("runs")

	errDamaged = errors.New("it is damaged")
)

// meta is what the store says of itself.
type meta struct {
	Format     int      `json:"format"`
	Lineage    []string `json:"lineage"`
	JournalSeq uint64   `json:"mark"`
}

// record is a run that has started. It has a result once it has ended.
type record struct {
	Action string
	Result *wire.Result
}

func (r *record) Fields(c *wire.Codec) {
	c.String(&r.Action)
	ended := r.Result != nil
	if c.Bool(&ended); !ended {
		return
	}
	if c.Reading() {
		r.Result = new(wire.Result)
	}
	r.Result.Fields(c)
}

// change is one write: a record, or with none its removal.
type change struct {
	id     fleet.RunID
	record *record
	done   chan error // has room for the outcome, if anyone waits
}

// journal is the runs that the relay has not yet acknowledged.
type journal struct {
	db    *bbolt.DB
	group *commit.Group[change]

	mu   sync.Mutex
	meta meta // JournalSeq is never ahead of the disk
}

// openJournal sets a damaged store aside and starts another, which the relay
// takes for a new epoch: nobody can walk up to the machine to do it.
func openJournal(dir string) (j *journal, records map[fleet.RunID]*record, warning string, err error) {
	path := filepath.Join(dir, StoreFile)
	j, records, err = readJournal(path)
	if errors.Is(err, errDamaged) {
		warning = fmt.Sprintf("its store could not be read, and was set aside as %s.damaged: %v", path, err)
		if err = os.Rename(path, path+".damaged"); err == nil {
			j, records, err = readJournal(path)
		}
	}
	if err != nil {
		return nil, nil, "", fmt.Errorf("open %s: %w", path, err)
	}
	j.group = commit.Start(j.write)
	return j, records, warning, nil
}

func readJournal(path string) (j *journal, records map[fleet.RunID]*record, err error) {
	j, records = &journal{}, map[fleet.RunID]*record{}
	// bbolt maps the file, and panics or faults on one that is cut short.
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%w: %v", errDamaged, cause)
		}
		if err != nil && j.db != nil {
			_ = j.db.Close()
		}
	}()
	j.db, err = bbolt.Open(path, 0o600, &bbolt.Options{Timeout: time.Second, FreelistType: bbolt.FreelistMapType})
	if _, system := errors.AsType[syscall.Errno](err); err != nil && !system && !errors.Is(err, bolterrors.ErrTimeout) {
		err = fmt.Errorf("%w: %w", errDamaged, err)
	}
	if err != nil {
		return j, nil, err
	}
	if err = j.db.Update(func(tx *bbolt.Tx) error { return j.load(tx, records) }); err != nil {
		return j, nil, err
	}
	return j, records, disk.SyncDir(filepath.Dir(path))
}

// load reads the store, and adds this process to its lineage.
func (j *journal) load(tx *bbolt.Tx, records map[fleet.RunID]*record) error {
	about, err := tx.CreateBucketIfNotExists(metaBucket)
	if err != nil {
		return err
	}
	if text := about.Get(metaKey); text != nil && json.Unmarshal(text, &j.meta) != nil {
		return errDamaged
	}
	if err := disk.CheckFormat("it", j.meta.Format, StoreFormat); err != nil {
		return err
	}
	runs, err := tx.CreateBucketIfNotExists(runsBucket)
	if err != nil {
		return err
	}
	err = runs.ForEach(func(id, value []byte) error {
		r := &record{}
		if len(id) != len(fleet.RunID{}) || wire.Unmarshal(bytes.Clone(value), r) != nil {
			return errDamaged
		}
		records[fleet.RunID(id)] = r
		return nil
	})
	if len(j.meta.Lineage) >= maxLineage {
		j.meta.Lineage = slices.Delete(j.meta.Lineage, 1, 2) // the first is the one that the relay knows
	}
	j.meta.Format, j.meta.Lineage = StoreFormat, append(j.meta.Lineage, rand.Text())
	return errors.Join(err, putMeta(tx, j.meta))
}

func putMeta(tx *bbolt.Tx, m meta) error {
	text, _ := json.Marshal(m) // it is plain data
	return tx.Bucket(metaBucket).Put(metaKey, text)
}

func (j *journal) position() meta {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.meta
}

// welcomed forgets the earlier processes, now that the relay knows this one.
func (j *journal) welcomed() {
	j.mu.Lock()
	defer j.mu.Unlock()
	if n := len(j.meta.Lineage); n > 1 {
		j.meta.Lineage = j.meta.Lineage[n-1:]
		j.group.AddLazy(change{})
	}
}

// put stores a record, and returns once it is on disk.
func (j *journal) put(id fleet.RunID, r *record) error {
	done := make(chan error, 1)
	j.group.Add(change{id, r, done})
	return <-done
}

func (j *journal) write(changes []change) {
	m := j.position()
	if slices.ContainsFunc(changes, func(c change) bool { return c.record != nil && c.record.Result == nil }) {
		m.JournalSeq++
	}
	err := j.db.Update(func(tx *bbolt.Tx) error {
		runs := tx.Bucket(runsBucket)
		for i := range changes {
			var err error
			if c := &changes[i]; c.record == nil {
				err = runs.Delete(c.id[:])
			} else {
				err = runs.Put(c.id[:], wire.Marshal(c.record))
			}
			if err != nil {
				return err
			}
		}
		return putMeta(tx, m)
	})
	if err == nil {
		j.mu.Lock()
		j.meta.JournalSeq = m.JournalSeq
		j.mu.Unlock()
	}
	for _, c := range changes {
		if c.done != nil {
			c.done <- err
		}
	}
}

func (j *journal) close() error {
	j.group.Close()
	return j.db.Close()
}
