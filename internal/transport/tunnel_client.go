package transport

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"github.com/edgectl/edgectl/internal/await"
)

const (
	// firstHold is the life of the first event stream. A proxy that holds responses shows itself by then.
	firstHold = 4 * time.Second
	minHold   = 200 * time.Millisecond
	// lateness is how long past its hold a request may be silent before it is made again.
	lateness = 5 * time.Second
	// ackEvery is how much may arrive by SSE before a request is made just to acknowledge it.
	ackEvery = minWindow / 2
	minSend  = 1 << 10
	// A session is given up when one request has failed this often, and for this long.
	giveUpCount = 5
	giveUpAfter = 10 * time.Second
)

var errBuffered = errors.New("something on the way holds each response until it ends")

// answerError is an answer that is not the tunnel's.
type answerError struct{ status int }

func (e *answerError) Error() string {
	switch e.status {
	case http.StatusOK:
		return "what answered is not a relay's tunnel"
	case http.StatusTooManyRequests:
		return busy
	}
	return fmt.Sprintf("the tunnel's address answered %d %s", e.status, http.StatusText(e.status))
}

// tunnelClient is the caller's end of a tunnel.
type tunnelClient struct {
	*tunnelStream
	kind      Kind
	url       string
	session   string
	userAgent string
	web       *http.Transport
	forwarder *proxy // sees the requests themselves, and may answer them

	life context.Context
	stop func()

	home      atomic.Pointer[string] // the relay that holds the session, if it is one of several
	sendLimit atomic.Int64           // the largest body that the path is known to take
	roundTrip atomic.Int64           // how long the last send took
}

func (d *Dialer) dialTunnel(ctx context.Context, kind Kind, address string) (*Conn, error) {
	u, err := parseTunnelURL(address)
	if err != nil {
		return nil, err
	}
	c, err := d.openTunnel(ctx, kind, u)
	if err != nil {
		return nil, err
	}
	return d.startH2(ctx, kind, u.Hostname(), c)
}

func (d *Dialer) openTunnel(ctx context.Context, kind Kind, u *url.URL) (*tunnelClient, error) {
	via, err := d.proxyFor(u.Scheme, hostPort(u))
	if err != nil {
		return nil, err
	}
	c := &tunnelClient{
		tunnelStream: newTunnelStream(u.Host),
		kind:         kind,
		url:          u.JoinPath(tunnelPath).String(),
		session:      rand.Text(),
		userAgent:    d.userAgent(),
		web: &http.Transport{
			DialContext: func(ctx context.Context, _, address string) (net.Conn, error) {
				ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
				defer cancel()
				if via != nil && u.Scheme == "http" {
					return via.dial(ctx, d)
				}
				return via.connect(ctx, d, address)
			},
			// The outside is only a carrier, which a proxy is free to open. The TLS inside proves who the relay is.
			TLSClientConfig:        &tls.Config{InsecureSkipVerify: true},
			TLSHandshakeTimeout:    handshakeTimeout,
			DisableCompression:     true,
			MaxIdleConnsPerHost:    maxSends + 1,
			IdleConnTimeout:        2 * maxHold,
			MaxResponseHeaderBytes: maxHeaderBytes,
		},
	}
	if via != nil && u.Scheme == "http" {
		// DialContext does any TLS that the proxy needs.
		c.forwarder, c.web.Proxy = via, http.ProxyURL(&url.URL{Scheme: "http", User: via.url.User, Host: via.url.Host})
	}
	c.life, c.stop = context.WithCancel(context.Background())
	c.sendLimit.Store(maxSend)

	opened := make(chan struct{})
	go func() { c.fail(c.receive(opened)) }()
	select {
	case <-opened:
		go c.send()
		return c, nil
	case <-ctx.Done():
		c.fail(ctx.Err())
	case <-c.life.Done():
	}
	return nil, c.err
}

// fail ends the session without a word to the relay.
func (c *tunnelClient) fail(err error) {
	if c.end(err) {
		c.stop()
		c.web.CloseIdleConnections()
	}
}

