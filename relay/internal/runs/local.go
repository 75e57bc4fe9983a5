package runs

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/wire"
	"github.com/edgectl/edgectl/relay/internal/events"
	"github.com/edgectl/edgectl/relay/internal/gateway"
	"github.com/edgectl/edgectl/relay/internal/registry"
)

// A local run is one that a bot started by itself, for a schedule or a rule. The relay hears of it only once it has ended.
// Local runs have a history of their own, which is a second Service over other logs that never dispatches. So however
// many there are, they push out nothing that people have sent, and they stay out of the audit log.

const (
	// A bot may deliver localBurst runs at once, which is all that it keeps while it is away, and then one each localInterval.
	localBurst    = 1000
	localInterval = 6 * time.Second
	// maxDescribed is the most that Args.Describe gives.
	maxDescribed = 1 << 10
)

// localRuns is the history of local runs.
type localRuns struct {
	history *Service
	// allowances has a *rate.Limiter for each *registry.Bot that has delivered any.
	allowances sync.Map
}

// localStorage is storage under the names of the local runs' logs.
type localStorage struct{ storage }

func (s localStorage) openLog(ctx context.Context, name string) (entryLog, error) {
	return s.storage.openLog(ctx, name+"-local")
}

// KeepSpare is left to the service of the other runs.
func (localStorage) KeepSpare() {}

// unaudited is the Events of local runs.
type unaudited struct{}

func (unaudited) Audited() uint64                  { return 0 }
func (unaudited) RecordRuns(uint64, []events.Item) {}
func (unaudited) Record(fleet.Event) error         { return nil }
func (unaudited) Flush()                           {}

func newLocalHistory(config Config, storage storage) *Service {
	config.Events = unaudited{}
	return newService(config, localStorage{storage})
}

func openLocal(ctx context.Context, config Config, storage storage) (*localRuns, error) {
	s := newLocalHistory(config, storage)
	if err := s.rebuild(ctx); err != nil {
		return nil, err
	}
	for id, r := range s.runs {
		if r.jobs[0].needsTask() {
			delete(s.runs, id) // a crash came before its result was stored, so its bot will deliver it again
		}
	}
	s.begin()
	l := &localRuns{history: s}
	config.Registry.OnChange(func(bot *registry.Bot) {
		if bot.State().Gone() {
			l.allowances.Delete(bot)
		}
	})
	return l, nil
}

// holderOf returns the service that has the run of an id, if any has.
func (s *Service) holderOf(id fleet.RunID) *Service {
	if s.local == nil {
		return s
	}
	history := s.local.history
	history.mu.Lock()
	defer history.mu.Unlock()
	if history.knowsLocked(id) {
		return history
	}
	return s
}

func (s *Service) knowsLocked(id fleet.RunID) bool {
	return s.runs[id] != nil || s.history.pageOf[id] != nil
}

type localInput struct{ RawBody []byte }

// serveLocal takes a bot's local runs, as many as its allowance has room for, and answers once they are on disk.
func (s *Service) serveLocal(_ context.Context, caller *gateway.Caller, in *localInput) (*wire.LocalRunsReceipt, error) {
	var delivered []wire.LocalRun
	if json.Unmarshal(in.RawBody, &delivered) != nil || len(delivered) > wire.MaxLocalRuns {
		return nil, fleet.Invalid("the body is not a list of up to %d runs", wire.MaxLocalRuns)
	}
	bot := s.Registry.Bot(caller.Name)
	if bot == nil {
		return nil, fleet.NotFound("%s has been removed", caller.Name)
	}
	stored, _ := s.local.allowances.LoadOrStore(bot, rate.NewLimiter(rate.Every(localInterval), localBurst))
	allowance := stored.(*rate.Limiter)

	history := s.local.history
	receipt := &wire.LocalRunsReceipt{}
	for _, local := range delivered {
		if !allowance.Allow() {
			receipt.Wait = localInterval
			break
		}
		added, err := history.addLocal(bot, &local)
		if err != nil {
			return nil, err
		}
		if added && local.Result.Status != fleet.OK && strings.HasPrefix(local.By, fleet.BySchedule) {
			s.Note(failureEvent(bot, &local))
		}
		receipt.Taken++
	}
	history.group.Hurry()
	<-history.group.Flushed()
	return receipt, context.Cause(history.storage.Failed())
}

// failureEvent leaves out the run's error, which can quote its arguments. It has no By, which would put it in the audit log.
func failureEvent(bot *registry.Bot, local *wire.LocalRun) fleet.Event {
	return fleet.Event{
		Type: fleet.EventScheduleFailed, Bot: bot.Name, Run: local.ID.String(), Action: local.Action,
		Statuses: []fleet.Status{local.Result.Status}, Detail: strings.TrimPrefix(local.By, fleet.BySchedule),
	}
}

