package client

import (
	"bytes"
	"context"
	"encoding/json"
	"net/http"
	"net/url"
	"strconv"

	"github.com/edgectl/edgectl/fleet"
)

// DryRun returns the bots that Send would reach, and sends them nothing. It fails
// where Send would, except that it ignores MaxChanged. The observer is not used.
func (c *Client) DryRun(ctx context.Context, r Request) (*fleet.DryRun, error) {
	if _, err := fleet.ParseTarget(r.Target); err != nil {
		return nil, err
	}
	if err := fleet.CheckActionName(r.Action); err != nil {
		return nil, err
	}
	if err := r.Args.Valid(); err != nil {
		return nil, err
	}
	path := named(named("/v1/bots", r.Target)+"/actions", r.Action) + "/dry-run" + sendQuery(r.SendOptions)
	request, err := newRequest(ctx, http.MethodPost, path, bytes.NewReader(r.Args.JSON()))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	if r.Key != "" {
		request.Header.Set("Idempotency-Key", r.Key)
	}
	response, err := c.do(request)
	if err != nil {
		return nil, err
	}
	defer response.Close()
	var dry fleet.DryRun
	if err := json.NewDecoder(response).Decode(&dry); err != nil {
		return nil, c.explain(ctx, err)
	}
	return &dry, nil
}

func sendQuery(o fleet.SendOptions) string {
	query := url.Values{}
	if o.Timeout != 0 {
		query.Set("timeout", o.Timeout.String())
	}
	if o.Queue != 0 {
		query.Set("queue", o.Queue.String())
	}
	if o.Any {
		query.Set("any", "true")
	}
	if o.Batch != "" {
		query.Set("batch", o.Batch)
	}
	if o.MaxFailures != nil {
		query.Set("max_failures", strconv.Itoa(*o.MaxFailures))
	}
	return Consent{AllowUnknownLabels: o.AllowUnknownLabels}.addTo(query)
}
