package hub

import (
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/edgectl/edgectl/internal/transport"
	"github.com/edgectl/edgectl/internal/wire"
	"github.com/edgectl/edgectl/relay/internal/registry"
)

// Link is one bot's open stream.
type Link struct {
	Bot       *registry.Bot
	Transport transport.Kind
	// Store names the bot's store. What was sent to another is never sent to this one.
	Store uint64

	stream io.ReadWriteCloser
	writer *wire.Writer
	silent atomic.Int64 // nanoseconds since it was heard, as the sweeper counts them
	done   chan struct{}

	// The reader's own.
	saved   time.Time
	unsaved bool

	mu      sync.Mutex
	nonce   uint64
	waiting []confirmation
	reason  string
	ended   bool
}

type confirmation struct {
	nonce uint64
	then  func(alive bool)
}

// Send queues a frame, and never waits.
func (l *Link) Send(f wire.Frame) { l.writer.Send(f) }

// Queued returns how many bytes wait to be written.
func (l *Link) Queued() int { return l.writer.Queued() }

// Confirm calls then, on another goroutine, once the bot has answered a ping or the link has ended.
func (l *Link) Confirm(then func(alive bool)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.ended {
		go then(false)
		return
	}
	l.nonce++
	l.waiting = append(l.waiting, confirmation{l.nonce, then})
	l.Send(&wire.Ping{Nonce: l.nonce})
}

func (l *Link) confirmed(nonce uint64) {
	l.mu.Lock()
	n := 0
	for n < len(l.waiting) && l.waiting[n].nonce <= nonce {
		n++
	}
	due := l.waiting[:n]
	if l.waiting = l.waiting[n:]; len(l.waiting) == 0 {
		l.waiting = nil
	}
	l.mu.Unlock()
	for _, c := range due {
		c.then(true)
	}
}

func (l *Link) hangUp(reason string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.reason == "" {
		l.reason = reason
		go l.stream.Close() // the reader learns of it
	}
}

// end answers those who wait, and returns the reason if the hub hung up.
func (l *Link) end() string {
	l.mu.Lock()
	waiting, reason := l.waiting, l.reason
	l.waiting, l.ended = nil, true
	l.mu.Unlock()
	for _, c := range waiting {
		c.then(false)
	}
	return reason
}

// report takes in what the bot now says of itself, if anything. It is stored at
// most once a second, and otherwise with the next heartbeat.
func (l *Link) report(records Records, report *wire.Report) error {
	write := time.Since(l.saved) > time.Second
	if l.unsaved = !write; write {
		l.saved = time.Now()
	}
	return records.Change(l.Bot, func(s *registry.State) bool {
		if report != nil {
			s.Report, s.Catalog = bounded(*report), nil
		}
		return write
	})
}

// heardReader keeps a link alive for as long as bytes arrive, however slowly.
type heardReader struct {
	io.Reader
	link *Link
}

func (r heardReader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	r.link.silent.Store(0)
	return n, err
}
