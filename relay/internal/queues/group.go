package queues

import (
	"bytes"
	"cmp"
	"container/heap"
	"context"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/commit"
	"github.com/edgectl/edgectl/internal/wire"
	"github.com/edgectl/edgectl/relay/internal/streams"
)

const (
	// A group takes no new record while this many, or this much, are running or waiting for another attempt.
	maxOpen, maxOpenBytes = 10_000, 32 << 20
	maxWorkers            = 1000
	// A record is kept for the worker that had it: for a moment if its stream broke, and for longer if the relay stopped.
	breakGrace, restartGrace = time.Second, 5 * time.Second
)

// group is the workers that share one reader.
type group struct {
	name
	service *Service
	reader  *streams.Reader
	saving  *commit.Group[struct{}]
	wake    chan struct{}
	stop    context.CancelFunc
	stopped chan struct{}

	mu sync.Mutex
	state
	open      map[uint64]*task
	openBytes int
	waiting   schedule
	spent     []*task        // to be buried
	fresh     *streams.Batch // read and not yet taken, or nil
	workers   []*worker
	turn      int
	// loaded is set once each open task has its record.
	loaded bool
	ended  *fleet.Problem
}

// worker is one stream from a worker.
type worker struct {
	out               *wire.Writer
	hangUp            func()
	capacity, running int
	// heard counts the frames that a Saved answers, and told those that one has.
	heard, told uint64
}

func (s *Service) openGroup(reader *streams.Reader) (*group, error) {
	g := &group{
		name: name{reader.Stream, strings.TrimPrefix(reader.Name, streams.GroupReader)}, service: s, reader: reader,
		wake: make(chan struct{}, 1), stopped: make(chan struct{}), open: map[uint64]*task{},
	}
	through, saved := reader.Committed()
	if saved == nil {
		g.state = state{Born: rand.Uint64(), Taken: through}
	} else if err := wire.Unmarshal(saved, &g.state); err != nil {
		return nil, err
	}
	for _, t := range g.Open {
		g.open[t.record.Seq], t.fault = t, cmp.Or(g.LastError, "the relay stopped while it was running")
		g.delay(t, max(time.Until(t.due), restartGrace))
	}
	g.Open = nil
	g.saving = commit.Start(g.save)
	ctx, stop := context.WithCancel(context.Background())
	g.stop = stop
	go g.pump(ctx)
	return g, nil
}

// close saves the group, and tells its workers why it has ended.
func (g *group) close(why *fleet.Problem) {
	g.mu.Lock()
	g.ended = why
	workers := slices.Clone(g.workers)
	g.mu.Unlock()
	g.stop()
	<-g.stopped
	g.saving.Close()
	for _, w := range workers {
		w.out.Send(&wire.Problem{Problem: *why})
		go w.hangUp()
	}
}

// save stores the group as it is now, however many changes asked for that.
func (g *group) save([]struct{}) {
	g.mu.Lock()
	now, through := g.state, g.Taken
	now.Open = slices.Collect(maps.Values(g.open))
	for _, t := range now.Open {
		through = min(through, t.record.Seq-1)
	}
	data, heard := wire.Marshal(&now), map[*worker]uint64{}
	for _, w := range g.workers {
		if w.heard > w.told {
			heard[w], w.told = w.heard, w.heard
		}
	}
	g.mu.Unlock()
	if g.reader.Commit(through, data) != nil {
		return // the relay stops
	}
	for w, count := range heard {
		w.out.Send(&wire.Saved{Count: count})
	}
}

func (g *group) describe() fleet.Group {
	g.mu.Lock()
	defer g.mu.Unlock()
	view := fleet.Group{
		Stream: g.stream, Name: g.group, Workers: len(g.workers), Lag: g.reader.CountAfter(g.Taken) + uint64(len(g.open)),
		Retrying: len(g.waiting), Done: g.Done, Dead: g.Dead, LastError: g.LastError,
	}
	for _, w := range g.workers {
		view.Running += w.running
	}
	return view
}

// join adds a worker, and gives it back what it was doing if nobody else has that now.
func (g *group) join(w *worker, hello *wire.Join) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.ended != nil {
		return g.ended
	} else if len(g.workers) >= maxWorkers {
		return fleet.Conflict("the group %s has %d workers, which is the limit", g.group, maxWorkers).WithHint("raise --concurrency instead")
	}
	g.workers, g.MaxAttempts, g.Backoff = append(g.workers, w), hello.MaxAttempts, hello.Backoff
	for _, held := range hello.Holding {
		t := g.open[held.Seq]
		if t == nil || t.attempts != held.Number {
			continue
		} else if t.worker != nil {
			t.worker.running-- // the same worker's last stream, which has not been missed yet
		} else if t.index >= 0 {
			heap.Remove(&g.waiting, t.index)
		} else {
			continue
		}
		t.worker = w
		w.running++
	}
	w.out.Send(&wire.Saved{})
	g.wakePump()
	g.changed()
	return nil
}

