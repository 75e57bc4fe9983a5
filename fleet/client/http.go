package client

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/await"
	"github.com/edgectl/edgectl/internal/identity"
	"github.com/edgectl/edgectl/internal/transport"
)

func newRequest(ctx context.Context, method, path string, body io.Reader) (*http.Request, error) {
	return http.NewRequestWithContext(ctx, method, transport.Origin+path, body)
}

// do returns the body of a successful answer.
func (c *Client) do(request *http.Request) (io.ReadCloser, error) {
	return c.doBulk(request, 0)
}

// doBulk is do for a request that carries about size bytes, or transport.AnySize.
func (c *Client) doBulk(request *http.Request, size int64) (io.ReadCloser, error) {
	ctx := request.Context()
	for {
		conn, fresh, err := c.connect(ctx)
		if err != nil {
			return nil, err
		}
		if !fresh && request.Method != http.MethodGet {
			// A change cannot be repeated, so it is never what finds out that an idle connection has died.
			if _, err := get[fleet.Whoami](ctx, c, "/v1/whoami"); err != nil {
				return nil, err
			}
			if conn, _, err = c.connect(ctx); err != nil {
				return nil, err
			}
		}
		response, err := conn.Bulk(size).RoundTrip(request) // the caller closes it
		if err == nil && response.StatusCode >= http.StatusMultipleChoices {
			body, _ := io.ReadAll(io.LimitReader(response.Body, 32<<20))
			_ = response.Body.Close()
			return nil, identity.ProblemIn(response.StatusCode, body)
		} else if err == nil {
			return response.Body, nil
		}
		if ctx.Err() == nil && !errors.Is(err, transport.ErrDetourBroke) {
			c.drop(conn)
		}
		if fresh || ctx.Err() != nil || request.Method != http.MethodGet {
			return nil, c.explain(ctx, err)
		}
	}
}

func answer[Out any](ctx context.Context, c *Client, method, path string, body io.Reader) (out Out, err error) {
	request, err := newRequest(ctx, method, path, body)
	if err != nil {
		return out, err
	}
	if body != nil {
		request.Header.Set("Content-Type", "application/json")
	}
	response, err := c.do(request)
	if err != nil {
		return out, err
	}
	defer response.Close()
	if err := json.NewDecoder(response).Decode(&out); err != nil {
		return out, c.explain(ctx, err)
	}
	return out, nil
}

func get[Out any](ctx context.Context, c *Client, path string) (Out, error) {
	return answer[Out](ctx, c, http.MethodGet, path, nil)
}

func post[Out, In any](ctx context.Context, c *Client, path string, in In) (out Out, err error) {
	body, err := json.Marshal(in)
	if err != nil {
		return out, err
	}
	return answer[Out](ctx, c, http.MethodPost, path, bytes.NewReader(body))
}

// open starts a full-duplex request, which is closed when ctx ends.
func (c *Client) open(ctx context.Context, path string, bulk bool) (stream transport.Stream, release func(), err error) {
	conn, _, err := c.connect(ctx)
	if err != nil {
		return nil, nil, err
	}
	open := conn.Open
	if bulk {
		open = conn.Bulk(transport.AnySize).Open
	}
	if stream, err = open(ctx, path); err != nil {
		return nil, nil, c.explain(ctx, err)
	}
	stop := context.AfterFunc(ctx, func() { _ = stream.Close() })
	return stream, func() { stop(); _ = stream.Close() }, nil
}

// pacer spaces the attempts to get back to a relay.
type pacer struct {
	delays await.Backoff
	since  time.Time // the first failure in a row
}

// wait returns false if ctx ends first. The first attempt is made at once.
func (p *pacer) wait(ctx context.Context) bool {
	if p.since.IsZero() {
		p.since = time.Now()
		p.delays = await.Backoff{First: 50 * time.Millisecond, Longest: 2 * time.Second, Growth: 1.5, Jitter: 0.5}
		return ctx.Err() == nil
	}
	return p.delays.Sleep(ctx) == nil
}

func (p *pacer) reset() { p.since = time.Time{} }

// patience is how long a call that is under way waits for a relay that has gone.
const patience = 2 * time.Minute

// again waits and returns true if err is worth another attempt.
func (p *pacer) again(ctx context.Context, err error) bool {
	return identity.Retryable(err) && (p.since.IsZero() || time.Since(p.since) < patience) && p.wait(ctx)
}
