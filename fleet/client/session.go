package client

import (
	"context"
	"errors"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/edgectl/edgectl/internal/identity"
	"github.com/edgectl/edgectl/internal/transport"
	"github.com/edgectl/edgectl/internal/wire"
)

// pulse is how often a session pings while a call waits. A restarted relay
// answers the first ping with a reset.
const pulse = time.Second

var errSilent = errors.New("it stopped answering")

// session is the one stream that carries all of a client's calls.
type session struct {
	stream transport.Stream
	writer *wire.Writer
	heard  atomic.Bool // bytes have arrived since the last pulse
	done   chan struct{}

	mu    sync.Mutex
	calls map[uint64]*call
	last  uint64
	err   error
}

// call is the mailbox of one send or wait. It has no bound of its own, since a run's answers have.
type call struct {
	session *session
	number  uint64
	wake    chan struct{}
	frames  []wire.Frame // guarded by session.mu
	room    [2]wire.Frame
}

func (c *Client) newCall(ctx context.Context) (*call, error) {
	c.mu.Lock()
	s := c.session
	c.mu.Unlock()
	if call := s.newCall(); call != nil {
		return call, nil
	}
	for {
		conn, fresh, err := c.connect(ctx)
		if err != nil {
			return nil, err
		}
		stream, err := conn.Open(ctx, c.sessionPath)
		if err == nil {
			return c.adopt(conn, stream)
		}
		if ctx.Err() == nil {
			c.drop(conn)
		}
		if fresh || ctx.Err() != nil {
			return nil, c.explain(ctx, err)
		}
	}
}

// adopt makes stream the session, unless another caller was quicker.
func (c *Client) adopt(conn *transport.Conn, stream transport.Stream) (*call, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		_ = stream.Close()
		return nil, ErrClosed
	}
	if call := c.session.newCall(); call != nil {
		_ = stream.Close()
		return call, nil
	}
	s := &session{stream: stream, writer: wire.NewWriter(stream), done: make(chan struct{}), calls: map[uint64]*call{}}
	c.session, s.writer.Cork = s, new(wire.Cork)
	first := s.newCall()
	end := func(err error) {
		if identity.Refusal(err) == nil {
			c.drop(conn)
		}
		s.fail(err)
	}
	c.background.Go(func() { end(s.read()) })
	c.background.Go(func() {
		if err := s.beat(); err != nil {
			end(err)
		}
	})
	return first, nil
}

// newCall returns nil if the session is missing or over.
func (s *session) newCall() *call {
	if s == nil {
		return nil
	}
	c := &call{session: s, wake: make(chan struct{}, 1)}
	c.frames = c.room[:0]
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err != nil {
		return nil
	}
	s.last++
	c.number, s.calls[s.last] = s.last, c
	return c
}

// Read notes that the relay is alive, however slowly a large frame arrives.
func (s *session) Read(p []byte) (int, error) {
	n, err := s.stream.Read(p)
	s.heard.Store(true)
	return n, err
}

func (s *session) read() error {
	reader := wire.NewReader(s, wire.ToCaller, wire.MaxRelayFrame)
	reader.Cork = s.writer.Cork
	for {
		frame, err := reader.Next()
		if errors.Is(err, io.EOF) {
			return errors.New("it closed the connection")
		} else if err != nil {
			return err
		}
		switch f := frame.(type) {
		case *wire.Accepted:
			s.deliver(f.Call, f)
		case *wire.Started:
			s.deliver(f.Call, f)
		case *wire.Ended:
			s.deliver(f.Call, f)
		case *wire.Problem:
			if f.Call == 0 {
				return &f.Problem
			}
			s.deliver(f.Call, f)
		}
	}
}

func (s *session) deliver(number uint64, f wire.Frame) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if c := s.calls[number]; c != nil {
		c.frames = append(c.frames, f)
		c.signal()
	}
}

func (s *session) beat() error {
	ticker := time.NewTicker(pulse)
	defer ticker.Stop()
	for silent := time.Duration(0); silent < wire.Silence; {
		select {
		case <-s.done:
			return nil
		case <-ticker.C:
		}
		s.mu.Lock()
		idle := len(s.calls) == 0
		s.mu.Unlock()
		if s.heard.Swap(false) || idle {
			silent = 0
			continue
		}
		silent += pulse
		s.writer.Send(&wire.Ping{})
	}
	return errSilent
}

func (s *session) fail(err error) {
	s.mu.Lock()
	if s.err == nil {
		s.err = err
		close(s.done)
		for _, c := range s.calls {
			c.signal()
		}
	}
	s.mu.Unlock()
	s.writer.Close()
}

func (c *call) signal() {
	select {
	case c.wake <- struct{}{}:
	default:
	}
}

// take returns the frames that have arrived and, if the session is over, why.
func (c *call) take() ([]wire.Frame, error) {
	c.session.mu.Lock()
	defer c.session.mu.Unlock()
	frames := c.frames
	c.frames = c.frames[len(frames):]
	return frames, c.session.err
}

// leave ends the call, and tells the relay if it would go on answering.
func (c *call) leave(tell bool) {
	c.session.mu.Lock()
	delete(c.session.calls, c.number)
	c.session.mu.Unlock()
	if tell {
		c.session.writer.Send(&wire.Leave{Call: c.number})
	}
}
