package schedule

import (
	"crypto/sha256"
	"encoding/binary"
	"time"
	_ "time/tzdata" // a container often has no zones

	"github.com/edgectl/edgectl/internal/cron"
)

// Timetable is when one schedule is due on one bot.
type Timetable struct {
	cron *cron.Schedule
	// Delay is the bot's part of the splay: how long after each due time it starts.
	Delay time.Duration
	// catchUp is as in Spec.
	catchUp time.Duration
}

// Timetable returns that of the named schedule on a bot. local is the machine's own zone.
func (s *Spec) Timetable(name, bot string, local *time.Location) (*Timetable, error) {
	zone := local
	var err error
	if s.Timezone != "" {
		zone, err = cron.Zone(s.Timezone)
		if err != nil {
			return nil, err
		}
	}
	t := &Timetable{catchUp: s.CatchUp}
	t.cron, err = cron.Parse(s.Cron, zone)
	if err != nil {
		return nil, err
	}
	if s.Splay > 0 {
		// It depends on the names alone, so a bot keeps its place through restarts and upgrades.
		sum := sha256.Sum256([]byte(bot + "\x00" + name))
		t.Delay = time.Duration(binary.BigEndian.Uint64(sum[:]) % uint64(s.Splay)).Truncate(time.Millisecond)
	}
	return t, nil
}

// TooLate reports whether the run for a due time may no longer start.
func (t *Timetable) TooLate(due, now time.Time) bool {
	return t.catchUp > 0 && now.Sub(due.Add(t.Delay)) > t.catchUp
}

// after returns the first due time after a time. If the expression finds none, that is a century later.
func (t *Timetable) after(at time.Time) time.Time {
	next := t.cron.NextAligned(at)
	if next.IsZero() {
		next = at.AddDate(100, 0, 0)
	}
	return next.UTC()
}

// latest returns the last due time up to limit, given one such time.
func (t *Timetable) latest(known, limit time.Time) time.Time {
	// To walk from known could take millions of steps, so the search starts at limit and widens.
	for back := time.Second; limit.Add(-back).After(known); back *= 2 {
		if due := t.after(limit.Add(-back)); !due.After(limit) {
			known = due
			break
		}
	}
	for next := t.after(known); !next.After(limit); next = t.after(known) {
		known = next
	}
	return known
}

// countBefore counts the due times from first on that come before end, up to maxCounted.
func (t *Timetable) countBefore(first, end time.Time) (count int) {
	const maxCounted = 10_000
	for due := first; due.Before(end) && count < maxCounted; due = t.after(due) {
		count++
	}
	return count
}
