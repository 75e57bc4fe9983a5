package runs

import (
	"context"
	"errors"
	"net/http"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/wire"
	"github.com/edgectl/edgectl/relay/internal/gateway"
	"github.com/edgectl/edgectl/relay/internal/store"
)

// resultReader reads one run's results back from the logs. It holds those of one entry of the journal and one of a share.
type resultReader struct {
	service        *Service
	id             fleet.RunID
	journal, share storedResults
}

// storedResults are one run's results in one entry, by the job's index.
type storedResults struct {
	at      place
	results map[int]*wire.Result
	err     error
}

// read returns the result of a job that has ended. If the logs no longer have it, the result still has the job's status.
func (rr *resultReader) read(index int, j job) *wire.Result {
	if j.result != nil {
		return j.result
	}
	var err error
	if j.output.Log != 0 {
		rr.load(&rr.share, j.output)
		if result := rr.share.results[index]; result != nil && result.Status == j.status {
			return result
		}
		err = rr.share.err
	}
	if err == nil {
		rr.load(&rr.journal, place{0, j.seq})
		if result := rr.journal.results[index]; result != nil && result.Status == j.status {
			return result
		}
		err = rr.journal.err
	}
	why := outputLetGo
	if err != nil {
		why = "its output could not be read: " + err.Error()
	}
	return &wire.Result{Result: fleet.Result{Status: j.status, Error: why}}
}

func (rr *resultReader) load(held *storedResults, at place) {
	if held.at == at {
		return
	}
	*held = storedResults{at: at, results: map[int]*wire.Result{}}
	logged, err := rr.service.logs[at.Log].Load().Get(context.Background(), at.Seq)
	if _, lost := errors.AsType[*store.LostError](err); lost || !errors.Is(err, store.ErrNotFound) {
		held.err = err
	}
	for frame, err := range logKinds.Split(logged.Data) {
		e, ok := frame.(*resultEntry)
		if ok && err == nil && e.Result.ID == rr.id {
			held.results[e.Index] = e.Result
		}
	}
}

// withResults returns a snapshot's run with its counts and results.
func (s *Service) withResults(snap *snapshot) *fleet.Run {
	results := make([]fleet.Result, len(snap.jobs))
	reader := resultReader{service: s, id: snap.ID}
	for _, position := range snap.endedInLogOrder() {
		if snap.sight != seesStatus {
			results[position] = reader.read(snap.indexAt(position), snap.jobs[position]).Result
		}
		results[position] = *snap.sight.of(&results[position])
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

// storedSpec returns a run that the caller may send, with its spec from the journal, since a finished run's arguments are kept only there.
func (s *Service) storedSpec(ctx context.Context, caller *gateway.Caller, id fleet.RunID) (*snapshot, *spec, error) {
	if err := s.refuseLocal(caller, id); err != nil {
		return nil, nil, err
	}
	<-s.group.Flushed()
	var snap *snapshot
	err := s.withRun(caller, id, func(r *run, indexes []int) error {
		snap = r.snapshotLocked(caller, indexes)
		return nil
	})
	if err != nil {
		return nil, nil, err
	}
	if snap.sight == seesStatus {
		return nil, nil, fleet.Denied("%s is a viewer, and %s is not read-only", caller.By, snap.Action).WithHint("ask an admin for the operator role")
	}
	logged, err := s.journal.Get(ctx, snap.seq)
	if err != nil && !errors.Is(err, store.ErrNotFound) {
		return nil, nil, err
	}
	for frame, err := range logKinds.Split(logged.Data) {
		e, ok := frame.(*runEntry)
		if !ok || err != nil || e.ArgsAt != 0 {
			continue
		}
		var stored spec
		if err := wire.Unmarshal(e.Spec, &stored); err == nil && stored.ID == id {
			return snap, &stored, nil
		}
	}
	return nil, nil, fleet.Problemf(http.StatusGone, "the relay no longer has the arguments of run %s", id).
		WithHint("they give way as its disk fills; `edgectl audit` has their digests")
}
