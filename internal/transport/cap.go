package transport

import (
	"context"
	"io"
	"net"
	"net/http"
)

// capStream is where every bulk stream passes, whichever connection carries it.
func (c *Conn) capStream(s Stream) Stream {
	if c.limit == nil {
		return s
	}
	ctx, cancel := context.WithCancelCause(context.Background())
	return &cappedStream{Stream: s, reader: limitedReader{s, ctx, c.limit.receive}, limit: c.limit, ctx: ctx, cancel: cancel}
}

type cappedStream struct {
	Stream
	reader io.Reader
	limit  *Limit
	// ctx ends at Close, and with it any wait.
	ctx    context.Context
	cancel context.CancelCauseFunc
}

func (s *cappedStream) Read(p []byte) (int, error) { return s.reader.Read(p) }

func (s *cappedStream) Write(p []byte) (written int, err error) {
	for written < len(p) {
		step := p[written:min(len(p), written+s.limit.send.Burst())]
		if err := pay(s.ctx, s.limit.send, len(step)); err != nil {
			return written, err
		}
		n, err := s.Stream.Write(step)
		written += n
		if err != nil {
			return written, err
		}
	}
	return written, nil
}

func (s *cappedStream) Close() error {
	s.cancel(net.ErrClosed)
	return s.Stream.Close()
}

// capRoundTrip is where every bulk request passes, whichever connection carries it.
func (c *Conn) capRoundTrip(next http.RoundTripper, r *http.Request) (*http.Response, error) {
	if c.limit == nil {
		return next.RoundTrip(r)
	}
	if r.Body != nil && r.Body != http.NoBody {
		r = r.Clone(r.Context())
		r.Body, r.GetBody = limitedReader{r.Body, r.Context(), c.limit.send}, nil
	}
	response, err := next.RoundTrip(r)
	if err == nil {
		response.Body = limitedReader{response.Body, r.Context(), c.limit.receive}
	}
	return response, err
}
