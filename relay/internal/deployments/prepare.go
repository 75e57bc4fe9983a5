package deployments

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/data/config"
	"github.com/edgectl/edgectl/internal/deployment"
	"github.com/edgectl/edgectl/relay/internal/fleetfile"
	"github.com/edgectl/edgectl/relay/internal/registry"
	"github.com/edgectl/edgectl/relay/internal/templates"
)

const (
	// maxRenderTime bounds the rendering for all bots of one apply, during which no other can be made.
	maxRenderTime = 2 * time.Minute
)

// prepared is the deployments of a fleet file that has been checked, and is not yet in force.
type prepared struct {
	service *Service
	fleetfile.Proposal
	before, after *catalog
	// changed are the deployments that get a new revision, and reopened those whose fault has gone without one.
	changed    []*rollout
	reopened   []*version
	reached    map[*registry.Bot]bool
	warnings   []string
	unfinished []fleet.Rollout
}

// rollout is a new revision with the bots that it is for.
type rollout struct {
	*version
	bots      []*registry.Bot
	unchanged map[*registry.Bot]bool
}

// Prepare implements fleetfile.Deployer. It renders each changed deployment for each of its bots, and keeps none of the text.
func (s *Service) Prepare(ctx context.Context, proposal fleetfile.Proposal) (fleetfile.Prepared, error) {
	p := &prepared{service: s, Proposal: proposal, before: s.current.Load(), reached: map[*registry.Bot]bool{}}
	newest := map[string][]*version{}
	for _, name := range slices.Sorted(maps.Keys(p.File.Deployments)) {
		v, err := p.versionOf(ctx, name)
		if err != nil {
			return nil, within(err, "the deployment %s", name)
		}
		newest[name] = []*version{v}
	}
	if len(p.changed)+len(p.reopened) == 0 && len(newest) == len(p.before.latest) {
		p.after = p.before
		return p, nil
	}
	p.after = newCatalog(newest)
	if err := p.findBots(); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, maxRenderTime,
		fleet.Invalid("the templates take more than the limit of %s for all their bots", fleet.FormatDuration(maxRenderTime)).WithHint("make them simpler"))
	defer cancel()
	for _, r := range p.changed {
		if err := s.Rollouts.CheckPace(p.Caller, r.Pace, r.bots); err != nil {
			return nil, within(err, "the deployment %s", r.Name)
		}
		if err := p.checkMoves(r); err != nil {
			return nil, err
		}
		if err := p.render(ctx, r); err != nil {
			return nil, err
		}
		p.warnOfBots(r)
		if r.order.Probation > 0 && r.order.Check == nil {
			p.warnf(r.version, "with no `check` it has no probation, and only a failed `activate` rolls it back")
		}
	}
	return p, nil
}

// versionOf returns the newest version that the file gives a deployment, which is the present one if nothing differs.
func (p *prepared) versionOf(ctx context.Context, name string) (*version, error) {
	s, entry, present := p.service, p.File.Deployments[name], p.before.newest(name)
	if present != nil && config.SameDeployment(&present.Entry, &entry) {
		p.noteRollout(present)
		if present.fault == nil {
			return present, nil
		}
		// The apply has uploaded again whatever the store had lost.
		again := s.open(ctx, present.header, present.notes)
		if again.fault != nil {
			p.warnf(present, "it is on hold: %v", again.fault)
			return present, nil
		}
		p.reopened = append(p.reopened, again)
		return again, nil
	}
	caller, scope := p.Caller, fleet.DeployAction(name)
	if err := s.Content.Check(ctx, caller, scope, outlinesOf(&entry.Spec)); err != nil {
		return nil, err
	}
	h := header{Name: name, Revision: p.Revision, Entry: entry, Pace: p.Pace.Or(entry.Spec.Pace), By: caller.By, Time: time.Now().UTC()}
	v := s.open(ctx, h, newNotes())
	if v.fault != nil {
		return nil, v.fault
	}
	if !p.DryRun {
		if err := s.checkContents(ctx, caller, v); err != nil {
			return nil, err
		}
	}
	p.changed = append(p.changed, &rollout{version: v, unchanged: map[*registry.Bot]bool{}})
	return v, nil
}

