package client

import (
	"context"
	"crypto/rand"
	"io"
	"net/http"
	"net/url"
	"sync"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/resumable"
	"github.com/edgectl/edgectl/internal/transport"
	"github.com/edgectl/edgectl/internal/wire"
)

// connectWait is how long a new connection waits for its bot. It outlasts a restart of the relay, yet a request
// whose sender has given up, which looks like any half-close, is not delivered minutes later.
const connectWait = 30 * time.Second

// Forward carries connections to one address that a bot's owner has listed.
type Forward struct {
	client       *Client
	bot, address string
	life         context.Context
	end          context.CancelCauseFunc
	permitted    sync.WaitGroup
	connectWait  time.Duration
}

// ErrHungUp is in the error of a Carry whose own connection was broken off.
var ErrHungUp = resumable.ErrHungUp

// HalfCloser is a connection whose directions end apart, as a *net.TCPConn's do.
type HalfCloser interface {
	io.ReadWriteCloser
	CloseWrite() error
}

// OpenForward returns once the bot has said that it allows the address. The forward lasts until ctx ends, it is closed, or it is no longer allowed.
// onLink, which may be nil, is told the cause when the link to the bot goes, and nil when it is back.
func (c *Client) OpenForward(ctx context.Context, bot, address string, onLink func(error)) (*Forward, error) {
	f := &Forward{client: c, bot: bot, address: address, connectWait: connectWait}
	f.life, f.end = context.WithCancelCause(ctx)
	allowed := make(chan struct{})
	link := &lasting{client: c, onLink: onLink, failsAtFirst: true, path: func(isResumed bool) string { return f.path(wire.PermitService, "", isResumed) }}
	f.permitted.Go(func() {
		allow := sync.OnceFunc(func() { close(allowed) })
		f.end(link.run(f.life, func(stream transport.Stream, up func()) error {
			return readPermit(stream, func() {
				up()
				allow()
			})
		}))
	})
	select {
	case <-allowed:
		return f, nil
	case <-f.life.Done():
		f.Close()
		return nil, context.Cause(f.life)
	}
}

// readPermit calls allowed for each Ping, until the pipe breaks or the bot refuses.
func readPermit(stream io.Reader, allowed func()) error {
	frames := wire.NewReader(stream, wire.SessionKinds, resumable.MaxFrame)
	for {
		frame, err := frames.Next()
		if err != nil {
			return err
		}
		if refusal, ok := frame.(*wire.Problem); ok {
			return &refusal.Problem
		}
		allowed()
	}
}

func (f *Forward) path(service, id string, isResumed bool) string {
	query := url.Values{"to": {f.address}}
	if id != "" {
		query.Set("id", id)
	}
	if isResumed {
		query.Set("resume", "true")
	}
	return named("/v1/bots", f.bot) + "/" + service + "?" + query.Encode()
}

// Life ends with the forward. Its cause says why.
func (f *Forward) Life() context.Context { return f.life }

// Close ends the forward, and each Carry that is under way.
func (f *Forward) Close() {
	f.end(context.Canceled)
	f.permitted.Wait()
}

// Carry joins conn to a new connection from the bot to the address, until both directions have ended, and closes conn.
// It outlasts a lost link and a restart of the relay, with no byte lost or repeated. If it fails, a *net.TCPConn is reset.
func (f *Forward) Carry(conn HalfCloser) error {
	end := resumable.New()
	defer context.AfterFunc(f.life, func() {
		// Only a Problem is told to the bot, which then need not wait for a return.
		end.Close(fleet.Problemf(http.StatusGone, "the forward was closed"))
	})()
	id := rand.Text()
	link := &lasting{client: f.client, bulk: true, path: func(isResumed bool) string { return f.path(wire.ForwardService, id, isResumed) }}
	began := make(chan struct{})
	var carrying sync.WaitGroup
	defer carrying.Wait()
	carrying.Go(func() { link.carry(end, false, func() { close(began) }) })
	// Nothing is sent before the bot answers. So if that answer is lost, to ask it to connect again repeats no byte.
	select {
	case <-began:
	case <-end.Life().Done():
	case <-time.After(f.connectWait):
		end.Close(fleet.Problemf(http.StatusGatewayTimeout, "%s could not be reached for %s, so a new connection was reset", f.bot, fleet.FormatDuration(f.connectWait)))
	}
	err := end.Join(conn)
	if err != nil && f.life.Err() != nil {
		return context.Cause(f.life)
	}
	return err
}
