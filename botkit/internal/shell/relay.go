package shell

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"path/filepath"
	"sync"
	"time"

	"github.com/edgectl/edgectl/botkit/policy"
	"github.com/edgectl/edgectl/internal/identity"
	"github.com/edgectl/edgectl/internal/release"
	"github.com/edgectl/edgectl/internal/traffic"
	"github.com/edgectl/edgectl/internal/transport"
)

const syncTime = 30 * time.Second

// relay is the shell's own way to the relay, which needs no working bot.
type relay struct {
	http.RoundTripper
	close    func()
	warnings func() []string
}

// newRelay counts its bytes in counter, unless that is nil.
func newRelay(dir string, counter *transport.Counter, warnings func() []string) *relay {
	l := &line{dir: dir, counter: counter}
	return &relay{l, l.close, warnings}
}

// sync sends a report, and returns what the relay then wants.
func (r *relay) sync(ctx context.Context, report release.Report) (*release.Desired, error) {
	ctx, cancel := context.WithTimeout(ctx, syncTime)
	defer cancel()
	report.Format, report.Warnings = release.Format, r.warnings()
	text, _ := json.Marshal(report) // it is plain data
	body, err := release.Request(ctx, r, http.MethodPost, release.SyncPath, bytes.NewReader(text))
	if err != nil {
		return nil, err
	}
	defer body.Close()
	desired := &release.Desired{}
	return desired, json.NewDecoder(io.LimitReader(body, 1<<20)).Decode(desired)
}

// line is a connection that is made on first use, and again after a failure.
type line struct {
	dir     string
	counter *transport.Counter
	mu      sync.Mutex
	conn    *transport.Conn
}

func (l *line) RoundTrip(request *http.Request) (*http.Response, error) {
	conn, err := l.connect(request.Context())
	if err != nil {
		return nil, err
	}
	var way http.RoundTripper = conn
	if request.URL.Path != release.SyncPath {
		way = conn.Bulk(transport.AnySize)
	}
	response, err := way.RoundTrip(request)
	if err != nil {
		l.close()
	}
	return response, err
}

func (l *line) connect(ctx context.Context) (*transport.Conn, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.conn != nil {
		return l.conn, nil
	}
	profile, err := identity.LoadProfile(filepath.Join(l.dir, identity.BotFile)) // afresh, since the bot learns where the relay has moved
	if err != nil {
		return nil, err
	}
	dialer, err := profile.Dialer("edgectl-shell (" + profile.Name + ")")
	if err != nil {
		return nil, err
	}
	dialer.Counter, dialer.Limit = l.counter, transport.NewLimit(networkOf(l.dir).Rate)
	dialer.Limit.ShareReceiving(traffic.ShellShare)
	ctx, cancel := context.WithTimeout(ctx, syncTime)
	defer cancel()
	l.conn, err = profile.Dial(ctx, dialer)
	return l.conn, err
}

// networkOf returns what the owner now says of the line.
func networkOf(dir string) policy.Network {
	source, err := policy.Open(dir)
	if err != nil {
		return policy.Network{}
	}
	return source.Network()
}

func (l *line) close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.conn != nil {
		_ = l.conn.Close()
		l.conn = nil
	}
}
