package policies

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/managed"
	"github.com/edgectl/edgectl/relay/internal/gateway"
	"github.com/edgectl/edgectl/relay/internal/registry"
	"github.com/edgectl/edgectl/relay/internal/releases"
	"github.com/edgectl/edgectl/relay/internal/rollouts"
)

const (
	everyBot  = "all"
	maxTarget = 4 << 10
)

// audience divides the bots of a push's target.
type audience struct {
	members           []*registry.Bot
	tooOld, unmanaged []string
}

func (s *Service) audience(p *push) audience {
	a := audience{tooOld: []string{}, unmanaged: []string{}}
	for _, bot := range s.Registry.All() {
		if state := bot.State(); state.Gone() || !p.target.Match(&state.View) {
			continue
		}
		switch status, isOld := s.status(bot); {
		case isOld:
			a.tooOld = append(a.tooOld, bot.Name)
		case status.Managed == p.Name:
			a.members = append(a.members, bot)
		case p.Target != everyBot:
			a.unmanaged = append(a.unmanaged, bot.Name)
		}
	}
	return a
}

// mayChange keeps a policy from those who answer for part of the fleet, since any bot may come to name it.
func mayChange(caller *gateway.Caller) error {
	if caller.Bots != "" {
		return fleet.Denied("%s is narrowed to some bots, and a managed policy is the whole fleet's", caller.By).WithHint("ask an admin to push it")
	}
	return caller.CheckUse(fleet.PolicyAction)
}

// checkSpelling refuses a name that no bot has, if bots have one that is nearly the same. The push would succeed, and change nothing.
func (s *Service) checkSpelling(name string) error {
	claimed := map[string]bool{}
	for _, bot := range s.Registry.All() {
		if status, _ := s.status(bot); !bot.State().Gone() && fleet.CheckPolicyName(status.Managed) == nil {
			claimed[status.Managed] = true
		}
	}
	near := fleet.Nearest(name, slices.Collect(maps.Keys(claimed)))
	if claimed[name] || near == "" {
		return nil
	}
	return fleet.Invalid("no bot has `managed: %s`", name).WithHint("did you mean %s? To push it for bots that come later, add --yes", near)
}

// newPush checks all of a request that does not depend on earlier pushes.
func (s *Service) newPush(caller *gateway.Caller, request *fleet.PolicyPush) (*push, error) {
	if err := mayChange(caller); err != nil {
		return nil, err
	}
	claim, err := s.Releases.VerifyPolicy(request.Manifest, request.Text, s.Fleet)
	if err != nil {
		return nil, err
	}
	if err := managed.CheckText("the policy", []byte(request.Text)); err != nil {
		return nil, err
	}
	p := &push{
		Format: format, Name: claim.Name, Serial: claim.Serial, Manifest: request.Manifest.Text, Text: request.Text,
		Target: cmp.Or(request.Bots, everyBot), Pace: request.Pace, Probation: fleet.DefaultPolicyProbation, By: caller.By, Time: time.Now().UTC(),
	}
	if len(p.Target) > maxTarget {
		return nil, fleet.Invalid("the target is longer than the limit of %d bytes", maxTarget).WithHint("use labels or globs")
	}
	if p.target, err = fleet.ParseGrant(p.Target); err != nil {
		return nil, err
	}
	if unknown := s.Registry.UnknownLabels(caller, p.Target); unknown != nil && !request.AllowUnknownLabels {
		return nil, fleet.RefuseUnknownLabels(unknown)
	}
	if request.Probation != "" {
		if p.Probation, err = fleet.ParseDuration(request.Probation); err != nil {
			return nil, err
		}
	}
	if p.Probation < time.Second || p.Probation > fleet.MaxPolicyProbation {
		return nil, fleet.Invalid("a policy's probation is from 1s to %s", fleet.FormatDuration(fleet.MaxPolicyProbation))
	}
	return p, nil
}

