package client

import (
	"context"
	"io"
	"net/http"
	"strconv"

	"github.com/edgectl/edgectl/fleet"
)

// Profile writes a profile of the relay, or on a cluster of the lead, as `go tool pprof` reads it.
// Those of the processor and of locks are taken for so many seconds, and the others at once.
func (c *Client) Profile(ctx context.Context, kind fleet.ProfileKind, seconds int, w io.Writer) error {
	request, err := newRequest(ctx, http.MethodGet, named("/v1/profiles", string(kind))+"?seconds="+strconv.Itoa(seconds), nil)
	if err != nil {
		return err
	}
	body, err := c.do(request)
	if err != nil {
		return err
	}
	defer body.Close()
	_, err = io.Copy(w, body)
	return err
}
