package runs

import (
	"context"
	"errors"
	"net/http"
	"sync"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/wire"
	"github.com/edgectl/edgectl/relay/internal/gateway"
)

const (
	// maxCalls is how many calls one session may have open.
	maxCalls = 50_000
	// maxSlowCalls is how many of them may be waiting for bots' catalogs or for the log.
	maxSlowCalls = 64
)

// session is one client's stream of calls.
type session struct {
	service *Service
	caller  *gateway.Caller
	writer  *wire.Writer
	// slowPlaces holds one value for each goroutine of slowCalls.
	slowCalls  sync.WaitGroup
	slowPlaces chan struct{}

	calls map[uint64]*call // guarded by the service's lock, and nil once the session is over
}

func (s *Service) serveSession(w http.ResponseWriter, r *http.Request) error {
	stream, release, err := gateway.Duplex(w, r)
	if err != nil {
		return err
	}
	defer release()
	se := &session{
		service:    s,
		caller:     gateway.CallerOf(r.Context()),
		writer:     wire.NewWriter(stream),
		slowPlaces: make(chan struct{}, maxSlowCalls),
		calls:      map[uint64]*call{},
	}
	se.writer.Cork = &s.Hub.Cork
	defer se.close()
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel() // before close, which waits for the slow calls

	reader := wire.NewReader(stream, wire.FromCaller, wire.MaxFrame)
	reader.Cork = &s.Hub.Cork
	for {
		frame, err := reader.Next()
		if err != nil || se.caller.Ending() != nil {
			return nil
		}
		switch f := frame.(type) {
		case *wire.Ping:
			se.writer.Send(&wire.Pong{Nonce: f.Nonce})
		case *wire.Send:
			se.send(ctx, f)
		case *wire.Watch:
			if err := se.watch(f); err != nil {
				se.refuse(f.Call, "watch "+f.ID.String(), err)
			}
		case *wire.Leave:
			s.mu.Lock()
			se.leaveLocked(f.Call)
			s.mu.Unlock()
		}
	}
}

// send submits a run. What has to wait is done on another goroutine, so that the session's later calls go on.
func (se *session) send(ctx context.Context, f *wire.Send) {
	s := se.service
	c := &call{session: se, number: f.Call, detach: f.Detach, quiet: f.Quiet, live: f.Live, starts: f.Starts}
	if isRetry(f) {
		se.goSlow(func() {
			err := s.submit(se.caller, f, c)
			se.finishSend(f, s.refreshAndResubmit(ctx, se.caller, f, c, err))
		})
		return
	}
	err := s.submit(se.caller, f, c)
	if _, stale := errors.AsType[*staleCatalogError](err); stale {
		se.goSlow(func() { se.finishSend(f, s.refreshAndResubmit(ctx, se.caller, f, c, err)) })
		return
	}
	se.finishSend(f, err)
}

// goSlow does work on another goroutine, once fewer than maxSlowCalls are under way.
func (se *session) goSlow(work func()) {
	se.slowPlaces <- struct{}{}
	se.slowCalls.Go(func() {
		work()
		<-se.slowPlaces
	})
}

// finishSend tells the client if a send was refused. One that was not is answered by its call.
func (se *session) finishSend(f *wire.Send, err error) {
	if err != nil {
		se.refuse(f.Call, "send "+fleet.Clip(f.Action, 80)+" to "+fleet.Clip(f.Target, 200), err)
	}
}

func (se *session) watch(f *wire.Watch) error {
	if holder := se.service.holderOf(f.ID); holder != se.service {
		return se.watchLocal(holder, f)
	}
	return se.service.withRun(se.caller, f.ID, func(r *run, indexes []int) error {
		if len(se.calls) >= maxCalls {
			return overloaded("calls on one connection", maxCalls)
		}
		r.watchLocked(&call{session: se, number: f.Call, starts: f.Starts, indexes: indexes})
		return nil
	})
}

// refuse answers a call with a problem. asked describes the call for the audit log.
func (se *session) refuse(number uint64, asked string, err error) {
	if errors.Is(err, context.Canceled) {
		err = gateway.Stopping()
	}
	se.service.gateway.Refused(se.caller, asked, err)
	se.writer.Send(&wire.Problem{Call: number, Problem: *fleet.AsProblem(err)})
}

// leaveLocked ends the call of that number, if there is one. Its run goes on.
func (se *session) leaveLocked(number uint64) {
	if c := se.calls[number]; c != nil {
		delete(se.calls, number)
		c.run.unwatchLocked(c)
	}
}

func (se *session) close() {
	se.slowCalls.Wait()
	se.service.mu.Lock()
	for number := range se.calls {
		se.leaveLocked(number)
	}
	se.calls = nil
	se.service.mu.Unlock()
	se.writer.Close()
}
