package stream

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/edgectl/edgectl/data/format"
	"github.com/edgectl/edgectl/fleet"
)

const lastYear = format.LastYear

// maxTimeText is above the length of any time, and bounds the work that a value can cause.
const maxTimeText = 200

var (
	errForm  = errors.New("this form is ambiguous or unknown; give the stream a time_format")
	errEmpty = errors.New("it is empty")
	errRange = fmt.Errorf("it is not between 1970 and %d", lastYear)
)

// Clock reads the own times of records that one writer sent together, in their order.
type Clock struct {
	settings *Settings
	// zone is that of times which name none. If it is nil that is UTC, or unknown where it should be the writer's.
	zone      Zone
	collected time.Time
	// near settles a time that came twice as the clocks went back. It is that of the record before.
	near time.Time
}

// Clock returns a Clock for records that were collected at that time. writer is nil if its zone is not known.
func (s *Settings) Clock(writer Zone, collected time.Time) Clock {
	c := Clock{settings: s, zone: s.zone, collected: collected, near: collected}
	if s.writersZone {
		c.zone = writer
	}
	return c
}

// TimeOf returns the own time of a checked record, or why it cannot be read. It is zero if the stream names no field.
func (c *Clock) TimeOf(record []byte) (time.Time, error) {
	if c.settings.Time == "" {
		return time.Time{}, nil
	}
	own, err := c.read(c.settings.timeValue(record))
	if err != nil {
		return time.Time{}, err
	}
	own = own.UTC()
	if own.Unix() <= 0 || own.Year() > lastYear {
		return time.Time{}, errRange
	}
	c.near = own
	return own, nil
}

func (c *Clock) read(value []byte) (time.Time, error) {
	if value == nil || len(value) > maxTimeText {
		return time.Time{}, errForm
	}
	if string(value) == `""` || string(value) == "null" {
		return time.Time{}, errEmpty
	}
	if value[0] == '"' {
		value = format.Unquote(value)
	}
	if c.settings.timeFormat != nil {
		return c.readFormatted(string(value))
	}
	return c.readUsual(string(value))
}

// timeValue returns the JSON of the record's time field, or nil.
func (s *Settings) timeValue(record []byte) []byte {
	for key, value := range format.Fields(record) {
		if string(format.Unquote(key)) == s.Time {
			return value
		}
	}
	return nil
}

// Explain says why TimeOf failed, with the record's value as an example.
func (s *Settings) Explain(record []byte, err error) string {
	value := s.timeValue(record)
	if value != nil {
		return fleet.PrintableLine(fmt.Sprintf("%s is %s: %v", s.Time, fleet.Clip(string(value), 80), err))
	}
	var names []string
	for key := range format.Fields(record) {
		names = append(names, string(format.Unquote(key)))
	}
	text := fmt.Sprintf("a record has no field %q", s.Time)
	if nearest := fleet.Nearest(s.Time, names[:min(len(names), 1000)]); nearest != "" {
		text += fmt.Sprintf("; did you mean %q?", fleet.Clip(nearest, 80))
	}
	return text
}

// TimeKeys is the same for two specs that read times alike.
func (s Spec) TimeKeys() string {
	return fmt.Sprintf("%q %q %q", s.Time, s.TimeFormat, cmp.Or(s.Zone, "UTC"))
}
