package consoles

import (
	"context"
	"io"
	"net/http"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/resumable"
	"github.com/edgectl/edgectl/internal/wire"
	"github.com/edgectl/edgectl/relay/internal/gateway"
	"github.com/edgectl/edgectl/relay/internal/hub"
)

// serveAttach joins a console to its own user.
func (s *Service) serveAttach(w http.ResponseWriter, request *http.Request) error {
	caller := gateway.CallerOf(request.Context())
	c, r, err := s.find(caller, request.PathValue("id"))
	if err != nil {
		return err
	}
	if !s.isOwn(caller, &r) {
		return fleet.Denied("the console %s is %s's, and nobody else can attach to it", r.ID, r.By)
	}
	// One whose program has exited may be attached to still, for the last of its output.
	if r.Reason != "" {
		return r.over()
	}
	operator, release, err := gateway.Duplex(w, request)
	if err != nil {
		return err
	}
	defer release()
	defer operator.Close()
	if err := c.attach(request.Context(), operator); err != nil {
		_ = wire.Write(operator, &wire.Problem{Problem: *fleet.AsProblem(err)}) // one who misses it asks again
	}
	return nil
}

// errInterrupted has the caller ask again, and so learn whether the console is still theirs.
var errInterrupted = fleet.Problemf(http.StatusServiceUnavailable, "the attaching was interrupted")

// attach carries the console on an operator's request until either pipe breaks. An error means that it never began to.
func (c *console) attach(ctx context.Context, operator io.ReadWriteCloser) error {
	frames := wire.NewReader(operator, wire.SessionKinds, resumable.MaxFrame)
	greeting, err := resumable.ReadGreeting(frames)
	if err != nil {
		return errInterrupted
	}
	if err := c.claim(greeting); err != nil {
		return err
	}
	ctx, release, err := c.takeTurn(ctx, true)
	if err != nil {
		return errInterrupted
	}
	defer release()
	r := c.snapshot()
	if r.Reason != "" {
		return r.over()
	}
	bot, done, err := c.openPipe(ctx, wire.Session{Attended: true})
	switch {
	case err != nil && ctx.Err() != nil:
		return errInterrupted
	case err != nil && r.Settled && greeting.TakeOver:
		return r.over() // its recording has all, so it is not worth a wait for the bot
	case err != nil:
		return err
	}
	defer done()
	recorder := newRecorder(c, bot, true)
	defer recorder.close()
	if recorder.greet(greeting) != nil {
		return errInterrupted
	}
	defer context.AfterFunc(ctx, func() { _ = operator.Close() })()
	hub.CopyBothWays(attachment{recorder, frames}, operator, bot)
	return nil
}

// claim refuses a process that another of its user's has taken the console from. The bot would too, but by then the
// first would have ended the turn of the second, and the nearer to the relay would always win.
func (c *console) claim(greeting *wire.Resume) error {
	holder := fleet.Clip(greeting.Holder, maxID)
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case holder == c.holder && holder != "": // a return after a break is no news
	case greeting.TakeOver:
		if c.hasBeenAttached {
			c.service.Events.Note(c.row.event(fleet.EventConsoleAttached, c.row.By, ""))
		}
		c.holder = holder
		c.hasBeenAttached = true
	case c.holder != "":
		return fleet.Conflict("the console has been attached to from elsewhere")
	}
	return nil
}

// attachment is the hub.Joint of an operator whose greeting has been read from frames.
type attachment struct {
	*recorder
	frames *wire.Reader
}

// ToBot implements hub.Joint. It keeps nothing of what the operator types.
func (a attachment) ToBot(io.Writer, io.Reader) error {
	a.frames.Reuse = true
	var encoded []byte
	for {
		frame, err := a.frames.Next()
		if err != nil {
			return err
		}
		switch f := frame.(type) {
		case *wire.Used:
			err = a.tell(f.Offset)
		case *wire.Piece: // nothing else, since a Problem would have the bot drop output that is not yet recorded
			encoded = wire.Append(encoded[:0], f)
			err = a.writeToBot(encoded)
		}
		if err != nil {
			return err
		}
	}
}