// findBots gives each new revision its bots, and refuses one that a bot could not have together with its other deployments.
func (p *prepared) findBots() error {
	changed := map[*version]*rollout{}
	for _, r := range p.changed {
		changed[r.version] = r
	}
	for _, bot := range p.service.Registry.All() {
		state := bot.State()
		all := p.after.of(state)
		for _, v := range all {
			r := changed[v]
			if r == nil {
				continue
			}
			if err := p.after.clash(v, all); err != nil {
				return within(err, "on %s", bot.Name)
			}
			r.bots = append(r.bots, bot)
		}
		for _, v := range p.before.of(state) {
			if next := p.after.newest(v.Name); next == nil || !next.isFor(state) {
				p.reached[bot] = true
			}
		}
	}
	return nil
}

// checkMoves refuses a file that r takes over from a deployment that stays. Each has its own rollout,
// so bots would lack the file between the two, and for good if the second halted.
func (p *prepared) checkMoves(r *rollout) error {
	for _, other := range p.changed {
		before := p.before.newest(other.Name)
		if other == r || before == nil {
			continue
		}
		moved := slices.IndexFunc(r.files, func(f deployment.File) bool { return before.hasFile(f.Path) && !other.hasFile(f.Path) && !f.Folder })
		hasBoth := func(bot *registry.Bot) bool { return before.isFor(bot.State()) && other.isFor(bot.State()) }
		if moved >= 0 && slices.ContainsFunc(r.bots, hasBoth) {
			return fleet.Invalid("%s would be missing on the bots from when the deployment %s gives it up until %s writes it",
				fleet.PrintableLine(r.files[moved].Path), other.Name, r.Name).
				WithHint("give %s a new name too, since a deployment that is removed leaves its files in place", other.Name)
		}
	}
	return nil
}

// hasFile reports whether the version has a file or a link at a path.
func (v *version) hasFile(onBot string) bool {
	i, found := slices.BinarySearchFunc(v.files, onBot, func(f deployment.File, onBot string) int { return strings.Compare(f.Path, onBot) })
	return found && !v.files[i].Folder
}

// render fails if a template does for any bot, but for a missing fact, which refuses that bot alone.
func (p *prepared) render(ctx context.Context, r *rollout) error {
	var failed, lacking []string
	var failure, lack error
	for _, bot := range r.bots {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		view := &bot.State().View
		order, err := r.orderFor(view)
		_, lacksFact := errors.AsType[*templates.MissingFactError](err)
		switch {
		case lacksFact:
			lacking, lack = append(lacking, bot.Name), err
		case err != nil && len(failed) == 0:
			failed, failure = append(failed, bot.Name), err
		case err != nil:
			failed = append(failed, bot.Name)
		case p.hasAlready(bot, r.Name, order):
			r.unchanged[bot] = true
			continue
		}
		if _, isOver := errors.AsType[*templates.LimitError](err); isOver {
			break // each of the rest would take as long
		}
		p.reached[bot] = true
	}
	if len(failed) > 0 {
		return within(failure, "the deployment %s cannot be rendered for %s", r.Name, someOf(failed))
	}
	if len(lacking) > 0 {
		p.warnf(r.version, "it is refused on %s: %v", someOf(lacking), lack)
	}
	return nil
}

// hasAlready reports whether a bot is at rest with a revision that gave it the same order. Such a bot is no use as a canary.
func (p *prepared) hasAlready(bot *registry.Bot, name string, order *deployment.Order) bool {
	report := p.service.reportOf(bot, name)
	isAtRest := report.State == deployment.Current || report.State == deployment.RolledBack || report.State == deployment.Refused
	running := p.before.find(name, report.Running)
	if !isAtRest || report.Drifted > 0 || running == nil || !running.isFor(bot.State()) {
		return false
	}
	old, err := running.orderFor(&bot.State().View)
	if err != nil {
		return false
	}
	old.Revision, old.Attempt = order.Revision, order.Attempt
	return bytes.Equal(old.Encode(), order.Encode())
}

