package runs

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/wire"
	"github.com/edgectl/edgectl/relay/internal/gateway"
	"github.com/edgectl/edgectl/relay/internal/store"
)

// watcher hears of a run. Its methods are called under the service's lock, and must not wait.
type watcher interface {
	// accepted comes first. The results that the run has by then are not given to ended.
	accepted(r *run)
	ended(r *run, index int)
}

func (s *Service) watch(r *run, w watcher) {
	if r.open > 0 {
		r.watchers = append(r.watchers, w)
	}
	if r.accepted {
		w.accepted(r)
	}
}

func (s *Service) announce(r *run) {
	if !r.accepted {
		r.accepted = true
		for _, w := range slices.Clone(r.watchers) {
			w.accepted(r)
		}
	}
}

func (r *run) unwatch(w watcher) {
	r.watchers = slices.DeleteFunc(slices.Clone(r.watchers), func(other watcher) bool { return other == w })
}

// visible returns the indexes of the run's bots that the caller may see, or nil for all of them.
func (s *Service) visible(caller *gateway.Caller, r *run) (indexes []int, ok bool) {
	if caller.Role == fleet.RoleBot {
		return nil, r.By == caller.By
	}
	if !caller.MayUse(r.Action) {
		return nil, false
	}
	if caller.Bots == "" {
		return nil, true
	}
	for i, name := range r.Bots {
		if bot := s.Registry.View(name); caller.Saw(bot, r.Created) || r.By == caller.By && caller.Sees(bot) {
			indexes = append(indexes, i)
		}
	}
	if len(indexes) == len(r.Bots) {
		return nil, true
	}
	return indexes, len(indexes) > 0
}

// find returns a run with what visible says of it.
func (s *Service) find(caller *gateway.Caller, id fleet.RunID) (*run, []int, error) {
	if r := s.runs[id]; r != nil && r.accepted {
		if indexes, ok := s.visible(caller, r); ok {
			return r, indexes, nil
		}
	}
	return nil, nil, fleet.NotFound("there is no run %s", id).WithHint("`edgectl runs` lists them; a plain ping is not kept")
}

// snapshot is the part of a run that one caller sees, at one moment.
type snapshot struct {
	fleet.Run
	seq     uint64
	bots    []string
	indexes []int // of bots in the whole run, or nil if that is all of it
	jobs    []job
}

func (r *run) snapshot(caller *gateway.Caller, indexes []int) *snapshot {
	shot := &snapshot{seq: r.seq, bots: r.Bots, indexes: indexes, Run: r.header(caller)}
	if indexes == nil {
		shot.jobs = slices.Clone(r.jobs)
		return shot
	}
	shot.bots = nil
	for _, i := range indexes {
		shot.bots, shot.jobs = append(shot.bots, r.Bots[i]), append(shot.jobs, r.jobs[i])
	}
	return shot
}

func (r *run) header(caller *gateway.Caller) fleet.Run {
	header := fleet.Run{ID: r.ID, Action: r.Action, Args: r.Described, Target: r.Target, By: r.By, Created: r.Created.UTC(), ReadOnly: r.ReadOnly}
	if caller.Bots != "" && r.By != caller.By {
		header.Target = "" // it may name other bots
	}
	return header
}

func (s *Service) snapshot(caller *gateway.Caller, id fleet.RunID) (*snapshot, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	r, indexes, err := s.find(caller, id)
	if err != nil {
		return nil, err
	}
	return r.snapshot(caller, indexes), nil
}

func (shot *snapshot) index(at int) int {
	if shot.indexes == nil {
		return at
	}
	return shot.indexes[at]
}

// inLogOrder returns the places of the jobs that have ended, such that each entry of the log is read once.
func (shot *snapshot) inLogOrder() []int {
	var places []int
	for at, j := range shot.jobs {
		if j.status.Ended() {
			places = append(places, at)
		}
	}
	slices.SortStableFunc(places, func(a, b int) int { return cmp.Compare(shot.jobs[a].seq, shot.jobs[b].seq) })
	return places
}

// resultReader reads one run's results back from the log. It holds one entry at a time.
type resultReader struct {
	log     entryLog
	id      fleet.RunID
	seq     uint64
	results map[int]*wire.Result
	err     error
}

