package runs

import (
	"context"
	"errors"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/wire"
	"github.com/edgectl/edgectl/relay/internal/store"
)

// resultReader reads one run's results back from the log. It holds those of one entry at a time.
type resultReader struct {
	log entryLog
	id  fleet.RunID

	seq     uint64
	results map[int]*wire.Result // by the job's index
	err     error
}

// read returns the result of a job that has ended. If the log no longer has it, the result still has the job's status.
func (rr *resultReader) read(index int, j job) *wire.Result {
	if j.result != nil {
		return j.result
	}
	if rr.seq != j.seq {
		rr.load(j.seq)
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

func (rr *resultReader) load(seq uint64) {
	logged, err := rr.log.Get(context.Background(), seq)
	rr.seq = seq
	rr.err = err
	rr.results = map[int]*wire.Result{}
	for frame, err := range logKinds.Split(logged.Data) {
		e, ok := frame.(*resultEntry)
		if ok && err == nil && e.Result.ID == rr.id {
			rr.results[e.Index] = e.Result
		}
	}
}

// withResults returns a snapshot's run with its counts and results.
func (s *Service) withResults(snap *snapshot) *fleet.Run {
	results := make([]fleet.Result, len(snap.jobs))
	reader := resultReader{log: s.log, id: snap.ID}
	for _, position := range snap.endedInLogOrder() {
		results[position] = reader.read(snap.indexAt(position), snap.jobs[position]).Result
	}
	for position, j := range snap.jobs {
		results[position].Bot = snap.bots[position]
		results[position].Status = j.status
	}
	run := snap.Run
	run.Counts = snap.counts()
	run.Results = results
	return &run
}

// storedSpec reads a run's spec from the log, since the arguments of a finished run are not kept in memory.
func (s *Service) storedSpec(snap *snapshot) (*spec, error) {
	logged, err := s.log.Get(context.Background(), snap.seq)
	if err != nil && !errors.Is(err, store.ErrNotFound) {
		return nil, err
	}
	for frame, err := range logKinds.Split(logged.Data) {
		e, ok := frame.(*runEntry)
		if !ok || err != nil {
			continue
		}
		var stored spec
		if err := wire.Unmarshal(e.Spec, &stored); err == nil && stored.ID == snap.ID {
			return &stored, nil
		}
	}
	return nil, fleet.NotFound("run %s is not in the relay's history", snap.ID)
}
