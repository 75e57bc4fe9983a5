package client

import (
	"context"
	"net/http"
	"strconv"

	"github.com/edgectl/edgectl/fleet"
)

// Erase removes the records that meet a condition from a stream's lake and entities, and hides them from its readers.
// Unless it is a dry run, a condition that no record meets is a problem with status 404.
func (c *Client) Erase(ctx context.Context, stream string, request fleet.EraseRequest) (*fleet.Erased, error) {
	return post[*fleet.Erased](ctx, c, named(streamsPath, stream)+"/erase", request)
}

// DeleteStream removes a stream with its dead letters, groups and lake. It is refused while the fleet file uses the stream.
func (c *Client) DeleteStream(ctx context.Context, stream string, dryRun bool) (*fleet.DeletedStream, error) {
	return answer[*fleet.DeletedStream](ctx, c, http.MethodDelete, named(streamsPath, stream)+"?dry_run="+strconv.FormatBool(dryRun), nil)
}
