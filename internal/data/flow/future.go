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
	// Collected, if set, is when the records were read from their source. In a backlog, only that shows one to be from the future.
	Collected time.Time
	// Behind is how far the clock has been seen to go back. Records that are right for the time before that are taken as they are.
	Behind time.Duration
	// JumpBetween, if set, reports whether the clock jumped between two times that it gave.
	JumpBetween func(a, b time.Time) bool
	// DuringJump, if set, reports whether the clock gave a time while it was off.
	DuringJump func(time.Time) bool
}

const (
	// maxSkew is how far ahead a sound clock may be.
	maxSkew = time.Minute
	// maxZoneError is how far ahead a wrong time zone can put a record. Beyond that, the clock that collected it was behind.
	maxZoneError = 26 * time.Hour
)

// timeFor returns the time at which a record counts. One from the future counts as of when it came, which is a guess.
func (g *Engine) timeFor(record *fleet.Record) (at, now int64, guessed bool, err error) {
	at = max(record.Time.UnixMicro(), 1)
	now = g.today
	came := now
	if g.collected > 0 && at-g.collected <= maxZoneError.Microseconds() {
		came = min(g.collected, now)
	}
	if at <= came {
		return at, now, false, nil
	}
	if at > came+MaxAhead.Microseconds() {
		came += g.timeOfDay.Behind.Microseconds()
		now = max(now, came)
	}
	ownFault := g.timeOfDay.DuringJump != nil && g.timeOfDay.DuringJump(record.Time)
	if at > now+MaxAhead.Microseconds() && !ownFault {
		return 0, 0, false, fmt.Errorf("the record's time is more than %s in the future; check the clock and the time zone of its source", fleet.FormatDuration(MaxAhead))
	}
	return min(at, came), now, at > came, nil
}

// betterGuess keeps one stray time from carrying an entity that lags the clock forward, past its patterns' waits and its windows.
// If the next is from the future too, the source's clock is ahead, and the first guess stands.
func (g *Engine) betterGuess(e *Entity, record *fleet.Record, guess int64) int64 {
	followsGuess := e.rare != nil && e.rare.beforeGuess != 0
	if followsGuess || record.Time.UnixMicro()-guess <= maxSkew.Microseconds() {
		return guess
	}
	return min(guess, g.clock(e))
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
