package client

import (
	"context"

	"github.com/edgectl/edgectl/fleet"
)

// Hold says whether the relay is held after a restore or a repair, and what Resume would set going.
func (c *Client) Hold(ctx context.Context) (*fleet.HoldReport, error) {
	return get[*fleet.HoldReport](ctx, c, "/v1/hold")
}

// Resume ends the relay's hold, and returns what Hold would have just before. It is no error if there is none.
func (c *Client) Resume(ctx context.Context) (*fleet.HoldReport, error) {
	return post[*fleet.HoldReport](ctx, c, "/v1/hold/resume", struct{}{})
}
