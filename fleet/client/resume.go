package client

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/await"
	"github.com/edgectl/edgectl/internal/identity"
	"github.com/edgectl/edgectl/internal/resumable"
	"github.com/edgectl/edgectl/internal/transport"
	"github.com/edgectl/edgectl/internal/wire"
)

// quietPulses is how many of a bot's pulses may fail to come before the caller is told.
const quietPulses = 3

// ErrQuiet is given to an OnLink while a link has not broken, but has brought nothing for some seconds.
var ErrQuiet = errors.New("the link has gone quiet")

// lasting is a request to a bot that is made again after each break, for as long as the bot would wait for that.
type lasting struct {
	client *Client
	// path returns the route. isResumed is true once the bot has answered on any request.
	path func(isResumed bool) string
	bulk bool
	// failsAtFirst gives up at once if the bot has never answered.
	failsAtFirst bool
	// onLink, which may be nil, is told the cause when the link goes, and nil when it is back.
	onLink func(error)

	isResumed, isDown bool
	pace              pacer
}

// run calls use with one request after another, until it returns an error that another would not mend. use calls up when the bot answers.
func (l *lasting) run(ctx context.Context, use func(stream transport.Stream, up func()) error) error {
	for {
		stream, release, err := l.client.openWatched(ctx, l.path(l.isResumed), l.bulk)
		if err == nil {
			err = use(stream, l.up)
			release()
		}
		if err == nil || ctx.Err() != nil {
			return ctx.Err()
		}
		err = l.client.explain(ctx, err)
		if !identity.Retryable(err) || l.failsAtFirst && !l.isResumed {
			return err
		}
		if !l.pace.since.IsZero() && time.Since(l.pace.since) > fleet.Linger {
			return fmt.Errorf("gave up after %s: %w", fleet.FormatDuration(fleet.Linger), err)
		}
		// The first attempt is made at once, and often finds that nothing is amiss, or a reason that is final.
		if !l.pace.since.IsZero() {
			l.report(err)
		}
		if !l.pace.wait(ctx) {
			return ctx.Err()
		}
	}
}

func (l *lasting) up() {
	l.isResumed = true
	l.pace.reset()
	l.report(nil)
}

func (l *lasting) report(cause error) {
	if isDown := cause != nil; isDown != l.isDown && l.onLink != nil {
		l.isDown = isDown
		l.onLink(cause)
	}
}

// carry keeps a stream's end joined to the bot's until it is closed, and closes it if that cannot be done.
// began is called when the bot first answers. With pulses, a link that goes quiet is reported too.
func (l *lasting) carry(end *resumable.End, pulses bool, began func()) {
	// The last pipe outlives the stream for long enough to tell the bot of that.
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	var carrying atomic.Bool
	defer context.AfterFunc(end.Life(), func() {
		if !carrying.Load() {
			cancel()
		}
	})()
	holder := rand.Text()
	end.Close(l.run(ctx, func(stream transport.Stream, up func()) error {
		carrying.Store(true)
		pipe := resumable.NewPipe(stream)
		stopWatching := func() {}
		err := end.Call(pipe, wire.Resume{Holder: holder, TakeOver: !l.isResumed, Pulse: pulses}, func() {
			if !l.isResumed {
				began()
			}
			up()
			if pulses {
				stopWatching = l.watch(pipe)
			}
		})
		stopWatching()
		carrying.Store(false)
		if end.Life().Err() != nil {
			return nil
		}
		return err
	}))
}

// watch reports a pipe that has gone quiet, and its return, until stop is called.
func (l *lasting) watch(pipe *resumable.Pipe) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var watching sync.WaitGroup
	watching.Go(func() {
		for quiet := 0; await.Sleep(ctx, resumable.Pulse) == nil; {
			quiet++
			if pipe.Heard() {
				quiet = 0
				l.report(nil)
			} else if quiet >= quietPulses {
				l.report(ErrQuiet)
			}
		}
	})
	return func() {
		cancel()
		watching.Wait()
	}
}
