// Package console owns the operator's end of a console, for the CLI and the TUI: the terminal's
// modes, the escape key, what leaving does to the program on the bot, and the playing of recordings.
package console

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"sync/atomic"
	"time"

	"github.com/edgectl/edgectl/cmd/internal/screen"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
)

const (
	// endWait is how long one who leaves waits for the relay to confirm the console's end, and endWaitWhileDown
	// how long if the link is known to be down.
	endWait          = 4 * time.Second
	endWaitWhileDown = time.Second
	// detachWait is how long one who detaches waits for their last keys to be sent, and then for the link to close.
	detachWait = 500 * time.Millisecond
)

// Operator is who opens a console, and where they sit.
type Operator struct {
	Client *client.Client
	Screen *screen.Screen
	Escape Escape
}

// Outcome is how an operator's time at a console came to its end.
type Outcome struct {
	// Exited is true if the program exited, with ExitCode. Otherwise the operator left.
	Exited   bool
	ExitCode int
	// Farewell tells one who left what becomes of the console. It may come with an error.
	Farewell string
}

// Open starts a console, and stays attached as Attach does. Without withTerminal it is a plain pipe.
func (o Operator) Open(ctx context.Context, bot string, request fleet.ConsoleRequest, withTerminal bool) (Outcome, error) {
	size := sizeOf(o.Screen)
	if withTerminal {
		request.Terminal = &fleet.Terminal{TerminalSize: size, Term: setting("TERM"), ColorTerm: setting("COLORTERM"), Lang: setting("LANG")}
	}
	stopProgress := o.Screen.Progress(func() string { return "Waiting for " + bot })
	started, err := o.Client.StartConsole(ctx, bot, request)
	stopProgress()
	if err != nil {
		return Outcome{}, err
	}
	s := &session{Operator: o, console: started, startSize: size}
	return s.run(ctx)
}

// setting leaves out a value that is too long for the relay to take.
func setting(variable string) string {
	const longest = 64
	if value := os.Getenv(variable); len(value) <= longest {
		return value
	}
	return ""
}

// Attach joins the screen to a console, in the mode that it was started in, until its program exits or the operator leaves.
// The end of ctx ends the console, and a lost terminal detaches. The terminal is as it was when Attach returns.
func (o Operator) Attach(ctx context.Context, id string) (Outcome, error) {
	found, err := o.Client.Console(ctx, id)
	if err != nil {
		return Outcome{}, err
	}
	s := &session{Operator: o, console: found, isReturn: true}
	return s.run(ctx)
}

// departure is a way for the operator to leave.
type departure int

const (
	stay departure = iota
	endConsole
	detach
)

// session is one attachment to a console.
type session struct {
	Operator
	console *fleet.Console
	// isReturn is set if the console was started earlier. Otherwise it was started with startSize.
	isReturn  bool
	startSize fleet.TerminalSize

	// departures has room for one, and the first counts.
	departures chan departure
	isDown     atomic.Bool
	// typed is nil unless a keyboard is read in raw mode.
	typed *keyQueue
	// over is closed when the attachment has ended, with exitCode and failure.
	over     chan struct{}
	exitCode int
	failure  error
}

func (s *session) depart(how departure) { offer(s.departures, how) }

// offer sends value unless the channel is full.
func offer[T any](to chan<- T, value T) {
	select {
	case to <- value:
	default:
	}
}

