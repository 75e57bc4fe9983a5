package runs

import (
	"context"
	"slices"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/wire"
	"github.com/edgectl/edgectl/relay/internal/gateway"
)

// watcher is told how a run goes. Its methods must not wait.
type watcher interface {
	// acceptedLocked is called first.
	acceptedLocked(r *run)
	// startedLocked is called for each job that goes from queued to running after that.
	startedLocked(index int)
	// endedLocked is called for each job that gets its first result after that.
	endedLocked(r *run, index int)
}

func (r *run) watchLocked(w watcher) {
	if r.openJobs > 0 {
		r.watchers = append(r.watchers, w)
	}
	if r.accepted {
		w.acceptedLocked(r)
	}
}

// acceptLocked lets callers hear of the run, if they could not before.
func (r *run) acceptLocked() {
	if r.accepted {
		return
	}
	r.accepted = true
	for _, w := range slices.Clone(r.watchers) {
		w.acceptedLocked(r)
	}
}

// markRunningLocked makes the task's job a running one, and tells those who have heard of the run.
func (t *task) markRunningLocked() {
	t.jobLocked().status = fleet.Running
	if !t.run.accepted {
		return
	}
	for _, w := range t.run.watchers {
		w.startedLocked(t.index)
	}
}

// unwatchLocked makes a new list, since the old one may be in the middle of a loop.
func (r *run) unwatchLocked(w watcher) {
	r.watchers = slices.DeleteFunc(slices.Clone(r.watchers), func(other watcher) bool { return other == w })
}

// waiter is the watcher of a caller who waits for one answer, as an HTTP request does.
type waiter struct {
	// detach means that the answer is due as soon as the run is accepted.
	detach bool
	run    *run
	// indexes are the jobs that the caller may see, or nil for all.
	indexes []int
	// done is closed, and isDone set, when the answer is due.
	done   chan struct{}
	isDone bool
	// results are those that it has heard of, up to maxQueuedForCaller bytes, since a full disk would not keep them.
	results     map[int]*wire.Result
	resultBytes int
}

func newWaiter(detach bool) *waiter { return &waiter{detach: detach, done: make(chan struct{})} }

func (w *waiter) acceptedLocked(r *run) {
	w.run = r
	w.wakeIfDueLocked(r)
}

func (*waiter) startedLocked(int) {}

func (w *waiter) endedLocked(r *run, index int) {
	result := r.jobs[index].result
	w.resultBytes += entryOverhead + result.Size()
	if w.resultBytes <= maxQueuedForCaller {
		if w.results == nil {
			w.results = map[int]*wire.Result{}
		}
		w.results[index] = result
	}
	w.wakeIfDueLocked(r)
}

func (w *waiter) wakeIfDueLocked(r *run) {
	if !w.isDone && w.answerIsDueLocked(r) {
		w.isDone = true
		close(w.done)
	}
}

func (w *waiter) answerIsDueLocked(r *run) bool {
	if w.detach || r.openJobs == 0 {
		return true
	}
	isOpen := func(i int) bool { return !r.jobs[i].status.Ended() }
	return w.indexes != nil && !slices.ContainsFunc(w.indexes, isOpen)
}

// wait returns the run once the waiter's answer is due. If ctx ends first, the run goes on.
func (s *Service) wait(ctx context.Context, caller *gateway.Caller, w *waiter) (*fleet.Run, error) {
	select {
	case <-w.done:
	case <-ctx.Done():
	}
	s.mu.Lock()
	if w.run != nil {
		w.run.unwatchLocked(w)
	}
	if !w.isDone {
		s.mu.Unlock()
		return nil, ctx.Err()
	}
	snap := w.run.snapshotLocked(caller, w.indexes)
	for position := range snap.jobs {
		j := &snap.jobs[position]
		if heard := w.results[snap.indexAt(position)]; heard != nil && heard.Status == j.status {
			j.result = heard
		}
	}
	s.mu.Unlock()
	return s.withResults(snap), nil
}

func (s *Service) sendAndWait(ctx context.Context, caller *gateway.Caller, send *wire.Send) (*fleet.Run, error) {
	w := newWaiter(send.Detach)
	err := s.submit(caller, send, w)
	err = s.refreshAndResubmit(ctx, caller, send, w, err)
	if err != nil {
		return nil, err
	}
	return s.wait(ctx, caller, w)
}
