// Package localruns owns the runs that a bot has started by itself, from when they end until the relay has them.
package localruns

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"go.etcd.io/bbolt"

	"github.com/edgectl/edgectl/botkit/internal/boltfile"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/await"
	"github.com/edgectl/edgectl/internal/commit"
	"github.com/edgectl/edgectl/internal/disk"
	"github.com/edgectl/edgectl/internal/wire"
)

const (
	// StoreFile holds the runs, in a bot's folder. It is made when the first one ends.
	StoreFile   = "runs.db"
	storeFormat = 1
	// MaxKept is how many runs may wait for the relay.
	MaxKept = 1000
)

var runsBucket = []byte("runs")

// stored is a run on disk, under its id.
type stored struct {
	Format int           `json:"format"`
	Run    wire.LocalRun `json:"run"`
	// Number is its place in the order of ending.
	Number  uint64    `json:"number"`
	Started time.Time `json:"started"`
}

// waiting is what memory holds of a stored run.
type waiting struct {
	id     fleet.RunID
	number uint64
	// started has a monotonic reading if the run is of this process, so that no jump of the clock changes its age.
	started time.Time
}

// Outbox keeps runs until they are delivered.
type Outbox struct {
	warn  func(warning string)
	group *commit.Group[*stored]
	added await.Signal

	mu   sync.Mutex
	file *boltfile.File
	// bySender has the runs of each schedule and rule, oldest first.
	bySender   map[string][]waiting
	lastNumber uint64
	dropped    int
}

// Open reads the runs that wait in a bot's folder. warn is told when runs are lost.
func Open(dir string, warn func(warning string)) (*Outbox, error) {
	path := filepath.Join(dir, StoreFile)
	file, err := boltfile.Open(path)
	if err != nil {
		return nil, fmt.Errorf("open %s: %w", path, err)
	}
	o := &Outbox{warn: warn, file: file, bySender: map[string][]waiting{}}
	format, err := o.load()
	if refusal := disk.CheckFormat(path, format, storeFormat); refusal != nil {
		return nil, errors.Join(refusal, file.Close())
	}
	if err != nil {
		file.Discard(err)
		clear(o.bySender)
	}
	if damage := file.Damage(); damage != nil {
		warn(fmt.Sprintf("%s is damaged (%v), so runs of schedules and rules that the relay had yet to get are lost; a restart clears this warning", path, damage))
		// Only a write sets the file aside, and a bot may never have another run to store.
		_ = file.Update(func(*boltfile.Tx) error { return nil }) // if that fails, the next start only warns again
	}
	o.group = commit.Start(o.write)
	return o, nil
}

// load returns the latest format among the runs.
func (o *Outbox) load() (format int, err error) {
	err = o.file.View(func(tx *bbolt.Tx) error {
		runs := tx.Bucket(runsBucket)
		if runs == nil {
			return nil
		}
		return runs.ForEach(func(_, value []byte) error {
			var s stored
			err := json.Unmarshal(value, &s)
			format = max(format, s.Format)
			o.lastNumber = max(o.lastNumber, s.Number)
			o.bySender[s.Run.By] = append(o.bySender[s.Run.By], waiting{s.Run.ID, s.Number, s.Started})
			return err
		})
	})
	for _, list := range o.bySender {
		slices.SortFunc(list, func(a, b waiting) int { return cmp.Compare(a.number, b.number) })
	}
	return format, err
}

// Close closes the file. Nothing may be added or delivered after it.
func (o *Outbox) Close() error {
	o.group.Close()
	return o.file.Close()
}

// Add returns once a run that has ended is on disk, or has been counted as lost. To add one again does no harm.
func (o *Outbox) Add(asked *wire.Action, started time.Time, result fleet.Result) {
	if len(result.Output) > wire.MaxLocalOutput {
		result.Error = cmp.Or(result.Error, fmt.Sprintf("its output has %d bytes, and only up to %d are kept", len(result.Output), wire.MaxLocalOutput))
		result.Output = nil
	}
	run := wire.LocalRun{ID: asked.ID, By: asked.By, Action: asked.Name, Args: asked.Args.Describe(), Result: result}
	o.group.Add(&stored{Format: storeFormat, Run: run, Started: started})
	<-o.group.Flushed()
}

