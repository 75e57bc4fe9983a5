package http

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/edgectl/edgectl/data/connector"
	"github.com/edgectl/edgectl/data/pipe"
	"github.com/edgectl/edgectl/fleet"
)

// maxPause bounds the pause that a server can ask for.
const maxPause = time.Hour

// pausing are the statuses whose Retry-After is heeded. Some services say 403 for a rate limit, and with the header a 413 is temporary.
var pausing = []int{http.StatusForbidden, http.StatusRequestTimeout, http.StatusRequestEntityTooLarge, http.StatusTooManyRequests, http.StatusServiceUnavailable}

// Endpoint is one URL that a sink posts to. It follows no redirect, since records must go only where the fleet file says.
type Endpoint struct {
	to        connector.Destination
	url       string
	transport *http.Transport

	mu sync.Mutex
	// asked is the longest pause that the server has asked for. Once it is set nothing more is posted.
	asked *pipe.PauseError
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

// Answered reports whether err is an *Answer with one of the statuses.
func Answered(err error, statuses ...int) bool {
	answer, ok := errors.AsType[*Answer](err)
	return ok && slices.Contains(statuses, answer.Status)
}

// BlamesContent reports whether a refusal was for what the request held, given the outcome of an empty request. A server that
// answers the same to both has no quarrel with any record: a TLS port answers 400 to all plain HTTP.
func BlamesContent(refusal, ofEmpty error) bool {
	_, answered := errors.AsType[*Answer](ofEmpty)
	return ofEmpty == nil || answered && ofEmpty.Error() != refusal.Error()
}

// NewEndpoint returns the endpoint at target, which is on the destination's server.
func NewEndpoint(to connector.Destination, target url.URL) *Endpoint {
	target.User = nil
	return &Endpoint{to: to, url: target.String(), transport: &http.Transport{
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return to.Env.Dial(ctx, to.Connection, "tcp", to.Address())
		},
		TLSClientConfig: to.TLS(), TLSHandshakeTimeout: connector.DialTimeout, ForceAttemptHTTP2: true,
		MaxIdleConnsPerHost: maxConcurrency, IdleConnTimeout: 30 * time.Second, MaxResponseHeaderBytes: 64 << 10,
	}}
}

// Post returns up to limit bytes of a successful answer. Any other answer is an *Answer, or
// a *pipe.PauseError if it says when to try again.
func (e *Endpoint) Post(ctx context.Context, header http.Header, body []byte, limit int64) ([]byte, error) {
	if err := e.pause(); err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, e.url, bytes.NewReader(body))
	if err != nil {
		return nil, errors.New("the connection's url is not valid")
	}
	request.Header = header
	header.Set("User-Agent", "edgectl")
	Authorize(request, e.to.Connection)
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
		answer := &Answer{response.StatusCode, []byte(e.to.Mask(string(said)))}
		if pause := retryAfter(response.Header); pause > 0 && slices.Contains(pausing, answer.Status) {
			// Only its text is kept, so that no caller takes the status for a verdict on the message.
			return nil, e.notePause(errors.New(answer.Error()), pause)
		}
		return nil, answer
	} else if err != nil {
		return nil, fmt.Errorf("read the answer of %s: %w", e.to.Connection, err)
	}
	return said, nil
}

// PostToAPI is Post for a protocol that never answers with a web page. Many servers give their front page, with 200, for any path.
func (e *Endpoint) PostToAPI(ctx context.Context, header http.Header, body []byte, limit int64) ([]byte, error) {
	said, err := e.Post(ctx, header, body, limit)
	if err == nil && IsWebPage(said) {
		return nil, fmt.Errorf("%s answered with a web page, so it has not taken the records: check the url's port and path", e.to.Connection)
	}
	return said, err
}

// IsWebPage reports whether a body is HTML.
func IsWebPage(body []byte) bool {
	return strings.HasPrefix(http.DetectContentType(bytes.TrimPrefix(body, []byte("\ufeff"))), "text/html")
}

// retryAfter returns the pause that an answer asks for, in seconds or until a date. It is not positive if there is none.
func retryAfter(header http.Header) time.Duration {
	value := header.Get("Retry-After")
	if seconds, err := strconv.ParseFloat(value, 64); err == nil && seconds > 0 {
		return time.Duration(math.Ceil(min(seconds, maxPause.Seconds()))) * time.Second
	}
	until, err := http.ParseTime(value)
	if err != nil {
		return 0
	}
	// The date is by the server's clock, which need not agree with ours.
	now, err := http.ParseTime(header.Get("Date"))
	if err != nil {
		now = time.Now().Truncate(time.Second)
	}
	return min(until.Sub(now), maxPause)
}

func (e *Endpoint) notePause(cause error, pause time.Duration) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.asked == nil || pause > e.asked.Pause {
		e.asked = &pipe.PauseError{Err: cause, Pause: pause}
	}
	return e.asked
}

// pause returns the server's request for a pause, or nil.
func (e *Endpoint) pause() error {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.asked == nil {
		return nil
	}
	return e.asked
}

// Close lets go of its connections.
func (e *Endpoint) Close() error {
	e.transport.CloseIdleConnections()
	return nil
}
