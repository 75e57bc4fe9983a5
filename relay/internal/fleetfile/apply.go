package fleetfile

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/await"
	"github.com/edgectl/edgectl/internal/data/config"
	"github.com/edgectl/edgectl/relay/internal/gateway"
	"github.com/edgectl/edgectl/relay/internal/registry"
)

// An apply waits for settleTime at most, to say what the bots make of it.
const settleTime, settlePoll = 5 * time.Second, 50 * time.Millisecond

func (s *Service) apply(ctx context.Context, caller *gateway.Caller, request *fleet.ApplyRequest) (*fleet.Applied, error) {
	applied, err := s.change(ctx, caller, request)
	if err != nil || request.DryRun {
		return applied, err
	}
	bots := s.Registry.All()
	if slices.ContainsFunc(applied.Rollouts, func(r fleet.Rollout) bool { return r.Kind == fleet.RolloutConfig }) {
		bots = nil // the rollout tells of them
	}
	s.settle(ctx, bots)
	for _, c := range s.statuses(bots, true) {
		if c.State == fleet.CollectorRunning && c.Error == "" {
			applied.Running++
		} else if c.State != fleet.CollectorRemoved || c.Error != "" {
			applied.Troubles = append(applied.Troubles, c)
		}
	}
	return applied, nil
}

// change checks the whole file, and only then stores it and puts it into force.
func (s *Service) change(ctx context.Context, caller *gateway.Caller, request *fleet.ApplyRequest) (*fleet.Applied, error) {
	s.applying.Lock()
	defer s.applying.Unlock()
	if err := s.checkBaseLocked(request.Base); err != nil {
		return nil, err
	}
	present := s.latest()
	file, text, why, err := s.wanted(request, present.Revision.Revision)
	if err != nil {
		return nil, err
	}
	if err := s.checkRoom(file); err != nil {
		return nil, err
	}
	if err := s.checkActions(file); err != nil {
		return nil, err
	}
	next := &revision{Text: text, File: file, Revision: fleet.Revision{Summary: why}}
	return s.replaceLocked(ctx, caller, request, next, s.warnings(caller, file))
}

func (s *Service) checkBaseLocked(base *int) error {
	if present := s.latest(); base != nil && *base != present.Revision.Revision {
		return fleet.Conflict("%s has applied revision %d meanwhile", present.By, present.Revision.Revision).
			WithHint("nothing was changed; run it again to see the difference from that one")
	}
	return nil
}

// replaceLocked says what next would change, and unless the request is a dry run, makes it the
// present revision. next comes with its text, its file and the beginning of its summary.
func (s *Service) replaceLocked(ctx context.Context, caller *gateway.Caller, request *fleet.ApplyRequest, next *revision, warnings []string) (*fleet.Applied, error) {
	present, file := s.latest(), next.File
	base := present.Revision.Revision
	applied := &fleet.Applied{Base: base, Revision: base, Changes: present.File.Diff(file), Warnings: warnings, Troubles: []fleet.Collector{}}
	plan := file.Plan(base+1, variable)
	pacing, err := s.pacingOf(caller, request.Pace, plan)
	if err != nil {
		return nil, err
	}
	applied.Warnings = append(applied.Warnings, s.rolloutWarnings(caller, request, pacing)...)
	deployments, err := s.Deployer.Prepare(ctx, Proposal{Caller: caller, File: file, Revision: base + 1, Pace: request.Pace, DryRun: request.DryRun})
	if err != nil {
		return nil, err
	}
	deployments.Describe(applied)
	reaches := s.current.Load().Reach(plan)
	for _, bot := range s.Registry.All() {
		if state := bot.State(); len(applied.Changes) > 0 && !state.Gone() && (deployments.Reaches(bot) || reaches(&state.View)) {
			applied.Bots++
		}
	}
	if request.DryRun {
		return applied, nil
	}
	if len(applied.Changes) == 0 {
		_, err := deployments.Start() // the apply may have brought back files that the store had lost
		// A pipeline that is run again must not pass on contents whose rollout has not.
		applied.Rollouts = deployments.Unfinished()
		return applied, err
	}

	applied.Revision++
	next.Format, next.Retired, next.Pacing = revisionFormat, s.retired(present, file), pacing
	next.Revision = fleet.Revision{Revision: applied.Revision, Time: time.Now().UTC(), By: caller.By, Summary: next.Summary + config.Summary(applied.Changes)}
	applied.Rollouts, err = s.commitLocked(next, deployments, applied.Bots)
	return applied, err
}

