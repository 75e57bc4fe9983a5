package botkit

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/edgectl/edgectl/botkit/host"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/transport"
	"github.com/edgectl/edgectl/internal/wire"
)

const (
	// bulkSize is the size past which a result leaves on a stream of its own.
	bulkSize = 32 << 10
	// farewell is how long a stopping bot gives its last results to leave.
	farewell = time.Second
	// maxPipes is how many pipes may be open at once.
	maxPipes = 512
)

var (
	errSilent = errors.New("the relay stopped answering")
	errClosed = errors.New("the relay closed the link")
	errMoving = errors.New("a better transport has come up")
	// A connection's keep-alives and windows are set when it is made.
	errNetworkChanged = errors.New("`network` has changed in bot.yaml, which takes a new link")
)

// uncappedServices do not wait behind downloads for their share of network.rate.
var uncappedServices = []string{wire.ConsoleService, wire.PermitService}

// link is one stream to the relay, with all that lives as long as it does.
type link struct {
	*uplink
	conn     *transport.Conn
	stream   transport.Stream
	writer   *wire.Writer
	ctx      context.Context
	fail     context.CancelCauseFunc
	tasks    sync.WaitGroup
	opened   time.Time
	welcomed time.Time

	arrived atomic.Int64 // bytes since the last sign of life
	latency atomic.Int64
	pipes   atomic.Int32
	// pingUntil is the age of the link until which it pings at each pulse, though it has no work.
	pingUntil atomic.Int64
	// takesBeats is the relay's word, from its welcome. isAsked is as in activity.
	takesBeats, isAsked atomic.Bool

	bulkOnce sync.Once
	bulk     *wire.Writer
	// wasDropped is true if the bot itself ended the link, which is then no sign of trouble.
	wasDropped atomic.Bool
}

// serve runs the link to its end, and closes its connection. If the link gave way to a better connection, it returns that.
func (l *link) serve(ctx context.Context) (next *transport.Conn, err error) {
	defer l.conn.Close()
	if l.stream, err = l.conn.Open(ctx, wire.LinkPath); err != nil {
		return nil, err
	}
	l.writer, l.opened = wire.NewWriter(l.stream), time.Now()
	l.writer.Cork = new(wire.Cork)
	l.ctx, l.fail = context.WithCancelCause(context.WithoutCancel(ctx))
	lineage, journalSeq := l.executor.Position()
	l.reporter.tell(true, func(report *wire.Report) {
		l.warn(report.Warnings)
		l.writer.Send(&wire.Hello{Protocol: wire.Version, Lineage: lineage, JournalSeq: journalSeq, Clock: time.Now(), Report: *report})
	})
	l.tasks.Go(func() { l.fail(l.beat(ctx)) })
	reader := wire.NewReader(l, wire.ToBot, wire.MaxFrame)
	reader.Cork = l.writer.Cork
	welcome, err := l.welcome(reader)
	if err == nil {
		l.welcomed = time.Now()
		l.takesBeats.Store(welcome.TakesBeats)
		l.learn(l.conn.Kind(), welcome.Relay)
		l.host.SetLabels(welcome.Labels)
		l.note(StateLinked, l.conn.Kind(), nil)
		relay := l.profile.Relay
		l.tasks.Go(func() {
			next = l.better(l.ctx, relay, l.conn.Kind())
			if next != nil {
				l.fail(errMoving)
			}
		})
		l.executor.Attach(l)
		l.writer.Send(l.witness.Summary())
		l.host.SetLink(&host.Link{Conn: l.conn, Epoch: welcome.Epoch, Ended: l.ctx.Done(), Frames: l, End: l.drop})
		err = l.read(reader)
		l.host.SetLink(nil)
		l.executor.Attach(nil)
	} else {
		err = l.askToReturn(ctx, err)
	}
	if errors.Is(err, io.EOF) {
		err = errClosed
	}
	l.fail(err)
	_ = l.conn.Close()
	l.writer.Close()
	l.tasks.Wait()
	return next, context.Cause(l.ctx)
}

// drop ends the link at the wish of a part of the bot.
func (l *link) drop(cause error) {
	l.wasDropped.Store(true)
	l.fail(cause)
}

func (l *link) welcome(reader *wire.Reader) (*wire.Welcome, error) {
	for {
		frame, err := reader.Next()
		switch f := frame.(type) {
		case *wire.Welcome:
			return f, err
		case *wire.Ping: // the relay makes sure that the hello is not one that came late
			l.writer.Send(&wire.Pong{Nonce: f.Nonce})
		case *wire.Problem:
			return nil, &f.Problem
		}
		if err != nil {
			return nil, err
		}
	}
}

