// Package http owns the listener that local programs post records to, and the action http.request.
package http

import (
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"strconv"
	"strings"
	"time"

	"golang.org/x/net/netutil"
	"golang.org/x/sync/semaphore"

	"github.com/edgectl/edgectl/data/connector"
	"github.com/edgectl/edgectl/data/format"
	"github.com/edgectl/edgectl/data/pipe"
	"github.com/edgectl/edgectl/fleet"
)

const (
	maxConnections = 1024
	// maxWaiting is the size of all the bodies in memory at once.
	maxWaiting = 8 * connector.MaxMessage
	maxWait    = 30 * time.Second
)

// Kind returns the source "http", with the action http.request.
func Kind() connector.Kind {
	return connector.Kind{
		Name:    "http",
		New:     func() connector.Spec { return &spec{Payload: connector.JSONPayload()} },
		Actions: func(env connector.Env) []connector.Action { return []connector.Action{requestAction(env)} },
	}
}

type spec struct {
	connector.Payload
	Listen string `json:"listen"`
}

func (s *spec) Check() ([]string, error) {
	if s.Listen == "" {
		return nil, connector.Missing("listen", `"127.0.0.1:8125"`)
	}
	_, port, _ := net.SplitHostPort(s.Listen)
	if n, err := strconv.ParseUint(port, 10, 16); err != nil || n == 0 {
		return nil, connector.BadKey("listen", fleet.Invalid("%q is not an address and port", fleet.Clip(s.Listen, 80)).WithHint(`write it like "127.0.0.1:8125"`))
	}
	return nil, s.CheckFormat()
}

func (s *spec) Open(ctx context.Context, env connector.Env, _ []byte) (pipe.Source, error) {
	socket, err := env.Listen(ctx, s.Listen)
	if err != nil {
		return nil, err
	}
	l := &listener{spec: s, inbox: connector.NewInbox[*post](0), room: semaphore.NewWeighted(maxWaiting), closed: make(chan struct{}), stopped: make(chan struct{})}
	l.server = &http.Server{Handler: l, ReadTimeout: 2 * maxWait, IdleTimeout: 2 * maxWait, MaxHeaderBytes: 16 << 10, ErrorLog: log.New(io.Discard, "", 0)}
	go func() {
		defer close(l.stopped)
		l.inbox.Fail(l.server.Serve(netutil.LimitListener(socket, maxConnections)))
	}()
	return l, nil
}

type listener struct {
	*spec
	server          *http.Server
	inbox           *connector.Inbox[*post]
	room            *semaphore.Weighted
	closed, stopped chan struct{}
}

// post is one request's records. stored is closed once the sink has them.
type post struct {
	records [][]byte
	stored  chan struct{}
}

func (l *listener) Read(ctx context.Context) (*pipe.Batch, error) {
	var posts []*post
	b, err := l.inbox.Gather(ctx, func(b *pipe.Batch, p *post) {
		posts = append(posts, p)
		for _, record := range p.records {
			b.Add(record)
		}
	})
	if err != nil {
		return nil, err
	}
	b.Ack = func(context.Context) error {
		for _, p := range posts {
			close(p.stored)
		}
		return nil
	}
	return b, nil
}

func (l *listener) Close() error {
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

func (l *listener) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	n, err := l.accept(w, r)
	if err == nil {
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(w, "{\"records\":%d}\n", n)
		return
	}
	problem := fleet.AsProblem(err)
	if problem.Status == http.StatusServiceUnavailable {
		w.Header().Set("Retry-After", "5")
	}
	w.Header().Set("Content-Type", problem.ContentType(""))
	w.WriteHeader(problem.Status)
	_ = json.NewEncoder(w).Encode(problem)
}

func (l *listener) accept(w http.ResponseWriter, r *http.Request) (int, error) {
	busy := fleet.Problemf(http.StatusServiceUnavailable, "the collector cannot store records now").WithHint("send them again shortly")
	switch {
	case r.Method != http.MethodPost:
		w.Header().Set("Allow", http.MethodPost)
		return 0, fleet.Problemf(http.StatusMethodNotAllowed, "this collector only takes records").WithHint("send them with POST")
	case r.Header.Get("Origin") != "":
		// Otherwise any page that someone opens on this machine could write to the stream.
		return 0, fleet.Denied("this collector takes no requests from web pages").WithHint("send them from a program")
	}
	size := int64(connector.MaxMessage)
	if r.ContentLength >= 0 && r.Header.Get("Content-Encoding") == "" {
		size = min(size, r.ContentLength)
	}
	ctx, cancel := context.WithTimeout(r.Context(), maxWait)
	defer cancel()
	if l.room.Acquire(ctx, size) != nil {
		return 0, busy
	}
	defer l.room.Release(size)
	records, err := l.records(r)
	if err != nil || len(records) == 0 {
		return 0, err
	}
	p := &post{records, make(chan struct{})}
	if !l.inbox.Offer(ctx, p) {
		return 0, busy
	}
	select {
	case <-p.stored:
	case <-l.closed:
	}
	select {
	case <-p.stored:
		return len(records), nil
	default:
		return 0, busy
	}
}

// records returns all the records in a request, or why it is refused whole.
func (l *listener) records(r *http.Request) (records [][]byte, err error) {
	var body io.Reader = r.Body
	switch strings.ToLower(r.Header.Get("Content-Encoding")) {
	case "", "identity":
	case "gzip":
		if body, err = gzip.NewReader(body); err != nil {
			return nil, fleet.Invalid("the body is not gzip").WithHint("remove Content-Encoding")
		}
	default:
		return nil, fleet.Problemf(http.StatusUnsupportedMediaType, "the body's encoding is not known").WithHint("use gzip, or none")
	}
	data, err := io.ReadAll(io.LimitReader(body, connector.MaxMessage+1))
	if err != nil {
		return nil, fleet.Invalid("the body could not be read: %v", err).WithHint("send it again")
	}
	large := fleet.Problemf(http.StatusRequestEntityTooLarge, "%v", connector.ErrLargeMessage).WithHint("send it in parts")
	if len(data) > connector.MaxMessage {
		return nil, large
	}
	size := 0
	for record, err := range format.Split(data, l.Options) {
		if bad, ok := errors.AsType[*format.RecordError](err); ok {
			return nil, fleet.Invalid("%v", bad).WithHint("nothing was stored")
		} else if err != nil {
			return nil, err
		}
		records, size = append(records, record), size+len(record)
		if size > connector.MaxMessage || len(records) > connector.MaxMessageRecords {
			return nil, large
		}
	}
	return records, nil
}
