package flow

import "time"

// Shift moves every entity's times by d, as if its records had been that much later. It is for a
// caller whose clock has leapt, so that windows and cooldowns go on as they were. The next Save must be whole.
func (g *Engine) Shift(d time.Duration) {
	for _, e := range g.entities {
		e.shift(d.Microseconds())
	}
}

func (e *Entity) shift(by int64) {
	// Zero stands for no time, so none may become that.
	move := func(at *int64) {
		if *at != 0 {
			*at = max(*at+by, 1)
		}
	}
	before := e.at
	move(&e.at)
	for i := range e.patternStates {
		move(&e.patternStates[i].since)
		move(&e.patternStates[i].started)
	}
	for i := range e.windows {
		step := e.Kind.windows[i].step
		panes := e.windows[i].panes
		for j := range panes {
			panes[j].index += e.at/step - before/step
		}
	}
	if e.rare != nil {
		for i := range e.rare.times {
			move(&e.rare.times[i])
		}
		move(&e.rare.beforeGuess)
	}
}
