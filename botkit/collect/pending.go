package collect

import (
	"bytes"
	"context"
	"sync"
	"time"

	"github.com/edgectl/edgectl/botkit/internal/spool"
	"github.com/edgectl/edgectl/data/pipe"
	"github.com/edgectl/edgectl/internal/await"
	"github.com/edgectl/edgectl/internal/data/collecting"
)

const (
	// pendingTime is how long a metered bot keeps records that could be read again, so that they share one write and one batch.
	pendingTime = 15 * time.Second
	// pendingSize is how many bytes of them are worth a write at once.
	pendingSize  = 64 << 10
	pendingRetry = 500 * time.Millisecond
)

// pending is the records of a lane that wait in memory. A crash loses them together with
// their position, so their source gives them again. It outlives a restart of the collector.
type pending struct {
	lane *spool.Lane
	wait time.Duration

	mu sync.Mutex
	// batch has no position while nothing waits. A zero time in it stands for that in readAt.
	batch  pipe.Batch
	readAt []time.Time
	size   int
	timer  *time.Timer
	failed bool
}

// counts returns how many records the lane has stored, and how many wait here.
func (p *pending) counts() (stored, waiting uint64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.lane.State().Total, uint64(len(p.batch.Records))
}

// add keeps a copy of the batch, unless that should be stored now.
func (p *pending) add(b *pipe.Batch) (kept bool) {
	// What has vanished from the source may not be found missing again.
	if !b.Rereadable || b.Ack != nil || b.Position == nil || b.SendersTimes || len(b.Gaps) > 0 {
		return false
	}
	size := 0
	for _, record := range b.Records {
		size += len(record)
	}
	for _, dead := range b.Dead {
		size += len(dead.Reason) + len(dead.Text)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.failed || p.size+size > pendingSize || !p.lane.HasRoom() {
		return false
	}
	if p.batch.Position == nil {
		p.timer = time.AfterFunc(p.wait, p.flushDue)
	}
	now := time.Now()
	for i, record := range b.Records {
		var at time.Time
		if i < len(b.Times) {
			at = b.Times[i]
		}
		p.batch.AddAt(bytes.Clone(record), at)
		p.readAt = append(p.readAt, now)
	}
	p.batch.Dead = append(p.batch.Dead, b.Dead...)
	p.batch.Position = append(p.batch.Position[:0], b.Position...)
	p.size += size
	return true
}

func (p *pending) flushDue() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.flushLocked() != nil {
		p.timer.Reset(pendingRetry)
	}
}

// flush stores what waits, for as long as the disk fails.
func (p *pending) flush(ctx context.Context) error {
	for p.tryFlush() != nil {
		if err := await.Sleep(ctx, pendingRetry); err != nil {
			return err
		}
	}
	return nil
}

func (p *pending) tryFlush() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.flushLocked()
}

// close stores what waits if the disk takes it. If not, the next start reads it again.
func (p *pending) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.flushLocked() != nil {
		p.clearLocked()
	}
}

// flushLocked does not wait for room, since there was some when the records came.
func (p *pending) flushLocked() error {
	if p.batch.Position == nil {
		return nil
	}
	// The clock may have been set meanwhile, and the relay corrects a batch by the clock at its write.
	now, timed := time.Now(), p.batch
	timed.Times = make([]time.Time, len(p.readAt))
	for i, at := range p.batch.Times {
		if at.IsZero() {
			at = now.Add(-now.Sub(p.readAt[i]))
		}
		timed.Times[i] = at
	}
	if err := p.lane.AppendNow(collecting.Pack(&timed), timed.Position); err != nil {
		p.failed = true
		return err
	}
	p.clearLocked()
	return nil
}

func (p *pending) clearLocked() {
	p.timer.Stop()
	p.batch, p.readAt, p.size, p.failed = pipe.Batch{}, nil, 0, false
}
