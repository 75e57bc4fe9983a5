package crowd

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/await"
	"github.com/edgectl/edgectl/internal/identity"
	"github.com/edgectl/edgectl/internal/transport"
	"github.com/edgectl/edgectl/internal/wire"
)

// bot is what a real bot keeps across its links.
type bot struct {
	crowd         *Crowd
	name, session string
	profile       *identity.Profile
	dialer        *transport.Dialer
	climb         transport.Pace

	// journalSeq and kept stand for the journal.
	journalSeq uint64
	kept       map[fleet.RunID]*wire.Result

	mu     sync.Mutex
	report wire.Report
}

// keep enrols, links, and links again, as a real bot does.
func (b *bot) keep(ctx context.Context) error {
	redial := transport.RedialPace()
	b.climb = transport.ClimbPace()
	var conn *transport.Conn
	for ctx.Err() == nil {
		var err error
		if conn == nil {
			conn, err = b.dial(ctx, func() (*transport.Conn, error) { return b.connect(ctx) })
		}
		if err == nil {
			began := time.Now()
			conn, err = (&link{bot: b, conn: conn}).serve(ctx)
			redial.Lasted(time.Since(began))
		}
		if refusal := identity.Refusal(err); refusal != nil && refusal.Final() {
			return fmt.Errorf("%s was refused: %w", b.name, refusal)
		}
		if conn == nil {
			_ = await.Sleep(ctx, redial.After(err))
		}
	}
	return ctx.Err()
}

// dial calls connect when it is this bot's turn, and counts a failure.
func (b *bot) dial(ctx context.Context, connect func() (*transport.Conn, error)) (*transport.Conn, error) {
	b.crowd.dialing <- struct{}{}
	defer func() { <-b.crowd.dialing }()
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	conn, err := connect()
	if _, busy := errors.AsType[*transport.BusyError](err); busy {
		b.crowd.busy.Add(1)
	} else if err != nil {
		b.crowd.failed.Add(1)
	}
	return conn, err
}

// connect enrols the bot if need be. Unlike a real bot, it then links on the same connection.
func (b *bot) connect(ctx context.Context) (conn *transport.Conn, err error) {
	c := b.crowd
	if b.profile == nil {
		b.profile = &identity.Profile{Key: identity.NewKey(), Relay: c.token.Relay, CA: c.token.CA, Route: identity.Route{Transport: c.Transport}}
		if b.dialer, err = b.profile.Dialer("edgectl-bot (" + b.name + ")"); err != nil {
			return nil, fleet.Invalid("%v", err)
		}
		b.dialer.Patient, b.dialer.Socket = true, c.socket
	}
	conn, err = b.profile.Dial(ctx, b.dialer)
	if err != nil || b.profile.Name != "" {
		return conn, err
	}
	enrolled, err := post[wire.Enrolled](ctx, conn, wire.EnrollPath, wire.Enrollment{Secret: c.token.Secret[:], Name: b.name})
	if err != nil {
		_ = conn.Close()
		return nil, err
	}
	b.profile.Name = enrolled.Name
	return conn, nil
}

// better returns a connection on a better transport than kind, or nil once ctx ends or there can be none.
func (b *bot) better(ctx context.Context, kind transport.Kind) (conn *transport.Conn) {
	for err := error(nil); conn == nil && !errors.Is(err, transport.ErrBest) && await.Sleep(ctx, b.climb.After(err)) == nil; {
		conn, err = b.dial(ctx, func() (*transport.Conn, error) { return b.dialer.Better(ctx, b.profile.Relay, kind) })
	}
	return conn
}
