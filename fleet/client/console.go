package client

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/resumable"
	"github.com/edgectl/edgectl/internal/transport"
	"github.com/edgectl/edgectl/internal/wire"
)

const consolesPath = "/v1/consoles"

// StartConsole starts a console on a bot. It waits there for AttachConsole, for as long as fleet.Linger.
func (c *Client) StartConsole(ctx context.Context, bot string, request fleet.ConsoleRequest) (*fleet.Console, error) {
	return post[*fleet.Console](ctx, c, named("/v1/bots", bot)+"/consoles", request)
}

// Consoles lists the consoles that are open, and the newest of those that have ended, oldest first.
func (c *Client) Consoles(ctx context.Context, filter fleet.Filter) ([]fleet.Console, error) {
	return get[[]fleet.Console](ctx, c, consolesPath+filterQuery(filter))
}

// Console returns one console.
func (c *Client) Console(ctx context.Context, id string) (*fleet.Console, error) {
	return get[*fleet.Console](ctx, c, named(consolesPath, id))
}

// EndConsole hangs up on a console: one's own or, for an admin, anyone's.
func (c *Client) EndConsole(ctx context.Context, id string) (*fleet.Console, error) {
	return answer[*fleet.Console](ctx, c, http.MethodPost, named(consolesPath, id)+"/end", nil)
}

// Recording returns a console's output as asciicast v2. The caller closes it.
func (c *Client) Recording(ctx context.Context, id string) (io.ReadCloser, error) {
	request, err := newRequest(ctx, http.MethodGet, named(consolesPath, id)+"/recording", nil)
	if err != nil {
		return nil, err
	}
	return c.do(request)
}

// Attachment is the caller's side of a console. Every field is optional.
type Attachment struct {
	// In is read until it ends, and a read may still be waiting when AttachConsole returns.
	In io.Reader
	// Out gets the exact bytes. Err gets the standard error of a console that has no terminal.
	Out, Err io.Writer
	// Sizes are the terminal's, as they change.
	Sizes <-chan fleet.TerminalSize
	// OnLink is told the cause when the link to the bot goes, and nil when it is back. It is called on another goroutine.
	OnLink func(error)
	// OnNotice is told what the bot has to say, as one printable line.
	OnNotice func(string)
}

// AttachConsole joins the caller to their own console, in place of any process that is attached, and returns the program's exit code.
// It outlasts a lost link and a restart of the relay, with no byte lost or repeated.
// A console that was ended by something else gives a Problem of status 410. The end of ctx leaves the console running.
func (c *Client) AttachConsole(ctx context.Context, id string, a Attachment) (exitCode int, err error) {
	end := resumable.New()
	defer context.AfterFunc(ctx, func() { end.Close(ctx.Err()) })()
	link := &lasting{client: c, onLink: a.OnLink, path: func(bool) string { return named(consolesPath, id) + "/attach" }}
	carried := make(chan struct{})
	go func() {
		defer close(carried)
		link.carry(end, true, func() {
			go sendInput(end, a.In)
			go sendSizes(end, a.Sizes)
		})
	}()
	err = end.Receive(func(piece *wire.Piece) error {
		exitCode = piece.ExitCode
		return a.show(piece)
	})
	end.Close(resumable.ErrFinished)
	<-carried
	if errors.Is(err, resumable.ErrFinished) {
		return exitCode, nil
	}
	return exitCode, err
}

func (a *Attachment) show(piece *wire.Piece) (err error) {
	switch piece.Type {
	case wire.PieceData:
		_, err = cmp.Or(a.Out, io.Discard).Write(piece.Data)
	case wire.PieceErrors:
		_, err = cmp.Or(a.Err, io.Discard).Write(piece.Data)
	case wire.PieceNotice:
		if a.OnNotice != nil {
			a.OnNotice(sentenceIn(piece))
		}
	case wire.PieceExit:
		if len(piece.Data) > 0 {
			return fleet.Problemf(http.StatusGone, "the console was ended: %s", sentenceIn(piece))
		}
		return resumable.ErrFinished
	}
	return err
}

func sentenceIn(piece *wire.Piece) string {
	return fleet.PrintableLine(fleet.Clip(string(piece.Data), fleet.MaxError))
}

// sendInput does not pass a failed read off as the input's end, or the program would take a part for the whole.
func sendInput(end *resumable.End, in io.Reader) {
	if in != nil {
		if err := transport.Pass(end.Writer(wire.PieceData), in); !errors.Is(err, io.EOF) {
			end.Close(err)
			return
		}
	}
	_ = end.Send(wire.Piece{Type: wire.PieceEndOfData}) // AttachConsole says why the stream has ended
}

func sendSizes(end *resumable.End, sizes <-chan fleet.TerminalSize) {
	for {
		select {
		case size, open := <-sizes:
			if !open || end.Send(wire.Piece{Type: wire.PieceResize, Size: size}) != nil {
				return
			}
		case <-end.Life().Done():
			return
		}
	}
}