func (s *Service) push(_ context.Context, caller *gateway.Caller, in *struct{ Body fleet.PolicyPush }) (*fleet.PolicyPushed, error) {
	request := &in.Body
	p, err := s.newPush(caller, request)
	if err != nil {
		return nil, err
	}
	s.changing.Lock()
	defer s.changing.Unlock()
	last := s.latest(p.Name)
	if last != nil && p.Serial <= last.Serial {
		return nil, fleet.Conflict("%s has already pushed serial %d of %s, so %d is too low", last.By, last.Serial, p.Name, p.Serial).
			WithHint("push it again, with a higher one")
	}
	if last == nil && len(s.newest()) >= fleet.MaxPolicies {
		return nil, fleet.Conflict("the fleet has %d managed policies, which is the limit", fleet.MaxPolicies).WithHint("`edgectl policy remove` makes room")
	}
	if last == nil && !request.Yes {
		if err := s.checkSpelling(p.Name); err != nil {
			return nil, err
		}
	}
	a := s.audience(p)
	if err := s.Rollouts.CheckPace(caller, p.Pace, a.members); err != nil {
		return nil, err
	}
	names := make([]string, len(a.members))
	for i, bot := range a.members {
		names[i] = bot.Name
	}
	if len(names) > 1 && !request.Yes {
		return nil, releases.Unconfirmed("the policy "+p.Name, names)
	}

	event := fleet.Event{Type: fleet.EventPolicyPushed, By: caller.By, Detail: fmt.Sprintf("%s: serial %d", p.Name, p.Serial)}
	if err := s.store(p, request.Manifest, event.About(names...)); err != nil {
		return nil, err
	}
	rollout, err := s.rollOut(p, a.members)
	if err != nil {
		return nil, err
	}
	inUse := s.Rollouts.InUse(subject(p.Name))
	err = s.drop(p.Name, func(old *push) bool { return old != p && !slices.Contains(inUse, old.Serial) })
	return &fleet.PolicyPushed{Name: p.Name, Serial: p.Serial, Rollout: *rollout, TooOld: a.tooOld, Unmanaged: a.unmanaged}, err
}

// store makes a push durable. Its row comes last, since that is what the next start would roll out.
func (s *Service) store(p *push, manifest fleet.Signed, event fleet.Event) (err error) {
	if err := s.Releases.AddPolicy(manifest); err != nil {
		return err
	}
	if err := s.Events.Record(event); err != nil {
		return err
	}
	if p.revision, err = s.table.Put(fmt.Sprint(p.Name, "/", p.Serial), p, 0); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.pushes[p.Name] = append(slices.Clip(s.pushes[p.Name]), p)
	return nil
}

// rollOut begins a push's rollout, unless it has begun.
func (s *Service) rollOut(p *push, members []*registry.Bot) (*fleet.Rollout, error) {
	awaited := members
	if begun := s.Rollouts.Latest(subject(p.Name)); begun != nil && begun.Version == fmt.Sprint(p.Serial) {
		awaited = s.awaitedBy(begun)
	}
	s.mu.Lock()
	for _, bot := range awaited {
		s.rolling[bot] = p
	}
	s.mu.Unlock()
	target := "managed: " + p.Name
	if p.Target != everyBot {
		target += ", within " + p.Target
	}
	return s.Rollouts.Start(rollouts.Change{
		Subject: subject(p.Name), Revision: p.Serial, Target: target, Bots: members, Pace: p.Pace,
		Probation: p.Probation, By: p.By, Action: fleet.PolicyAction, Document: managed.Document,
	})
}

// awaitedBy returns the bots that a rollout has not finished with.
func (s *Service) awaitedBy(r *fleet.Rollout) (bots []*registry.Bot) {
	if r.Counts.Sum(fleet.UpgradeState.Ended) == r.Total {
		return nil
	}
	for _, bot := range s.Registry.All() {
		if place, isMember := s.Rollouts.Place(subject(r.Name), bot.Name); isMember && !place.State.Ended() {
			bots = append(bots, bot)
		}
	}
	return bots
}

// drop deletes those of a name's pushes that isUnwanted picks, and their signatures. The oldest
// goes first, so a crash never leaves an older one as the last.
func (s *Service) drop(name string, isUnwanted func(*push) bool) error {
	for _, p := range s.pushesOf(name) {
		if !isUnwanted(p) {
			continue
		}
		if err := s.table.Delete(p.revision); err != nil {
			return err
		}
		s.forget(p)
	}
	return s.Releases.KeepPolicies(s.manifests())
}

func (s *Service) forget(p *push) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.pushes[p.Name] = slices.DeleteFunc(slices.Clone(s.pushes[p.Name]), func(other *push) bool { return other == p })
	if len(s.pushes[p.Name]) == 0 {
		delete(s.pushes, p.Name)
	}
}

func (s *Service) manifests() map[string]bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	texts := map[string]bool{}
	for _, pushes := range s.pushes {
		for _, p := range pushes {
			texts[p.Manifest] = true
		}
	}
	return texts
}

type nameParam struct {
	Name string `path:"name"`
}

func (s *Service) remove(_ context.Context, caller *gateway.Caller, in *nameParam) (*fleet.ManagedPolicy, error) {
	if err := mayChange(caller); err != nil {
		return nil, err
	}
	s.changing.Lock()
	defer s.changing.Unlock()
	last := s.latest(in.Name)
	if last == nil {
		return nil, fleet.NotFound("no policy %q has been pushed", fleet.Clip(in.Name, maxName)).WithHint("`edgectl policy` lists them")
	}
	if err := s.Events.Record(fleet.Event{Type: fleet.EventPolicyRemoved, By: caller.By, Detail: last.Name}); err != nil {
		return nil, err
	}
	if err := s.drop(last.Name, func(*push) bool { return true }); err != nil {
		return nil, err
	}
	return last.describe(), s.Rollouts.End(subject(last.Name), caller.By)
}
