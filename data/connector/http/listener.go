package http

import (
	"compress/gzip"
	"context"
	"io"
	"log"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/net/netutil"
	"golang.org/x/sync/semaphore"

	"github.com/edgectl/edgectl/data/connector"
	"github.com/edgectl/edgectl/data/pipe"
	"github.com/edgectl/edgectl/fleet"
)

const (
	maxConnections = 1024
	// maxWaiting is the size of all the bodies in memory at once.
	maxWaiting = 8 * connector.MaxMessage
	maxWait    = 30 * time.Second
)

// CheckListen checks the key listen of a spec. example is in quotes.
func CheckListen(address, example string) error {
	if address == "" {
		return connector.Missing("listen", example)
	}
	_, port, _ := net.SplitHostPort(address)
	if n, err := strconv.ParseUint(port, 10, 16); err != nil || n == 0 {
		return connector.BadKey("listen", fleet.Invalid("%q is not an address and port", fleet.Clip(address, 80)).WithHint("write it like %s", example))
	}
	return nil
}

// Listener is a source that programs post to. It holds the limits, and its user the protocol.
type Listener struct {
	server          *http.Server
	inbox           *connector.Inbox[*post]
	room            *semaphore.Weighted
	closed, stopped chan struct{}
}

// Listen opens a Listener, which calls serve for each request.
func Listen(ctx context.Context, env connector.Env, address string, serve func(*Listener, http.ResponseWriter, *http.Request)) (pipe.Source, error) {
	socket, err := Bind(ctx, env, address)
	if err != nil {
		return nil, err
	}
	l := &Listener{inbox: connector.NewInbox[*post](0), room: semaphore.NewWeighted(maxWaiting), closed: make(chan struct{}), stopped: make(chan struct{})}
	handler := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { serve(l, w, r) })
	l.server = &http.Server{Handler: handler, ReadTimeout: 2 * maxWait, IdleTimeout: 2 * maxWait, MaxHeaderBytes: 16 << 10, ErrorLog: log.New(io.Discard, "", 0)}
	go func() {
		defer close(l.stopped)
		l.inbox.Fail(l.server.Serve(netutil.LimitListener(socket, maxConnections)))
	}()
	return l, nil
}

// post is what a request brought. stored is closed once the sink has it.
type post struct {
	*pipe.Batch
	stored chan struct{}
}

// Read implements pipe.Source.
func (l *Listener) Read(ctx context.Context) (*pipe.Batch, error) {
	var posts []*post
	b, err := l.inbox.Gather(ctx, func(b *pipe.Batch, p *post) {
		posts = append(posts, p)
		for _, record := range p.Records {
			b.Add(record)
		}
		b.Times = append(b.Times, p.Times...)
		for _, dead := range p.Dead {
			b.Bury(dead.Reason, dead.Text)
		}
	})
	if err != nil {
		return nil, err
	}
	// Times that all mean now would only take room on the link.
	if !slices.ContainsFunc(b.Times, func(at time.Time) bool { return !at.IsZero() }) {
		b.Times = nil
	}
	b.Ack = func(context.Context) error {
		for _, p := range posts {
			close(p.stored)
		}
		return nil
	}
	return b, nil
}

// Close implements pipe.Source.
func (l *Listener) Close() error {
	close(l.closed)
	l.inbox.Close()
	// Those whose records were stored must hear so, or they would send them again.
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = l.server.Shutdown(ctx)
	err := l.server.Close()
	<-l.stopped
	return err
}

// Busy is the refusal that tells a sender to try again.
func Busy() error {
	return fleet.Problemf(http.StatusServiceUnavailable, "the collector cannot store records now").WithHint("send them again shortly")
}

func tooLarge() error {
	return fleet.Problemf(http.StatusRequestEntityTooLarge, "%v", connector.ErrLargeMessage).WithHint("send it in parts")
}

// Receive calls use with the unpacked body of a request, or refuses it. It sets the
// headers that go with a refusal, and leaves the status and the body to the caller.
func (l *Listener) Receive(w http.ResponseWriter, r *http.Request, use func(ctx context.Context, body []byte) error) error {
	switch {
	case r.Method != http.MethodPost:
		w.Header().Set("Allow", http.MethodPost)
		return fleet.Problemf(http.StatusMethodNotAllowed, "this collector only takes records").WithHint("send them with POST")
	case r.Header.Get("Origin") != "":
		// Otherwise any page that someone opens on this machine could write to the stream.
		return fleet.Denied("this collector takes no requests from web pages").WithHint("send them from a program")
	}
	err := l.receive(r, use)
	if err != nil && fleet.AsProblem(err).Status == http.StatusServiceUnavailable {
		w.Header().Set("Retry-After", "5")
	}
	return err
}

func (l *Listener) receive(r *http.Request, use func(context.Context, []byte) error) error {
	size := int64(connector.MaxMessage)
	if r.ContentLength >= 0 && r.Header.Get("Content-Encoding") == "" {
		size = min(size, r.ContentLength)
	}
	ctx, cancel := context.WithTimeout(r.Context(), maxWait)
	defer cancel()
	if l.room.Acquire(ctx, size) != nil {
		return Busy()
	}
	defer l.room.Release(size)
	body, err := readBody(r)
	if err != nil {
		return err
	}
	return use(ctx, body)
}

// Store returns nil once the sink has the batch, which is no larger than a message may be, and was filled with AddAt.
func (l *Listener) Store(ctx context.Context, b *pipe.Batch) error {
	if b.Empty() {
		return nil
	}
	p := &post{b, make(chan struct{})}
	if !l.inbox.Offer(ctx, p) {
		return Busy()
	}
	select {
	case <-p.stored:
	case <-l.closed:
	}
	select {
	case <-p.stored:
		return nil
	default:
		return Busy()
	}
}

func readBody(r *http.Request) ([]byte, error) {
	var body io.Reader = r.Body
	switch strings.ToLower(r.Header.Get("Content-Encoding")) {
	case "", "identity":
	case "gzip":
		unpacked, err := gzip.NewReader(body)
		if err != nil {
			return nil, fleet.Invalid("the body is not gzip").WithHint("remove Content-Encoding")
		}
		body = unpacked
	default:
		return nil, fleet.Problemf(http.StatusUnsupportedMediaType, "the body's encoding is not known").WithHint("use gzip, or none")
	}
	data, err := io.ReadAll(io.LimitReader(body, connector.MaxMessage+1))
	if err != nil {
		return nil, fleet.Invalid("the body could not be read: %v", err).WithHint("send it again")
	}
	if len(data) > connector.MaxMessage {
		return nil, tooLarge()
	}
	return data, nil
}
