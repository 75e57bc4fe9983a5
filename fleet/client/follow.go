package client

import (
	"context"
	"encoding/json"
	"io"
	"iter"
	"net/http"

	"github.com/tmaxmax/go-sse"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/eventstream"
	"github.com/edgectl/edgectl/internal/identity"
	"github.com/edgectl/edgectl/internal/wire"
)

// Follow yields the fleet's events after the one with this ID, or from now if it
// is empty, until ctx ends. Each connection begins with an event of type
// fleet.EventFollowing. When the relay is lost Follow yields an error and, if the
// loop goes on, reconnects and resumes where it was. A refusal ends it.
func (c *Client) Follow(ctx context.Context, after string) iter.Seq2[fleet.Event, error] {
	return watch[fleet.Event](ctx, c, "/v1/events", after)
}

// Pulse yields every bot that this identity sees, and then what changes among
// them, at least once a second while anything does, until ctx ends. When the relay
// is lost Pulse yields an error and, if the loop goes on, reconnects and begins
// again with a pulse that is First. A refusal ends it.
func (c *Client) Pulse(ctx context.Context) iter.Seq2[fleet.Pulse, error] {
	return func(yield func(fleet.Pulse, error) bool) {
		var whole fleet.Pulse
		for part, err := range watch[fleet.Pulse](ctx, c, "/v1/pulse", "") {
			if err != nil {
				whole = fleet.Pulse{} // the rest of it will never come
			}
			whole = fleet.Pulse{
				First: whole.First || part.First,
				Gone:  append(whole.Gone, part.Gone...), Bots: append(whole.Bots, part.Bots...), Beats: append(whole.Beats, part.Beats...),
			}
			if part.More {
				continue
			} else if !yield(whole, err) {
				return
			}
			whole = fleet.Pulse{}
		}
	}
}

// watch follows a route's Server-Sent Events, each of which is a T, from after the one with an ID if that is given.
func watch[T any](ctx context.Context, c *Client, path, after string) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		var pace pacer
		var none T
		for after := after; ; {
			stopped, err := watchOnce(ctx, c, path, &after, func(event T) bool {
				pace.reset()
				return yield(event, nil)
			})
			if stopped || ctx.Err() != nil || !yield(none, err) || !identity.Retryable(err) || !pace.wait(ctx) {
				return
			}
		}
	}
}

func watchOnce[T any](ctx context.Context, c *Client, path string, after *string, yield func(T) bool) (stopped bool, err error) {
	request, err := newRequest(ctx, http.MethodGet, path, nil)
	if err != nil {
		return false, err
	}
	request.Header.Set("Accept", eventstream.MediaType)
	request.Header.Set("Last-Event-ID", *after)
	body, err := c.do(request)
	if err != nil {
		return false, err
	}
	defer body.Close()
	// An open call keeps the session pinging, which is what notices a relay that has gone.
	if call, err := c.newCall(ctx); err == nil {
		defer call.leave(false)
	}
	for message, err := range sse.Read(body, &sse.ReadConfig{MaxEventSize: wire.MaxRelayFrame}) {
		var event T
		if err == nil && message.Data != "" {
			err = json.Unmarshal([]byte(message.Data), &event)
		}
		if err != nil {
			return false, c.explain(ctx, err)
		}
		if message.LastEventID != "" {
			*after = message.LastEventID
		}
		if message.Data != "" && !yield(event) {
			return true, nil
		}
	}
	return false, c.explain(ctx, io.ErrUnexpectedEOF)
}
