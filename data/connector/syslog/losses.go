package syslog

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/edgectl/edgectl/data/pipe"
)

const (
	// gapEvery keeps a flood from becoming a flood of events. Each gap has the count since the last.
	gapEvery = 10 * time.Second
	// warnFor is how long after the last loss the collector's status gives the totals.
	warnFor = time.Hour
)

// cause is why something was lost.
type cause int

const (
	queueFull cause = iota
	kernel
	closed
	refused
	causes
)

var causeTexts = [causes]string{
	queueFull: "UDP messages dropped while the collector's queue was full",
	kernel:    "UDP messages dropped by the kernel (raise net.core.rmem_max)",
	closed:    "messages not yet stored when the collector last stopped",
	refused:   "TCP connections refused at the limit",
}

// counts are by cause.
type counts [causes]int64

func (c counts) String() string {
	var parts []string
	for why, count := range c {
		if count > 0 {
			parts = append(parts, fmt.Sprintf("%s: %d", causeTexts[why], count))
		}
	}
	return strings.Join(parts, "; ")
}

// losses counts what one listener has lost. Only add and unstored are for the goroutines that receive.
type losses struct {
	total [causes]atomic.Int64
	// unstored counts the messages that were queued, and that the spool does not have yet.
	unstored atomic.Int64
	// kernelSeen is the kernel's count when it was last read. It wraps around.
	kernelSeen uint32
	// reported are the totals that gaps account for, and stored those of the gaps that the spool has.
	reported, stored counts
	lastGap          time.Time
}

func (l *losses) add(why cause, count int64) { l.total[why].Add(count) }

func (l *losses) noteKernel(drops uint32, known bool) {
	if known {
		l.add(kernel, int64(drops-l.kernelSeen))
		l.kernelSeen = drops
	}
}

// report gives b a gap for new losses, a warning with the totals, and an Ack that notes what the spool has.
func (l *losses) report(b *pipe.Batch, now time.Time) {
	var total, fresh counts
	for why := range total {
		total[why] = l.total[why].Load()
		fresh[why] = total[why] - l.reported[why]
	}
	if fresh != (counts{}) && now.Sub(l.lastGap) >= gapEvery {
		b.Gaps = append(b.Gaps, fresh.String())
		l.reported, l.lastGap = total, now
	}
	if total != (counts{}) && now.Sub(l.lastGap) < warnFor {
		b.Warning = total.String()
	}
	if b.Empty() {
		return
	}
	messages, reported := int64(len(b.Records)+len(b.Dead)), l.reported
	b.Ack = func(context.Context) error {
		l.unstored.Add(-messages)
		l.stored = reported
		return nil
	}
}

// unreported returns what a listener that has stopped lost, and stored no gap for.
func (l *losses) unreported() (left counts) {
	for why := range left {
		left[why] = l.total[why].Load() - l.stored[why]
	}
	left[closed] += l.unstored.Load()
	return left
}

// leftovers carries unreported losses to the next listener on the same address, as when a collector is changed
// or its spool fails. They do not outlast the process.
type leftovers struct{ byAddress sync.Map }

func (l *leftovers) put(address string, left counts) {
	l.byAddress.Store(address, left)
}

// take also reports whether this process has listened on the address before.
func (l *leftovers) take(address string) (left counts, found bool) {
	stored, found := l.byAddress.LoadAndDelete(address)
	left, _ = stored.(counts)
	return left, found
}
