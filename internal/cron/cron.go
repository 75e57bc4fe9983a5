// Package cron owns what a cron expression means, for jobs on the relay and for schedules on a bot.
package cron

import (
	"strings"
	"time"

	"github.com/robfig/cron/v3"

	"github.com/edgectl/edgectl/fleet"
)

// Schedule is an expression in a time zone.
type Schedule struct {
	parsed cron.Schedule
	zone   *time.Location
}

// Zone returns the time zone of a name, which is UTC if that is empty.
func Zone(name string) (*time.Location, error) {
	zone, err := time.LoadLocation(name)
	if err != nil || name == "Local" {
		return nil, fleet.Invalid("there is no time zone %q", fleet.Clip(name, 80)).WithHint("write it like Europe/Berlin")
	}
	return zone, nil
}

// Parse reads five cron fields, a word such as @daily, or "@every 10m".
func Parse(text string, zone *time.Location) (*Schedule, error) {
	if strings.Contains(text, "TZ=") {
		return nil, invalid("its zone goes in `timezone:`")
	}
	parsed, err := parseLibrary(text)
	if err != nil {
		return nil, invalid(err.Error())
	}
	s := &Schedule{parsed, zone}
	if s.Next(time.Now()).IsZero() {
		return nil, invalid("that day never comes")
	}
	return s, nil
}

func invalid(cause string) error {
	return fleet.Invalid("the schedule is not valid: %s", fleet.PrintableLine(fleet.Clip(cause, 200))).
		WithHint(`write it like "0 2 * * *" (minute, hour, day, month, weekday), "@hourly" or "@every 10m"`)
}

// Next returns the first due time after a time, or zero if there is none within five years. An interval counts from after.
func (s *Schedule) Next(after time.Time) time.Time { return nextIn(s.parsed, after.In(s.zone)) }

// NextAligned is Next, except that an interval counts from the start of 1970. Its due times are thus the same whenever they are asked for.
func (s *Schedule) NextAligned(after time.Time) time.Time {
	every, isInterval := s.parsed.(cron.ConstantDelaySchedule)
	if !isInterval {
		return s.Next(after)
	}
	seconds := int64(every.Delay / time.Second)
	intoInterval := (after.Unix()%seconds + seconds) % seconds // Unix may be negative
	return time.Unix(after.Unix()-intoInterval+seconds, 0).In(s.zone)
}

// nextIn goes by the wall clock for a schedule that names its hours, so that it
// is due once on the day that an hour is skipped, and once when one is repeated.
func nextIn(schedule cron.Schedule, after time.Time) time.Time {
	const everyHour = 1<<24 - 1
	if spec, ok := schedule.(*cron.SpecSchedule); !ok || spec.Hour&everyHour == everyHour {
		return schedule.Next(after)
	}
	for wall := schedule.Next(sameReading(after, time.UTC)); !wall.IsZero(); wall = schedule.Next(wall) {
		if next := reached(wall, after.Location()); next.After(after) {
			return next
		}
	}
	return time.Time{}
}

// sameReading returns a time at which the clocks of zone show what t's do.
func sameReading(t time.Time, zone *time.Location) time.Time {
	return time.Date(t.Year(), t.Month(), t.Day(), t.Hour(), t.Minute(), t.Second(), 0, zone)
}

// reached returns when the clocks of zone show wall, which is in UTC. If they skip it, that is the moment at which they do.
func reached(wall time.Time, zone *time.Location) time.Time {
	// For a reading that is skipped, Go gives a time on either side of the change.
	near := sameReading(wall, zone)
	changed, changes := near.ZoneBounds()
	switch shown := sameReading(near, time.UTC); {
	case shown.Before(wall):
		return changes
	case shown.After(wall):
		return changed
	}
	return near
}
