// Package executor owns the one path that every action takes on a bot: policy,
// journal, run, log. A run that changes anything is on disk before it starts,
// and its result stays there until the relay has it, so it never runs twice.
package executor

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/wire"
)

const (
	// MaxRunning is how many read-only actions, and how many others, run at once. More wait their turn.
	MaxRunning = 256
	// markDelay is how long a run may take before the relay is told that the journal has moved on.
	markDelay = 50 * time.Millisecond
)

// Why a run's context ends.
var (
	errCancelled = errors.New("it was cancelled")
	errStopping  = errors.New("the bot stopped during it")
)

// Config is what an executor needs.
type Config struct {
	Dir    string
	Lookup func(name string) (*Action, error)
	// AdmitPeer says whether another bot may ask for an action.
	AdmitPeer func(caller *fleet.Bot, action string) error
	Log       *slog.Logger
}

// Link carries frames to the relay. Send never waits.
type Link interface{ Send(wire.Frame) }

// Executor runs the actions that a link brings.
type Executor struct {
	Config
	// Warning says so if the store had to be started afresh.
	Warning string

	journal *journal
	// places has one for each action that runs: those that change things, then read-only ones.
	places  [2]chan struct{}
	ctx     context.Context
	stop    context.CancelCauseFunc
	workers sync.WaitGroup

	mu      sync.Mutex
	link    Link
	runs    map[fleet.RunID]*entry
	outputs map[fleet.RunID]*liveOutput
	marking bool
}

// entry is a run that the bot knows.
type entry struct {
	action string
	// cancel is set while it is under way. With neither that nor a result, the bot died during it.
	cancel context.CancelCauseFunc
	result *wire.Result
	sentOn Link
}

// Open reads the journal.
func Open(config Config) (*Executor, error) {
	journal, records, warning, err := openJournal(config.Dir)
	if err != nil {
		return nil, err
	}
	e := &Executor{
		Config: config, Warning: warning, journal: journal,
		places: [2]chan struct{}{make(chan struct{}, MaxRunning), make(chan struct{}, MaxRunning)},
		runs:   map[fleet.RunID]*entry{}, outputs: map[fleet.RunID]*liveOutput{},
	}
	e.ctx, e.stop = context.WithCancelCause(context.Background())
	for id, r := range records {
		e.runs[id] = &entry{action: r.Action, result: r.Result}
	}
	return e, nil
}

// Position returns what a hello says of the store.
func (e *Executor) Position() (lineage []string, journalSeq uint64) {
	m := e.journal.position()
	return m.Lineage, m.JournalSeq
}

// Attach starts to answer on a link that the relay has welcomed. Nil means that there is none.
func (e *Executor) Attach(link Link) {
	if link != nil {
		e.journal.welcomed()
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

// Quiesce waits until no action that changes anything is running, and starts no
// more until resume is called. Those that arrive meanwhile wait: if the bot
// stops, the relay sends them again. If ctx ends first, resume is still to be called.
func (e *Executor) Quiesce(ctx context.Context) (resume func(), err error) {
	held := 0
	resume = sync.OnceFunc(func() {
		for range held {
			<-e.places[0]
		}
	})
	for ; held < MaxRunning; held++ {
		select {
		case e.places[0] <- struct{}{}:
		case <-ctx.Done():
			return resume, ctx.Err()
		}
	}
	return resume, nil
}

// Stop ends every run and waits for them. The link should stay for their results.
func (e *Executor) Stop() {
	e.mu.Lock()
	e.stop(errStopping)
	e.mu.Unlock()
	e.workers.Wait()
}

// Close stops, and closes the journal. No frame may be handled after it.
func (e *Executor) Close() error {
	e.Stop()
	return e.journal.close()
}

// Handle takes a frame from the link, and never waits for a run.
func (e *Executor) Handle(frame wire.Frame) {
	if action, ok := frame.(*wire.Action); ok {
		e.take(action)
		return
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	switch f := frame.(type) {
	case *wire.Ask:
		switch run := e.runs[f.ID]; {
		case run == nil:
			e.send(&wire.Result{ID: f.ID, Result: fleet.Result{Status: fleet.Offline}})
		case run.cancel == nil:
			e.report(f.ID, run)
		case f.Cancel:
			run.cancel(errCancelled)
		}
	case *wire.Synced:
		for id, run := range e.runs {
			if run.cancel == nil {
				e.report(id, run)
			}
		}
	case *wire.Ack:
		if run := e.runs[f.ID]; run != nil && run.cancel == nil {
			delete(e.runs, f.ID)
			e.journal.group.AddLazy(change{id: f.ID})
		}
	}
}

func (e *Executor) send(frame wire.Frame) {
	if e.link != nil {
		e.link.Send(frame)
	}
}

// report sends the result of a run that is not under way, once on each link.
func (e *Executor) report(id fleet.RunID, run *entry) {
	if run.result == nil {
		run.result = &wire.Result{ID: id, Kept: true, Result: fleet.Result{Status: fleet.Interrupted, Error: errStopping.Error()}}
		e.Log.Warn("run ended", "run", id, "action", run.action, "status", fleet.Interrupted)
	}
	if run.sentOn != e.link {
		run.sentOn = e.link
		e.send(run.result)
	}
}

func (e *Executor) take(asked *wire.Action) {
	action, args, refusal := e.admit(asked)
	if refusal == nil && action.Instant && asked.ReadOnly {
		result := invoke(e.ctx, action, &Call{ID: asked.ID, By: asked.By, Args: args})
		e.mu.Lock()
		e.send(result)
		e.mu.Unlock()
		return
	}

	e.mu.Lock()
	defer e.mu.Unlock()
	run, again := e.runs[asked.ID]
	live := e.outputs[asked.ID]
	switch {
	case e.ctx.Err() != nil || again && run.cancel != nil:
	case again && (run.result != nil || refusal != nil || !action.Idempotent && !action.ReadOnly):
		e.report(asked.ID, run)
	case live != nil && live.result != nil:
		e.send(live.result) // a read-only run that its caller has been watching
	case refusal != nil:
		e.send(e.refuse(asked, refusal))
	default:
		ctx, cancel := context.WithCancelCause(e.ctx)
		run = &entry{action: asked.Name, cancel: cancel}
		e.runs[asked.ID] = run
		w := &worker{executor: e, asked: asked, action: action, args: args, run: run, journalled: again}
		w.output = e.newOutput(asked)
		e.workers.Go(func() {
			defer cancel(nil)
			w.work(ctx)
		})
	}
}

// moved tells the relay of the journal's journalSeq shortly, unless results do so first.
func (e *Executor) moved() {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.marking {
		return
	}
	e.marking = true
	time.AfterFunc(markDelay, func() {
		e.mu.Lock()
		defer e.mu.Unlock()
		if e.marking = false; len(e.runs) > 0 {
			e.send(&wire.Journalled{JournalSeq: e.journal.position().JournalSeq})
		}
	})
}
