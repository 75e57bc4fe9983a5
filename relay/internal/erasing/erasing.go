// Package erasing owns the removal of data on purpose: erasing some of a stream's records, and deleting a stream.
//
// Each begins with one write by the streams, which hides the data and says what is left to do. The steps after it can all be
// taken twice, so after a crash or a failure they are simply taken again.
package erasing

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/await"
	"github.com/edgectl/edgectl/relay/internal/entities"
	"github.com/edgectl/edgectl/relay/internal/fleetfile"
	"github.com/edgectl/edgectl/relay/internal/gateway"
	"github.com/edgectl/edgectl/relay/internal/queues"
	"github.com/edgectl/edgectl/relay/internal/sinks"
	"github.com/edgectl/edgectl/relay/internal/store"
	"github.com/edgectl/edgectl/relay/internal/streams"
	"github.com/edgectl/edgectl/relay/lake"
)

// Config is what the service needs.
type Config struct {
	Store     *store.Store
	Streams   *streams.Service
	Queues    *queues.Service
	Lake      *lake.Service
	Entities  *entities.Service
	Sinks     *sinks.Service
	FleetFile *fleetfile.Service
	Log       *slog.Logger
}

// Service erases records and deletes streams.
type Service struct {
	Config
	// life ends when the service closes. What has begun goes on until then, even if its caller leaves.
	life    context.Context
	stop    context.CancelFunc
	running sync.WaitGroup
	// turn is held across each request, and each attempt to finish what one has left.
	turn *semaphore.Weighted
	// unfinished is raised when a request leaves something.
	unfinished await.Signal
}

// self is the caller as which the relay reads its own streams.
var self = &gateway.Caller{Grant: fleet.Grant{Role: fleet.RoleAdmin}}

// Open goes on with what an earlier start left unfinished.
func Open(ctx context.Context, config Config) *Service {
	s := &Service{Config: config, turn: semaphore.NewWeighted(1)}
	s.life, s.stop = context.WithCancel(context.WithoutCancel(ctx))
	s.running.Go(s.keepFinishing)
	return s
}

// Close waits for the step that is under way. The next start takes the others.
func (s *Service) Close() {
	s.stop()
	s.running.Wait()
	_ = s.turn.Acquire(context.Background(), 1) // it fails only with its context
	s.turn.Release(1)
}

// Mount adds the routes.
func (s *Service) Mount(g *gateway.Gateway) {
	gateway.Handle(g, gateway.Route{
		Pattern: "POST /v1/streams/{stream}/erase", Need: gateway.Admin, ID: "erase-records",
		Summary: "Erase the records that meet a condition from a stream, its dead letters, its lake and its entities",
	}, s.serveErase)
	gateway.Handle(g, gateway.Route{
		Pattern: "DELETE /v1/streams/{stream}", Need: gateway.Admin, ID: "delete-stream", Summary: "Delete a stream, with its dead letters, groups and lake",
	}, s.serveDelete)
}

// begin waits for the turn, and checks that the caller may remove data of a stream now. Unless it fails, end must be called.
func (s *Service) begin(ctx context.Context, caller *gateway.Caller, stream string) (end func(), err error) {
	if err := streams.AllowWhole(caller, stream); err != nil {
		return nil, err
	}
	if stream == fleet.EventsStream {
		return nil, fleet.Invalid("%s is the relay's own, and nothing can be removed from it", stream)
	}
	if s.Store.OnHold() {
		return nil, fleet.Conflict("the relay is held, and so removes nothing").WithHint("`edgectl relay resume` ends the hold")
	}
	if err := s.turn.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	if s.life.Err() != nil {
		err = gateway.Stopping()
	} else {
		_, err = s.Streams.View(caller, stream, "")
	}
	if err != nil {
		s.turn.Release(1)
		return nil, err
	}
	return func() { s.turn.Release(1) }, nil
}

// leave hands what a request could not finish to keepFinishing, and returns the reason for the caller.
func (s *Service) leave(failure error) (reason string) {
	if failure == nil {
		return ""
	}
	s.unfinished.Raise()
	return failure.Error()
}

func (s *Service) keepFinishing() {
	pauses := await.Backoff{First: time.Second, Longest: time.Minute}
	for logged := ""; s.life.Err() == nil; {
		select {
		case <-s.Store.Resumed():
		case <-s.life.Done():
		}
		more, err := s.finishAll()
		if err == nil {
			logged = ""
			pauses.Reset()
			select {
			case <-more:
			case <-s.life.Done():
			}
			continue
		}
		if s.life.Err() == nil && err.Error() != logged {
			logged = err.Error()
			s.Log.Error("an erasure or a deletion cannot finish yet", "error", err)
		}
		_ = pauses.Sleep(s.life) // the loop ends with it
	}
}

// finishAll returns a channel that is closed when there is more to finish.
func (s *Service) finishAll() (more <-chan struct{}, err error) {
	if err := s.turn.Acquire(s.life, 1); err != nil {
		return nil, err
	}
	defer s.turn.Release(1)
	for _, name := range s.Streams.Deleting() {
		err = errors.Join(err, s.finishDeletion(name))
	}
	names, _ := s.Streams.Names()
	for _, name := range names {
		err = errors.Join(err, s.finishErasure(name, &fleet.Erased{}))
	}
	return s.unfinished.Next(), err
}
