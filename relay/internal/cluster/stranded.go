package cluster

import (
	"context"
	"crypto/tls"
	"net/http"
	"time"

	"github.com/edgectl/edgectl/internal/await"
	"github.com/edgectl/edgectl/internal/transport"
)

// Callers dial the relays in a fixed order, and stay with the first that answers. One that is up but cut off
// from NATS or from the lead would so keep its callers for good, while the others serve. It sends them away.
const (
	// strandedAfter is how long the lead must have been out of reach. Sooner, it has more likely died.
	strandedAfter = 7 * time.Second
	// reluctance outlasts the head starts that a caller gives its addresses and transports.
	reluctance = 3 * time.Second
	// parting lets a refusal arrive before its connection ends.
	parting = time.Second
)

// lost returns the lead if it has long been out of reach, or else nil.
func (n *Node) lost() *peer {
	if lead := n.role.Load().lead; lead != nil {
		if since := lead.failing.Load(); since != nil && time.Since(*since) > strandedAfter {
			return lead
		}
	}
	return nil
}

func (n *Node) stranded() bool { return !n.inTouch() || n.lost() != nil }

// Reluctant returns config with a pause in each handshake while this relay is stranded, so that another wins the
// caller's race. If all are stranded, the caller still gets through, and is told why.
func (n *Node) Reluctant(config *tls.Config) *tls.Config {
	slow := config.Clone()
	slow.GetCertificate = func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
		if n.stranded() {
			n.hesitate(hello.Context())
		}
		return config.GetCertificate(hello)
	}
	return slow
}

func (n *Node) hesitate(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, reluctance)
	defer cancel()
	// With its callers gone, nothing else would find that the lead is back in reach.
	if lead := n.lost(); lead != nil {
		if _, release, err := lead.requests.take(ctx); err == nil {
			release()
			lead.failing.Store(nil)
		}
	}
	for n.stranded() && ctx.Err() == nil {
		_ = await.Sleep(ctx, redial) // the loop tests ctx
	}
}

// giveUp refuses a caller of this relay's own. If it is stranded, it has the caller dial again.
func (n *Node) giveUp(w http.ResponseWriter, r *http.Request, why string) {
	if !n.inTouch() {
		why = "this relay cannot use NATS: that is out of its reach, or most of its servers are down"
	}
	refuse(w, why)
	time.AfterFunc(parting, func() {
		if n.stranded() {
			transport.HangUp(r)
		}
	})
}
