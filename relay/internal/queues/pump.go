package queues

import (
	"bytes"
	"cmp"
	"container/heap"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/relay/internal/streams"
)

const (
	// troubleWait is how long the pump waits after it could not read or write.
	troubleWait = time.Second
	// seekPast is the distance to a record beyond which a search is quicker than reading on.
	seekPast = 1000
)

// pump does a group's reading, burying and waiting, which must not hold its lock.
func (g *group) pump(ctx context.Context) {
	defer close(g.stopped)
	// With a context that has ended, a reader gives what is there and does not wait.
	now, cancel := context.WithCancel(ctx)
	cancel()
	for ctx.Err() == nil {
		_, grown := g.reader.End()
		more, next, err := g.step(now)
		if g.reader.IsDeleted() {
			return
		} else if err != nil {
			g.service.streams.Log.Error("serve a group of workers", "stream", g.stream, "group", g.group, "error", err)
			next = time.After(troubleWait)
		} else if more {
			continue
		}
		select {
		case <-g.wake:
		case <-grown:
		case <-next:
		case <-ctx.Done():
		}
	}
}

// step reports whether there is more to do at once, and otherwise when a task will be due.
func (g *group) step(now context.Context) (more bool, next <-chan time.Time, err error) {
	if !g.loaded { // only the pump sets it
		if err := g.load(now); err != nil {
			return false, nil, err
		}
	}
	g.mu.Lock()
	if len(g.waiting) > 0 && !g.waiting[0].due.After(time.Now()) {
		g.changed()
	}
	// One that is due and still waits has no worker, and is handed out when one is free.
	if len(g.waiting) > 0 && (g.waiting[0].due.After(time.Now()) || g.idleWorker() != nil || g.waiting[0].attempts >= g.MaxAttempts) {
		next = time.After(time.Until(g.waiting[0].due))
	}
	spent, hungry := slices.Clone(g.spent), g.fresh == nil && len(g.workers) > 0
	g.mu.Unlock()

	if err := g.bury(spent); err != nil || !hungry {
		return false, next, err
	}
	batch, err := g.reader.Next(now)
	if errors.Is(err, context.Canceled) {
		return false, next, nil
	} else if err != nil {
		return false, next, err
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if len(batch.Records) == 0 {
		g.Taken = batch.Last
	} else {
		g.fresh = batch
	}
	g.changed()
	return true, nil, nil
}

// load reads the records of the tasks that were open when the relay stopped.
func (g *group) load(now context.Context) (err error) {
	g.mu.Lock()
	seqs, taken := slices.Sorted(maps.Keys(g.open)), g.Taken
	g.mu.Unlock()
	records := map[uint64]fleet.Record{}
	batch := &streams.Batch{}
	for i, seq := range seqs {
		if i == 0 || seq > batch.Last+seekPast {
			g.reader.Seek(seq - 1)
		}
		for batch.Last < seq {
			if batch, err = g.reader.Next(now); err != nil {
				return err
			}
		}
		at, held := slices.BinarySearchFunc(batch.Records, seq, func(r fleet.Record, seq uint64) int { return cmp.Compare(r.Seq, seq) })
		if !held {
			continue // it was erased or lost to damage, which the stream has counted
		}
		record := batch.Records[at]
		record.Data = bytes.Clone(record.Data)
		records[seq] = record
	}
	g.reader.Seek(taken)

	g.mu.Lock()
	defer g.mu.Unlock()
	for seq, t := range g.open {
		record, held := records[seq]
		if !held {
			g.dropLocked(t)
			continue
		}
		t.record = record
		g.openBytes += len(t.record.Data)
	}
	g.loaded = true
	g.dispatch()
	return nil
}

// dropLocked forgets a task whose record is lost or erased. A worker that has taken it up again can finish it, and is not listened to.
func (g *group) dropLocked(t *task) {
	if t.worker != nil {
		t.worker.running--
	} else if t.index >= 0 {
		heap.Remove(&g.waiting, t.index)
	}
	delete(g.open, t.record.Seq)
	g.openBytes -= len(t.record.Data)
}

// bury makes dead letters of the first of the spent tasks, and only then forgets them.
func (g *group) bury(spent []*task) error {
	if len(spent) == 0 {
		return nil
	}
	var waits []func() error
	for _, t := range spent {
		waits = append(waits, g.reader.Bury(&t.record, fleet.DeadLetter{Reason: t.fault, Group: g.group, Attempts: t.attempts}, g.Born))
	}
	for _, wait := range waits {
		if err := wait(); err != nil {
			return err
		}
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, t := range spent {
		g.Dead++
		g.forget(t, fleet.Reply{Error: t.fault})
	}
	g.spent = slices.Delete(g.spent, 0, len(spent))
	g.changed()
	return nil
}
