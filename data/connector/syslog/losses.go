package syslog

import (
	"fmt"
	"strings"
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
	closed:    "TCP messages that were unfinished or had no room when the port was shut",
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

// losses counts what one port has lost. Only add is for the goroutines that receive.
type losses struct {
	total [causes]atomic.Int64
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

// report gives b a gap for new losses, and a warning with the totals. It returns the totals that gaps now account for.
func (l *losses) report(b *pipe.Batch, now time.Time) counts {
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
	return l.reported
}

// forgetUnstoredGaps has the next listener report, at once, the losses whose gap did not reach the spool.
func (l *losses) forgetUnstoredGaps() {
	if l.reported != l.stored {
		l.reported, l.lastGap = l.stored, time.Time{}
	}
}
