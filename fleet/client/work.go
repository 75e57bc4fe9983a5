package client

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/identity"
	"github.com/edgectl/edgectl/internal/wire"
)

const (
	defaultDrain = 30 * time.Second
	// partingTime is how long a worker that is stopping waits for the relay to save its last results.
	partingTime = 10 * time.Second
)

// WorkOptions say how a worker takes part in its group. Only Group is needed.
type WorkOptions struct {
	// Group shares the stream's records: each goes to one of its workers. A new group
	// begins with the oldest record, or with FromEnd with the next to arrive.
	Group   string
	FromEnd bool
	// Concurrency is how many records it has at once; 1 by default, which keeps their order until one fails.
	Concurrency int
	// A record that fails waits Backoff (1s), twice as long each time, and is a dead letter
	// after MaxAttempts (5). The group follows the worker that joined last.
	MaxAttempts int
	Backoff     time.Duration
	// Drain is how long handlers may go on once the worker is stopping; 30s by default.
	Drain time.Duration
	// OnLink, if set, is called with nil each time it has joined, and with the cause each time it has lost the relay.
	OnLink func(lost error)
}

// Task is one attempt at a record.
type Task struct {
	Record fleet.Record
	// Attempt counts from 1.
	Attempt int
	// Request is set if someone waits for the reply.
	Request bool
}

// Handler works on a record, and acknowledges it by returning no error. It may be
// given a record again after a crash. The reply is used only for a request.
type Handler func(ctx context.Context, task *Task) (reply []byte, err error)

// Work gives a stream's records to handle until ctx ends or the relay refuses. It outlasts
// a relay that goes away. When ctx ends it takes no more, lets the handlers finish, and returns ctx's error.
func (c *Client) Work(ctx context.Context, stream string, o WorkOptions, handle Handler) error {
	if err := fleet.CheckGroupName(o.Group); err != nil {
		return err
	}
	if o.OnLink == nil {
		o.OnLink = func(error) {}
	}
	o.Concurrency = cmp.Or(o.Concurrency, 1)
	w := &worker{client: c, path: groupPath(stream, o.Group) + "/work", options: o, handle: handle, stopping: ctx, running: map[wire.Attempt]bool{}}
	w.slots = make(chan struct{}, min(max(o.Concurrency, 1), fleet.MaxConcurrency))
	var abort, leave context.CancelFunc
	w.handling, abort = context.WithCancel(context.WithoutCancel(ctx))
	w.linking, leave = context.WithCancel(context.WithoutCancel(ctx))
	w.leave = leave
	defer w.handlers.Wait()
	defer abort()
	defer leave()
	go func() {
		select {
		case <-ctx.Done():
			w.stop(abort)
		case <-w.linking.Done():
		}
	}()

	for pace := (pacer{}); ; {
		joined, err := w.link()
		if w.linking.Err() != nil {
			return ctx.Err()
		} else if !identity.Retryable(err) || !w.joined {
			return err
		}
		if joined {
			pace.reset()
			o.OnLink(err)
		}
		pace.wait(w.linking)
	}
}

// worker is one call of Work, across its streams to the relay.
type worker struct {
	client  *Client
	path    string
	options WorkOptions
	handle  Handler
	// These end in turn: when it takes no more, when handlers must give up, and when it has left.
	stopping, handling, linking context.Context
	leave                       context.CancelFunc
	slots                       chan struct{}
	handlers                    sync.WaitGroup
	joined                      bool

	mu      sync.Mutex
	out     *wire.Writer // nil between streams
	running map[wire.Attempt]bool
	// unsaved are the frames that the relay has yet to say are on its disk, and saved counts those on this stream that it has.
	unsaved  []wire.Frame
	saved    uint64
	draining bool
}

// stop lets the handlers finish and the relay save what came of them, and waits for neither for ever.
func (w *worker) stop(abort context.CancelFunc) {
	w.mu.Lock()
	w.draining = true
	if w.out != nil {
		w.report(&wire.Drain{})
	}
	w.leaveIfIdle()
	w.mu.Unlock()
	for _, step := range []struct {
		after time.Duration
		then  context.CancelFunc
	}{{cmp.Or(w.options.Drain, defaultDrain), abort}, {partingTime, w.leave}} {
		select {
		case <-time.After(step.after):
			step.then()
		case <-w.linking.Done():
		}
	}
}

func (w *worker) leaveIfIdle() {
	if w.draining && len(w.running)+len(w.unsaved) == 0 {
		w.leave()
	}
}

