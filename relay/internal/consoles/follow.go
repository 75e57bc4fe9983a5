package consoles

import (
	"context"
	"errors"
	"io"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/wire"
	"github.com/edgectl/edgectl/relay/internal/registry"
)

const (
	// comebackTime is how long an operator has to attach before the relay records in their place.
	comebackTime = time.Second
	// giveUpAfter is how long a bot can be out of reach and still have a console.
	giveUpAfter = fleet.Linger + time.Minute
)

// follow stands in whenever nobody is attached, until the console is settled. So all of the output
// is recorded, the list learns of the end, and a bot that comes back hears that it must end the console.
func (c *console) follow() {
	s := c.service
	select {
	case <-s.Store.Resumed():
	case <-s.life.Done():
		return
	}
	// Absence is counted in pauses, so that the time of an operator's turn is none of it.
	var absent time.Duration
	for c.pause() {
		ctx, release, err := c.takeTurn(s.life, false)
		if err != nil {
			return
		}
		err = c.standIn(ctx)
		release()
		absent += comebackTime
		if c.reached.Swap(false) {
			absent = 0
		}
		problem, _ := errors.AsType[*fleet.Problem](err)
		switch {
		case problem != nil && problem.Final():
			_ = c.abandon(problem.Detail) // a failed write stops the relay
		case absent > giveUpAfter:
			_ = c.abandon("the bot was out of reach for " + fleet.FormatDuration(fleet.Linger))
		}
	}
}

// pause waits for comebackTime, or until the console is ended. It returns false if there is no more to follow.
func (c *console) pause() bool {
	ctx, cancel := context.WithTimeout(c.service.life, comebackTime)
	defer cancel()
	for {
		changed := c.changed.Next()
		r := c.snapshot()
		if r.Settled || ctx.Err() != nil {
			return !r.Settled && c.service.life.Err() == nil
		}
		if r.Ended != nil && !c.endTold.Swap(true) {
			return true
		}
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
}

// standIn records the console until its pipe breaks or its turn ends.
func (c *console) standIn(ctx context.Context) error {
	r := c.snapshot()
	if r.Settled {
		return nil
	}
	if r.Ended != nil {
		c.endTold.Store(true)
	}
	bot, done, err := c.openPipe(ctx, wire.Session{End: r.Reason})
	if err != nil {
		return err
	}
	defer done()
	recorder := newRecorder(c, bot, false)
	defer recorder.close()
	if err := recorder.greet(&wire.Resume{Received: r.Recorded}); err != nil {
		return err
	}
	return recorder.FromBot(io.Discard, bot)
}

// openPipe opens a pipe to the console's bot, which is closed when ctx ends.
func (c *console) openPipe(ctx context.Context, params wire.Session) (pipe io.ReadWriteCloser, done func(), err error) {
	r := c.snapshot()
	params.ID = r.ID
	return c.service.openPipe(ctx, c.service.Registry.Bot(r.Bot), wire.Pipe{Service: wire.ConsoleService, Params: wire.Marshal(&params), By: r.By})
}

func (s *Service) openPipe(ctx context.Context, bot *registry.Bot, ask wire.Pipe) (pipe io.ReadWriteCloser, done func(), err error) {
	if err := checkTrusted(bot); err != nil {
		return nil, nil, err
	}
	pipe, closePipe, err := s.Hub.Open(ctx, bot, ask)
	if err != nil {
		return nil, nil, err
	}
	stop := context.AfterFunc(ctx, func() { _ = pipe.Close() })
	return pipe, func() {
		stop()
		closePipe()
	}, nil
}

// checkTrusted refuses a bot, which may be nil, that an operator's keys and passwords must not reach.
func checkTrusted(bot *registry.Bot) error {
	switch {
	case bot == nil:
		return fleet.Conflict("the bot has been removed")
	case bot.State().Gone():
		return fleet.Conflict("%s has been revoked", bot.Name)
	case bot.State().Clone:
		return fleet.Conflict("%s", registry.CloneWarning(bot.Name))
	}
	return nil
}
