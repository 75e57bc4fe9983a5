package releases

import (
	"context"
	"slices"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/release"
	"github.com/edgectl/edgectl/relay/internal/gateway"
)

type versionParam struct {
	Version string `path:"version"`
}

func (s *Service) remove(_ context.Context, caller *gateway.Caller, in *versionParam) (*fleet.Release, error) {
	if err := mayPublish(caller); err != nil {
		return nil, err
	}
	if s.Store.OnHold() {
		return nil, fleet.Conflict("the relay is held, and deletes nothing").WithHint("`edgectl relay resume` ends the hold")
	}
	var removed *fleet.Release
	err := s.upgrades.WhileUnneeded(in.Version, func() error {
		return s.change(func(c *catalog) (err error) {
			if removed, err = s.Release(in.Version); err != nil {
				return err
			}
			c.Releases = slices.DeleteFunc(c.Releases, func(r fleet.Release) bool { return r.Version == removed.Version })
			return s.checkNotRunning(removed.Version)
		})
	})
	if err != nil {
		return nil, err
	}
	s.Content.Sweep()
	return removed, s.Events.Record(fleet.Event{Type: fleet.EventReleaseRemoved, By: caller.By, Detail: removed.Version})
}

// checkNotRunning counts bots that are offline too. A bot's release is where its next delta starts, and its way back from the next.
func (s *Service) checkNotRunning(version string) error {
	var names []string
	for _, bot := range s.Registry.All() {
		if state := bot.State(); !state.Gone() && release.Same(state.View.Version, version) {
			names = append(names, bot.Name)
		}
	}
	if len(names) == 0 {
		return nil
	}
	problem := fleet.Conflict("%s runs %s", names[0], version)
	if len(names) > 1 {
		problem = fleet.Conflict("%d bots run %s, such as %s", len(names), version, names[0])
	}
	return problem.WithHint("first move them on with `edgectl upgrade version=%s --to VERSION`, or remove those that are gone for good", version)
}
