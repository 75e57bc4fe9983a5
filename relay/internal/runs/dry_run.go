package runs

import (
	"context"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/wire"
	"github.com/edgectl/edgectl/relay/internal/gateway"
	"github.com/edgectl/edgectl/relay/internal/registry"
)

// serveDryRun puts a send through every check, and says whom it would reach. It starts and records nothing.
// It has a route of its own, so that a relay which lacks it can never take it for the send.
func (s *Service) serveDryRun(ctx context.Context, caller *gateway.Caller, in *sendInput) (*fleet.DryRun, error) {
	send, err := in.send()
	if err != nil {
		return nil, err
	}
	send.MaxChanged = 0 // there is nothing to confirm
	dry := &fleet.DryRun{Action: send.Action, Target: fleet.Clip(send.Target, 1<<10), Any: send.Any, Bots: []fleet.DryRunBot{}}

	first, err := s.runWithKey(caller, send)
	if err != nil {
		return nil, err
	}
	if first != nil {
		dry.Args = send.Args.Describe()
		dry.ReadOnly = first.ReadOnly
		dry.Repeats = new(first.ID)
		return dry, nil
	}

	// A bot.yaml may have been edited a moment ago. A target that does not match is for plan to refuse.
	bots, _ := s.Registry.Match(send.Target, registry.SeenBy(caller))
	if len(bots) <= maxRefreshed {
		s.Hub.Refresh(ctx, bots)
	}
	p, err := s.plan(caller, send)
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	err = s.checkAdmissionLocked(p, 0)
	s.settleAndUnlock()
	if err != nil {
		return nil, err
	}
	dry.Args = p.Described
	dry.ReadOnly = p.ReadOnly
	dry.Batch = p.Batch
	dry.Bots = p.describeBots()
	return dry, nil
}

// runWithKey returns the run that a send would repeat, or nil.
func (s *Service) runWithKey(caller *gateway.Caller, send *wire.Send) (*run, error) {
	if send.Key == "" {
		return nil, nil
	}
	first, err := s.lookUp(fleet.KeyedRunID(caller.By, send.Key))
	if first == nil {
		return nil, err
	}
	digest := digestOf(send)
	s.mu.Lock()
	defer s.mu.Unlock()
	return first, s.checkRepeatLocked(caller, first, digest)
}

func (p *plan) describeBots() []fleet.DryRunBot {
	bots := make([]fleet.DryRunBot, len(p.bots))
	refusals := map[*registry.Catalog]string{} // most of a fleet shares a catalog, and the arguments may be large
	for i, bot := range p.bots {
		state := bot.State()
		refusal, known := refusals[state.Catalog]
		if !known {
			refusal = p.refusalIn(state.Catalog)
			refusals[state.Catalog] = refusal
		}
		if state.Clone && !p.ReadOnly {
			refusal = registry.CloneWarning(state.Name)
		}
		bots[i] = fleet.DryRunBot{Bot: bot.Name, Status: state.View.Status, Refusal: refusal}
	}
	return bots
}

// refusalIn says why a bot with this catalog would refuse the plan, if the catalog shows that it would.
func (p *plan) refusalIn(catalog *registry.Catalog) string {
	action := catalog.Action(p.Action)
	switch {
	case len(catalog.Actions) == 0:
		return "" // it has never linked, and may offer anything
	case action == nil:
		return fleet.UnknownAction(p.Action, catalog.Actions).Detail
	case action.Refusal != "":
		return action.Refusal
	case p.ReadOnly && !action.ReadOnly:
		return p.Action + " is not read-only on this bot"
	}
	if _, err := action.Check(p.Args); err != nil {
		return fleet.AsProblem(err).Detail
	}
	return ""
}
