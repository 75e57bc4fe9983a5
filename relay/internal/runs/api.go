package runs

import (
	"context"
	"encoding/json"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/wire"
	"github.com/edgectl/edgectl/relay/internal/gateway"
	"github.com/edgectl/edgectl/relay/internal/registry"
)

// Options are the query parameters that say how a run is carried out.
type Options struct {
	Key         string `header:"Idempotency-Key" doc:"A repeat with the same key answers with the first run."`
	Timeout     string `query:"timeout" example:"30s"`
	Queue       string `query:"queue" doc:"How long to wait for offline bots." example:"24h"`
	Detach      bool   `query:"detach" doc:"Answer as soon as the run is on disk."`
	Any         bool   `query:"any" doc:"Pick the least busy bot of the target."`
	Batch       string `query:"batch" doc:"How many bots may run at once." example:"10%"`
	MaxFailures int    `query:"max_failures" default:"-1" minimum:"-1" doc:"Start no more bots once more than this have failed; -1 for no limit."`
	Yes         bool   `query:"yes" doc:"Needed for a run that can change more than one bot."`

	AllowUnknownLabels bool `query:"allow_unknown_labels" doc:"Needed for a run that can change bots, if its target tests a label that no bot has."`
}

// newSend returns a send with these options, and as yet no target or action.
func (o *Options) newSend() (*wire.Send, error) {
	send := &wire.Send{ID: fleet.NewRunID(), Detach: o.Detach, SendOptions: fleet.SendOptions{Key: o.Key, Any: o.Any, Batch: o.Batch}}
	send.AllowUnknownLabels = o.AllowUnknownLabels
	if o.MaxFailures >= 0 {
		send.MaxFailures = &o.MaxFailures
	}
	if !o.Yes {
		send.MaxChanged = 1
	}
	var err error
	send.Timeout, err = parseOptionalDuration(o.Timeout)
	if err != nil {
		return nil, err
	}
	send.Queue, err = parseOptionalDuration(o.Queue)
	if err != nil {
		return nil, err
	}
	return send, nil
}

func parseOptionalDuration(text string) (time.Duration, error) {
	if text == "" {
		return 0, nil
	}
	return fleet.ParseDuration(text)
}

// IDParam is the run that a path names.
type IDParam struct {
	ID string `path:"id"`
}

type listInput struct {
	gateway.FilterParams
	By string `query:"by" doc:"Only the runs of this sender: an identity's name, bot:NAME, schedule:NAME, rule:NAME or deploy:NAME."`
}

// Mount adds the routes of runs.
func (s *Service) Mount(g *gateway.Gateway) {
	s.gateway = g
	g.Raw(gateway.Route{Pattern: "POST " + wire.SessionPath, Need: gateway.Viewer}, s.serveSession)
	g.Raw(gateway.Route{Pattern: "POST " + wire.CallsPath, Need: gateway.Bot}, s.serveSession)
	gateway.Handle(g, gateway.Route{
		Pattern: "POST " + wire.LocalRunsPath, Need: gateway.Bot, ID: "deliver-runs", Summary: "Deliver the runs of a bot's schedules and rules",
		Body: "For bots only.",
	}, s.serveLocal)
	g.Raw(gateway.Route{Pattern: "POST /v1/runs/{id}/output", Need: gateway.Viewer | gateway.Bot}, s.serveOutput)
	gateway.Handle(g, gateway.Route{
		Pattern: "POST /v1/bots/{bot}/actions/{action}", Need: gateway.Viewer, ID: "send", Summary: "Run an action, and wait for its results",
		Body: "The action's arguments.",
	}, s.serveSend)
	gateway.Handle(g, gateway.Route{
		Pattern: "POST /v1/bots/{bot}/actions/{action}/dry-run", Need: gateway.Viewer, ID: "dry-run", Summary: "List the bots that a send would reach",
		Body: "The action's arguments.",
	}, s.serveDryRun)
	gateway.Handle(g, gateway.Route{Pattern: "GET /v1/actions", Need: gateway.Viewer, ID: "list-actions", Summary: "List what bots offer"}, s.serveActions)
	gateway.Handle(g, gateway.Route{Pattern: "GET /v1/runs", Need: gateway.Viewer, ID: "list-runs", Summary: "List runs"},
		func(ctx context.Context, c *gateway.Caller, in *listInput) ([]fleet.Run, error) {
			filter := in.Filter()
			filter.By = strings.TrimSpace(in.By)
			return s.listWithLocal(ctx, c, filter)
		})
	gateway.Handle(g, gateway.Route{Pattern: "GET /v1/runs/{id}", Need: gateway.Viewer, ID: "get-run", Summary: "Show a run, or wait for it"}, s.serveRun)
	gateway.Handle(g, gateway.Route{Pattern: "POST /v1/runs/{id}/cancel", Need: gateway.Viewer, ID: "cancel-run", Summary: "Cancel a run"}, s.serveCancel)
	gateway.Handle(g, gateway.Route{Pattern: "POST /v1/runs/{id}/reveal", Need: gateway.Admin, ID: "reveal-run", Summary: "Show a run with its arguments unmasked"}, s.serveReveal)
	gateway.Handle(g, gateway.Route{Pattern: "POST /v1/runs/{id}/retry", Need: gateway.Viewer, ID: "retry-run", Summary: "Send a run again where it did not succeed"}, s.serveRetry)
}

type sendInput struct {
	Bot    string `path:"bot" doc:"A bot's name, or any target."`
	Action string `path:"action"`
	Options
	RawBody []byte
}

