package client

import (
	"context"
	"net/url"

	"github.com/edgectl/edgectl/fleet"
)

// Schedules returns how each schedule is getting on, on each bot of a target. With no target that is every bot.
func (c *Client) Schedules(ctx context.Context, target string) ([]fleet.Schedule, error) {
	return get[[]fleet.Schedule](ctx, c, "/v1/schedules?target="+url.QueryEscape(target))
}
