package client

import (
	"context"
	"io"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/wire"
)

// Request is an action to send to the bots of a target.
type Request struct {
	Target string
	Action string
	Args   fleet.Args
	fleet.SendOptions
	Observer
}

// Observer hears of a run as it goes. Every field is optional. The functions
// are called on the goroutine that waits for the run.
type Observer struct {
	// OnStart is given the run once the relay has accepted it, with an entry for each bot.
	OnStart func(*fleet.Run)
	// OnRunning is given the name of a bot that was queued when the run was accepted, once it starts.
	// A bot that starts and ends while the connection is broken is told of by OnResult alone.
	OnRunning func(bot string)
	// OnResult is given each bot's result, once.
	OnResult func(*fleet.Result)
	// Stdout and Stderr get the whole output of a run on one bot, as it is made.
	// They are not used for a run on several. If a write fails, the run is cancelled.
	Stdout, Stderr io.Writer
}

// Send runs an action and waits until every bot has a result. A result that is
// not OK is no error: see Run.OK.
//
// Send outlasts a broken connection or a restart of the relay, and nothing runs
// twice for it. If ctx ends, Send cancels the run, waits up to ten seconds for the
// bots to confirm, and returns ctx's error. With any error, the run is returned
// as far as it is known if the relay accepted it.
func (c *Client) Send(ctx context.Context, r Request) (*fleet.Run, error) {
	send, err := c.sendFrame(&r)
	if err != nil {
		return nil, err
	}
	return (&tracker{client: c, send: send, id: send.ID, observer: r.Observer}).follow(ctx)
}

// Start is Send without the wait: it returns once the run is on the relay's disk.
func (c *Client) Start(ctx context.Context, r Request) (*fleet.Run, error) {
	send, err := c.sendFrame(&r)
	if err != nil {
		return nil, err
	}
	send.Detach, send.Quiet, send.Live = true, false, false
	return (&tracker{client: c, send: send, id: send.ID}).follow(ctx)
}

// Retry sends a run again, as a new run, to the bots on which it did not succeed.
// Bots whose status is still open or unknown are left out. Of r, only the options
// and the observer are used; options left at zero are those of the first run.
func (c *Client) Retry(ctx context.Context, id fleet.RunID, r Request) (*fleet.Run, error) {
	send, err := c.sendFrame(&Request{SendOptions: r.SendOptions, Observer: r.Observer})
	if err != nil {
		return nil, err
	}
	send.Redo = id
	return (&tracker{client: c, send: send, id: send.ID, observer: r.Observer}).follow(ctx)
}

// StartRetry is Retry without the wait: it returns once the new run is on the relay's disk.
func (c *Client) StartRetry(ctx context.Context, id fleet.RunID, options fleet.SendOptions) (*fleet.Run, error) {
	send, err := c.sendFrame(&Request{SendOptions: options})
	if err != nil {
		return nil, err
	}
	send.Redo, send.Detach, send.Quiet = id, true, false
	return (&tracker{client: c, send: send, id: send.ID}).follow(ctx)
}

// Wait waits until every bot of a run has a result. If ctx ends, the run goes on.
func (c *Client) Wait(ctx context.Context, id fleet.RunID, observer Observer) (*fleet.Run, error) {
	return (&tracker{client: c, id: id, observer: observer}).follow(ctx)
}

func (c *Client) sendFrame(r *Request) (*wire.Send, error) {
	if size := r.Args.Size(); size > fleet.MaxArgs || len(r.Args) > fleet.MaxArgCount {
		return nil, r.Args.Valid()
	}
	if len(r.Target) > fleet.MaxTarget {
		_, err := fleet.ParseTarget(r.Target)
		return nil, err
	}
	live := r.Stdout != nil || r.Stderr != nil
	send := &wire.Send{
		ID: fleet.NewRunID(), Target: r.Target, Action: r.Action, Args: r.Args, SendOptions: r.SendOptions,
		Live: live, Quiet: !live && r.OnStart == nil, Starts: r.OnRunning != nil,
	}
	return send, nil
}

// cancelWait is how long a cancelled Send waits for the bots to confirm.
const cancelWait = 10 * time.Second