// addLocal queues a local run for the log, unless the history has it already or the bot cannot have made it.
func (s *Service) addLocal(bot *registry.Bot, local *wire.LocalRun) (added bool, err error) {
	if local.ID != local.ID.LocalTo(bot.Name) || !fleet.IsLocalSender(local.By) || fleet.CheckActionName(local.Action) != nil {
		return false, nil
	}
	r, result := s.localRun(bot, local)
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.knowsLocked(r.ID):
		return false, nil
	case s.stopped:
		return false, gateway.Stopping()
	case s.backlog > maxBacklog:
		return false, fleet.Problemf(http.StatusServiceUnavailable, "the relay's disk is not keeping up")
	}
	if err := s.checkRoomLocked(&plan{spec: r.spec}); err != nil {
		return false, err
	}
	s.lastNumber++
	r.Number = s.lastNumber
	s.runs[r.ID] = r
	s.recordLocked(entry{run: r, frame: &runEntry{Spec: wire.Marshal(&r.spec)}}, writeSoon)
	s.recordLocked(entry{run: r, frame: &resultEntry{Result: result}}, writeSoon)
	return true, nil
}

// localRun makes a run of what a bot says. Its bot is the one that says it, and its time is within that bot's life.
func (s *Service) localRun(bot *registry.Bot, local *wire.LocalRun) (*run, *wire.Result) {
	state := bot.State()
	now := time.Now().Round(0)
	age := max(min(local.Age, now.Sub(state.Enrolled)), 0)
	r := &run{spec: spec{
		ID: local.ID, By: local.By, Created: now.Add(-age), Doubt: s.storage.ClockDoubt(), Target: bot.Name, Bots: []string{bot.Name},
		Action: local.Action, Described: fleet.PrintableLine(fleet.Clip(local.Args, maxDescribed)),
	}}
	if action := state.Catalog.Action(local.Action); action != nil {
		r.ReadOnly = action.ReadOnly
	}

	sanitize(&local.Result)
	result := &wire.Result{ID: local.ID, Result: local.Result}
	truncate(&result.Stdout, &result.StdoutCut, wire.MaxLocalOutput)
	truncate(&result.Stderr, &result.StderrCut, wire.MaxLocalOutput)
	if len(result.Output) > wire.MaxLocalOutput {
		result.Output = nil
		result.Error = cmp.Or(result.Error, fmt.Sprintf("its output has more than the limit of %d bytes", wire.MaxLocalOutput))
	}
	r.jobs = []job{{status: result.Status, result: result}}
	return r, result
}

// listWithLocal is list with the local runs, each at the time that it ran.
func (s *Service) listWithLocal(ctx context.Context, caller *gateway.Caller, filter fleet.Filter) ([]fleet.Run, error) {
	if s.local == nil || filter.By != "" && !fleet.IsLocalSender(filter.By) {
		return s.list(ctx, caller, filter)
	}
	local, err := s.local.history.list(ctx, caller, filter)
	if err != nil {
		return nil, err
	}
	slices.SortStableFunc(local, func(a, b fleet.Run) int { return a.Created.Compare(b.Created) })
	if filter.By != "" {
		return local, nil
	}
	sent, err := s.list(ctx, caller, filter)
	if err != nil {
		return nil, err
	}
	// The runs that were sent keep their order, which follows no clock.
	all := make([]fleet.Run, 0, len(sent)+len(local))
	for _, r := range sent {
		for len(local) > 0 && local[0].Created.Before(r.Created) {
			all = append(all, local[0])
			local = local[1:]
		}
		all = append(all, r)
	}
	all = append(all, local...)
	return all[max(len(all)-filter.Limit, 0):], nil
}

// refuseLocal returns an error if the id is that of a local run, whose arguments the relay never had.
func (s *Service) refuseLocal(caller *gateway.Caller, id fleet.RunID) error {
	holder := s.holderOf(id)
	if holder == s {
		return nil
	}
	return holder.withRun(caller, id, func(r *run, _ []int) error {
		return fleet.Conflict("run %s was started on %s by %s, so the relay does not have its arguments", id, r.Target, r.By).
			WithHint("they are in the fleet file; `edgectl send %s %s` runs the action afresh", r.Target, r.Action)
	})
}

// watchLocal answers a watch of a local run, which has ended.
func (se *session) watchLocal(history *Service, f *wire.Watch) error {
	run, err := history.runOf(context.Background(), se.caller, f.ID, false)
	if err != nil {
		return err
	}
	result := &run.Results[0]
	se.writer.Send(&wire.Accepted{
		Call: f.Call, ID: run.ID, By: run.By, Created: run.Created, ReadOnly: run.ReadOnly, Action: run.Action, Args: run.Args, Target: run.Target,
		Bots: []string{result.Bot}, Statuses: []fleet.Status{result.Status},
	})
	se.writer.Send(&wire.Ended{Call: f.Call, Result: result})
	return nil
}