func (w *worker) report(frame wire.Frame) {
	w.unsaved = append(w.unsaved, frame)
	if w.out != nil {
		w.out.Send(frame)
	}
}

// link serves one stream to the relay, until it breaks.
func (w *worker) link() (joined bool, err error) {
	conn, _, err := w.client.connect(w.linking)
	if err != nil {
		return false, err
	}
	stream, release, err := w.client.open(w.linking, w.path, false)
	if err != nil {
		w.client.drop(conn)
		return false, err
	}
	defer release()
	out := wire.NewWriter(stream)
	defer out.Close()
	w.begin(out)
	defer w.end()

	silence := time.AfterFunc(wire.Silence, func() { w.client.drop(conn) })
	defer silence.Stop()
	beating, stop := context.WithCancel(context.Background())
	defer stop()
	go beat(beating, out)
	for reader := wire.NewReader(stream, wire.ToWorker, wire.MaxFrame); ; silence.Reset(wire.Silence) {
		frame, err := reader.Next()
		if err != nil {
			return joined, w.client.explain(w.linking, err)
		}
		switch f := frame.(type) {
		case *wire.Problem:
			return joined, &f.Problem
		case *wire.Task:
			w.start(f)
		case *wire.Saved:
			w.settle(f.Count)
			if !joined {
				joined, w.joined = true, true
				w.options.OnLink(nil)
			}
		}
	}
}

// beat pings often enough for a relay that has started afresh to be found while it keeps this worker's records for it.
func beat(ctx context.Context, out *wire.Writer) {
	ticker := time.NewTicker(2 * time.Second)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			out.Send(&wire.Ping{})
		case <-ctx.Done():
			return
		}
	}
}

// begin joins the group, and says again what the last stream may not have delivered.
func (w *worker) begin(out *wire.Writer) {
	w.mu.Lock()
	defer w.mu.Unlock()
	o := &w.options
	join := &wire.Join{MaxAttempts: cmp.Or(o.MaxAttempts, fleet.DefaultAttempts), Backoff: cmp.Or(o.Backoff, fleet.DefaultBackoff), FromEnd: o.FromEnd}
	if !w.draining {
		join.Concurrency = o.Concurrency
	}
	for attempt := range w.running {
		join.Holding = append(join.Holding, attempt)
	}
	for _, frame := range w.unsaved {
		join.Holding = append(join.Holding, frame.(*wire.Finished).Attempt)
	}
	w.out, w.saved = out, 0
	out.Send(join)
	for _, frame := range w.unsaved {
		out.Send(frame)
	}
}

func (w *worker) end() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.out = nil
	w.unsaved = slices.DeleteFunc(w.unsaved, func(frame wire.Frame) bool {
		_, isDrain := frame.(*wire.Drain)
		return isDrain
	})
	w.leaveIfIdle()
}

func (w *worker) settle(count uint64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.unsaved, w.saved = slices.Delete(w.unsaved, 0, int(min(count-w.saved, uint64(len(w.unsaved))))), count
	w.leaveIfIdle()
}

func (w *worker) start(f *wire.Task) {
	attempt := wire.Attempt{Seq: f.Record.Seq, Number: f.Attempt}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.running[attempt] {
		return // a relay that crashed had not saved that it sent this
	}
	w.running[attempt] = true
	w.handlers.Go(func() {
		finished := w.run(&Task{f.Record, f.Attempt, f.Request})
		finished.Attempt = attempt
		w.mu.Lock()
		defer w.mu.Unlock()
		delete(w.running, attempt)
		w.report(finished)
	})
}

func (w *worker) run(task *Task) *wire.Finished {
	// The relay may not know of a handler that began on an earlier stream, so the limit is kept here too.
	w.slots <- struct{}{}
	defer func() { <-w.slots }()
	if w.stopping.Err() != nil || w.handling.Err() != nil {
		return &wire.Finished{Returned: true}
	}
	reply, err := w.handle(w.handling, task)
	if !task.Request {
		reply = nil
	} else if err == nil && len(reply) > fleet.MaxStdout {
		err = fmt.Errorf("its reply is larger than the limit of %d bytes", fleet.MaxStdout)
	}
	switch {
	case err == nil:
		return &wire.Finished{Output: reply}
	case w.stopping.Err() != nil:
		return &wire.Finished{Returned: true}
	}
	return &wire.Finished{Error: cmp.Or(fleet.Clip(err.Error(), fleet.MaxError), "it failed")}
}
