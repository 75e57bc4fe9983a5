package http

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/edgectl/edgectl/data/connector"
	"github.com/edgectl/edgectl/fleet"
)

// Endpoint is one URL that a sink posts to. It follows no redirect, since records must go only where the fleet file says.
type Endpoint struct {
	to        connector.Destination
	url       string
	transport *http.Transport
}

// Answer is what an endpoint said.
type Answer struct {
	Status int
	Body   []byte
}

func (a *Answer) Error() string {
	said := fmt.Sprintf("the server answered %d %s", a.Status, http.StatusText(a.Status))
	if text := strings.TrimSpace(string(a.Body)); text != "" {
		said += ": " + fleet.PrintableLine(fleet.Clip(text, 300))
	}
	return said
}

// NewEndpoint returns the endpoint at target, which is on the destination's server.
func NewEndpoint(to connector.Destination, target url.URL) *Endpoint {
	target.User = nil
	return &Endpoint{to, target.String(), &http.Transport{
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return to.Env.Dial(ctx, to.Connection, "tcp", to.Address())
		},
		TLSClientConfig: to.TLS(), TLSHandshakeTimeout: connector.DialTimeout, ForceAttemptHTTP2: true,
		MaxIdleConnsPerHost: maxConcurrency, IdleConnTimeout: 30 * time.Second, MaxResponseHeaderBytes: 64 << 10,
	}}
}

// Post returns up to limit bytes of a successful answer. Any other answer is an *Answer.
func (e *Endpoint) Post(ctx context.Context, header http.Header, body []byte, limit int64) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, e.url, bytes.NewReader(body))
	if err != nil {
		return nil, errors.New("the connection's url is not valid")
	}
	request.Header = header
	header.Set("User-Agent", "edgectl")
	for name, value := range e.to.Headers {
		header.Set(name, value)
	}
	request.Host = cmp.Or(header.Get("Host"), request.Host)
	if user, password := e.to.Login(); user+password != "" {
		request.SetBasicAuth(user, password)
	}
	response, err := e.transport.RoundTrip(request)
	if err != nil {
		return nil, fmt.Errorf("post to %s: %w", e.to.Connection, err)
	}
	defer response.Body.Close()
	said, err := io.ReadAll(io.LimitReader(response.Body, limit))
	if response.StatusCode >= http.StatusMultipleChoices {
		// A server that echoes the request would show its path, which is often the secret.
		if path := request.URL.Path; len(path) > 1 && strings.HasPrefix(e.to.Scheme(), "http") {
			said = bytes.ReplaceAll(said, []byte(path), []byte("/***"))
		}
		return nil, &Answer{response.StatusCode, []byte(e.to.Mask(string(said)))}
	} else if err != nil {
		return nil, fmt.Errorf("read the answer of %s: %w", e.to.Connection, err)
	}
	return said, nil
}

// Close lets go of its connections.
func (e *Endpoint) Close() error {
	e.transport.CloseIdleConnections()
	return nil
}
