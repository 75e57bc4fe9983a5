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
	"github.com/edgectl/edgectl/data/pipe"
	"github.com/edgectl/edgectl/internal/data/collecting"
)

// lane is a lane of the spool that is being uploaded.
type lane struct {
	*spool.Lane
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
	l := &lane{Lane: opened, hurry: make(chan struct{}, 1)}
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

// sink is a lane as the end of a pipe. It is opened late, so that the pipe tries again if that fails.
type sink struct {
	open func() (*lane, error)
	lane *lane
	tap  Tap
}

func (s *sink) Position(context.Context) (position []byte, err error) {
	if s.lane, err = s.open(); err != nil {
		return nil, err
	}
	return s.lane.Position(), nil
}

func (s *sink) Write(ctx context.Context, b *pipe.Batch) error {
	if s.tap != nil {
		if err := s.tap.See(ctx, s.lane.Name, s.lane.State().Total, b); err != nil {
			return err
		}
	}
	batch, position := collecting.Pack(b), b.Position
	if batch == nil && position == nil {
		return nil
	}
	if position == nil {
		position = s.lane.Position()
	}
	return s.lane.Append(ctx, batch, position)
}