// leave counts the worker's attempts as failed, since a record may be what ended it.
func (g *group) leave(w *worker) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.workers = slices.DeleteFunc(g.workers, func(other *worker) bool { return other == w })
	for _, t := range g.open {
		if t.worker == w {
			t.worker, t.fault = nil, "its worker went away"
			g.delay(t, breakGrace)
		}
	}
	g.changed()
}

func (g *group) drain(w *worker) {
	g.mu.Lock()
	defer g.mu.Unlock()
	w.capacity = 0
	w.heard++
	g.changed()
}

func (g *group) finish(w *worker, f *wire.Finished) {
	g.mu.Lock()
	defer g.mu.Unlock()
	defer g.changed()
	w.heard++
	t := g.open[f.Seq]
	if t == nil || t.worker != w || t.attempts != f.Number {
		return
	}
	t.worker = nil
	w.running--
	switch {
	case f.Returned:
		t.attempts--
		g.delay(t, 0)
	case f.Error == "":
		g.Done++
		g.forget(t, fleet.Reply{Output: string(f.Output[:min(len(f.Output), fleet.MaxStdout)])})
	default:
		t.fault = fleet.Clip(f.Error, fleet.MaxError)
		g.LastError = t.fault
		g.delay(t, g.backoff(t.attempts))
	}
}

// backoff is the wait after so many attempts. After the last there is nothing to wait for.
func (g *group) backoff(attempts int) time.Duration {
	if attempts >= g.MaxAttempts {
		return 0
	}
	wait := fleet.Backoff(g.Backoff, attempts)
	return wait + rand.N(wait/5+1)
}

func (g *group) delay(t *task, wait time.Duration) {
	t.due = time.Now().Add(wait)
	heap.Push(&g.waiting, t)
	g.wakePump()
}

func (g *group) forget(t *task, reply fleet.Reply) {
	delete(g.open, t.record.Seq)
	g.openBytes -= len(t.record.Data)
	if t.reply != "" {
		reply.Seq, reply.Group = t.record.Seq, g.group
		g.service.replies.put(t.reply, &reply)
	}
}

func (g *group) wakePump() {
	select {
	case g.wake <- struct{}{}:
	default:
	}
}

// changed hands out what can be, and saves the group.
func (g *group) changed() {
	if g.ended == nil {
		g.dispatch()
		g.saving.Add(struct{}{})
	}
}

// dispatch gives what is due, and then new records, to the workers in turn.
func (g *group) dispatch() {
	for now := time.Now(); g.loaded; {
		due := len(g.waiting) > 0 && !g.waiting[0].due.After(now)
		if len(g.waiting) > 0 && g.reader.IsErased(g.waiting[0].record.Seq) {
			g.dropLocked(g.waiting[0])
			continue
		}
		if due && g.waiting[0].attempts >= g.MaxAttempts {
			g.spent = append(g.spent, heap.Pop(&g.waiting).(*task))
			g.wakePump()
			continue
		}
		w := g.idleWorker()
		var t *task
		if w != nil && due {
			t = heap.Pop(&g.waiting).(*task)
		} else if w != nil {
			t = g.take()
		}
		if t == nil {
			return
		}
		t.worker, t.attempts = w, t.attempts+1
		w.running++
		g.turn++
		w.out.Send(&wire.Task{Record: t.record, Attempt: t.attempts, Request: t.reply != ""})
	}
}

func (g *group) idleWorker() *worker {
	for range g.workers {
		g.turn %= len(g.workers)
		if g.workers[g.turn].running < g.workers[g.turn].capacity {
			return g.workers[g.turn]
		}
		g.turn++
	}
	return nil
}

// take opens the next record that has been read, if there is one and room for it.
func (g *group) take() *task {
	for g.fresh != nil && g.reader.IsErased(g.fresh.Records[0].Seq) {
		g.passFresh()
	}
	if g.fresh == nil || len(g.open) >= maxOpen || g.openBytes >= maxOpenBytes {
		return nil
	}
	t := &task{record: g.fresh.Records[0], index: -1}
	t.record.Data = bytes.Clone(t.record.Data) // so that it does not keep its whole batch in memory
	if only, _, _ := strings.Cut(g.fresh.Reply, "/"); only == "" || only == g.group {
		t.reply = g.fresh.Reply
	}
	g.open[t.record.Seq] = t
	g.openBytes += len(t.record.Data)
	g.passFresh()
	return t
}

// passFresh counts the next record that has been read as taken.
func (g *group) passFresh() {
	g.Taken, g.fresh.Records = g.fresh.Records[0].Seq, g.fresh.Records[1:]
	if len(g.fresh.Records) == 0 {
		g.Taken, g.fresh = g.fresh.Last, nil // the batch may end in erased records
		g.wakePump()
	}
}
