package executor

import (
	"encoding/json"
	"slices"
	"sync"

	"github.com/edgectl/edgectl/botkit/internal/boltfile"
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

func putMeta(tx *boltfile.Tx, m meta) {
	text, _ := json.Marshal(m) // it is plain data
	tx.Bucket(metaBucket).Put(metaKey, text)
}

// record is a run that has started. It has a result once it has ended.
type record struct {
	Action  string
	Result  *wire.Result
	Request requestDigest
}

func (r *record) Fields(c *wire.Codec) {
	c.String(&r.Action)
	ended := r.Result != nil
	c.Bool(&ended)
	if ended && c.Reading() {
		r.Result = new(wire.Result)
	}
	if ended {
		r.Result.Fields(c)
	}
	wire.Int(c, &r.Request)
}

// change stores a run's record, or puts what is remembered of the run in its place. With neither, it stores only meta.
type change struct {
	id       fleet.RunID
	record   *record
	finished *finishedRun
	// written, if set, is sent the outcome.
	written chan error
}

func (c change) startsRun() bool { return c.record != nil && c.record.Result == nil }

// journal holds on disk the runs that the relay has not yet acknowledged, and remembers those that it has.
type journal struct {
	file  *boltfile.File
	path  string
	group *commit.Group[change]

	// These are the writer's. salvaged is from a damaged store, and unwritten are the
	// finishes that a failed write did not store. Both go with the next write.
	salvaged  []finishedRun
	unwritten []change

	mu   sync.Mutex
	meta meta // its JournalSeq is never ahead of the disk
	// failure is that of the last write.
	failure error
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

// finishSoon replaces a run's record with f, in the next write. If a crash comes first, its result is only sent once more.
func (j *journal) finishSoon(f finishedRun) { j.group.AddLazy(change{id: f.id, finished: &f}) }

// write stores a group of changes with one sync.
func (j *journal) write(changes []change) {
	m := j.position()
	if slices.ContainsFunc(changes, change.startsRun) {
		m.JournalSeq++
	}
	if len(j.unwritten) > 0 {
		changes = slices.Concat(j.unwritten, changes)
	}
	err := j.file.Update(func(tx *boltfile.Tx) error {
		runs := tx.Bucket(runsBucket)
		finished := slices.Clip(j.salvaged)
		for _, c := range changes {
			if c.record != nil {
				runs.Put(c.id[:], wire.Marshal(c.record))
			} else if c.finished != nil {
				runs.Delete(c.id[:])
				finished = append(finished, *c.finished)
			}
		}
		storeFinished(tx, finished)
		putMeta(tx, m)
		return nil
	})

	j.mu.Lock()
	j.failure = err
	if err == nil {
		j.meta.JournalSeq = m.JournalSeq
		j.salvaged = nil
	}
	j.mu.Unlock()
	j.unwritten = nil
	for _, c := range changes {
		if err != nil && c.finished != nil {
			j.unwritten = append(j.unwritten, c)
		}
		if c.written != nil {
			c.written <- err
		}
	}
}

// retry starts a write if the last one failed, and returns that failure.
func (j *journal) retry() error {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.failure != nil {
		j.group.Add(change{})
	}
	return j.failure
}

func (j *journal) close() error {
	j.group.Close()
	return j.file.Close()
}
