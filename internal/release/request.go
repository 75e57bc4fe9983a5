package release

import (
	"context"
	"errors"
	"io"
	"net/http"

	"github.com/edgectl/edgectl/internal/identity"
	"github.com/edgectl/edgectl/internal/transport"
)

// Request returns the body of the relay's answer, or its refusal.
func Request(ctx context.Context, relay http.RoundTripper, method, path string, body io.Reader) (io.ReadCloser, error) {
	request, err := http.NewRequestWithContext(ctx, method, transport.Origin+path, body)
	if err != nil {
		return nil, err
	}
	response, err := relay.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	if response.StatusCode != http.StatusOK {
		defer response.Body.Close()
		text, _ := io.ReadAll(io.LimitReader(response.Body, 1<<16))
		return nil, identity.ProblemIn(response.StatusCode, text)
	}
	return &whole{response.Body, response.ContentLength}, nil
}

// whole is a body that fails if it ends early, on any transport: that is a break, not an altered file.
type whole struct {
	io.ReadCloser
	left int64
}

func (w *whole) Read(p []byte) (int, error) {
	n, err := w.ReadCloser.Read(p)
	w.left -= int64(n)
	if errors.Is(err, io.EOF) && w.left > 0 {
		err = io.ErrUnexpectedEOF
	}
	return n, err
}
