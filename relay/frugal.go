package relay

import (
	"context"
	"os"
	"runtime/debug"
	"time"

	"github.com/edgectl/edgectl/internal/await"
)

const (
	// From manyLinks on, the heap is mostly links, which live long and make little garbage.
	manyLinks = 2000
	// frugalPercent is how far the heap may then outgrow what is live. Go's default would double it.
	frugalPercent = 50
)

// fitCollector fits Go's garbage collector to the number of links until ctx ends, unless GOGC is set.
func (r *Relay) fitCollector(ctx context.Context) {
	if os.Getenv("GOGC") != "" {
		return
	}
	frugal, usual := false, 0
	for more := true; more; {
		more = await.Sleep(ctx, time.Second) == nil
		links := r.linksHeld()
		switch {
		case !frugal && more && links >= manyLinks:
			frugal, usual = true, debug.SetGCPercent(frugalPercent)
		case frugal && (!more || links < manyLinks/2):
			frugal = false
			debug.SetGCPercent(usual)
		}
	}
}

// linksHeld counts the links that take this process's memory. On the lead that includes those that other relays pass on.
func (r *Relay) linksHeld() int {
	if all := r.services.Load(); all != nil {
		return all.hub.Count()
	}
	if r.node != nil {
		return r.node.Links()
	}
	return 0
}
