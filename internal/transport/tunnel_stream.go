package transport

import (
	"bytes"
	"context"
	"errors"
	"net"
	"os"
	"sort"
	"sync"
	"time"

	"github.com/edgectl/edgectl/internal/await"
)

const (
	maxSegment = 32 << 10
	maxUnread  = 1 << 20

	// The window is how much may be unacknowledged. It grows while acknowledgements take
	// less than queueTarget and shrinks when they take twice that, so a fast link is filled,
	// and on a slow one a ping does not wait behind minutes of bulk.
	minWindow   = 16 << 10
	firstWindow = 128 << 10
	maxWindow   = 8 << 20
	queueTarget = 2 * time.Second
)

var errOffset = errors.New("the offset is outside the tunnel's stream")

// tunnelStream is either end of a tunnel: a net.Conn whose bytes are fetched and
// delivered by offset. It holds no buffer while idle.
type tunnelStream struct {
	remote net.Addr

	mu  sync.Mutex
	err error // why it ended

	unread      [][]byte
	unreadBytes int
	received    int64 // the offset after the last byte delivered
	inChanged   await.Signal

	unacked        []segment
	acked, written int64
	window         int64
	outChanged     await.Signal

	readDeadline, writeDeadline time.Time
}

// segment is the bytes of a Write. They never change, so they can be sent without the lock.
type segment struct {
	data []byte
	end  int64
	time time.Time
}

func newTunnelStream(remote string) *tunnelStream {
	return &tunnelStream{remote: tunnelAddr(remote), window: firstWindow}
}

// wait releases the lock until the next change. It fails once the stream has ended, ctx has, or deadline has passed.
func (s *tunnelStream) wait(ctx context.Context, change *await.Signal, deadline time.Time) error {
	if s.err != nil {
		return s.err
	}
	changed := change.Next()
	s.mu.Unlock()
	defer s.mu.Lock()
	var expired <-chan time.Time
	if !deadline.IsZero() {
		expired = time.After(time.Until(deadline))
	}
	select {
	case <-changed:
		return nil
	case <-expired:
		return os.ErrDeadlineExceeded
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (s *tunnelStream) Read(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.unreadBytes == 0 {
		if err := s.wait(context.Background(), &s.inChanged, s.readDeadline); err != nil {
			return 0, err
		}
	}
	n := copy(p, s.unread[0])
	s.unread[0] = s.unread[0][n:]
	if len(s.unread[0]) == 0 {
		s.unread[0] = nil
		s.unread = s.unread[1:]
	}
	if s.unreadBytes >= maxUnread {
		s.inChanged.Raise()
	}
	s.unreadBytes -= n
	return n, nil
}

// deliver takes over data, the peer's bytes from offset at. It waits for the bytes
// before them and for room, and skips any that it already has.
func (s *tunnelStream) deliver(ctx context.Context, at int64, data []byte) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for at+int64(len(data)) > s.received && len(data) > 0 {
		if s.err == nil && at <= s.received && s.unreadBytes < maxUnread {
			data = data[s.received-at:]
			s.unread = append(s.unread, data)
			s.unreadBytes += len(data)
			s.received += int64(len(data))
			s.inChanged.Raise()
			break
		}
		if err := s.wait(ctx, &s.inChanged, time.Time{}); err != nil {
			return err
		}
	}
	return nil
}

func (s *tunnelStream) Write(p []byte) (n int, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for n < len(p) {
		for s.err != nil || s.written-s.acked >= s.window {
			if err := s.wait(context.Background(), &s.outChanged, s.writeDeadline); err != nil {
				return n, err
			}
		}
		data := bytes.Clone(p[n:min(len(p), n+maxSegment)])
		n += len(data)
		s.written += int64(len(data))
		s.unacked = append(s.unacked, segment{data, s.written, time.Now()})
		s.outChanged.Raise()
	}
	return n, nil
}

// fetch waits for bytes at offset from, and returns up to limit of them, even after the end.
func (s *tunnelStream) fetch(ctx context.Context, from int64, limit int) (pieces [][]byte, n int, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for from == s.written {
		if err := s.wait(ctx, &s.outChanged, time.Time{}); err != nil {
			return nil, 0, err
		}
	}
	if from < s.acked || from > s.written {
		return nil, 0, errOffset
	}
	pieces, n = s.peek(from, limit)
	return pieces, n, nil
}

func (s *tunnelStream) peek(from int64, limit int) (pieces [][]byte, n int) {
	for i := s.segmentAt(from); i < len(s.unacked) && n < limit; i++ {
		piece := s.unacked[i].data
		piece = piece[len(piece)-int(s.unacked[i].end-from)+n:]
		piece = piece[:min(len(piece), limit-n)]
		pieces, n = append(pieces, piece), n+len(piece)
	}
	return pieces, n
}

func (s *tunnelStream) segmentAt(offset int64) int {
	return sort.Search(len(s.unacked), func(i int) bool { return s.unacked[i].end > offset })
}

// acknowledge lets go of the bytes before offset, and reports whether that is the furthest yet.
func (s *tunnelStream) acknowledge(offset int64) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if offset <= s.acked || offset > s.written {
		return offset == s.acked
	}
	switch took := time.Since(s.unacked[s.segmentAt(offset-1)].time); {
	case took > 2*queueTarget:
		s.window = max(s.window-(offset-s.acked)/2, minWindow)
	case took < queueTarget && s.written-s.acked >= s.window/2:
		s.window = min(s.window+offset-s.acked, maxWindow)
	}
	done := s.segmentAt(offset)
	clear(s.unacked[:done])
	s.unacked = s.unacked[done:]
	if len(s.unacked) == 0 {
		s.unacked = nil
	}
	s.acked = offset
	s.outChanged.Raise()
	return true
}

// end makes Write fail with err, and Read too once it has caught up. It reports whether this was the first end.
func (s *tunnelStream) end(err error) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err != nil {
		return false
	}
	s.err = err
	s.inChanged.Raise()
	s.outChanged.Raise()
	return true
}

func (s *tunnelStream) SetDeadline(t time.Time) error {
	return errors.Join(s.SetReadDeadline(t), s.SetWriteDeadline(t))
}

func (s *tunnelStream) SetReadDeadline(t time.Time) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.readDeadline = t
	s.inChanged.Raise()
	return nil
}

func (s *tunnelStream) SetWriteDeadline(t time.Time) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.writeDeadline = t
	s.outChanged.Raise()
	return nil
}

func (s *tunnelStream) LocalAddr() net.Addr  { return tunnelAddr("tunnel") }
func (s *tunnelStream) RemoteAddr() net.Addr { return s.remote }

type tunnelAddr string

func (a tunnelAddr) Network() string { return "tunnel" }
func (a tunnelAddr) String() string  { return string(a) }
