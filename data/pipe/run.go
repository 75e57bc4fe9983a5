package pipe

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/edgectl/edgectl/internal/await"
)

const (
	firstRetry = 250 * time.Millisecond
	lastRetry  = 30 * time.Second
	// settled is how long a quiet source must stay open for the last error to be over.
	settled = 3 * time.Second
)

// Pipe joins a source to a sink.
type Pipe struct {
	// Open opens the source at a position that one of its batches gave, or at nil.
	Open func(ctx context.Context, position []byte) (Source, error)
	// Transform may be nil.
	Transform *Transform
	Sink      Sink
	// Report, if set, is told of each change of state, one at a time. It must not wait.
	Report func(State)
}

// State is how a pipe is getting on. Its counts start with Run.
type State struct {
	// Open is whether the source is open.
	Open bool
	// Err is why the pipe last had to start again. It is nil once the pipe works.
	Err error
	// Warning is the source's own.
	Warning string
	// Last is when a record was last written.
	Last                         time.Time
	Records, Dead, Dropped, Gaps int64
}

// Run moves batches until the source ends, which returns nil, or ctx does. Any
// failure starts it again from the sink's position, after a pause that grows, or that of a *PauseError.
func Run(ctx context.Context, p Pipe) error {
	r := &runner{Pipe: p, pauses: await.Backoff{First: firstRetry, Longest: lastRetry, Growth: 1.5, Jitter: 0.5}}
	for {
		err := r.attempt(ctx)
		if ctx.Err() != nil {
			return ctx.Err()
		}
		r.update(func(s *State) {
			if s.Err == nil {
				r.pauses.Reset()
			}
			s.Open, s.Err, s.Warning = false, r.Transform.MaskError(err), ""
		})
		if err == nil {
			return nil
		}
		pause := r.pauses.Next()
		if asked, ok := errors.AsType[*PauseError](err); ok {
			pause = asked.Pause
		}
		if err := await.Sleep(ctx, pause); err != nil {
			return err
		}
	}
}

type runner struct {
	Pipe
	pauses await.Backoff

	mu    sync.Mutex
	state State
}

func (r *runner) update(change func(*State)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change(&r.state)
	if r.Report != nil {
		r.Report(r.state)
	}
}

func (r *runner) attempt(ctx context.Context) error {
	// A write that failed may yet have happened, so only the sink knows where to go on from.
	position, err := r.Sink.Position(ctx)
	if err != nil {
		return fmt.Errorf("find where to resume: %w", err)
	}
	source, err := r.Open(context.WithValue(ctx, transformKey{}, r.Transform), position)
	if err != nil {
		return err
	}
	defer source.Close()
	source = r.Transform.over(source)
	r.update(func(s *State) { s.Open = true })
	defer r.clearOnceSettled()()
	for ctx.Err() == nil {
		batch, err := source.Read(ctx)
		if err == io.EOF { //nolint:errorlint // a wrapped one is a connection that broke
			return nil
		}
		if err == nil {
			err = r.deliver(ctx, batch)
		}
		if err != nil {
			return err
		}
	}
	return ctx.Err()
}

// clearOnceSettled keeps a source that opens and then fails from looking healthy in between.
func (r *runner) clearOnceSettled() (stop func()) {
	cleared := make(chan struct{})
	timer := time.AfterFunc(settled, func() {
		r.update(func(s *State) { s.Err = nil })
		close(cleared)
	})
	return func() {
		if !timer.Stop() {
			<-cleared
		}
	}
}

func (r *runner) deliver(ctx context.Context, b *Batch) error {
	if r.Transform == nil {
		b.revealOrigins()
	}
	if err := r.write(ctx, b); err != nil {
		return err
	}
	r.update(func(s *State) {
		s.Warning = b.Warning
		s.Records += int64(len(b.Records))
		s.Dead += int64(len(b.Dead))
		s.Dropped += int64(b.Dropped)
		s.Gaps += int64(len(b.Gaps))
		if len(b.Records) > 0 {
			s.Err, s.Last = nil, time.Now()
		}
	})
	if b.Ack == nil {
		return nil
	}
	return b.Ack(ctx)
}

func (r *runner) write(ctx context.Context, b *Batch) error {
	for !b.Empty() {
		err := r.Sink.Write(ctx, b)
		rejected, ok := errors.AsType[*RejectedError](err)
		if !ok {
			return err
		}
		before := len(b.Records)
		b.filter(func(i int, record []byte) []byte {
			if reason, found := rejected.Reasons[i]; found {
				b.Bury(reason, string(record))
				return nil
			}
			return record
		})
		if len(b.Records) == before {
			return err
		}
	}
	return nil
}