func (p *prepared) warnf(v *version, format string, args ...any) {
	// One who pushes is told only of what it may push.
	if !p.Caller.MayUse(fleet.DeployAction(v.Name)) || !p.service.covers(p.Caller, v) {
		return
	}
	p.warnings = append(p.warnings, "the deployment "+v.Name+": "+fmt.Sprintf(format, args...))
}

// Unfinished implements fleetfile.Prepared.
func (p *prepared) Unfinished() []fleet.Rollout { return p.unfinished }

// noteRollout tells of a deployment that stays as it is, and has not reached its bots.
func (p *prepared) noteRollout(v *version) {
	r := p.service.Rollouts.Latest(subjectOf(v.Name))
	if r == nil || r.State == fleet.RolloutDone {
		return
	}
	p.unfinished = append(p.unfinished, *r)
	if r.State != fleet.RolloutRunning {
		p.warnf(v, "its rollout %s is %s; see `edgectl deployments show %s`", r.ID, r.State, v.Name)
	}
}

// warnOfBots names the bots that will refuse the deployment, as far as they have said what they can do.
func (p *prepared) warnOfBots(r *rollout) {
	var old []string
	for _, bot := range r.bots {
		if lacksPart(bot.State()) {
			old = append(old, bot.Name)
		}
	}
	if len(old) > 0 {
		p.warnf(r.version, "it is refused on %s: %s", someOf(old), cannotDeploy)
	}
	for _, call := range []*deployment.Call{r.order.Activate, r.order.Check} {
		var lacking []string
		for _, bot := range r.bots {
			offered := bot.State().Catalog
			if call != nil && offered != nil && len(offered.Actions) > 0 && offered.Action(call.Action) == nil {
				lacking = append(lacking, bot.Name)
			}
		}
		if len(lacking) > 0 {
			p.warnf(r.version, "the action %s is not offered by %s", call.Action, someOf(lacking))
		}
	}
}

func someOf(bots []string) string {
	if len(bots) == 1 {
		return bots[0]
	}
	return fmt.Sprintf("%s and %d more", bots[0], len(bots)-1)
}

// Reaches implements fleetfile.Prepared.
func (p *prepared) Reaches(bot *registry.Bot) bool { return p.reached[bot] }

// Save implements fleetfile.Prepared.
func (p *prepared) Save() error {
	s := p.service
	s.writing.Lock()
	defer s.writing.Unlock()
	for _, r := range p.changed {
		if err := s.saveLocked(r.version); err != nil {
			return err
		}
	}
	return nil
}

// Start implements fleetfile.Prepared.
func (p *prepared) Start() (started []fleet.Rollout, err error) {
	s := p.service
	if p.after == p.before {
		return nil, nil
	}
	if err := p.install(); err != nil {
		return nil, err
	}
	for _, v := range p.before.latest {
		if p.after.newest(v.Name) == nil {
			err = errors.Join(err, s.Rollouts.End(subjectOf(v.Name), p.Caller.By))
		}
	}
	for _, r := range p.changed {
		rollout, failure := s.Rollouts.Start(r.change(r.bots, func(bot *registry.Bot) bool { return r.unchanged[bot] }))
		if failure == nil {
			started = append(started, *rollout)
		}
		err = errors.Join(err, failure)
	}
	// The rollouts know nothing of the bots that have left a target.
	s.Documents.Sync(s.Registry.All()...)
	return started, err
}

// install makes the new revisions the newest, and forgets the deployments that the file no longer has.
func (p *prepared) install() (err error) {
	s := p.service
	s.writing.Lock()
	defer s.writing.Unlock()
	next := &catalog{versions: map[string][]*version{}, latest: p.after.latest, clashes: p.after.clashes}
	present := s.current.Load()
	for _, v := range next.latest {
		earlier := slices.DeleteFunc(slices.Clone(present.versions[v.Name]), func(old *version) bool { return old.Revision == v.Revision })
		next.versions[v.Name] = append(earlier, v)
	}
	s.outdateIfHeld(next)
	s.current.Store(next)
	for name, versions := range present.versions {
		if next.newest(name) != nil {
			continue
		}
		for _, v := range versions {
			err = errors.Join(err, s.deleteLocked(v))
		}
	}
	return err
}
