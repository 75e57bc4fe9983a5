package store

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/http"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/edgectl/edgectl/internal/await"
)

const (
	// clusterPatience bounds one operation on a cluster. It outlasts two of NATS's elections, which take up to 9 s.
	clusterPatience = 30 * time.Second
	// firstAttempt is how long an answer is waited for at first. A request to a server that has died gets none.
	firstAttempt = time.Second

	errCodeDuplicateInFlight = 10158
	errCodeSubjectInFlight   = 10164
)

// errBehind marks an answer from a replica that has yet to catch up.
var errBehind = errors.New("a NATS server is behind the others")

// client is a connection to JetStream.
type client struct {
	conn      *nats.Conn
	js        jetstream.JetStream
	clustered bool
}

// retry does something that is safe to repeat. On a cluster it goes on while servers come and go.
func (c *client) retry(ctx context.Context, do func(context.Context) error) error {
	if !c.clustered {
		err := do(ctx)
		if errors.Is(err, context.Canceled) {
			err = cmp.Or(context.Cause(ctx), err)
		}
		return err
	}
	deadline := time.Now().Add(clusterPatience)
	gaps := await.Backoff{First: time.Millisecond, Longest: 200 * time.Millisecond}
	wait := firstAttempt
	for {
		attempt, cancel := context.WithTimeout(ctx, wait)
		err := do(attempt)
		cancel()
		if err == nil || ctx.Err() == nil && (!retryable(err) || time.Now().After(deadline)) {
			return err
		} else if errors.Is(err, context.DeadlineExceeded) {
			wait += firstAttempt
		}
		if gaps.Sleep(ctx) != nil {
			return context.Cause(ctx)
		}
	}
}

// fetch is retry for what has a result.
func fetch[T any](ctx context.Context, c *client, do func(context.Context) (T, error)) (result T, err error) {
	err = c.retry(ctx, func(ctx context.Context) (err error) {
		result, err = do(ctx)
		return err
	})
	return result, err
}

// retryable reports whether a failure can end by itself.
func retryable(err error) bool {
	if api, ok := errors.AsType[*jetstream.APIError](err); ok {
		return api.Code >= http.StatusTooManyRequests && api.ErrorCode != errCodeNotClustered ||
			api.ErrorCode == errCodeDuplicateInFlight || api.ErrorCode == errCodeSubjectInFlight || api.ErrorCode == errCodeNoPeers
	}
	if _, broke := errors.AsType[*net.OpError](err); broke {
		return true // a large message is written by its caller, who then hears of a dead server before the library does
	}
	for _, cause := range []error{
		context.DeadlineExceeded, errBehind, jetstream.ErrNoStreamResponse,
		nats.ErrTimeout, nats.ErrNoResponders, nats.ErrReconnectBufExceeded, nats.ErrConnectionReconnecting,
	} {
		if errors.Is(err, cause) {
			return true
		}
	}
	return false
}

func hasCode(err error, code jetstream.ErrorCode) bool {
	api, ok := errors.AsType[*jetstream.APIError](err)
	return ok && api.ErrorCode == code
}

// isConflict reports whether a write was turned away because what it expected had changed.
func isConflict(err error) bool { return hasCode(err, jetstream.JSErrCodeStreamWrongLastSequence) }