// read returns the result of a job that has ended. Its status never depends on the log.
func (rr *resultReader) read(index int, j job) *wire.Result {
	if j.result != nil {
		return j.result
	}
	if rr.seq != j.seq {
		rr.seq, rr.results = j.seq, map[int]*wire.Result{}
		var logged store.Entry
		logged, rr.err = rr.log.Get(context.Background(), j.seq)
		for frame, err := range logKinds.Split(logged.Data) {
			if e, ok := frame.(*resultEntry); ok && err == nil && e.Result.ID == rr.id {
				rr.results[e.Index] = e.Result
			}
		}
	}
	if result := rr.results[index]; result != nil && result.Status == j.status {
		return result
	}
	why := "its output is older than the relay's history"
	if rr.err != nil && !errors.Is(rr.err, store.ErrNotFound) {
		why = "its output could not be read: " + rr.err.Error()
	}
	return &wire.Result{Result: fleet.Result{Status: j.status, Error: why}}
}

// describe returns the run with its results.
func (s *Service) describe(shot *snapshot) *fleet.Run {
	described := shot.Run
	described.Counts, described.Results = fleet.Counts{}, make([]fleet.Result, len(shot.jobs))
	reader := resultReader{log: s.log, id: shot.ID}
	for _, at := range shot.inLogOrder() {
		described.Results[at] = reader.read(shot.index(at), shot.jobs[at]).Result
	}
	for at, j := range shot.jobs {
		described.Results[at].Bot, described.Results[at].Status = shot.bots[at], j.status
		described.Counts[j.status]++
	}
	return &described
}

// storedSpec reads what a run asked from the log, since its arguments are not kept in memory.
func (s *Service) storedSpec(shot *snapshot) (*spec, error) {
	logged, err := s.log.Get(context.Background(), shot.seq)
	if err != nil && !errors.Is(err, store.ErrNotFound) {
		return nil, err
	}
	for frame, err := range logKinds.Split(logged.Data) {
		var asked spec
		if e, ok := frame.(*runEntry); ok && err == nil && wire.Unmarshal(e.Spec, &asked) == nil && asked.ID == shot.ID {
			return &asked, nil
		}
	}
	return nil, fleet.NotFound("run %s is not in the relay's history", shot.ID)
}

// list returns the newest runs that pass the filter, oldest first.
func (s *Service) list(caller *gateway.Caller, filter fleet.Filter) ([]fleet.Run, error) {
	target, err := fleet.Target{}, error(nil)
	if filter.Bots != "" {
		if target, err = fleet.ParseTarget(filter.Bots); err != nil {
			return nil, err
		} else if err := s.Registry.CheckFilter(caller, filter.Bots); err != nil {
			return nil, err
		}
	}
	<-s.group.Flushed()
	s.mu.Lock()
	order := slices.Clone(s.history.order)
	s.mu.Unlock()

	found := []fleet.Run{}
	for _, slot := range slices.Backward(order) {
		r := slot.run // only its spec is read without the lock
		if len(found) == filter.Limit {
			break
		}
		if !filter.Covers(r.Created) {
			continue
		}
		indexes, ok := s.visible(caller, r)
		if !ok || filter.Bots != "" && !s.concerns(r, indexes, target) {
			continue
		}
		s.mu.Lock()
		if !slot.stale() {
			shot := r.snapshot(caller, indexes)
			shot.Counts = fleet.Counts{}
			for _, j := range shot.jobs {
				shot.Counts[j.status]++
			}
			found = append(found, shot.Run)
		}
		s.mu.Unlock()
	}
	slices.SortFunc(found, func(a, b fleet.Run) int { return a.Created.Compare(b.Created) })
	return found, nil
}

// concerns reports whether the target picks one of the run's bots, among indexes if those are given.
func (s *Service) concerns(r *run, indexes []int, target fleet.Target) bool {
	matches := func(name string) bool {
		if bot := s.Registry.View(name); bot != nil {
			return target.Match(bot)
		}
		return target.Match(&fleet.Bot{Name: name})
	}
	if indexes == nil {
		return slices.ContainsFunc(r.Bots, matches)
	}
	return slices.ContainsFunc(indexes, func(i int) bool { return matches(r.Bots[i]) })
}