func (l *link) Read(p []byte) (int, error) {
	n, err := l.stream.Read(p)
	l.arrived.Add(int64(n))
	if n > pongSize { // it may be the start of a frame that takes minutes to arrive
		l.isAsked.Store(true)
	}
	return n, err
}

func (l *link) read(reader *wire.Reader) error {
	for {
		frame, err := reader.Next()
		if err != nil {
			return err
		}
		if pong, isPong := frame.(*wire.Pong); isPong {
			l.receivePong(pong)
			continue
		}
		l.isAsked.Store(true)
		switch f := frame.(type) {
		case *wire.Ping:
			l.report(l)
			l.writer.Send(&wire.Pong{Nonce: f.Nonce})
		case *wire.Welcome:
			l.learn(l.conn.Kind(), f.Relay)
			l.host.SetLabels(f.Labels)
		case *wire.Document:
			l.host.Receive(f)
		case *wire.Revocations:
			l.writer.Send(l.witness.Keep(f))
		case *wire.AskRevocations:
			l.writer.Send(l.witness.HandBack(f))
		case *wire.Pipe:
			l.tasks.Go(func() { l.pipe(f) })
		default:
			l.executor.Handle(frame)
		}
	}
}

// leave lets what was sent arrive: the relay closes its side once it has read ours to the end.
func (l *link) leave() {
	ctx, cancel := context.WithTimeout(l.ctx, farewell)
	defer cancel()
	l.writer.Flush(ctx)
	if ctx.Err() == nil && l.stream.CloseWrite() == nil {
		<-ctx.Done()
	}
}

// Send implements executor.Link.
func (l *link) Send(frame wire.Frame) {
	result, ok := frame.(*wire.Result)
	if !ok || result.Size() <= bulkSize {
		l.writer.Send(frame)
		return
	}
	l.bulkOnce.Do(func() {
		stream := &lateStream{ready: make(chan struct{})}
		l.bulk = wire.NewWriter(stream)
		l.tasks.Go(func() { l.fail(l.carryBulk(stream)) })
	})
	// The executor holds the result anyway, so it does not count against the writer's bound.
	l.bulk.Send(&wire.Deferred{Make: func() wire.Frame { return result }})
}

// carryBulk opens the stream of large results. If that ends, so does the link, and the next one sends them again.
func (l *link) carryBulk(late *lateStream) error {
	late.stream, late.err = l.conn.Open(l.ctx, wire.ResultsPath)
	close(late.ready)
	err := late.err
	if err == nil {
		defer late.stream.Close()
		_, err = io.Copy(io.Discard, late.stream)
	}
	return fmt.Errorf("the stream of large results ended: %v", err) //nolint:errorlint // its refusal is not the link's
}

// lateStream can be written to before it has been opened.
type lateStream struct {
	ready  chan struct{}
	stream transport.Stream
	err    error
}

func (s *lateStream) Write(p []byte) (int, error) {
	<-s.ready
	if s.err != nil {
		return 0, s.err
	}
	return s.stream.Write(p)
}

func (s *lateStream) Close() error {
	<-s.ready
	if s.err != nil {
		return nil
	}
	return s.stream.Close()
}

func (l *link) pipe(asked *wire.Pipe) {
	count := l.pipes.Add(1)
	defer l.pipes.Add(-1)
	if asked.Service == wire.ConsoleService {
		// Its pipe may have a connection of its own, whose end is the first sign of a relay that has gone. A person then waits for the link to notice.
		defer func() { l.pingUntil.Store(int64(time.Since(l.opened) + wire.Heartbeat)) }()
	}
	bulk := l.conn.Bulk(transport.AnySize)
	bulk.Uncapped = slices.Contains(uncappedServices, asked.Service)
	stream, err := bulk.Open(l.ctx, wire.PipesPath+asked.ID)
	if err != nil {
		return // the caller is told that the bot did not answer
	}
	defer stream.Close()
	defer context.AfterFunc(l.ctx, func() { _ = stream.Close() })()
	switch serve := l.host.Services[asked.Service]; {
	case serve == nil:
		host.Refuse(stream, fleet.Invalid("the bot has no %s service", fleet.Clip(asked.Service, 40)).WithHint("upgrade it"))
	case count > maxPipes:
		host.Refuse(stream, fleet.Problemf(http.StatusTooManyRequests, "the bot has %d tails, copies, consoles, forwards and live outputs open, which is the limit", maxPipes))
	default:
		serve(l.ctx, stream, asked)
	}
}
