package fleetfile

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/data/config"
	"github.com/edgectl/edgectl/internal/data/schedule"
	"github.com/edgectl/edgectl/internal/digest"
	"github.com/edgectl/edgectl/relay/internal/documents"
	"github.com/edgectl/edgectl/relay/internal/gateway"
	"github.com/edgectl/edgectl/relay/internal/registry"
)

const (
	maxScheduleError = 500
	tooOldHint       = "it takes an upgrade, or in a custom bot schedules.Part"
)

func (s *Service) mountSchedules(g *gateway.Gateway) {
	gateway.Handle(g, gateway.Route{Pattern: "GET /v1/schedules", Need: gateway.Viewer, ID: "list-schedules", Summary: "Say how each schedule is getting on"},
		func(_ context.Context, c *gateway.Caller, in *registry.TargetParam) ([]fleet.Schedule, error) {
			bots, err := s.Registry.Listed(c, in.Target)
			if err != nil {
				return nil, err
			}
			all := []fleet.Schedule{}
			for _, bot := range bots {
				all = append(all, s.schedulesOf(c, bot)...)
			}
			return all, nil
		})
}

// provideSchedules gives each bot its schedules and facts.
func (s *Service) provideSchedules() {
	s.Documents.Provide(schedule.Document, documents.Kind{
		For:   s.scheduleSliceOf,
		Heard: func(bot *registry.Bot, _ documents.Held) { s.Heard(bot) },
	})
	s.AddPart(Part{
		Document: schedule.Document,
		Differs: func(before, after *config.Plan, bot *fleet.Bot) bool {
			return !bytes.Equal(before.ScheduleSlice(bot), after.ScheduleSlice(bot))
		},
		Outcome: schedulesOutcome,
	})
}

// schedulesOutcome fails a bot that refuses a schedule which is new or has changed. It does not wait for a due time.
func schedulesOutcome(before, after *config.Plan, bot *registry.Bot, status []byte) (fleet.UpgradeState, string) {
	var said map[string]schedule.Status
	_ = json.Unmarshal(status, &said) // a bot that says nothing sound has yet to report
	view := &bot.State().View
	had, has := before.SchedulesOf(view), after.SchedulesOf(view)
	for _, name := range slices.Sorted(maps.Keys(has)) {
		switch {
		case bytes.Equal(had[name], has[name]):
		case said[name].Spec != digest.Short(has[name]):
			return fleet.UpgradeInstalling, ""
		case said[name].State == fleet.ScheduleRefused:
			// Every viewer of the bot reads this, and the reason can quote the arguments.
			return fleet.UpgradeRefused, "it refuses the schedule " + name + "; `edgectl schedules " + bot.Name + "` says why"
		}
	}
	return fleet.UpgradeApplied, ""
}

func (s *Service) scheduleSliceOf(bot *registry.Bot) []byte {
	state := bot.State()
	if state.Gone() {
		return nil
	}
	return s.PlanFor(bot).ScheduleSlice(&state.View)
}

// schedulesOf lists those of a bot's schedules whose actions are within the caller's grant.
func (s *Service) schedulesOf(caller *gateway.Caller, bot *registry.Bot) (rows []fleet.Schedule) {
	state, plan := bot.State(), s.PlanFor(bot)
	wanted := plan.SchedulesOf(&state.View)
	if state.Gone() || len(wanted) == 0 {
		return nil
	}
	held, _ := s.Documents.Held(bot, schedule.Document)
	var said map[string]schedule.Status
	_ = json.Unmarshal(held.Status, &said) // a bot that says nothing sound has yet to report

	for _, name := range slices.Sorted(maps.Keys(wanted)) {
		spec, status := plan.Schedules[name].Spec, said[name]
		if !caller.MayUse(spec.Do) {
			continue
		}
		row := fleet.Schedule{Bot: bot.Name, Name: name, Cron: spec.Cron, Action: spec.Do, State: fleet.SchedulePending, Missed: max(status.Missed, 0)}
		if status.Last != nil && slices.Contains(fleet.Statuses, status.Last.Status) {
			row.Last = status.Last
		}
		states := []fleet.ScheduleState{fleet.ScheduleWaiting, fleet.ScheduleRunning, fleet.ScheduleRefused}
		if status.Spec == digest.Short(wanted[name]) && slices.Contains(states, status.State) {
			row.State, row.Next, row.Error = status.State, status.Next, fleet.Clip(status.Error, maxScheduleError)
		}
		action := state.Catalog.Action(spec.Do)
		if row.Error != "" && !caller.MaySend(spec.Do, action != nil && action.ReadOnly) {
			row.Error = "the reason is only for those who may send this action" // it can quote the arguments
		}
		if lacksDocument(bot, schedule.Document) {
			row.State, row.Error = fleet.ScheduleRefused, "the bot is too old to run schedules; "+tooOldHint
		}
		if !state.Online {
			row.State = fleet.ScheduleOffline
		}
		rows = append(rows, row)
	}
	return rows
}

