package transport

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
)

// Conn is one connection to a relay, on any transport. It never dials again.
type Conn struct {
	kind      Kind
	userAgent string
	bearer    string
	carrier   carrier
	done      <-chan struct{}
	detour    *detour
	limit     *Limit
}

// carrier is a connection in one version of HTTP.
type carrier interface {
	http.RoundTripper
	io.Closer
	open(context.Context, *http.Request) (Stream, error)
}

// Stream is the caller's end of a full-duplex request. Close abandons it: to be sure that
// what was written arrives, call CloseWrite and read to the end first.
type Stream interface {
	io.ReadWriteCloser
	// CloseWrite ends the request's body. No Write may be in progress.
	CloseWrite() error
}

// StatusError is the relay's refusal to open a Stream.
type StatusError struct {
	Code int
	Body []byte // at most 64 KiB
}

func (e *StatusError) Error() string {
	return strings.TrimSpace(fmt.Sprintf("the relay answered %d %s", e.Code, http.StatusText(e.Code)))
}

// Kind returns the connection's transport.
func (c *Conn) Kind() Kind { return c.kind }

// Done is closed when the connection has died or was closed.
func (c *Conn) Done() <-chan struct{} { return c.done }

// Close ends the connection and every request on it.
func (c *Conn) Close() error { return c.carrier.Close() }

func (c *Conn) identify(r *http.Request) {
	r.Header.Set("User-Agent", c.userAgent)
	if c.bearer != "" {
		r.Header.Set("Authorization", "Bearer "+c.bearer)
	}
}

// RoundTrip sends a request whose URL starts with Origin.
func (c *Conn) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	if r.Header == nil {
		r.Header = http.Header{}
	}
	c.identify(r)
	return c.carrier.RoundTrip(r)
}

// Open starts a full-duplex POST, without waiting for the answer: a refusal is a
// *StatusError from the first Read. ctx bounds only the opening.
func (c *Conn) Open(ctx context.Context, path string) (Stream, error) {
	return c.open(ctx, path, http.Header{})
}

func (c *Conn) open(ctx context.Context, path string, header http.Header) (Stream, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	r, err := http.NewRequest(http.MethodPost, Origin+path, nil)
	if err != nil {
		return nil, err
	}
	r.Header = header
	c.identify(r)
	return c.carrier.open(ctx, r)
}

// answer reads the body of a response that may not have come yet.
type answer func() (io.Reader, error)

func (a answer) Read(p []byte) (int, error) {
	body, err := a()
	if err != nil {
		return 0, err
	}
	return body.Read(p)
}

// explain replaces the failure of a write by the refusal that caused it, if there was one.
// A relay that refuses stops reading, so the write can fail before its reason has been read.
func (a answer) explain(n int, err error) (int, error) {
	if err == nil {
		return n, nil
	}
	_, refusal := a()
	return n, cmp.Or(refusal, err)
}

// accepted returns the body of a 200 response, and makes any other an error.
func accepted(response *http.Response, err error) (io.Reader, error) {
	if err != nil {
		return nil, err
	}
	if response.StatusCode == http.StatusOK {
		if token := response.Header.Get(moveHeader); token != "" {
			return &movableBody{response.Body, token}, nil
		}
		return response.Body, nil
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(io.LimitReader(response.Body, 64<<10))
	return nil, &StatusError{response.StatusCode, body}
}
