package deployments

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/data/config"
	"github.com/edgectl/edgectl/relay/internal/gateway"
)

// pushable returns the newest version of a deployment, if the caller may give it new contents.
func (s *Service) pushable(caller *gateway.Caller, name string) (*version, error) {
	if err := caller.CheckUse(fleet.DeployAction(name)); err != nil {
		return nil, err
	}
	v := s.current.Load().newest(name)
	if v == nil {
		return nil, fleet.NotFound("there is no deployment %q", fleet.Clip(name, 80)).WithHint("an admin adds one with `edgectl apply`")
	}
	if !s.covers(caller, v) {
		return nil, fleet.Denied("%s reaches only %s, and the deployment %s may be for other bots too", caller.By, caller.Bots, name).
			WithHint("ask an admin for a grant with the deployment's own target, or with no --bots")
	}
	return v, nil
}

// covers reports whether the caller's grant has every bot that a version is for, now or later.
func (s *Service) covers(caller *gateway.Caller, v *version) bool {
	if caller.Bots == "" || caller.Bots == v.Entry.Bots {
		return true
	}
	if names, only := v.target.Names(); only {
		return !slices.ContainsFunc(names, func(name string) bool { return !caller.Sees(s.Registry.View(name)) })
	}
	// A selector with more conditions picks fewer bots.
	conditions := strings.Split(v.Entry.Bots, ",")
	return !slices.ContainsFunc(strings.Split(caller.Bots, ","), func(condition string) bool {
		return !strings.Contains(condition, "=") || !slices.Contains(conditions, condition)
	})
}

// push makes a revision of the fleet file that differs only in what one deployment's files hold.
func (s *Service) push(ctx context.Context, caller *gateway.Caller, name string, request *fleet.PushRequest) (*fleet.Applied, error) {
	applied, err := s.FleetFile.Amend(ctx, caller, request, name, func() (*config.Entry[config.Deployment], error) {
		v, err := s.pushable(caller, name)
		if err != nil {
			return nil, err
		}
		return withContents(v, request)
	})
	if err != nil || request.DryRun {
		return applied, err
	}
	if applied.Revision == applied.Base {
		applied.Rollouts = slices.DeleteFunc(applied.Rollouts, func(r fleet.Rollout) bool { return r.Name != name })
		return applied, nil
	}
	return applied, s.Events.Record(fleet.Event{Type: fleet.EventDeploymentPushed, By: caller.By, Detail: describe(name, applied.Revision, "")})
}

// withContents returns a version's entry with the request's sources, unless the request would have anything else differ.
func withContents(v *version, request *fleet.PushRequest) (_ *config.Entry[config.Deployment], err error) {
	asked := v.Entry
	if request.Text != "" {
		written, err := config.ParseDeployment(cmp.Or(request.Name, "fleet.yaml"), request.Text, v.Name)
		if err != nil {
			return nil, err
		}
		asked = *written
	}
	asked.Spec, err = asked.Spec.WithSources(request.Sources)
	if err != nil {
		return nil, within(err, "the deployment %s", v.Name)
	}
	if keys := config.DifferingTerms(&v.Entry, &asked); len(keys) > 0 {
		return nil, fleet.Denied("a push brings only new contents, and this would also change the deployment's %s", strings.Join(keys, ", ")).
			WithHint("an admin changes that with `edgectl apply`")
	}
	next := v.Entry
	next.Spec, err = next.Spec.WithSources(request.Sources)
	return &next, err
}
