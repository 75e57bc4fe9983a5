package botkit

import (
	"context"

	"github.com/edgectl/edgectl/botkit/host"
	"github.com/edgectl/edgectl/internal/transport"
)

// deliverLocalRuns hands the runs of schedules and rules to the relay, until ctx ends.
func deliverLocalRuns(ctx context.Context, h *host.Host) {
	h.LocalRuns.Deliver(ctx, func(ctx context.Context) (*transport.Conn, error) {
		link, err := h.Linked(ctx)
		if err != nil {
			return nil, err
		}
		return link.Conn, nil
	})
}