// Close tells the relay, so that it need not wait for silence, but does not wait long for that itself.
func (c *tunnelClient) Close() error {
	if !c.end(net.ErrClosed) {
		return nil
	}
	told := make(chan struct{})
	go func() {
		defer close(told)
		ctx, cancel := context.WithTimeout(context.Background(), lateness)
		defer cancel()
		_ = c.post(ctx, tunnelQuery{do: doEnd}, nil)
		c.stop()
		c.web.CloseIdleConnections()
	}()
	select {
	case <-told:
	case <-time.After(farewell):
	}
	return nil
}

// request makes one request, and returns the body of an answer that has this status and type.
func (c *tunnelClient) request(ctx context.Context, q tunnelQuery, body []byte, status int, contentType string) (io.ReadCloser, error) {
	q.session, q.size = c.session, int64(len(body))
	if home := c.home.Load(); home != nil {
		q.home = *home
	}
	method, header, mediaType := http.MethodPost, "Content-Type", binaryType
	if Kind(q.do) == SSE {
		method, header, mediaType = http.MethodGet, "Accept", eventsType
	}
	r, err := http.NewRequestWithContext(ctx, method, c.url+"?"+q.String(), bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	r.Header = http.Header{"User-Agent": {c.userAgent}, "Cache-Control": {"no-cache"}, header: {mediaType}}
	response, err := c.web.RoundTrip(r)
	if err != nil {
		return nil, err
	}
	if q.open {
		c.home.Store(new(response.Header.Get(homeHeader)))
	}
	got := response.StatusCode
	if got == status && strings.HasPrefix(response.Header.Get("Content-Type"), contentType) {
		return response.Body, nil
	}
	_ = response.Body.Close()
	switch {
	case got == http.StatusGone:
		return nil, errSessionOver
	case c.forwarder != nil && (got == http.StatusForbidden || got == http.StatusProxyAuthRequired || got >= 500):
		return nil, &proxyError{address: c.forwarder.url.Host, status: got}
	}
	return nil, &answerError{got}
}

func (c *tunnelClient) post(ctx context.Context, q tunnelQuery, body []byte) error {
	answer, err := c.request(ctx, q, body, http.StatusNoContent, "")
	if err != nil {
		return err
	}
	return answer.Close()
}

// streak counts the failures of a request in a row.
type streak struct {
	count  int
	since  time.Time
	pauses await.Backoff
}

// retry waits a moment and reports whether to try again after err.
func (s *streak) retry(ctx context.Context, err error) bool {
	s.count++
	if s.count == 1 {
		s.since = time.Now()
		s.pauses = await.Backoff{First: 4 * time.Millisecond, Longest: 512 * time.Millisecond}
	}
	if errors.Is(err, errSessionOver) || isRefused(err) || s.count >= giveUpCount && time.Since(s.since) > giveUpAfter {
		return false
	}
	return s.pauses.Sleep(ctx) == nil
}

// receive opens the session, and then keeps one request waiting for the relay's bytes.
func (c *tunnelClient) receive(opened chan<- struct{}) error {
	var have int64
	var heard bool
	take := func(data []byte) error {
		heard = true
		if opened != nil {
			close(opened)
			opened = nil
		}
		err := c.deliver(c.life, have, data)
		have += int64(len(data))
		c.mu.Lock()
		defer c.mu.Unlock()
		c.outChanged.Raise() // an acknowledgement may be due
		return err
	}

	first := tunnelQuery{do: string(c.kind), open: true}
	if c.kind == SSE {
		first.hold = firstHold
	}
	err := c.listen(first, take)
	if !heard || errors.Is(err, errSessionOver) {
		return err
	}
	// We speak only after the greeting, and the relay only after us. So if the first
	// stream brings more than the greeting, events pass while a response is in progress.
	if c.kind == SSE && have == 0 {
		return errBuffered
	}

	var failures streak
	for hold := maxHold; ; {
		began := time.Now()
		heard = false
		err := c.listen(tunnelQuery{do: string(c.kind), have: have, hold: hold}, take)
		// Stay under the time after which something on the way cuts a request, and feel for it again slowly.
		if took := time.Since(began); err != nil && took > 2*minHold {
			hold = min(hold, took/2)
		} else if took >= hold {
			hold = min(hold+hold/16, maxHold)
		}
		if heard {
			failures = streak{}
		}
		if err != nil && !failures.retry(c.life, err) {
			return err
		}
	}
}

// listen makes one request for the relay's bytes. It calls take at least once if the relay answered.
func (c *tunnelClient) listen(q tunnelQuery, take func([]byte) error) error {
	ctx, cancel := context.WithCancelCause(c.life)
	defer cancel(nil)
	patience := q.hold + lateness
	if q.open {
		patience = handshakeTimeout
	}
	silence := time.AfterFunc(patience, func() { cancel(context.DeadlineExceeded) })
	defer silence.Stop()

	read, contentType := readChunks, binaryType
	if c.kind == SSE {
		read, contentType = readEvents, eventsType
	}
	body, err := c.request(ctx, q, nil, http.StatusOK, contentType)
	if err != nil {
		return err
	}
	defer body.Close()
	heard := false
	err = read(body, func(data []byte) error {
		heard = true
		silence.Reset(patience)
		return take(data)
	})
	if err == nil && !heard {
		return io.ErrUnexpectedEOF
	}
	return err
}

// readChunks passes on a body as it arrives. Even a part of one is good.
func readChunks(body io.Reader, each func(data []byte) error) error {
	var space []byte
	for size := 1 << 10; ; {
		if len(space) == 0 {
			space, size = make([]byte, size), min(8*size, 256<<10)
		}
		n, err := body.Read(space)
		if err := each(space[:n:n]); err != nil {
			return err
		}
		space = space[n:]
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
	}
}

// send posts what is written. What gathers during one request shares the next, but on a
// long path several are in flight, so that nothing waits a whole round trip to leave.
func (c *tunnelClient) send() {
	slots := make(chan struct{}, maxSends)
	q := tunnelQuery{do: doSend}
	for count := 0; ; count++ {
		slots <- struct{}{}
		data, have, full, err := c.next(q)
		if err != nil {
			return
		}
		q.have = have
		done := make(chan struct{})
		go func(q tunnelQuery) {
			if err := c.sendAll(q, data); err != nil {
				c.fail(err)
			}
			<-slots
			close(done)
		}(q)
		q.at += int64(len(data))

		if full {
			continue
		}
		// The handshake's few small writes are not worth more connections.
		var turn <-chan time.Time
		if count >= maxSends {
			turn = time.After(max(time.Duration(c.roundTrip.Load())/maxSends, 5*time.Millisecond))
		}
		select {
		case <-done:
		case <-turn:
		}
	}
}

// next waits until there is something to say after last, and returns it. full means that more is waiting.
func (c *tunnelClient) next(last tunnelQuery) (data []byte, have int64, full bool, err error) {
	c.mu.Lock()
	for c.err != nil || c.written == last.at && (c.kind == Poll || c.received-last.have < ackEvery) {
		if err := c.wait(c.life, &c.outChanged, time.Time{}); err != nil {
			c.mu.Unlock()
			return nil, 0, false, err
		}
	}
	limit := int(min(c.window/4, c.sendLimit.Load()))
	pieces, n := c.peek(last.at, limit)
	have = c.received
	c.mu.Unlock()
	return bytes.Join(pieces, nil), have, n == limit, nil
}

// sendAll posts data until the relay has it, in smaller parts after each failure, in case its size was the cause.
func (c *tunnelClient) sendAll(q tunnelQuery, data []byte) error {
	var failures streak
	for size := len(data); ; {
		size = min(size, len(data))
		began := time.Now()
		ctx, cancel := context.WithTimeout(c.life, requestTimeout)
		err := c.post(ctx, q, data[:size])
		cancel()
		if err != nil {
			size = max(size/2, minSend)
			if answer, ok := errors.AsType[*answerError](err); ok && answer.status == http.StatusRequestEntityTooLarge {
				c.sendLimit.Store(min(c.sendLimit.Load(), int64(size)))
			}
			if !failures.retry(c.life, err) {
				return err
			}
			continue
		}
		c.roundTrip.Store(int64(time.Since(began)))
		failures = streak{}
		if size > 0 {
			q.at += int64(size)
			c.acknowledge(q.at)
		}
		data = data[size:]
		if len(data) == 0 {
			return nil
		}
	}
}
