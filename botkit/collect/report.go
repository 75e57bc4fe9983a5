package collect

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/data/collecting"
	"github.com/edgectl/edgectl/internal/data/config"
)

// report tells the relay and the machine's owner how things are, given what was said last.
func (p *part) report(said config.Report) (r config.Report) {
	r.Revision, r.Collectors = p.set.Statuses()
	for _, l := range p.allLanes() {
		state := l.State()
		if state.Damage != "" {
			r.Damage = fmt.Sprintf("the collector %s: %s; a restart clears this warning", l.Collector, state.Damage)
		}
		i := slices.IndexFunc(r.Collectors, func(c fleet.Collector) bool { return c.Name == l.Collector && c.Stream == l.Stream })
		if i < 0 && state.Records == 0 {
			continue
		} else if i < 0 {
			i, r.Collectors = len(r.Collectors), append(r.Collectors, fleet.Collector{Name: l.Collector, Stream: l.Stream, State: fleet.CollectorRemoved})
		}
		c, full, held := &r.Collectors[i], "", ""
		if state.Failure != nil {
			full = fmt.Sprintf("its spool cannot be written, so collecting waits until it can: %v", state.Failure)
		} else if state.Full {
			full = fmt.Sprintf("its spool has reached spool.max (%s), so collecting waits for the upload", humanize.IBytes(uint64(p.policy().SpoolMax())))
		}
		if why := l.held.Load(); why != nil {
			held = *why
		}
		if full != "" && (c.State == fleet.CollectorRunning || c.State == fleet.CollectorStarting) {
			c.State, c.Error = fleet.CollectorPaused, ""
		}
		r.Full = cmp.Or(r.Full, full)
		// What a trickle has sent only waits for its receipt: the relay would have ended the request at a failure.
		c.Backlog = min(state.Records, state.Total-min(l.trickled.Load(), state.Total))
		if c.Backlog > 0 || state.Records == 0 {
			c.BacklogBytes = state.Bytes
		}
		_, unstored := l.pending.counts()
		c.Backlog += unstored
		c.Error = fleet.Clip(cmp.Or(c.Error, held, full, state.Damage), collecting.MaxError)
	}
	p.say("spool", said.Full, r.Full)
	p.say("spool damage", said.Damage, r.Damage)
	if status := p.pace.due(r, p.policy().Network().Metered, time.Now()); status != nil {
		p.document.Report(status)
	}
	return r
}

func (p *part) say(subject, before, now string) {
	if now == before {
		return
	}
	p.host.Warn(subject, now)
	if now == "" {
		p.host.Log.Info("its spool has room again")
	}
}
