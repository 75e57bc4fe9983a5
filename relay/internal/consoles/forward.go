package consoles

import (
	"context"
	"net/http"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/await"
	"github.com/edgectl/edgectl/internal/wire"
	"github.com/edgectl/edgectl/relay/internal/gateway"
	"github.com/edgectl/edgectl/relay/internal/hub"
	"github.com/edgectl/edgectl/relay/internal/registry"
)

// maxID is the length of the id of a connection or a process.
const maxID = 40

// reachable returns the bot of that name, if a console or a forward can reach it now.
func (s *Service) reachable(ctx context.Context, caller *gateway.Caller, name string) (*registry.Bot, error) {
	bot, err := s.Registry.Named(caller, name)
	if err != nil {
		return nil, err
	}
	if err := checkTrusted(bot); err != nil {
		return nil, err
	}
	if _, err := s.Hub.Reach(ctx, bot); err != nil {
		return nil, err
	}
	return bot, nil
}

// forwardOf returns the bot and the address that a request is for, and the audit log's line of that, which lacks its type.
func (s *Service) forwardOf(request *http.Request) (*registry.Bot, fleet.Event, error) {
	caller, address := gateway.CallerOf(request.Context()), request.URL.Query().Get("to")
	if err := caller.CheckUse(fleet.ForwardAction); err != nil {
		return nil, fleet.Event{}, err
	}
	if address == "" || len(address) > fleet.MaxForwardAddress || address != fleet.PrintableLine(address) {
		return nil, fleet.Event{}, fleet.Invalid("the address must be a host and a port, of at most %d bytes", fleet.MaxForwardAddress)
	}
	bot, err := s.reachable(request.Context(), caller, request.PathValue("bot"))
	if err != nil {
		return nil, fleet.Event{}, err
	}
	return bot, fleet.Event{By: caller.By, Bot: bot.Name, Action: fleet.ForwardAction, Detail: address}, nil
}

// servePermit joins the caller to the pipe on which a bot says whether it allows a forward.
func (s *Service) servePermit(w http.ResponseWriter, request *http.Request) error {
	bot, event, err := s.forwardOf(request)
	if err != nil {
		return err
	}
	joint := &permitJoint{events: s.Events, event: event, isResumed: request.URL.Query().Has("resume")}
	return s.Hub.SpliceThrough(joint, w, request, bot, wire.PermitService, wire.Marshal(&wire.Session{Address: event.Detail}))
}

// serveForward joins the caller to one connection. The bot makes a new one only if it is told to here, which is audited first.
func (s *Service) serveForward(w http.ResponseWriter, request *http.Request) error {
	bot, event, err := s.forwardOf(request)
	if err != nil {
		return err
	}
	query := request.URL.Query()
	params := wire.Session{ID: query.Get("id"), Address: event.Detail, Dial: !query.Has("resume"), Attended: true}
	if params.ID == "" || len(params.ID) > maxID {
		return fleet.Invalid("a connection needs an id of at most %d bytes", maxID)
	}
	if err := s.countForwarded(event.By); err != nil {
		return err
	}
	defer s.uncountForwarded(event.By)
	var joint hub.Joint = hub.Plain{}
	if params.Dial {
		event.Type = fleet.EventForwardConnection
		if err := s.Events.Record(event); err != nil {
			return err
		}
		joint = &dialJoint{events: s.Events, event: event}
	}
	err = s.Hub.SpliceThrough(joint, w, request, bot, wire.ForwardService, wire.Marshal(&params))
	if ending := gateway.EndingOf(request.Context()); ending != nil && ending.Problem.Final() {
		s.background.Go(func() { s.hangUp(bot, event.By, params.ID, ending.Problem.Detail) })
	}
	return err
}

// hangUp has the bot close a connection that it would otherwise keep for its user's return. It tries for as long as the bot would keep it.
func (s *Service) hangUp(bot *registry.Bot, by, id, reason string) {
	ctx, cancel := context.WithTimeout(s.life, fleet.Linger)
	defer cancel()
	ask := wire.Pipe{Service: wire.ForwardService, Params: wire.Marshal(&wire.Session{ID: id, End: reason}), By: by}
	for {
		err := s.greetOnce(ctx, bot, ask)
		if err == nil || fleet.AsProblem(err).Final() || await.Sleep(ctx, comebackTime) != nil {
			return
		}
	}
}

func (s *Service) greetOnce(ctx context.Context, bot *registry.Bot, ask wire.Pipe) error {
	pipe, done, err := s.openPipe(ctx, bot, ask)
	if err != nil {
		return err
	}
	defer done()
	_, err = exchangeGreetings(pipe)
	return err
}

func (s *Service) countForwarded(identity string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.forwarded[identity] >= fleet.MaxForwardedOfIdentity {
		return fleet.Problemf(http.StatusTooManyRequests, "%s has %d forwarded connections open, which is the limit", identity, fleet.MaxForwardedOfIdentity)
	}
	s.forwarded[identity]++
	return nil
}

func (s *Service) uncountForwarded(identity string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.forwarded[identity]--
	if s.forwarded[identity] == 0 {
		delete(s.forwarded, identity)
	}
}
