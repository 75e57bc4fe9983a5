package resumable

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/transport"
	"github.com/edgectl/edgectl/internal/wire"
)

// lastWordsTime is how long the rest of what a failed connection said has to reach the other end.
const lastWordsTime = 5 * time.Second

// ErrHungUp wraps a failure of the joined connection itself, as against one of the stream or of its other end.
var ErrHungUp = errors.New("the connection was broken off")

// Conn is a connection whose directions end apart. Close must unblock Write.
type Conn interface {
	io.ReadWriteCloser
	CloseWrite() error
}

// Join carries a connection over the stream until both directions have ended, and closes the two.
// If it fails, a TCP connection is reset, so that its peer cannot take a part for the whole.
func (e *End) Join(conn Conn) error {
	defer e.shareBudget()()
	sent, delivered := make(chan error, 1), make(chan error, 1)
	shared := keepingResets(conn)
	go func() { sent <- e.sendFrom(shared) }()
	go func() { delivered <- e.deliverTo(shared) }()

	// A stream can end before what it carried has been written out, and a writer that is stuck must not keep it.
	abandoned, abandon := context.WithCancelCause(context.Background())
	defer abandon(nil)
	defer context.AfterFunc(e.life, func() {
		time.AfterFunc(farewellTime, func() { abandon(context.Cause(e.life)) })
	})()

	var failure error
	for (sent != nil || delivered != nil) && failure == nil {
		select {
		case failure = <-sent:
			sent = nil
		case failure = <-delivered:
			delivered = nil
		case <-abandoned.Done():
			failure = context.Cause(abandoned)
		}
	}
	if failure != nil {
		failure = cmp.Or(context.Cause(e.life), fmt.Errorf("%w: %w", ErrHungUp, failure))
		e.fail(failure, sent)
		if tcp, ok := conn.(*net.TCPConn); ok {
			_ = tcp.SetLinger(0)
		}
		_ = conn.Close()
		return failure
	}
	_ = conn.Close()
	// The other end forgets the stream once it has used all, so its last word of that can be lost with nothing amiss.
	_ = e.Drain(context.Background())
	e.Close(ErrFinished)
	return nil
}

// fail first passes on what the connection said, since a server often answers and hangs up without reading on.
func (e *End) fail(failure error, sent <-chan error) {
	ctx, cancel := context.WithTimeout(e.life, lastWordsTime)
	defer cancel()
	if sent != nil {
		select {
		case <-sent:
		case <-ctx.Done():
		}
	}
	_ = e.Drain(ctx)
	e.Close(fleet.Problemf(http.StatusBadGateway, "at the far end, %v", failure))
}

func (e *End) sendFrom(conn Conn) error {
	if err := transport.Pass(e.Writer(wire.PieceData), conn); !errors.Is(err, io.EOF) {
		e.StopWaiting()
		_ = e.Send(wire.Piece{Type: wire.PieceMark}) // so that fail need not wait for as long as it may
		return err
	}
	return e.Send(wire.Piece{Type: wire.PieceEndOfData})
}

func (e *End) deliverTo(conn Conn) error {
	err := e.Receive(func(piece *wire.Piece) error {
		switch piece.Type {
		case wire.PieceData:
			_, err := conn.Write(piece.Data)
			return err
		case wire.PieceEndOfData:
			_ = conn.CloseWrite() // its peer may have left, with all that it wanted
			return ErrFinished
		}
		return nil
	})
	if errors.Is(err, ErrFinished) {
		return nil
	}
	return err
}
