package flow

import (
	"fmt"
	"slices"
	"time"

	"github.com/edgectl/edgectl/fleet"
)

// TimeOfDay is what the machine's clock says, and how far that can be trusted.
type TimeOfDay struct {
	Now time.Time
	// Behind is how far the clock has been seen to go back. Records that are right for the time before that are taken as they are.
	Behind time.Duration
	// JumpBetween, if set, reports whether the clock jumped between two times that it gave.
	JumpBetween func(a, b time.Time) bool
	// DuringJump, if set, reports whether the clock gave a time while it was off.
	DuringJump func(time.Time) bool
}

// timeFor returns the time at which a record counts. One from the future counts as of now, which is a guess.
func (g *Engine) timeFor(record *fleet.Record) (at, now int64, guessed bool, err error) {
	at = max(record.Time.UnixMicro(), 1)
	now = g.today
	if at <= now {
		return at, now, false, nil
	}
	if at > now+MaxAhead.Microseconds() {
		now += g.timeOfDay.Behind.Microseconds()
	}
	ownFault := g.timeOfDay.DuringJump != nil && g.timeOfDay.DuringJump(record.Time)
	if at > now+MaxAhead.Microseconds() && !ownFault {
		return 0, 0, false, fmt.Errorf("the record's time is more than %s in the future; check the clock and the time zone of its source", fleet.FormatDuration(MaxAhead))
	}
	return min(at, now), now, at > now, nil
}

// isAhead reports whether a record at some time is not late, though it is older than the entity's newest. That is
// so if the machine's clock has gone back since that came, or if its time was a guess and this is no older than the one before.
func (e *Entity) isAhead(at, now int64) bool {
	if at >= e.at {
		return false
	}
	return e.at > now || e.rare != nil && e.rare.beforeGuess != 0 && at >= e.rare.beforeGuess
}

// putBack sets an entity's clock back, so that it does not take all that follows for late.
func (g *Engine) putBack(e *Entity, to int64) {
	e.at = to
	for i := range e.patternStates {
		m := &e.patternStates[i]
		m.since, m.started = min(m.since, to), min(m.started, to)
	}
	if e.rare != nil {
		for i, at := range e.rare.times {
			e.rare.times[i] = min(at, to)
		}
	}
	// Steps that are only a little ahead count once their time has come.
	for i := range e.windows {
		w := &e.windows[i]
		last := (to + MaxAhead.Microseconds()) / e.Kind.windows[i].step
		if first := slices.IndexFunc(w.panes, func(p pane) bool { return p.index > last }); first >= 0 {
			for _, p := range w.panes[first:] {
				w.bins = w.bins[:len(w.bins)-int(p.bins)]
			}
			w.panes = w.panes[:first]
		}
	}
	g.schedule(e)
}

// noteGuess comes just before the entity's clock is moved by a record.
func (e *Entity) noteGuess(guessed bool) {
	switch {
	case !guessed && e.rare != nil:
		e.rare.beforeGuess = 0
	case guessed && e.rare == nil:
		e.rare = &rare{beforeGuess: max(e.at, 1)}
	case guessed && e.rare.beforeGuess == 0:
		e.rare.beforeGuess = max(e.at, 1)
	}
}

// expiresBefore ends an entity that would have expired by the time of a record, unless only a jump of the clock says so.
func (g *Engine) expiresBefore(e *Entity, at int64) bool {
	if at <= e.expiry() {
		return false
	}
	if jumped := g.timeOfDay.JumpBetween; jumped != nil && jumped(e.Time(), time.UnixMicro(at)) {
		return false
	}
	return !g.reach(e, at)
}
