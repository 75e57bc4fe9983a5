package gateway

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/relay/internal/share"
)

const (
	// maxOpenRequests is how many one identity may have at once, over all of its connections.
	maxOpenRequests = 4096
	// maxArriving bounds the JSON bodies that are on their way in.
	maxArriving = 64 << 20

	// SendPatience is how long a caller may take to send each 32 KiB of a body.
	SendPatience = time.Minute
	// ReadPatience is how long it may take to read each 32 KiB of an answer.
	ReadPatience = 10 * time.Minute
	// BusyPatience is how long it may take over either while others wait for what its request holds.
	BusyPatience = time.Second
)

// openRequests counts each identity's.
type openRequests struct {
	mu     sync.Mutex
	counts map[*Caller]int
}

// begin counts a request, unless the caller has its limit. end must then follow.
func (o *openRequests) begin(caller *Caller) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.counts[caller] >= maxOpenRequests {
		return fleet.Problemf(http.StatusTooManyRequests, "%s has %d requests open, which is the limit", caller.By, maxOpenRequests).
			WithHint("end some of them, or give each program an identity of its own")
	}
	o.counts[caller]++
	return nil
}

func (o *openRequests) end(caller *Caller) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.counts[caller]--
	if o.counts[caller] == 0 {
		delete(o.counts, caller)
	}
}

// paced ends a request whose caller stops reading its answer. If it has a JSON body, that first arrives within the caller's share of memory.
func (g *Gateway) paced(route Route, next http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if caller := CallerOf(r.Context()); route.isJSON && caller != nil && r.Method != http.MethodGet && r.ContentLength != 0 {
			body, err := g.receive(w, r, caller)
			if err != nil {
				Refuse(w, g.failed(r.Context(), route, err))
				return
			}
			r.Body = io.NopCloser(bytes.NewReader(body))
		}
		next(share.NewPeer(w).Response(ReadPatience), r)
	}
}

// receive reads a body, or enough of it to know that it is over the limit.
func (g *Gateway) receive(w http.ResponseWriter, r *http.Request, caller *Caller) ([]byte, error) {
	peer := share.NewPeer(w)
	claim := g.arriving.Claim(caller.By, peer)
	defer claim.Release()
	return ReadBody(r, peer, claim, maxBody)
}

// ReadBody returns a request's body, which the claim pays for as it arrives. Of one that is over the limit it returns one byte more.
func ReadBody(r *http.Request, peer *share.Peer, claim *share.Claim, limit int64) ([]byte, error) {
	size := limit + 1
	if r.ContentLength >= 0 {
		size = min(size, r.ContentLength+1) // which leaves room to see its end
	}
	body, err := claim.ReadAll(r.Context(), peer.Reader(r.Body, SendPatience), size)
	return body, Unreadable(r, err)
}

// Unreadable returns the problem of a body that could not be read. Unless the relay ended the request, that is the sender's fault.
func Unreadable(r *http.Request, err error) error {
	if err == nil || errors.Is(err, share.ErrStalled) {
		return err
	}
	return cmp.Or(r.Context().Err(), error(fleet.Invalid("the body could not be read: %v", err)))
}
