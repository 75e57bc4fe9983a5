package transport

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"
)

// attempt is one way to connect.
type attempt struct {
	// after is the head start of the attempt before it, which ends early if that one fails.
	after time.Duration
	dial  func(context.Context) (*Conn, error)
}

// race returns the first connection that one of attempts makes, and closes any later ones.
// Once a relay has said that it is busy, no more are started: they would only add to its work.
func race(ctx context.Context, attempts []attempt) (*Conn, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	type outcome struct {
		index int
		conn  *Conn
		err   error
	}
	outcomes, over := make(chan outcome), make(chan struct{})
	defer close(over)

	next := time.NewTimer(0)
	defer next.Stop()
	errs := make(failures, len(attempts))
	for started, failed := 0, 0; failed < len(attempts); {
		select {
		case <-next.C:
			go func(index int, a attempt) {
				conn, err := a.dial(ctx)
				select {
				case outcomes <- outcome{index, conn, err}:
				case <-over:
					if err == nil {
						_ = conn.Close()
					}
				}
			}(started, attempts[started])
			started++
			if started < len(attempts) {
				next.Reset(attempts[started].after)
			}
		case o := <-outcomes:
			if o.err == nil {
				return o.conn, nil
			}
			errs[o.index] = o.err
			failed++
			if _, busy := errors.AsType[*BusyError](o.err); busy {
				next.Stop()
				attempts, errs = attempts[:started], errs[:started]
			} else if o.index == started-1 && started < len(attempts) {
				next.Reset(0)
			}
		}
	}
	return nil, errs
}

// failures are why every attempt of a race failed.
type failures []error

func (f failures) Unwrap() []error { return f }

// Error gives each cause once, after the transports that met it.
func (f failures) Error() string {
	var causes []string
	kinds := map[string][]string{}
	f.each(func(e *dialError) {
		cause := e.Error()
		if kinds[cause] == nil {
			causes = append(causes, cause)
		}
		kinds[cause] = append(kinds[cause], string(e.kind))
	})
	if len(causes) == 0 {
		return f[0].Error()
	}
	for i, cause := range causes {
		causes[i] = cause + " (" + strings.Join(slices.Compact(kinds[cause]), ", ") + ")"
	}
	return strings.Join(causes, "; ")
}

func (f failures) each(visit func(*dialError)) {
	for _, err := range f {
		switch err := err.(type) { //nolint:errorlint // this walks the tree that race builds
		case failures:
			err.each(visit)
		case *dialError:
			visit(err)
		}
	}
}