func (s *session) run(ctx context.Context) (Outcome, error) {
	s.departures, s.over = make(chan departure, 1), make(chan struct{})
	signals := watchSignals()
	defer signals.stop()
	// The attachment outlives ctx, for long enough to learn that the console has ended.
	attached, disconnect := context.WithCancel(context.WithoutCancel(ctx))
	defer disconnect()

	join := s.joinPipes
	if s.console.Terminal {
		join = s.joinTerminal
	}
	attachment, release, err := join(attached)
	if err != nil {
		return s.end(attached), err
	}
	defer release()
	go func() {
		defer close(s.over)
		s.exitCode, s.failure = s.Client.AttachConsole(attached, s.console.ID, attachment)
	}()

	how := endConsole
	select {
	case <-s.over:
		if how = s.departureAfter(s.failure); how == stay {
			return Outcome{Exited: s.failure == nil, ExitCode: s.exitCode}, s.failure
		}
		err = s.failure
	case how = <-s.departures:
	case <-signals.hangUp:
		how = detach
	case <-signals.quit:
		err = context.Canceled
	case <-ctx.Done():
		err = ctx.Err()
		if signals.sawHangUp() {
			how = detach
		}
	}
	if how == detach {
		return s.detach(disconnect), err
	}
	release()
	return s.end(attached), err
}

// departureAfter says what a failure of the operator's own input or output does to the console.
func (s *session) departureAfter(failure error) departure {
	file, isLocal := errors.AsType[*os.PathError](failure)
	if !isLocal {
		return stay
	}
	_, isKeyboard := s.Screen.In()
	hasLostDisplay := s.Screen.Out.Terminal() && s.Screen.Out.Failure() != nil
	if hasLostDisplay || isKeyboard && file.Op == "read" {
		return detach
	}
	return endConsole
}

// joinPipes leaves the terminal, if there is one, as it is.
func (s *session) joinPipes(context.Context) (_ client.Attachment, release func(), _ error) {
	in, _ := s.Screen.In()
	out, errs := newPipeOutput(s.Screen.Out), newPipeOutput(s.Screen.Err)
	notice := func(text string) { s.Screen.Notef("edgectl: %s", text) }
	attachment := client.Attachment{In: in, Out: out, Err: errs, OnNotice: notice, OnLink: func(cause error) { notice(s.noteLink(cause)) }}
	return attachment, func() { out.close(); errs.close() }, nil
}

// noteLink remembers whether the link is down, and returns what to tell the operator.
func (s *session) noteLink(cause error) string {
	s.isDown.Store(cause != nil)
	if cause == nil {
		return "reconnected to " + s.console.Bot
	}
	return "reconnecting: " + fleet.AsProblem(cause).Detail
}

func (s *session) detach(disconnect func()) Outcome {
	if s.typed != nil {
		s.typed.awaitSent(detachWait)
	}
	disconnect()
	select {
	case <-s.over:
	case <-time.After(detachWait):
	}
	again := "edgectl consoles attach " + s.console.ID
	if name := s.Client.Context(); name != "" && name != "default" {
		again += " --context " + name
	}
	return Outcome{Farewell: fmt.Sprintf("Detached. To go back within %s: %s", lingerInWords(), again)}
}

func lingerInWords() string { return fmt.Sprintf("%.0f minutes", fleet.Linger.Minutes()) }

// end has the relay end the console. The relay's answer waits for the program to die, so the attachment often hears of it first.
func (s *session) end(ctx context.Context) Outcome {
	wait := endWait
	if s.isDown.Load() {
		wait = endWaitWhileDown
	}
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	answer := make(chan error, 1)
	go func() {
		_, err := s.Client.EndConsole(ctx, s.console.ID)
		answer <- err
	}()
	ended := Outcome{Farewell: "The console was ended."}
	for over := s.over; ; over = nil {
		var err error
		select {
		case <-over:
			if s.failure == nil || fleet.AsProblem(s.failure).Status == http.StatusGone {
				return ended
			}
			continue
		case err = <-answer:
		case <-ctx.Done():
			err = ctx.Err()
		}
		if err == nil {
			return ended
		}
		return Outcome{Farewell: fmt.Sprintf("The relay has not confirmed the end of the console %s. With nobody attached, it ends by itself in %s.",
			s.console.ID, lingerInWords())}
	}
}

// sizeOf returns the usual size if the screen has none.
func sizeOf(s *screen.Screen) fleet.TerminalSize {
	columns, rows := s.Size()
	return fleet.TerminalSize{Columns: uint16(cmp.Or(columns, 80)), Rows: uint16(cmp.Or(rows, 24))}
}
