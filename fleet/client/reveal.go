package client

import (
	"context"
	"net/http"

	"github.com/edgectl/edgectl/fleet"
)

// Reveal returns a run with its arguments as they were sent, in Revealed. It is for admins, and is audited.
func (c *Client) Reveal(ctx context.Context, id fleet.RunID) (*fleet.Run, error) {
	return answer[*fleet.Run](ctx, c, http.MethodPost, named("/v1/runs", id.String())+"/reveal", nil)
}
