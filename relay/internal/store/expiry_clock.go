package store

import "time"

const (
	// clockTolerance is the largest step of the clock that is believed at once. It covers a restart.
	clockTolerance = 10 * time.Minute
	// ClockProbation is how long a relay must run with a clock that has jumped, before it deletes on that clock's word.
	// It cannot tell a jump from having been switched off, so each long stop puts deletions off as well.
	ClockProbation = 7 * 24 * time.Hour
	// maxJumps is how many jumps are remembered.
	maxJumps = 64
)

// steadyClock is a time that follows the machine's clock only as far as that can be believed.
type steadyClock struct {
	Now time.Time `json:"now"`
	// Doubt is how far the machine's clock has been from Now, at the least, during all of DoubtedFor.
	Doubt      time.Duration `json:"doubt,omitempty"`
	DoubtedFor time.Duration `json:"doubted_for,omitempty"`
	Jumps      []jump        `json:"jumps,omitempty"`
}

// jump is a stretch during which the machine's clock was off. What was written then bears times between From and To.
type jump struct {
	From   time.Time     `json:"from"`
	To     time.Time     `json:"to"`
	Offset time.Duration `json:"offset"`
}

func (j *jump) covers(t time.Time) bool {
	return t.After(j.From.Add(-clockTolerance)) && t.Before(j.To.Add(clockTolerance))
}

// advance takes in that the machine's clock says wall, after elapsed has really passed. It reports whether that is a new jump.
func (c *steadyClock) advance(wall time.Time, elapsed time.Duration) (jumped bool) {
	c.Now = c.Now.Add(elapsed)
	offset := wall.Sub(c.Now)
	if offset.Abs() <= clockTolerance {
		c.Now = wall
		c.Doubt, c.DoubtedFor = 0, 0
		return false
	}
	jumped = c.remember(wall, offset, elapsed)

	sameWay := c.Doubt != 0 && (c.Doubt > 0) == (offset > 0)
	if !sameWay {
		c.Doubt, c.DoubtedFor = offset, 0
		return jumped
	}
	// Only as much is believed as has lasted throughout, so a later jump has a probation of its own.
	if offset.Abs() < c.Doubt.Abs() {
		c.Doubt = offset
	}
	c.DoubtedFor += elapsed
	if c.DoubtedFor >= ClockProbation {
		c.Now = c.Now.Add(c.Doubt)
		c.Doubt, c.DoubtedFor = 0, 0
	}
	return jumped
}

// remember extends the last jump to wall, or begins another and says so.
func (c *steadyClock) remember(wall time.Time, offset, elapsed time.Duration) (jumped bool) {
	if len(c.Jumps) > 0 {
		last := &c.Jumps[len(c.Jumps)-1]
		if wall.Sub(last.To.Add(elapsed)).Abs() <= clockTolerance {
			last.To = wall
			return false
		}
	}
	c.Jumps = append(c.Jumps, jump{From: wall.Add(-elapsed), To: wall, Offset: offset})
	c.Jumps = c.Jumps[max(0, len(c.Jumps)-maxJumps):]
	return true
}

// trueTime returns when something that bears the time written was really written, and the later time if in doubt.
func (c *steadyClock) trueTime(written, wall time.Time) time.Time {
	// A time that is still to come was given by a clock that has since been put back.
	inFuture := written.After(wall.Add(clockTolerance)) && written.After(c.Now.Add(clockTolerance))
	var latest time.Time
	if !inFuture {
		latest = written
	}
	for _, j := range c.Jumps {
		if corrected := written.Add(-j.Offset); j.covers(written) && corrected.After(latest) {
			latest = corrected
		}
	}
	if latest.IsZero() {
		return written
	}
	return latest
}
