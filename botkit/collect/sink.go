package collect

import (
	"context"
	"sync/atomic"

	"github.com/edgectl/edgectl/botkit/internal/shell"
	"github.com/edgectl/edgectl/data/pipe"
	"github.com/edgectl/edgectl/internal/data/collecting"
)

// Place is where a batch lies in its lane.
type Place struct {
	// Before counts the lane's earlier records. Stored of those are on disk, and the rest come again after a crash.
	Before, Stored uint64
	// Gathers says that the batch may join those that are not on disk.
	Gathers bool
}

// sink is a lane as the end of a pipe. It is opened late, so that the pipe tries again if that fails.
type sink struct {
	open func() (*lane, error)
	lane *lane
	tap  Tap
	// gathers reports whether batches may now wait in memory.
	gathers func() bool
	// anchored says that a position has been stored since the source was opened. The
	// first cannot wait, since it fixes where `start: end` begins, or makes a rewind.
	anchored bool
}

func (s *sink) Position(ctx context.Context) (position []byte, err error) {
	if s.lane, err = s.open(); err != nil {
		return nil, err
	}
	if err := s.lane.pending.flush(ctx); err != nil {
		return nil, err
	}
	s.anchored = false
	return s.lane.Position(), nil
}

func (s *sink) Write(ctx context.Context, b *pipe.Batch) error {
	gathers := b.Rereadable && s.anchored && s.gathers()
	if s.tap != nil {
		stored, waiting := s.lane.pending.counts()
		if err := s.tap.See(ctx, s.lane.Name, Place{stored + waiting, stored, gathers}, b); err != nil {
			return err
		}
	}
	if gathers && s.lane.pending.add(b) {
		return nil
	}
	if err := s.lane.pending.flush(ctx); err != nil {
		return err
	}
	batch, position := collecting.Pack(b), b.Position
	if batch == nil && position == nil {
		return nil
	}
	if position == nil {
		position = s.lane.Position()
	}
	if err := s.lane.Append(ctx, batch, position); err != nil {
		return err
	}
	s.anchored = s.anchored || b.Position != nil
	return nil
}

// watchTrial returns a function that reports whether the bot in dir is on probation. A probation begins only with a new process.
func watchTrial(dir string) func() bool {
	var over atomic.Bool
	return func() bool {
		if !over.Load() && !shell.OnTrial(dir) {
			over.Store(true)
		}
		return !over.Load()
	}
}

// gathers reports whether batches may wait in memory. The rules of 0.1.0, which may follow a probation, would see them twice.
func (p *part) gathers() bool { return p.host.Policy.Network().Metered && !p.spool.OnTrial() }

func (p *part) storePending() {
	for _, l := range p.allLanes() {
		_ = l.pending.tryFlush() // its timer tries again
	}
}

func (p *part) closePending() {
	for _, l := range p.allLanes() {
		l.pending.close()
	}
}
