package collect

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/edgectl/edgectl/botkit/internal/spool"
)

// lane is a lane of the spool that is being uploaded.
type lane struct {
	*spool.Lane
	pending *pending
	// held is why the relay does not take its batches, or nil.
	held atomic.Pointer[string]
	// isUrgent is true for a rule's lane, whose records are never gathered. hurry ends the present wait of any lane.
	isUrgent atomic.Bool
	hurry    chan struct{}
	// trickled is the lane's total up to the last record that has left in a trickle's open request, or 0.
	trickled atomic.Uint64

	// These are the uploader's. streak counts the uploads that have closely followed each other up to
	// lastUpload, and gathered is the lane's total when a metered upload was last due.
	lastUpload time.Time
	streak     int
	gathered   uint64
}

func (p *part) lane(ctx context.Context, name spool.Name) (*lane, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if l := p.lanes[name]; l != nil {
		return l, nil
	}
	opened, err := p.spool.Lane(name)
	if err != nil {
		return nil, fmt.Errorf("its spool cannot be opened: %w", err)
	}
	l := &lane{Lane: opened, pending: &pending{lane: opened, wait: pendingTime}, hurry: make(chan struct{}, 1)}
	p.lanes[name] = l
	p.uploaders.Go(func() { p.upload(ctx, l) })
	return l, nil
}

func (p *part) allLanes() []*lane {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.SortedFunc(maps.Values(p.lanes), func(a, b *lane) int {
		return cmp.Or(cmp.Compare(a.Collector, b.Collector), cmp.Compare(a.Stream, b.Stream))
	})
}
