package share

import (
	"context"
	"errors"
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/edgectl/edgectl/fleet"
)

// piece is how much a peer must send or read to show that it has not stalled.
const piece = 32 << 10

// ErrStalled is the failure of a request whose peer took too long over a piece. It may be tried again.
var ErrStalled error = fleet.Problemf(http.StatusTooManyRequests, "the request stalled, and was ended to make room for others").WithHint("try again")

// Peer is the other end of a request. It knows how long the relay has been waiting for it. It is read or written by one goroutine at a time.
type Peer struct {
	response http.ResponseWriter

	// interrupting is held while a deadline is set, which must not happen once the handler has returned.
	interrupting sync.Mutex

	mu sync.Mutex
	// began is when the present read or write did, or zero if there is none. waited is the time of the earlier ones of this piece.
	began     time.Time
	waited    time.Duration
	moved     int
	isWriting bool
	ended     bool
	timer     *time.Timer
}

// NewPeer returns the peer of the request that has this response.
func NewPeer(response http.ResponseWriter) *Peer { return &Peer{response: response} }

// stalledFor returns how long the present piece has taken, or 0 unless the relay is waiting for the peer.
func (p *Peer) stalledFor() time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.began.IsZero() {
		return 0
	}
	return p.waited + time.Since(p.began)
}

// End makes the present read or write fail with ErrStalled, and all later ones. It may be called at any time.
func (p *Peer) End() {
	p.interrupting.Lock()
	defer p.interrupting.Unlock()
	p.mu.Lock()
	p.ended = true
	isWaiting, isWriting := !p.began.IsZero(), p.isWriting
	p.mu.Unlock()
	control, past := http.NewResponseController(p.response), time.Unix(1, 0)
	if isWaiting && isWriting {
		_ = control.SetWriteDeadline(past)
	} else if isWaiting {
		_ = control.SetReadDeadline(past)
	}
}

// await runs one read or write, and ends it once the present piece has taken patience.
func (p *Peer) await(isWriting bool, patience time.Duration, move func() (int, error)) (int, error) {
	p.mu.Lock()
	if p.ended {
		p.mu.Unlock()
		return 0, ErrStalled
	}
	p.began, p.isWriting = time.Now(), isWriting
	if p.timer == nil {
		p.timer = time.AfterFunc(patience, p.End)
	} else {
		p.timer.Reset(patience - p.waited)
	}
	p.mu.Unlock()

	n, err := move()

	p.interrupting.Lock()
	defer p.interrupting.Unlock()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.timer.Stop()
	p.waited += time.Since(p.began)
	p.began = time.Time{}
	p.moved += n
	if p.moved >= piece {
		p.waited, p.moved = 0, 0
	}
	if p.ended {
		return n, ErrStalled
	}
	return n, err
}

// Reader returns a request's body, which fails once a piece of it has taken patience to arrive.
func (p *Peer) Reader(body io.Reader, patience time.Duration) io.Reader {
	return pacedReader{p, body, patience}
}

type pacedReader struct {
	peer     *Peer
	body     io.Reader
	patience time.Duration
}

func (r pacedReader) Read(data []byte) (int, error) {
	return r.peer.await(false, r.patience, func() (int, error) { return r.body.Read(data) })
}

// Response returns the response, which fails once a piece of it has taken patience to leave.
func (p *Peer) Response(patience time.Duration) http.ResponseWriter {
	return pacedResponse{p.response, p, patience}
}

type pacedResponse struct {
	http.ResponseWriter
	peer     *Peer
	patience time.Duration
}

func (w pacedResponse) Write(data []byte) (written int, err error) {
	for written < len(data) && err == nil {
		var n int
		part := data[written:min(len(data), written+piece)]
		n, err = w.peer.await(true, w.patience, func() (int, error) { return w.ResponseWriter.Write(part) })
		written += n
	}
	return written, err
}

// FlushError is what http.ResponseController calls. A peer that has taken all there is has not stalled, so that counts for a piece.
func (w pacedResponse) FlushError() error {
	_, err := w.peer.await(true, w.patience, func() (int, error) { return piece, http.NewResponseController(w.ResponseWriter).Flush() })
	return err
}

// Unwrap is for http.ResponseController.
func (w pacedResponse) Unwrap() http.ResponseWriter { return w.ResponseWriter }

// ReadAll reads to the end, or to limit bytes. The claim pays for the buffer, which grows to no more than twice what has arrived.
func (c *Claim) ReadAll(ctx context.Context, from io.Reader, limit int64) ([]byte, error) {
	var data []byte
	for int64(len(data)) < limit {
		if len(data) == cap(data) {
			size := min(limit, max(smallClaim/2, 2*int64(len(data))))
			if err := c.Take(ctx, size-int64(len(data))); err != nil {
				return nil, err
			}
			data = append(make([]byte, 0, size), data...)
		}
		n, err := from.Read(data[len(data):cap(data)])
		data = data[:len(data)+n]
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, err
		}
	}
	return data, nil
}
