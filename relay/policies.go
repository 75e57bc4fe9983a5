package relay

import (
	"context"

	"github.com/edgectl/edgectl/relay/internal/policies"
)

func (r *services) openPolicies(ctx context.Context) error {
	service, err := policies.Open(ctx, policies.Config{
		Store: r.store, Registry: r.registry, Events: r.events, Hub: r.hub, Documents: r.documents,
		Releases: r.releases, Rollouts: r.rollouts, Fleet: r.authority.Fingerprint(),
	})
	if err != nil {
		return err
	}
	service.Mount(r.gateway)
	return nil
}
