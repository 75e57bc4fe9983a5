package client

import (
	"context"
	"net/url"

	"github.com/edgectl/edgectl/fleet"
)

// Rewind has a collector read its source again from the oldest that is still there, and waits a
// moment to hear from the bots. Records that the stream already has are repeated.
func (c *Client) Rewind(ctx context.Context, collector string, request fleet.RewindRequest) (*fleet.Rewind, error) {
	if err := fleet.CheckCollectorName(collector); err != nil {
		return nil, err
	}
	return post[*fleet.Rewind](ctx, c, "/v1/collectors/"+url.PathEscape(collector)+"/rewind", request)
}