// write stores runs with one sync.
func (o *Outbox) write(runs []*stored) {
	o.mu.Lock()
	defer o.mu.Unlock()
	next := make(map[string][]waiting, len(o.bySender))
	for by, list := range o.bySender {
		next[by] = slices.Clip(list)
	}
	dropped := 0
	err := o.file.Update(func(tx *boltfile.Tx) error {
		bucket := tx.Bucket(runsBucket)
		for _, s := range runs {
			if bucket.Get(s.Run.ID[:]) != nil {
				continue
			}
			o.lastNumber++
			s.Number = o.lastNumber
			value, err := json.Marshal(s)
			if err != nil {
				return err
			}
			bucket.Put(s.Run.ID[:], value)
			next[s.Run.By] = append(next[s.Run.By], waiting{s.Run.ID, s.Number, s.Started})
		}
		// The sender with the most gives way, so that a busy rule does not push out a nightly schedule.
		for ; count(next) > MaxKept; dropped++ {
			senders := fewestFirst(next)
			by := senders[len(senders)-1]
			bucket.Delete(next[by][0].id[:])
			next[by] = next[by][1:]
		}
		return nil
	})
	if err != nil {
		o.loseLocked(len(runs), "the disk did not take them: "+err.Error())
		return
	}
	o.bySender = next
	o.added.Raise()
	if dropped > 0 {
		o.loseLocked(dropped, fmt.Sprintf("%d were waiting for the relay", MaxKept))
	}
}

func (o *Outbox) loseLocked(runs int, why string) {
	o.dropped += runs
	o.warn(fmt.Sprintf("%d runs of schedules and rules are only in its log, since %s; a restart clears this warning", o.dropped, why))
}

func count(bySender map[string][]waiting) (total int) {
	for _, list := range bySender {
		total += len(list)
	}
	return total
}

// fewestFirst returns the senders, by how many runs each has waiting.
func fewestFirst(bySender map[string][]waiting) []string {
	return slices.SortedFunc(maps.Keys(bySender), func(a, b string) int {
		return cmp.Or(cmp.Compare(len(bySender[a]), len(bySender[b])), cmp.Compare(a, b))
	})
}

// next returns the runs for one request, and a channel that is closed when more are added. Those of quiet senders come first.
func (o *Outbox) next() (runs []wire.LocalRun, added <-chan struct{}, err error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	err = o.file.View(func(tx *bbolt.Tx) error {
		for _, by := range fewestFirst(o.bySender) {
			list := o.bySender[by]
			for _, w := range list[:min(len(list), wire.MaxLocalRuns-len(runs))] {
				var s stored
				if err := json.Unmarshal(tx.Bucket(runsBucket).Get(w.id[:]), &s); err != nil {
					return err
				}
				s.Run.Age = time.Since(w.started)
				runs = append(runs, s.Run)
			}
		}
		return nil
	})
	return runs, o.added.Next(), err
}

// remove lets go of runs that the relay has. If the disk fails, they are sent again after the next start, which does no harm.
func (o *Outbox) remove(runs []wire.LocalRun) {
	o.mu.Lock()
	defer o.mu.Unlock()
	_ = o.file.Update(func(tx *boltfile.Tx) error {
		for _, r := range runs {
			tx.Bucket(runsBucket).Delete(r.ID[:])
		}
		return nil
	})
	for _, r := range runs {
		o.bySender[r.By] = slices.DeleteFunc(o.bySender[r.By], func(w waiting) bool { return w.id == r.ID })
		if len(o.bySender[r.By]) == 0 {
			delete(o.bySender, r.By)
		}
	}
}
