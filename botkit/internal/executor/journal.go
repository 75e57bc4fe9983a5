package executor

import (
	"encoding/json"
	"slices"
	"sync"

	"go.etcd.io/bbolt"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/commit"
	"github.com/edgectl/edgectl/internal/wire"
)

var (
	metaBucket = []byte("meta")
	metaKey    = []byte("meta")
	runsBucket = []byte("runs")
)

// meta is what the store says of itself.
type meta struct {
	Format int `json:"format"`
	// Lineage has a random name for each process that has opened the store since the relay last welcomed one.
	Lineage []string `json:"lineage"`
	// JournalSeq goes up with each write that starts a run.
	JournalSeq uint64 `json:"mark"`
}

func putMeta(tx *bbolt.Tx, m meta) error {
	text, _ := json.Marshal(m) // it is plain data
	return tx.Bucket(metaBucket).Put(metaKey, text)
}

// record is a run that has started. It has a result once it has ended.
type record struct {
	Action string
	Result *wire.Result
}

func (r *record) Fields(c *wire.Codec) {
	c.String(&r.Action)
	ended := r.Result != nil
	c.Bool(&ended)
	if !ended {
		return
	}
	if c.Reading() {
		r.Result = new(wire.Result)
	}
	r.Result.Fields(c)
}

// change stores a run's record, or removes it if record is nil.
type change struct {
	id     fleet.RunID
	record *record
	// written, if set, is sent the outcome.
	written chan error
}

func (c change) startsRun() bool { return c.record != nil && c.record.Result == nil }

func (c *change) apply(runs *bbolt.Bucket) error {
	if c.record == nil {
		return runs.Delete(c.id[:])
	}
	return runs.Put(c.id[:], wire.Marshal(c.record))
}

// journal holds on disk the runs that the relay has not yet acknowledged.
type journal struct {
	db    *bbolt.DB
	group *commit.Group[change]

	mu   sync.Mutex
	meta meta // its JournalSeq is never ahead of the disk
}

func (j *journal) position() meta {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.meta
}

// forgetEarlierProcesses leaves only this process in the lineage, now that the relay knows it.
func (j *journal) forgetEarlierProcesses() {
	j.mu.Lock()
	defer j.mu.Unlock()
	if n := len(j.meta.Lineage); n > 1 {
		j.meta.Lineage = j.meta.Lineage[n-1:]
		j.group.AddLazy(change{}) // every write stores meta
	}
}

// put starts to store a record. The channel gives the outcome once that is on disk.
func (j *journal) put(id fleet.RunID, r *record) (written <-chan error) {
	c := change{id: id, record: r, written: make(chan error, 1)}
	j.group.Add(c)
	return c.written
}

// removeSoon removes a record with the next write. If a crash comes first, its result is only sent once more.
func (j *journal) removeSoon(id fleet.RunID) { j.group.AddLazy(change{id: id}) }

// write stores a group of changes with one sync.
func (j *journal) write(changes []change) {
	m := j.position()
	if slices.ContainsFunc(changes, change.startsRun) {
		m.JournalSeq++
	}
	err := j.db.Update(func(tx *bbolt.Tx) error {
		runs := tx.Bucket(runsBucket)
		for i := range changes {
			if err := changes[i].apply(runs); err != nil {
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
		if c.written != nil {
			c.written <- err
		}
	}
}

func (j *journal) close() error {
	j.group.Close()
	return j.db.Close()
}
