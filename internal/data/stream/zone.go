package stream

import (
	"errors"
	"strings"
	"time"
	_ "time/tzdata" // a container often has no zones

	"github.com/edgectl/edgectl/fleet"
)

// WritersZone is the Spec.Zone that stands for each bot's own.
const WritersZone = "bot"

// Zone gives the seconds east of UTC at an instant, with their abbreviation if it has one.
type Zone func(at time.Time) (abbreviation string, offset int, known bool)

func zoneOf(location *time.Location) Zone {
	return func(at time.Time) (string, int, bool) {
		abbreviation, offset := at.In(location).Zone()
		return abbreviation, offset, true
	}
}

var localZone = zoneOf(time.Local)

var (
	errAbbreviation = errors.New("the name of its zone has no single meaning; set zone to the place, such as America/Chicago")
	errWritersZone  = errors.New("zone is bot, and its writer has not told its zone for that date; name the zone, or upgrade the writer if it is a bot")
)

func loadZone(name string) (Zone, error) {
	if name == "" || name == WritersZone {
		return nil, nil
	}
	location, err := time.LoadLocation(name)
	if err != nil || name == "Local" {
		return nil, fleet.Invalid("there is no zone %q", fleet.Clip(name, 80)).WithHint("write an IANA name such as Europe/Berlin, or bot for each bot's own")
	}
	return zoneOf(location), nil
}

// hoursEast has the abbreviations that stand for one offset wherever they are used. CST, IST, BST and PST do not.
// CDT and PDT are left out with them, so that a log does not work in summer and fail in winter.
var hoursEast = map[string]int{
	"Z": 0, "UT": 0, "UTC": 0, "GMT": 0, "WET": 0, "WEST": 1, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "MSK": 3, "SAST": 2,
	"EST": -5, "EDT": -4, "MST": -7, "MDT": -6, "AKST": -9, "AKDT": -8, "HST": -10,
	"HKT": 8, "SGT": 8, "AWST": 8, "JST": 9, "KST": 9, "AEST": 10, "AEDT": 11, "NZST": 12, "NZDT": 13,
}

// offsetOf reads a zone that needs no place: +01:00, +0100, +01, GMT+1 or CET.
func offsetOf(zone string) (offset time.Duration, ok bool) {
	if hours, known := hoursEast[zone]; known {
		return time.Duration(hours) * time.Hour, true
	}
	zone = strings.TrimPrefix(strings.TrimPrefix(zone, "GMT"), "UTC")
	if len(zone) < 2 || zone[0] != '+' && zone[0] != '-' {
		return 0, false
	}
	for _, layout := range [...]string{"15:04", "1504", "15"} {
		clock, err := time.Parse(layout, zone[1:])
		if err != nil {
			continue
		}
		offset = time.Duration(clock.Hour())*time.Hour + time.Duration(clock.Minute())*time.Minute
		if zone[0] == '-' {
			offset = -offset
		}
		return offset, true
	}
	return 0, false
}

// instant returns when a clock showed wall, which is given as if in UTC. written is the zone that stood beside it, or "".
func (c *Clock) instant(wall time.Time, written string) (time.Time, error) {
	if offset, ok := offsetOf(written); ok {
		return wall.Add(-offset), nil
	}
	switch {
	case c.zone == nil && c.settings.writersZone:
		return time.Time{}, errWritersZone
	case c.zone == nil && written != "":
		return time.Time{}, errAbbreviation
	case c.zone == nil:
		return wall, nil
	}
	_, before, known := c.zone(wall.Add(-24 * time.Hour))
	_, after, knownAfter := c.zone(wall.Add(24 * time.Hour))
	if !known || !knownAfter {
		return time.Time{}, errWritersZone
	}
	first, firstFits := c.under(wall, before, written)
	second, secondFits := c.under(wall, after, written)
	switch {
	case firstFits && secondFits && second.Sub(c.near).Abs() < first.Sub(c.near).Abs():
		return second, nil // the clock went back, and showed this time twice
	case firstFits:
		return first, nil
	case secondFits:
		return second, nil
	case written != "":
		return time.Time{}, errAbbreviation
	}
	return first, nil // the hour was skipped, so the clock had yet to be put forward
}

// under returns the instant of wall under an offset, and whether the zone had that offset and abbreviation then.
func (c *Clock) under(wall time.Time, offset int, written string) (at time.Time, fits bool) {
	at = wall.Add(-time.Duration(offset) * time.Second)
	abbreviation, actual, _ := c.zone(at)
	return at, actual == offset && (written == "" || abbreviation == "" || written == abbreviation)
}
