package fleetfile

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/await"
	"github.com/edgectl/edgectl/internal/data/config"
	"github.com/edgectl/edgectl/relay/internal/documents"
	"github.com/edgectl/edgectl/relay/internal/gateway"
	"github.com/edgectl/edgectl/relay/internal/registry"
)

type rewindInput struct {
	Name string `path:"name"`
	Body fleet.RewindRequest
}

func (s *Service) mountRewind(g *gateway.Gateway) {
	// It takes the role that could have declared the collector to start at the beginning.
	gateway.Handle(g, gateway.Route{Pattern: "POST /v1/collectors/{name}/rewind", Need: gateway.Owner, ID: "rewind-collector", Summary: "Have a collector read its source again"},
		func(ctx context.Context, c *gateway.Caller, in *rewindInput) (*fleet.Rewind, error) {
			rewind, err := s.orderRewind(c, in.Name, in.Body)
			if err == nil && !in.Body.DryRun {
				s.awaitRewind(ctx, rewind)
			}
			return rewind, err
		})
}

// openRewinds gives the bots, and the relay's own collectors, the rewinds that they have yet to make.
func (s *Service) openRewinds(ctx context.Context) (err error) {
	if s.orders, err = openRewindOrders(ctx, s.Store); err != nil {
		return err
	}
	s.local.Rewinds = func() config.Rewinds { return s.rewindsOf(nil) }
	s.local.Rewound = func(collector string, number uint64) { s.finishRewinds(nil, config.Rewound{collector: number}) }
	s.Documents.Provide(config.RewindDocument, documents.Kind{
		For: func(bot *registry.Bot) []byte {
			rewinds := s.rewindsOf(bot)
			if rewinds == nil {
				return nil
			}
			data, _ := json.Marshal(rewinds) // it is plain data
			return data
		},
		Heard: func(bot *registry.Bot, held documents.Held) {
			var said config.Rewound
			if json.Unmarshal(held.Status, &said) == nil && s.finishRewinds(bot, said) {
				s.Documents.Sync(bot)
			}
		},
	})
	return nil
}

// machineOf returns what an order knows a bot by, or with nil the relay.
func machineOf(bot *registry.Bot) (name string, enrolled time.Time) {
	if bot == nil {
		return "", time.Time{}
	}
	return bot.Name, bot.State().View.Enrolled
}

// rewindsOf returns the rewinds that a bot has yet to make, or with nil the relay.
func (s *Service) rewindsOf(bot *registry.Bot) config.Rewinds { return s.orders.of(machineOf(bot)) }

func (s *Service) rewindDue(bot *registry.Bot, collector string) bool {
	_, due := s.rewindsOf(bot)[collector]
	return due
}

// finishRewinds takes a machine's word of what it has made, and reports whether any of that was news.
func (s *Service) finishRewinds(bot *registry.Bot, said config.Rewound) bool {
	news := config.Rewound{}
	for collector, order := range s.rewindsOf(bot) {
		if said[collector] >= order.Number {
			news[collector] = order.Number
		}
	}
	if len(news) == 0 {
		return false
	}
	name, _ := machineOf(bot)
	if err := s.orders.finish(name, news); err != nil {
		s.Log.Warn("a rewind that has been made is still listed as pending", "bot", name, "error", err)
	}
	return true
}

// dropStaleRewinds withdraws the orders for collectors that a machine is no longer to run, so that none lies in wait for a later one.
func (s *Service) dropStaleRewinds() error {
	plan := s.current.Load()
	return s.orders.drop(func(order *rewindOrder, machine string) bool {
		if plan.Collectors[order.Collector].Spec.Stream != order.Stream || s.checkRewind(plan.Plan, order.Collector) != nil {
			return true
		}
		if machine == "" {
			return plan.Collectors[order.Collector].Bots != ""
		}
		bot := s.Registry.Bot(machine)
		return bot == nil || !runs(plan.Plan, bot, order.Collector)
	})
}

func runs(plan *config.Plan, bot *registry.Bot, collector string) bool {
	state := bot.State()
	return !state.Gone() && slices.Contains(plan.CollectorsOf(&state.View), collector)
}

// checkRewind returns why a collector cannot be rewound anywhere.
func (s *Service) checkRewind(plan *config.Plan, name string) error {
	entry, found := plan.Collectors[name]
	if !found {
		return fleet.NotFound("there is no collector %q", fleet.Clip(name, 80)).WithHint("`edgectl collectors` lists them").
			Suggest(name, slices.Sorted(maps.Keys(plan.Collectors)))
	}
	kind, found := s.Kinds.Find(entry.Spec.Kind)
	if !found {
		return fleet.Conflict("this relay has no %q connector", entry.Spec.Kind)
	}
	return kind.CheckRewind()
}

