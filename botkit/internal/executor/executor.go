// Package executor owns the one path that every action takes on a bot: policy,
// journal, run, log. A run that changes anything is on disk before it starts,
// its result stays there until the relay has it, and its status long after, so it
// never runs twice.
package executor

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/wire"
)

// MaxRunning is how many read-only actions, and how many others, run at once. More wait their turn.
const MaxRunning = 256

// The causes for which a run's context ends, besides its deadline.
var (
	errCancelled = errors.New("it was cancelled")
	errStopping  = errors.New("the bot stopped during it")
)

// Config is what an executor needs.
type Config struct {
	Dir    string
	Lookup func(name string) (*Action, error)
	// AdmitPeer returns an error unless another bot may ask for the action.
	AdmitPeer func(caller *fleet.Bot, action string) error
	Log       *slog.Logger
	// HasRun is true if the bot has run before, so that a store that is missing has been lost.
	HasRun bool
}

// Link carries frames to the relay. Send never waits.
type Link interface{ Send(wire.Frame) }

// Executor runs the actions that a link brings.
type Executor struct {
	Config
	// Warning is set if the store was damaged or lost, and had to be started afresh.
	Warning string

	journal *journal
	// newStore is true if the store knows nothing of what earlier processes began.
	newStore bool
	// Each action that is running has put one value in one of these.
	changePlaces, readOnlyPlaces chan struct{}
	// ctx is the parent of every run's context, and ends when the bot stops.
	ctx     context.Context
	stop    context.CancelCauseFunc
	workers sync.WaitGroup

	mu      sync.Mutex
	link    Link
	runs    map[fleet.RunID]*run
	outputs map[fleet.RunID]*liveOutput
	// finished are the runs that have left runs, and local those that have ended and are yet to be forgotten.
	finished finishedRuns
	local    map[fleet.RunID]finishedRun
	// journalSeqDue is true while a timer is set to send the journal's sequence.
	journalSeqDue bool
}

// run is a run that is under way, or whose result the relay has yet to acknowledge.
// If it has neither cancel nor result, an earlier process died during it. The executor's lock guards it.
type run struct {
	action  string
	request requestDigest
	// cancel is set while it is under way.
	cancel context.CancelCauseFunc
	result *wire.Result
	// sentOn is the last link on which the result was sent.
	sentOn Link
}

func (r *run) underWayLocked() bool { return r.cancel != nil }

// Open reads the journal. On a disk that cannot be written it succeeds, and what needs the journal is refused.
func Open(config Config) (*Executor, error) {
	journal, found, err := openJournal(config.Dir)
	if err != nil {
		return nil, err
	}
	e := &Executor{
		Config:         config,
		newStore:       len(found.meta.Lineage) == 0,
		journal:        journal,
		changePlaces:   make(chan struct{}, MaxRunning),
		readOnlyPlaces: make(chan struct{}, MaxRunning),
		runs:           map[fleet.RunID]*run{},
		outputs:        map[fleet.RunID]*liveOutput{},
		local:          map[fleet.RunID]finishedRun{},
	}
	e.ctx, e.stop = context.WithCancelCause(context.Background())
	for id, r := range found.records {
		e.runs[id] = &run{action: r.Action, request: r.Request, result: r.Result}
	}
	for _, f := range found.finished {
		e.finished.add(f)
	}
	const loss = "so results that the relay had yet to get are lost"
	if damage := journal.file.Damage(); damage != nil {
		e.Warning = fmt.Sprintf("its store %s is damaged (%v) and is set aside, %s; a restart clears this warning", journal.path, damage, loss)
	} else if e.newStore && config.HasRun {
		e.Warning = fmt.Sprintf("its store %s was missing, %s; a restart clears this warning", journal.path, loss)
	}
	return e, nil
}

// RetryJournal returns why the journal's last write failed, if it did, and then starts another.
func (e *Executor) RetryJournal() error { return e.journal.retry() }

// Position returns what a hello says of the store.
func (e *Executor) Position() (lineage []string, journalSeq uint64) {
	m := e.journal.position()
	return m.Lineage, m.JournalSeq
}

// Attach has the executor answer on a link that the relay has welcomed. Nil means that there is no link.
func (e *Executor) Attach(link Link) {
	if link != nil {
		e.journal.forgetEarlierProcesses()
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.link = link
}

// Busy reports whether a run is under way, or a result has yet to be acknowledged.
func (e *Executor) Busy() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return len(e.runs) > 0
}

// Quiesce waits until no action that changes anything is running, and starts no more until
// resume is called. Those that arrive meanwhile wait, and if the bot stops, the relay sends
// them again. If ctx ends first, Quiesce returns its error, and resume must still be called.
func (e *Executor) Quiesce(ctx context.Context) (resume func(), err error) {
	taken := 0
	resume = sync.OnceFunc(func() {
		for range taken {
			<-e.changePlaces
		}
	})
	for taken < MaxRunning {
		select {
		case e.changePlaces <- struct{}{}:
			taken++
		case <-ctx.Done():
			return resume, ctx.Err()
		}
	}
	return resume, nil
}

// Stop ends every run and waits for them. The link should stay attached, so that their results are sent.
func (e *Executor) Stop() {
	e.mu.Lock() // so that no worker is added after the wait has begun
	e.stop(errStopping)
	e.mu.Unlock()
	e.workers.Wait()
}

func (e *Executor) stopping() bool { return e.ctx.Err() != nil }

// Close stops the executor, and closes the journal. No frame may be handled after it.
func (e *Executor) Close() error {
	e.Stop()
	return e.journal.close()
}