func (in *sendInput) send() (*wire.Send, error) {
	send, err := in.newSend()
	if err != nil {
		return nil, err
	}
	var values map[string]json.RawMessage
	if body := gateway.Text(in.RawBody); len(body) > 0 {
		if err := json.Unmarshal(body, &values); err != nil {
			return nil, fleet.Invalid("the body is not a JSON object of arguments").WithHint(`send one such as {"argv": ["uptime"]}, or no body`)
		}
	}
	send.Args, err = fleet.NewArgs(values)
	if err != nil {
		return nil, err
	}
	send.Target = in.Bot
	send.Action = in.Action
	return send, nil
}

func (s *Service) serveSend(ctx context.Context, caller *gateway.Caller, in *sendInput) (*fleet.Run, error) {
	send, err := in.send()
	if err != nil {
		return nil, err
	}
	return s.sendAndWait(ctx, caller, send)
}

type retryInput struct {
	IDParam
	Options
}

func (s *Service) serveRetry(ctx context.Context, caller *gateway.Caller, in *retryInput) (*fleet.Run, error) {
	send, err := in.newSend()
	if err != nil {
		return nil, err
	}
	send.Redo, err = fleet.ParseRunID(in.ID)
	if err != nil {
		return nil, err
	}
	return s.sendAndWait(ctx, caller, send)
}

type runInput struct {
	IDParam
	Wait bool `query:"wait" doc:"Answer only once every bot has a result."`
}

func (s *Service) serveRun(ctx context.Context, caller *gateway.Caller, in *runInput) (*fleet.Run, error) {
	id, err := fleet.ParseRunID(in.ID)
	if err != nil {
		return nil, err
	}
	return s.holderOf(id).runOf(ctx, caller, id, in.Wait)
}

// runOf returns a run as it stands, or with wait once it has ended.
func (s *Service) runOf(ctx context.Context, caller *gateway.Caller, id fleet.RunID, wait bool) (*fleet.Run, error) {
	w := newWaiter(!wait)
	err := s.withRun(caller, id, func(r *run, indexes []int) error {
		w.indexes = indexes
		r.watchLocked(w)
		return nil
	})
	if err != nil {
		return nil, err
	}
	return s.wait(ctx, caller, w)
}

// withNamedRun is withRun for an id that is still text.
func (s *Service) withNamedRun(caller *gateway.Caller, text string, use func(*run, []int) error) error {
	id, err := fleet.ParseRunID(text)
	if err != nil {
		return err
	}
	return s.withRun(caller, id, use)
}

func (s *Service) serveCancel(ctx context.Context, caller *gateway.Caller, in *IDParam) (*fleet.Run, error) {
	if id, err := fleet.ParseRunID(in.ID); err == nil && s.holderOf(id) != s {
		return s.serveRun(ctx, caller, &runInput{IDParam: *in}) // a local run has ended
	}
	err := s.withNamedRun(caller, in.ID, func(r *run, indexes []int) error {
		operatesAllBots := indexes == nil && caller.Meets(gateway.Operator)
		if r.By != caller.By && !operatesAllBots {
			return fleet.Denied("the run is %s's, and to cancel it needs the operator role for all of its bots", r.By)
		}
		s.cancelLocked(r, caller.By)
		return nil
	})
	if err != nil {
		return nil, err
	}
	<-s.group.Flushed()
	if err := context.Cause(s.storage.Failed()); err != nil {
		return nil, err
	}
	return s.serveRun(ctx, caller, &runInput{IDParam: *in})
}

// serveOutput joins the sender of a live run to its bot, once the bot has been sent the run.
func (s *Service) serveOutput(w http.ResponseWriter, request *http.Request) error {
	caller := gateway.CallerOf(request.Context())
	var bot *registry.Bot
	var id fleet.RunID
	err := s.withNamedRun(caller, request.PathValue("id"), func(r *run, _ []int) error {
		if !r.Live || r.By != caller.By || r.sightOf(caller) != seesAll {
			return fleet.NotFound("run %s has no live output for %s", r.ID, caller.By)
		}
		if t := r.jobs[0].task; t != nil && (t.link == nil || t.link != t.bot.link) {
			return fleet.Problemf(http.StatusServiceUnavailable, "the run has not reached its bot")
		}
		id = r.ID
		bot = s.Registry.Bot(r.Bots[0])
		if bot == nil {
			return fleet.NotFound("%s has been removed", r.Bots[0])
		}
		return nil
	})
	if err != nil {
		return err
	}
	return s.Hub.Splice(w, request, bot, wire.OutputService, id[:])
}

func (s *Service) serveActions(ctx context.Context, caller *gateway.Caller, in *registry.TargetParam) ([]fleet.Offer, error) {
	bots, err := s.Registry.Listed(caller, in.Target)
	if err != nil {
		return nil, err
	}
	if len(bots) <= maxRefreshed {
		s.Hub.Refresh(ctx, bots)
	}
	// Bots are grouped by catalog, since most of a fleet shares one, and it is a hundred times the size of a name.
	offers := []fleet.Offer{}
	offerOf := map[*registry.Catalog]int{}
	for _, bot := range bots {
		catalog := bot.State().Catalog
		at, known := offerOf[catalog]
		if !known {
			actions := slices.DeleteFunc(slices.Clone(catalog.Actions), func(a fleet.Action) bool { return !caller.MayUse(a.Name) })
			at = len(offers)
			offerOf[catalog] = at
			offers = append(offers, fleet.Offer{Actions: actions})
		}
		offers[at].Bots = append(offers[at].Bots, bot.Name)
	}
	return offers, nil
}
