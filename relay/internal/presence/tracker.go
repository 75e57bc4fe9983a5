package presence

import (
	"iter"
	"maps"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/identity"
	"github.com/edgectl/edgectl/relay/internal/registry"
)

// startGrace is how long after a start nobody is called missing, since a bot may have been trying to link all through the stop.
// A shorter missing_after shortens it.
const startGrace = time.Minute

// absence is what is stored of a bot that is away.
type absence struct {
	// Counted is how long it has been away while a relay ran. It stops growing once the bot is Missing.
	Counted time.Duration `json:"counted,omitempty"`
	// Missing is true from its bot.missing until its bot.back.
	Missing bool `json:"missing,omitempty"`
}

// absentee is an absence, with what the registry said of the bot at the last look.
type absentee struct {
	absence
	key       identity.Fingerprint
	enrolled  time.Time
	awaySince time.Time
	// look is the number of the last look that found the bot in the registry.
	look uint64
}

func newAbsentee(state *registry.State, a absence) *absentee {
	return &absentee{absence: a, key: state.Key, enrolled: state.View.Enrolled, awaySince: state.AwaySince}
}

// hasLinked reports whether the bot has had a link since the last look, however briefly.
func (a *absentee) hasLinked(state *registry.State) bool {
	if state.Online {
		return true
	}
	if state.Key != a.key { // another machine has taken the name over
		return !state.LastSeen.IsZero()
	}
	return !state.AwaySince.Equal(a.awaySince)
}

// tracker decides who is missing. It reads no clock and does no I/O.
type tracker struct {
	away map[string]*absentee
	// running is the time that has been counted since the start, in this many looks.
	running time.Duration
	looks   uint64
	// unsaved is true if an absence has changed since the last snapshot.
	unsaved bool
}

func newTracker() *tracker { return &tracker{away: map[string]*absentee{}} }

// restore takes up an absence from before the start.
func (t *tracker) restore(state *registry.State, a absence) {
	if state.Linked && !a.Missing {
		return // it came back after that was stored
	}
	t.away[state.Name] = newAbsentee(state, a)
}

// look takes in the whole fleet, elapsed after the last look, and returns the events that are due.
func (t *tracker) look(bots iter.Seq[*registry.State], elapsed, missingAfter time.Duration) (due []fleet.Event) {
	t.looks++
	t.running += elapsed
	isSettled := t.running >= min(startGrace, missingAfter)
	for state := range bots {
		a := t.away[state.Name]
		if a != nil && !a.enrolled.Equal(state.View.Enrolled) {
			a = nil // it was a removed bot's
		}
		if a != nil && a.hasLinked(state) {
			if a.Missing {
				due = append(due, fleet.Event{Type: fleet.EventBotBack, Bot: state.Name, Detail: "it has linked again"})
			}
			a = nil
		}
		if a == nil {
			t.beginIfAway(state)
			continue
		}
		a.key, a.awaySince, a.look = state.Key, state.AwaySince, t.looks
		if a.Missing || state.Gone() {
			continue
		}
		a.Counted += elapsed
		t.unsaved = true
		// Linked is true of an offline bot while the hub waits for it to come back from a restart.
		if a.Counted >= missingAfter && isSettled && !state.Linked {
			a.Missing = true
			due = append(due, missingEvent(state, missingAfter))
		}
	}
	maps.DeleteFunc(t.away, func(_ string, a *absentee) bool {
		isOver := a.look != t.looks
		t.unsaved = t.unsaved || isOver
		return isOver
	})
	return due
}

func (t *tracker) beginIfAway(state *registry.State) {
	if state.Online || state.Gone() {
		return
	}
	a := newAbsentee(state, absence{})
	a.look = t.looks
	t.away[state.Name] = a
	t.unsaved = true
}

func missingEvent(state *registry.State, missingAfter time.Duration) fleet.Event {
	detail := "away for " + fleet.FormatDuration(missingAfter)
	if state.LastSeen.IsZero() {
		detail += ", and never seen"
	} else {
		detail += ", last seen " + state.LastSeen.UTC().Format(time.RFC3339)
	}
	return fleet.Event{Type: fleet.EventBotMissing, Bot: state.Name, Detail: detail}
}

func (t *tracker) snapshot() map[string]absence {
	t.unsaved = false
	all := make(map[string]absence, len(t.away))
	for name, a := range t.away {
		all[name] = a.absence
	}
	return all
}
