package job

import (
	"errors"
	"strings"
	"time"

	"github.com/robfig/cron/v3"

	"github.com/edgectl/edgectl/data/connector"
	"github.com/edgectl/edgectl/fleet"
)

// Next returns when the job is first due after a time, which is zero if it has no schedule. An error is a *connector.KeyError.
func (j *Job) Next(after time.Time) (time.Time, error) {
	zone, err := time.LoadLocation(j.Timezone)
	if err != nil || j.Timezone == "Local" {
		return time.Time{}, connector.BadKey("timezone", fleet.Invalid("there is no time zone %q", fleet.Clip(j.Timezone, 80)).WithHint("write it like Europe/Berlin"))
	} else if j.Schedule == "" {
		return time.Time{}, nil
	}
	bad := func(cause string) error {
		return connector.BadKey("schedule", fleet.Invalid("the schedule is not valid: %s", fleet.PrintableLine(fleet.Clip(cause, 200))).
			WithHint(`write it like "0 2 * * *" (minute, hour, day, month, weekday), "@hourly" or "@every 10m"`))
	}
	if strings.Contains(j.Schedule, "TZ=") {
		return time.Time{}, bad("its zone goes in `timezone:`")
	}
	schedule, err := parseSchedule(j.Schedule)
	if err != nil {
		return time.Time{}, bad(err.Error())
	}
	next := nextIn(schedule, after.In(zone))
	if next.IsZero() {
		return next, bad("that day never comes")
	}
	return next, nil
}

// parseSchedule adds to the library what it lacks: intervals in days, and the 7 that a crontab takes for Sunday.
func parseSchedule(text string) (cron.Schedule, error) {
	fields := strings.Fields(text)
	if len(fields) == 2 && fields[0] == "@every" {
		every, err := fleet.ParseDuration(fields[1])
		if err != nil || every < time.Second || every > fleet.MaxWait {
			return nil, errors.New("@every takes a duration from a second to a year")
		}
		return cron.Every(every), nil
	}
	if len(fields) == 5 {
		days := strings.Split(fields[4], ",")
		for i, day := range days {
			if first, toSunday := strings.CutSuffix(day, "-7"); day == "7" {
				days[i] = "0"
			} else if toSunday {
				days[i] = first + "-6,0"
			}
		}
		fields[4] = strings.Join(days, ",")
	}
	return cron.ParseStandard(strings.Join(fields, " "))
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
