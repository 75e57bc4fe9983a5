package runs

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"sync"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/wire"
	"github.com/edgectl/edgectl/relay/internal/gateway"
)

const (
	// maxCalls is how many calls one session may have open.
	maxCalls = 50_000
	// maxSlowCalls is how many of them may be waiting for bots' catalogs or the log.
	maxSlowCalls = 64
	// lagging is how much may wait for a slow caller before its results are left in the log until their turn.
	lagging = 8 << 20
)

// session is one client's stream of calls.
type session struct {
	service *Service
	caller  *gateway.Caller
	writer  *wire.Writer
	calls   map[uint64]*call // guarded by the service's lock, and nil once the session is over
}

// call is a watcher that answers on a session.
type call struct {
	session             *session
	number              uint64
	detach, quiet, live bool

	run     *run
	indexes []int
	waiting int
	// held is an Accepted that goes out with the first result.
	held   *wire.Accepted
	reader *resultReader
}

func (s *Service) serveSession(w http.ResponseWriter, r *http.Request) error {
	stream, release, err := gateway.Duplex(w, r)
	if err != nil {
		return err
	}
	defer release()
	ctx, cancel := context.WithCancel(r.Context())
	se := &session{service: s, caller: gateway.CallerOf(ctx), writer: wire.NewWriter(stream), calls: map[uint64]*call{}}
	var slow sync.WaitGroup
	places := make(chan struct{}, maxSlowCalls)
	aside := func(work func()) {
		places <- struct{}{}
		slow.Go(func() { work(); <-places })
	}
	defer func() {
		cancel()
		slow.Wait()
		se.close()
	}()

	reader := wire.NewReader(stream, wire.FromCaller, wire.MaxFrame)
	se.writer.Cork, reader.Cork = &s.Hub.Cork, &s.Hub.Cork
	for {
		frame, err := reader.Next()
		if err != nil || se.caller.Revoked() {
			return nil
		}
		switch f := frame.(type) {
		case *wire.Ping:
			se.writer.Send(&wire.Pong{Nonce: f.Nonce})
		case *wire.Send:
			se.send(ctx, f, aside)
		case *wire.Watch:
			se.answer(f.Call, "watch "+f.ID.String(), se.watch(f))
		case *wire.Leave:
			s.mu.Lock()
			se.calls[f.Call].leave()
			s.mu.Unlock()
		}
	}
}

func (se *session) send(ctx context.Context, f *wire.Send, aside func(func())) {
	s := se.service
	c := &call{session: se, number: f.Call, detach: f.Detach, quiet: f.Quiet, live: f.Live}
	finish := func(err error) {
		if err != nil {
			se.answer(f.Call, "send "+fleet.Clip(f.Action, 80)+" to "+fleet.Clip(f.Target, 200), err)
		}
	}
	if f.Redo != (fleet.RunID{}) {
		aside(func() { finish(s.submitAfresh(ctx, se.caller, f, c, s.submit(se.caller, f, c))) })
		return
	}
	err := s.submit(se.caller, f, c)
	if _, again := errors.AsType[*staleError](err); again {
		aside(func() { finish(s.submitAfresh(ctx, se.caller, f, c, err)) })
		return
	}
	finish(err)
}

func (se *session) watch(f *wire.Watch) error {
	s := se.service
	s.mu.Lock()
	defer s.mu.Unlock()
	r, indexes, err := s.find(se.caller, f.ID)
	if err == nil && len(se.calls) >= maxCalls {
		err = overloaded("calls on one connection", maxCalls)
	}
	if err == nil {
		s.watch(r, &call{session: se, number: f.Call, indexes: indexes})
	}
	return err
}

// answer sends the problem of a call, if it has one.
func (se *session) answer(number uint64, asked string, err error) {
	if err == nil {
		return
	}
	if errors.Is(err, context.Canceled) {
		err = gateway.Stopping()
	}
	se.service.gateway.Refused(se.caller, asked, err)
	se.writer.Send(&wire.Problem{Call: number, Problem: *fleet.AsProblem(err)})
}

func (se *session) close() {
	se.service.mu.Lock()
	for _, c := range se.calls {
		c.leave()
	}
	se.calls = nil
	se.service.mu.Unlock()
	se.writer.Close()
}

func (c *call) leave() {
	if c != nil {
		delete(c.session.calls, c.number)
		c.run.unwatch(c)
	}
}

func (c *call) accepted(r *run) {
	se := c.session
	if c.run = r; se.calls == nil || len(se.calls) >= maxCalls+maxOpenRuns {
		r.unwatch(c)
		return
	}
	frame := &wire.Accepted{Call: c.number, ID: r.ID, By: r.By, Created: r.Created, ReadOnly: r.ReadOnly, Live: r.Live && c.live}
	shot := r.snapshot(se.caller, c.indexes)
	if !c.quiet || r.Described != "" {
		frame.Action, frame.Args, frame.Target = shot.Action, shot.Args, shot.Target
	}
	frame.Bots, frame.Statuses = shot.bots, make([]fleet.Status, len(shot.jobs))
	for at, j := range shot.jobs {
		if frame.Statuses[at] = j.status; !j.status.Ended() {
			c.waiting++
		}
	}
	if c.held = frame; !c.quiet {
		c.release()
	}
	if c.detach {
		r.unwatch(c)
		return
	}
	if c.waiting < len(shot.jobs) {
		for _, at := range shot.inLogOrder() {
			c.give(at, shot.index(at), shot.jobs[at])
		}
	}
	if c.waiting > 0 {
		se.calls[c.number].leave()
		se.calls[c.number] = c
	} else {
		r.unwatch(c)
	}
}

func (c *call) release() {
	if c.held != nil {
		c.session.writer.Send(c.held)
		c.held = nil
	}
}

func (c *call) ended(r *run, index int) {
	at, visible := index, true
	if c.indexes != nil {
		at, visible = slices.BinarySearch(c.indexes, index)
	}
	if !visible {
		return
	}
	c.give(at, index, r.jobs[index])
	if c.waiting--; c.waiting == 0 {
		delete(c.session.calls, c.number)
	}
}

// give sends the result of the job at index, which is at that place in the call's Accepted.
func (c *call) give(at, index int, j job) {
	c.release()
	r, s, writer := c.run, c.session.service, c.session.writer
	frame := func(result *wire.Result) *wire.Ended {
		return &wire.Ended{Call: c.number, Index: at, Attempt: result.Attempt, Result: &result.Result}
	}
	if j.result != nil && (!r.logged() || j.result.Size() < 512 || writer.Queued() < lagging) {
		writer.Send(frame(j.result))
		return
	}
	if c.reader == nil {
		c.reader = &resultReader{log: s.log, id: r.ID}
	}
	writer.Send(&wire.Deferred{Make: func() wire.Frame {
		s.mu.Lock()
		j := r.jobs[index]
		s.mu.Unlock()
		return frame(c.reader.read(index, j))
	}})
}
