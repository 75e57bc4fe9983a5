package policies

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/managed"
	"github.com/edgectl/edgectl/internal/wire"
	"github.com/edgectl/edgectl/relay/internal/gateway"
	"github.com/edgectl/edgectl/relay/internal/registry"
)

const (
	// maxAsking is how many bots one request asks for their policies at once.
	maxAsking = 32
	// askTime is how long a bot has to answer.
	askTime = 20 * time.Second
	// maxShownInAll bounds the texts of one answer.
	maxShownInAll = 32 << 20
)

// Mount adds the routes.
func (s *Service) Mount(g *gateway.Gateway) {
	route := func(pattern string, need gateway.Need, id, summary string) gateway.Route {
		return gateway.Route{Pattern: pattern, Need: need, ID: id, Summary: summary}
	}
	gateway.Handle(g, route("GET /v1/policies", gateway.Viewer, "list-policies", "List managed policies"), s.list)
	gateway.Handle(g, route("POST /v1/policies", gateway.Operator, "push-policy", "Roll a signed bot.yaml out to the bots that name it"), s.push)
	gateway.Handle(g, route("DELETE /v1/policies/{name}", gateway.Operator, "remove-policy", "Stop handing out a managed policy"), s.remove)
	gateway.Handle(g, route("GET /v1/bot-policies", gateway.Viewer, "show-policies", "Ask bots for the policies in force"), s.show)
}

func (p *push) describe() *fleet.ManagedPolicy {
	return &fleet.ManagedPolicy{Name: p.Name, Serial: p.Serial, Target: p.Target, By: p.By, Pushed: p.Time}
}

func (s *Service) list(_ context.Context, caller *gateway.Caller, _ *struct{}) ([]*fleet.ManagedPolicy, error) {
	list := []*fleet.ManagedPolicy{}
	if !caller.MayUse(fleet.PolicyAction) {
		return list, nil
	}
	bots, err := s.Registry.Listed(caller, "")
	if err != nil {
		return nil, err
	}
	named := map[string]*fleet.ManagedPolicy{}
	for _, p := range s.newest() {
		named[p.Name] = p.describe()
	}
	for _, bot := range bots {
		status, _ := s.status(bot)
		if fleet.CheckPolicyName(status.Managed) != nil || bot.State().Gone() {
			continue
		}
		if named[status.Managed] == nil {
			named[status.Managed] = &fleet.ManagedPolicy{Name: status.Managed}
		}
		p := named[status.Managed]
		p.Bots++
		if p.Serial != 0 && status.Serial == p.Serial && !status.Edited {
			p.Current++
		}
	}
	for _, name := range slices.Sorted(maps.Keys(named)) {
		p := named[name]
		if caller.Bots != "" {
			p.Target = "" // it may name other bots
		}
		if caller.Bots == "" || p.Bots > 0 {
			list = append(list, p)
		}
	}
	return list, nil
}

func (s *Service) show(ctx context.Context, caller *gateway.Caller, in *registry.TargetParam) ([]fleet.BotPolicy, error) {
	if err := caller.CheckUse(fleet.PolicyAction); err != nil {
		return nil, err
	}
	bots, err := s.Registry.Listed(caller, in.Target)
	if err != nil {
		return nil, err
	}
	if len(bots) > fleet.MaxPoliciesShown {
		return nil, fleet.Invalid("the target has %d bots, and at most %d are asked for their policies at once", len(bots), fleet.MaxPoliciesShown).
			WithHint("narrow it; `edgectl policy` counts the whole fleet")
	}
	ask := wire.Pipe{Service: managed.ShowService, By: caller.By}
	if caller.MaySendAll() {
		ask.Params = []byte(managed.WithCommands)
	}
	shown := make([]fleet.BotPolicy, len(bots))
	var size atomic.Int64
	asking, ctx := errgroup.WithContext(ctx)
	asking.SetLimit(maxAsking)
	for i, bot := range bots {
		asking.Go(func() error {
			shown[i] = s.policyOf(ctx, bot, ask)
			if size.Add(int64(len(shown[i].Text))) > maxShownInAll {
				return fleet.Invalid("these bots' policies come to more than the limit of 32 MiB").WithHint("narrow the target")
			}
			return ctx.Err()
		})
	}
	return shown, asking.Wait()
}

// policyOf returns what a bot answers, or else what is known of it and why that is all.
func (s *Service) policyOf(ctx context.Context, bot *registry.Bot, ask wire.Pipe) fleet.BotPolicy {
	status, isOld := s.status(bot)
	shown := fleet.BotPolicy{Bot: bot.Name, Managed: status.Managed, Serial: status.Serial, Edited: status.Edited}
	switch state := bot.State(); {
	case state.Gone():
		shown.Error = "it has been revoked"
	case isOld:
		shown.Error = "its version, " + state.View.Version + ", is too old to show its policy or to take a pushed one; upgrade it"
	case !state.Online:
		shown.Error = "it is offline"
	default:
		answer, err := s.askFor(ctx, bot, ask)
		if err != nil {
			shown.Error = "it did not answer: " + err.Error()
			break
		}
		shown = answer
		shown.Bot, shown.Managed = bot.Name, fleet.Clip(shown.Managed, maxName)
		shown.Warning, shown.Error = fleet.Clip(shown.Warning, maxDetail), fleet.Clip(shown.Error, maxDetail)
	}
	return shown
}

func (s *Service) askFor(ctx context.Context, bot *registry.Bot, ask wire.Pipe) (answer fleet.BotPolicy, err error) {
	ctx, cancel := context.WithTimeout(ctx, askTime)
	defer cancel()
	pipe, done, err := s.Hub.Open(ctx, bot, ask)
	if err != nil {
		return answer, err
	}
	defer done()
	defer context.AfterFunc(ctx, func() { _ = pipe.Close() })()
	if json.NewDecoder(io.LimitReader(pipe, managed.MaxShown)).Decode(&answer) != nil {
		return answer, errors.New("what came is not a whole policy")
	}
	return answer, nil
}
