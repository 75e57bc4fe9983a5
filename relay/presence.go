package relay

import (
	"context"

	"github.com/edgectl/edgectl/internal/data/config"
	"github.com/edgectl/edgectl/relay/internal/presence"
)

func (r *services) openPresence(ctx context.Context) error {
	service, err := presence.Open(ctx, presence.Config{Store: r.store, Registry: r.registry, Events: r.events})
	if err != nil {
		return err
	}
	r.fleetFile.Follow(func(plan *config.Plan) { service.SetMissingAfter(plan.MissingAfter()) })
	r.inBackground(service.Run)
	return nil
}
