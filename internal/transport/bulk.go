package transport

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync"
)

const (
	// AnySize is the size of bulk that may be a few bytes or gigabytes.
	AnySize = -1
	// minBulk is the least that is worth a connection of its own, whose handshake is about 6 kB.
	minBulk = 64 << 10
)

// ErrDetourBroke means that a request failed on its own TCP connection, and that the Conn may be sound.
var ErrDetourBroke = errors.New("the connection for bulk broke")

// Bulk carries what may be large. That goes on a TCP connection beside the Conn, where there can be one:
// it does not hold up the Conn's small frames, costs half the processor time of QUIC, and may have BBR.
type Bulk struct {
	conn *Conn
	size int64
	// Uncapped exempts it from the cap on the rate, for a stream that a person is typing on.
	Uncapped bool
}

// Bulk returns the way for about size bytes, in both directions together, or for AnySize.
func (c *Conn) Bulk(size int64) Bulk { return Bulk{conn: c, size: size} }

// Open is Conn.Open. The stream starts on the Conn, so it never waits for TCP, and moves once it proves large.
func (b Bulk) Open(ctx context.Context, path string) (Stream, error) {
	stream, err := b.open(ctx, path)
	if err != nil || b.Uncapped {
		return stream, err
	}
	return b.conn.capStream(stream), nil
}

func (b Bulk) open(ctx context.Context, path string) (Stream, error) {
	if b.conn.detour == nil {
		return b.conn.Open(ctx, path)
	}
	first, err := b.conn.open(ctx, path, http.Header{moveHeader: {moveOffer}})
	if err != nil {
		return nil, err
	}
	stream := newMovingStream(first, b.conn.detour)
	stream.expect(b.size)
	return stream, nil
}

// RoundTrip is Conn.RoundTrip. A request that is not known to be small waits briefly for TCP.
// If that breaks before the answer, a request with no body, or with a GetBody, is sent again on the Conn, so it must be safe to repeat.
func (b Bulk) RoundTrip(r *http.Request) (*http.Response, error) {
	if size, ok := r.Context().Value(sizeKey{}).(int64); ok {
		b.size = size
	}
	response, err := b.roundTrip(r)
	if !errors.Is(err, ErrDetourBroke) || r.Body != nil && r.GetBody == nil {
		return response, err
	}
	again := r.Clone(r.Context())
	if r.Body != nil {
		if again.Body, err = r.GetBody(); err != nil {
			return nil, err
		}
	}
	b.size = 0
	return b.roundTrip(again)
}

func (b Bulk) roundTrip(r *http.Request) (*http.Response, error) {
	if b.Uncapped {
		return chosenWay(b).RoundTrip(r)
	}
	return b.conn.capRoundTrip(chosenWay(b), r)
}

type sizeKey struct{}

// WithBulkSize gives the size of the requests made with ctx, for code that has a Bulk only as an http.RoundTripper.
func WithBulkSize(ctx context.Context, size int64) context.Context {
	return context.WithValue(ctx, sizeKey{}, size)
}

// chosenWay is a Bulk below the cap.
type chosenWay Bulk

func (w chosenWay) RoundTrip(r *http.Request) (*http.Response, error) {
	detour := w.conn.detour
	if detour == nil || w.size != AnySize && w.size < minBulk {
		return w.conn.RoundTrip(r)
	}
	lane := detour.takeSoon(r.Context(), w.size)
	if lane == nil {
		return w.conn.RoundTrip(r)
	}
	response, err := lane.conn.RoundTrip(r)
	if err != nil {
		defer detour.release(lane)
		if r.Context().Err() != nil {
			return nil, err
		}
		detour.rest(brokenRest)
		return nil, fmt.Errorf("%w: %w", ErrDetourBroke, err)
	}
	response.Body = laneBody{response.Body, sync.OnceFunc(func() { detour.release(lane) })}
	return response, nil
}

// laneBody gives its lane back when it is closed.
type laneBody struct {
	io.ReadCloser
	release func()
}

func (b laneBody) Close() error {
	defer b.release()
	return b.ReadCloser.Close()
}