// commitLocked stores a revision, puts it into force, and returns the rollouts that take it to the bots.
func (s *Service) commitLocked(next *revision, deployments Prepared, bots int) ([]fleet.Rollout, error) {
	if err := deployments.Save(); err != nil {
		return nil, err
	}
	if err := s.save(next); err != nil {
		return nil, err
	}
	detail := fmt.Sprintf("revision %d: %s; bots concerned: %d", next.Revision.Revision, next.Summary, bots)
	if err := s.Events.Record(fleet.Event{Type: fleet.EventConfigApplied, By: next.By, Detail: detail}); err != nil {
		return nil, err
	}
	failure := s.enforce(next)
	own, ownErr := s.rollOut(next)
	others, err := deployments.Start()
	if err := cmp.Or(ownErr, err); err != nil {
		return nil, err
	}
	if failure != nil {
		return nil, fmt.Errorf("revision %d is stored, but its streams are not in force: %w", next.Revision.Revision, failure)
	}
	return append(own, others...), nil
}

// wanted returns the file that a request asks for, with its text and how its summary begins.
func (s *Service) wanted(request *fleet.ApplyRequest, base int) (file *config.File, text, why string, err error) {
	switch {
	case request.Rollback == nil:
		file, err = config.Parse(cmp.Or(request.Name, "fleet.yaml"), request.Text, s.Kinds, variable)
		if err == nil {
			file, err = s.withSources(file, request.Sources)
		}
		return file, request.Text, "", err
	case request.Text != "" || len(request.Sources) > 0:
		return nil, "", "", fleet.Invalid("a request has either text or rollback")
	case *request.Rollback == 0 && base < 2:
		return nil, "", "", fleet.Conflict("there is no earlier revision to go back to").WithHint("to remove everything, apply a file that says `collectors: {}`")
	}
	number := cmp.Or(*request.Rollback, base-1)
	earlier, err := s.find(number)
	if err != nil {
		return nil, "", "", err
	}
	// An expression that is now refused does not bar the way back. Its entry fails, as it does after a restart.
	file = earlier.File
	if len(file.Refusals(s.Kinds)) == 0 {
		file, err = config.Parse(fmt.Sprintf("revision %d", number), earlier.Text, s.Kinds, variable)
	}
	if err == nil {
		file, err = s.withSources(file, sourcesIn(earlier.File))
	}
	return file, earlier.Text, fmt.Sprintf("back to revision %d: ", number), err
}

func (s *Service) checkRoom(file *config.File) error {
	specs, err := file.StreamSpecs()
	existing, _ := s.Streams.Names()
	for _, name := range existing {
		delete(specs, name)
	}
	if total := len(existing) + len(specs); total > fleet.MaxStreams {
		return fleet.Invalid("the fleet would have %d streams, and the limit is %d", total, fleet.MaxStreams).WithHint("let collectors share streams")
	}
	return err
}

// warnings are about what is valid, and yet often a slip.
func (s *Service) warnings(caller *gateway.Caller, file *config.File) []string {
	warnings := append([]string{}, file.Refusals(s.Kinds)...)
	check := func(what, name, bots string) {
		_, err := s.Registry.Match(bots, registry.SeenBy(caller))
		if err == nil {
			err = s.Registry.UnknownLabels(caller, bots)
		}
		if err != nil {
			warnings = append(warnings, fmt.Sprintf("the %s %s: %v", what, name, err))
		}
	}
	for name, c := range file.Collectors {
		if c.Bots != "" {
			check("collector", name, c.Bots)
		} else if len(c.Spec.Connections) == 0 {
			warnings = append(warnings, fmt.Sprintf("the collector %s has no bots, so it runs on the relay's own machine", name))
		}
	}
	for name, c := range file.Connections {
		if c.Bots != "" {
			check("connection", name, c.Bots)
		}
	}
	for name, d := range file.Deployments {
		check("deployment", name, d.Bots)
	}
	for name, r := range file.Rules {
		check("rule", name, r.Bots)
	}
	for name, e := range file.Schedules {
		check("schedule", name, e.Bots)
	}
	for name, e := range file.Facts {
		check("fact", name, e.Bots)
	}
	warnings = append(warnings, s.scheduleWarnings(file)...)
	for name, m := range file.Models {
		if m.Bots != "" {
			check("model", name, m.Bots)
		}
	}
	for name, j := range file.Jobs {
		for _, step := range j.Spec.Steps {
			if step.Bot != "" {
				check("step", name+"."+step.Name, step.Bot)
			}
		}
	}
	slices.Sort(warnings)
	return warnings
}

// settle waits until each collector on a linked bot has either started or failed to.
func (s *Service) settle(ctx context.Context, bots []*registry.Bot) {
	ctx, cancel := context.WithTimeout(ctx, settleTime)
	defer cancel()
	unsettled := func(statuses []fleet.Collector) bool {
		return slices.ContainsFunc(statuses, func(c fleet.Collector) bool {
			return c.State == fleet.CollectorPending || c.State == fleet.CollectorStarting
		})
	}
	for waiting := slices.Clone(bots); ; {
		waiting = slices.DeleteFunc(waiting, func(bot *registry.Bot) bool { return !unsettled(s.statusOf(bot)) })
		if len(waiting) == 0 && !unsettled(s.ownStatus()) || await.Sleep(ctx, settlePoll) != nil {
			return
		}
	}
}
