package hub

import (
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/transport"
	"github.com/edgectl/edgectl/internal/wire"
	"github.com/edgectl/edgectl/relay/internal/registry"
)

// Link is one bot's open stream.
type Link struct {
	Bot       *registry.Bot
	Transport transport.Kind
	// Store is the number of the bot's store. A change that was sent to another is never sent to this one.
	Store uint64

	stream io.ReadWriteCloser
	writer *wire.Writer
	// silence is the nanoseconds since bytes last arrived, as hangUpSilentLinks counts them.
	silence atomic.Int64
	// quiet is the nanoseconds for which the bot has said that it may be silent, or 0 for the usual pace.
	quiet atomic.Int64
	// awaited is 0, or else counts the nanoseconds since a bot with a slower pace was sent something that it must answer.
	awaited atomic.Int64
	// done is closed once the hub has forgotten the link.
	done chan struct{}

	// These are used only by the goroutine that reads the link.
	reportSaved   time.Time
	reportUnsaved bool

	// welcoming is held while a Welcome is made and sent, so that the last one sent is the latest. It guards toldLabels.
	welcoming  sync.Mutex
	toldLabels fleet.Labels

	mu           sync.Mutex
	lastNonce    uint64
	unanswered   []ping // oldest first
	hangUpReason string
	ended        bool
}

// ping is a call of Confirm that waits for its answer.
type ping struct {
	nonce uint64
	then  func(alive bool)
}

// Send queues a frame, and never waits.
func (l *Link) Send(f wire.Frame) {
	if l.quiet.Load() != 0 {
		l.awaited.CompareAndSwap(0, 1)
	}
	l.writer.Send(f)
}

// setQuiet notes the pace that a bot has announced.
func (l *Link) setQuiet(quiet time.Duration) {
	if quiet <= wire.Heartbeat {
		quiet = 0
	}
	l.quiet.Store(int64(min(quiet, wire.MaxQuiet)))
}

// pass counts more time without a byte. It returns the limit on silence that is now broken, or 0.
func (l *Link) pass(d time.Duration) time.Duration {
	limit := max(time.Duration(l.quiet.Load()), wire.Heartbeat) + wire.Lateness
	if time.Duration(l.silence.Add(int64(d))) > limit {
		return limit
	}
	awaited := l.awaited.Load()
	if awaited != 0 && l.awaited.CompareAndSwap(awaited, awaited+int64(d)) && time.Duration(awaited)+d > wire.Silence {
		return wire.Silence
	}
	return 0
}

// Queued returns how many bytes wait to be written.
func (l *Link) Queued() int { return l.writer.Queued() }

// Confirm pings the bot. It calls then, on another goroutine, once the bot has answered or the link has ended.
func (l *Link) Confirm(then func(alive bool)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.ended {
		go then(false)
		return
	}
	l.lastNonce++
	l.unanswered = append(l.unanswered, ping{l.lastNonce, then})
	l.Send(&wire.Ping{Nonce: l.lastNonce})
}

// receivePong answers the ping with this nonce, and all before it.
func (l *Link) receivePong(nonce uint64) {
	l.mu.Lock()
	count := 0
	for count < len(l.unanswered) && l.unanswered[count].nonce <= nonce {
		count++
	}
	answered := l.unanswered[:count]
	l.unanswered = l.unanswered[count:]
	if len(l.unanswered) == 0 {
		l.unanswered = nil // so that an idle link holds no memory for it
	}
	l.mu.Unlock()
	for _, p := range answered {
		p.then(true)
	}
}

// hangUp closes the stream, which ends the link's reader. The first reason given is the one that counts.
func (l *Link) hangUp(reason string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.hangUpReason == "" {
		l.hangUpReason = reason
		go l.stream.Close()
	}
}

// markEnded tells all who wait for a pong, now or later, that none will come.
func (l *Link) markEnded() {
	l.mu.Lock()
	unanswered := l.unanswered
	l.unanswered = nil
	l.ended = true
	l.mu.Unlock()
	for _, p := range unanswered {
		p.then(false)
	}
}

// newReader returns a reader of the bot's frames. The link stays up for as long as bytes arrive on it, however slowly.
func (l *Link) newReader(stream io.Reader) *wire.Reader {
	return wire.NewReader(silenceResetter{stream, l}, wire.FromBot, wire.MaxFrame)
}

type silenceResetter struct {
	io.Reader
	link *Link
}

func (r silenceResetter) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	r.link.silence.Store(0)
	r.link.awaited.Store(0)
	return n, err
}