// lacksDocument reports whether a bot is known to be too old for a document, or to have been built without its part.
func lacksDocument(bot *registry.Bot, name string) bool {
	state := bot.State()
	return state.Session != "" && !slices.Contains(state.Report.Documents, name)
}

// scheduleWarnings names the schedules and facts that some of their bots are too old for, or whose actions they do not allow.
func (s *Service) scheduleWarnings(file *config.File) (warnings []string) {
	for _, use := range file.ActionUses() {
		if use.Kind == "rule" {
			continue
		}
		var tooOld, unwilling []string
		for _, bot := range s.botsOf(use) {
			catalog := bot.State().Catalog
			action := catalog.Action(use.Action)
			if lacksDocument(bot, schedule.Document) {
				tooOld = append(tooOld, bot.Name)
			} else if len(catalog.Actions) > 0 && (action == nil || action.Refusal != "" || misuse(use, action) != nil) {
				unwilling = append(unwilling, bot.Name)
			}
		}
		if len(tooOld) > 0 {
			warnings = append(warnings, fmt.Sprintf("the %s %s: %s too old for it; %s", use.Kind, use.Name, theyAre(tooOld), tooOldHint))
		}
		if len(unwilling) > 0 {
			warnings = append(warnings, fmt.Sprintf("the %s %s: %s going to refuse %s; `edgectl actions %s` shows what is offered",
				use.Kind, use.Name, theyAre(unwilling), use.Action, unwilling[0]))
		}
	}
	return warnings
}

// theyAre begins a sentence about one bot or more.
func theyAre(bots []string) string {
	if len(bots) == 1 {
		return bots[0] + " is"
	}
	return fmt.Sprintf("%s and %d more are", bots[0], len(bots)-1)
}

func (s *Service) botsOf(use config.ActionUse) (bots []*registry.Bot) {
	target, err := fleet.ParseGrant(use.Bots)
	if err != nil {
		return nil
	}
	for _, bot := range s.Registry.All() {
		if state := bot.State(); !state.Gone() && target.Match(&state.View) {
			bots = append(bots, bot)
		}
	}
	return bots
}

// checkActions refuses a file with a rule, a schedule or a fact whose action none of its bots offers as it is used. One
// that has no bots yet, or none that has said what it offers, is given the benefit of the doubt.
func (s *Service) checkActions(file *config.File) error {
	for _, use := range file.ActionUses() {
		var lacking *fleet.Problem
		for _, bot := range s.botsOf(use) {
			catalog := bot.State().Catalog
			if len(catalog.Actions) == 0 {
				continue
			}
			action := catalog.Action(use.Action)
			if action == nil {
				if lacking == nil {
					lacking = fleet.UnknownAction(use.Action, catalog.Actions)
				}
				continue
			}
			lacking = misuse(use, action)
			if lacking == nil {
				break
			}
		}
		if lacking != nil {
			lacking.Detail = "the " + use.Kind + " " + use.Name + ": on its bots " + lacking.Detail
			return lacking
		}
	}
	return nil
}

// misuse says why an action, as one bot offers it, does not fit an entry. It is nil if it does.
func misuse(use config.ActionUse, action *fleet.Action) *fleet.Problem {
	if use.NeedsReadOnly && !action.ReadOnly {
		return fleet.Invalid("%s is not read-only", use.Action).WithHint("use a command or a plugin that has `read_only: true`")
	}
	if use.Call == nil {
		return nil
	}
	args, _ := fleet.NewArgs(use.Call.Args) // they are JSON
	if _, err := action.Check(args); err != nil {
		return fleet.AsProblem(err)
	}
	return nil
}
