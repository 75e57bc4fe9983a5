package consoles

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/wire"
	"github.com/edgectl/edgectl/relay/internal/gateway"
)

// endTime is how long the answer to an end waits for the bot, so that it can have the exit code.
const endTime = 3 * time.Second

// Mount adds the routes.
func (s *Service) Mount(g *gateway.Gateway) {
	gateway.Handle(g, gateway.Route{
		Pattern: "POST /v1/bots/{bot}/consoles", Need: gateway.Operator, ID: "start-console", Summary: "Start a console, which waits for its user to attach",
	}, s.serveStart)
	g.Raw(gateway.Route{Pattern: "POST /v1/consoles/{id}/attach", Need: gateway.Operator}, s.serveAttach)
	gateway.Handle(g, gateway.Route{
		Pattern: "GET /v1/consoles", Need: gateway.Viewer, ID: "list-consoles", Summary: "List the open consoles, and the newest of those that have ended",
	}, s.serveList)
	gateway.Handle(g, gateway.Route{Pattern: "GET /v1/consoles/{id}", Need: gateway.Viewer, ID: "get-console", Summary: "Describe a console"}, s.serveGet)
	gateway.Handle(g, gateway.Route{
		Pattern: "POST /v1/consoles/{id}/end", Need: gateway.Operator, ID: "end-console", Summary: "End one's own console or, as an admin, anyone's",
	}, s.serveEnd)
	gateway.HandleStream[idInput, struct{}](g, gateway.Route{
		Pattern: "GET /v1/consoles/{id}/recording", Need: gateway.Operator, ID: "get-recording", Media: []string{asciicastType},
		Summary: "Give the recording of one's own console or, to an admin, anyone's, as asciicast v2",
	}, s.serveRecording)
	g.Raw(gateway.Route{Pattern: "POST /v1/bots/{bot}/" + wire.PermitService, Need: gateway.Operator}, s.servePermit)
	g.Raw(gateway.Route{Pattern: "POST /v1/bots/{bot}/" + wire.ForwardService, Need: gateway.Operator}, s.serveForward)
}

type idInput struct {
	ID string `path:"id"`
}

// isOwn does not take a name that has been revoked and granted again for the same person.
func (s *Service) isOwn(caller *gateway.Caller, r *row) bool {
	return r.By == caller.By && s.Registry.StillAdmitted(r.By, r.Started)
}

// mayManage reports whether the caller may see a console's recording, and end it.
func (s *Service) mayManage(caller *gateway.Caller, r *row) bool {
	return s.isOwn(caller, r) || caller.Meets(gateway.Admin)
}

// view returns a console as the caller may see it, or false if it is outside their grant.
func (s *Service) view(caller *gateway.Caller, r *row) (fleet.Console, bool) {
	_, refusal := allowedAccount(caller, r.User)
	if refusal != nil || !caller.Saw(s.Registry.View(r.Bot), r.Started) {
		return fleet.Console{}, false
	}
	shown := r.Console
	if !s.mayManage(caller, r) {
		shown.Command = ""
	}
	return shown, true
}

func (s *Service) find(caller *gateway.Caller, id string) (*console, row, error) {
	s.mu.Lock()
	c := s.consoles[strings.ToLower(id)]
	s.mu.Unlock()
	if c != nil {
		r := c.snapshot()
		if _, visible := s.view(caller, &r); visible {
			return c, r, nil
		}
	}
	return nil, row{}, fleet.NotFound("there is no console %q", fleet.Clip(id, 40)).WithHint("`edgectl consoles` lists them")
}

// findManaged is find for what only a console's own user and admins may do.
func (s *Service) findManaged(caller *gateway.Caller, id string) (*console, row, error) {
	c, r, err := s.find(caller, id)
	if err == nil && !s.mayManage(caller, &r) {
		err = fleet.Denied("the console %s is %s's, and only its own user and admins may end it or see its recording", r.ID, r.By)
	}
	return c, r, err
}

func (s *Service) serveGet(_ context.Context, caller *gateway.Caller, in *idInput) (*fleet.Console, error) {
	_, r, err := s.find(caller, in.ID)
	shown, _ := s.view(caller, &r)
	return &shown, err
}

func (s *Service) serveList(_ context.Context, caller *gateway.Caller, in *gateway.FilterParams) ([]fleet.Console, error) {
	filter := in.Filter()
	if err := s.Registry.CheckFilter(caller, filter.Bots); err != nil {
		return nil, err
	}
	target, err := fleet.ParseTarget(cmp.Or(filter.Bots, "all"))
	if err != nil {
		return nil, err
	}
	open, ended := []fleet.Console{}, []fleet.Console{}
	for _, c := range s.all() {
		r := c.snapshot()
		shown, visible := s.view(caller, &r)
		bot := cmp.Or(s.Registry.View(r.Bot), &fleet.Bot{Name: r.Bot})
		switch {
		case !visible || !target.Match(bot) || !filter.Until.IsZero() && r.Started.After(filter.Until):
		case r.Ended == nil:
			open = append(open, shown)
		case !r.Ended.Before(filter.Since):
			ended = append(ended, shown)
		}
	}
	byStart := func(a, b fleet.Console) int { return cmp.Or(a.Started.Compare(b.Started), cmp.Compare(a.ID, b.ID)) }
	slices.SortFunc(ended, byStart)
	listed := append(open, ended[max(len(ended)-filter.Limit, 0):]...)
	slices.SortFunc(listed, byStart)
	return listed, nil
}

func (s *Service) serveEnd(ctx context.Context, caller *gateway.Caller, in *idInput) (*fleet.Console, error) {
	c, r, err := s.findManaged(caller, in.ID)
	if err != nil {
		return nil, err
	}
	if r.Ended == nil {
		if err := cmp.Or(c.end("ended by "+caller.By, caller.By), s.Events.AwaitDisk()); err != nil {
			return nil, err
		}
	}
	if bot := s.Registry.Bot(r.Bot); bot != nil && s.Hub.Link(bot) != nil {
		c.awaitSettled(ctx)
	}
	return new(c.snapshot().Console), nil
}

func (c *console) awaitSettled(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, endTime)
	defer cancel()
	for ctx.Err() == nil {
		changed := c.changed.Next()
		if c.snapshot().Settled {
			return
		}
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
}
