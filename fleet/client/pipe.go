package client

import (
	"context"
	"errors"
	"net/http"
	"net/url"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/transport"
	"github.com/edgectl/edgectl/internal/wire"
)

// pipe opens one of a bot's file services, and sends its first frame.
func (c *Client) pipe(ctx context.Context, bot, service, path string, first wire.Frame) (transport.Stream, func(), error) {
	return c.pipeWith(ctx, bot, service, url.Values{"path": {path}}, first)
}

// pipeWith is pipe for a route that takes more than a path.
func (c *Client) pipeWith(ctx context.Context, bot, service string, query url.Values, first wire.Frame) (transport.Stream, func(), error) {
	stream, release, err := c.openWatched(ctx, named("/v1/bots", bot)+"/"+service+"?"+query.Encode(), true)
	if err != nil {
		return nil, nil, err
	}
	_ = wire.Write(stream, first) // the next read says what went wrong
	return stream, release, nil
}

// openWatched is open for a request that must break if the relay goes without a word.
func (c *Client) openWatched(ctx context.Context, path string, bulk bool) (transport.Stream, func(), error) {
	// An open call keeps the session pinging, which is what notices a relay that has gone.
	call, err := c.newCall(ctx)
	if err != nil {
		return nil, nil, err
	}
	stream, release, err := c.open(ctx, path, bulk)
	if err != nil {
		call.leave(false)
		return nil, nil, err
	}
	return stream, func() { release(); call.leave(false) }, nil
}

// deniedError is the relay's refusal of this identity, as against one bot's of a path.
type deniedError struct{ error }

func (e deniedError) Unwrap() error { return e.error }

// explainPipe is explain for the failure of a read from a pipe.
func (c *Client) explainPipe(ctx context.Context, err error) error {
	if status, ok := errors.AsType[*transport.StatusError](err); ok && status.Code == http.StatusForbidden {
		return deniedError{c.explain(ctx, err)}
	}
	return c.explain(ctx, err)
}

// shutOut reports whether err would be the same for every bot.
func shutOut(err error) bool {
	_, denied := errors.AsType[deniedError](err)
	return denied || fleet.AsProblem(err).Status == http.StatusUnauthorized || errors.Is(err, ErrClosed)
}
