package sample

import (
	"time"

	"github.com/edgectl/edgectl/data/connector"
	"github.com/edgectl/edgectl/data/format"
	"github.com/edgectl/edgectl/data/pipe"
	"github.com/edgectl/edgectl/fleet"
)

// Limits on one scrape or one request.
const (
	MaxRecords = 100_000
	MaxBytes   = 32 << 20
)

// Batches holds the records of one scrape or request, each batch no larger than a message may be.
type Batches struct {
	All []*pipe.Batch

	records, bytes int
	// lastBytes is the size of the last batch, and midway whether it ends inside a histogram or summary.
	lastBytes int
	midway    bool
}

// Exceeded reports whether it has been given more than the limits allow. From then on it takes nothing.
func (b *Batches) Exceeded() bool { return b.records > MaxRecords || b.bytes > MaxBytes }

// AddSample adds a sample. Those of one histogram stay in one batch if they fit, so that a sink meets them together.
func (b *Batches) AddSample(s Sample) {
	if !b.Exceeded() {
		b.Add(s.Record(), s.Time)
		b.midway = !s.IsLast()
	}
}

// Add adds a record, or a dead letter if it is too large or too deep to be one.
func (b *Batches) Add(record []byte, at time.Time) {
	b.records++
	b.bytes += len(record)
	if b.Exceeded() {
		return
	}
	last := b.withRoom()
	b.lastBytes += min(len(record), fleet.MaxRecord) + 1
	checked, err := format.Check(record)
	if err != nil {
		last.Bury(err.Error(), string(record))
		return
	}
	last.AddAt(checked, at)
}

func (b *Batches) withRoom() *pipe.Batch {
	if len(b.All) > 0 {
		last := b.All[len(b.All)-1]
		fitsAnother := b.lastBytes+fleet.MaxRecord < connector.MaxMessage && len(last.Records)+len(last.Dead) < connector.MaxMessageRecords
		if !last.Full() || b.midway && fitsAnother {
			return last
		}
	}
	next := new(pipe.Batch)
	b.All, b.lastBytes = append(b.All, next), 0
	return next
}