// machinesFor returns the bots of a target that run a collector. Its one item is nil for a collector on the relay.
func (s *Service) machinesFor(caller *gateway.Caller, plan *config.Plan, name, target string) ([]*registry.Bot, error) {
	declared := plan.Collectors[name].Bots
	if declared == "" && target != "" {
		return nil, fleet.Invalid("the collector %s runs on the relay, and on no bot", name).WithHint("leave out --bots")
	}
	if declared == "" {
		return []*registry.Bot{nil}, nil
	}
	bots, err := s.Registry.Listed(caller, target)
	if err != nil {
		return nil, err
	}
	bots = slices.DeleteFunc(slices.Clone(bots), func(bot *registry.Bot) bool { return !runs(plan, bot, name) })
	if len(bots) == 0 {
		return nil, fleet.NotFound("none of these bots runs the collector %s", name).WithHint("it is for %s", declared)
	}
	return bots, nil
}

// orderRewind stores the order for each machine that can obey it, unless the request is a dry run.
func (s *Service) orderRewind(caller *gateway.Caller, name string, request fleet.RewindRequest) (*fleet.Rewind, error) {
	s.applying.Lock()
	defer s.applying.Unlock()
	plan := s.current.Load().Plan
	if err := s.checkRewind(plan, name); err != nil {
		return nil, err
	}
	if s.Store.OnHold() {
		return nil, fleet.Conflict("the relay is held, and its fleet file may be an outdated one").WithHint("run `edgectl relay resume` first")
	}
	bots, err := s.machinesFor(caller, plan, name, request.Bots)
	if err != nil {
		return nil, err
	}
	rewind := &fleet.Rewind{Collector: name, Stream: plan.Collectors[name].Spec.Stream}
	able := map[string]time.Time{}
	for _, bot := range bots {
		machine, enrolled := machineOf(bot)
		outcome := fleet.RewindOutcome{Bot: machine, State: fleet.RewindPlanned}
		if bot != nil && lacksDocument(bot, config.RewindDocument) {
			outcome.State, outcome.Detail = fleet.RewindRefused, "it is too old to rewind, or has no collectors built in; upgrade it, and then rewind it with --bots"
		} else {
			able[machine] = enrolled
		}
		rewind.Machines = append(rewind.Machines, outcome)
	}
	if request.DryRun || len(able) == 0 {
		return rewind, nil
	}
	if err := s.orders.add(plan, name, able); err != nil {
		return nil, err
	}
	if err := s.Events.Record(rewindEvent(caller, rewind, request.Bots, len(able))); err != nil {
		return nil, err
	}
	if bots[0] == nil {
		s.applyOwn()
	} else {
		s.Documents.Sync(bots...)
	}
	return rewind, nil
}

func rewindEvent(caller *gateway.Caller, rewind *fleet.Rewind, target string, ordered int) fleet.Event {
	where := fmt.Sprintf("bots concerned: %d", ordered)
	if rewind.Machines[0].Bot == "" {
		where = "on the relay"
	} else if target != "" {
		where += ", of " + fleet.Clip(target, 200)
	}
	event := fleet.Event{Type: fleet.EventRewind, By: caller.By, Detail: fmt.Sprintf("%s, into the stream %s; %s", rewind.Collector, rewind.Stream, where)}
	if len(rewind.Machines) == 1 {
		event.Bot = rewind.Machines[0].Bot
	}
	return event
}

// awaitRewind waits, for settleTime at most, until each machine has gone back or shown that it cannot yet.
func (s *Service) awaitRewind(ctx context.Context, rewind *fleet.Rewind) {
	ctx, cancel := context.WithTimeout(ctx, settleTime)
	defer cancel()
	for {
		expected := false
		for i := range rewind.Machines {
			if m := &rewind.Machines[i]; m.State == fleet.RewindPlanned || m.State == fleet.RewindPending {
				soon := s.updateOutcome(m, rewind.Collector)
				expected = expected || soon
			}
		}
		if !expected || await.Sleep(ctx, settlePoll) != nil {
			return
		}
	}
}

// updateOutcome says how far a machine is with its order, and reports whether it is about to obey.
func (s *Service) updateOutcome(m *fleet.RewindOutcome, collector string) (soon bool) {
	var statuses []fleet.Collector
	if m.Bot == "" {
		statuses = s.ownStatus()
	} else if bot := s.Registry.Bot(m.Bot); bot != nil {
		statuses = s.statusOf(bot)
	}
	m.State = fleet.RewindPending
	i := slices.IndexFunc(statuses, func(c fleet.Collector) bool { return c.Name == collector && c.State != fleet.CollectorRemoved })
	if i < 0 {
		m.Detail = "it does not have the collector at present"
		return false
	}
	switch c := statuses[i]; {
	case !c.RewindDue:
		m.State, m.Detail = fleet.RewindDone, ""
	case c.State == fleet.CollectorOffline:
		m.Detail = "it is offline, and rewinds when it returns"
	case c.State == fleet.CollectorRefused || c.State == fleet.CollectorPaused:
		m.Detail = fmt.Sprintf("it rewinds once the collector is no longer %s: %s", c.State, c.Error)
	case c.State == fleet.CollectorFailing:
		m.Detail = "it rewinds once its source can be read: " + c.Error
		return true // the old position may be what fails
	default:
		m.Detail = "it has yet to answer, or to get the present fleet file"
		return true
	}
	return false
}
