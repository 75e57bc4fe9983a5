package stream

import (
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/edgectl/edgectl/data/format"
)

// Inspects reports whether Inspect has anything to look for.
func (s *Settings) Inspects() bool { return s.schema != nil || s.Time != "" }

// Inspect checks a record against the schema, and returns the record's own time,
// which is zero if it has none that can be read. The error names the field.
// The record must have passed format.Check.
func (s *Settings) Inspect(record []byte) (time.Time, error) {
	if s.schema != nil {
		if err := s.schema.check(record); err != nil {
			return time.Time{}, err
		}
	}
	if s.Time == "" {
		return time.Time{}, nil
	}
	for key, value := range format.Fields(record) {
		if string(format.Unquote(key)) != s.Time {
			continue
		}
		if own := timeOf(value).UTC(); own.Unix() > 0 && own.Year() <= lastYear {
			return own, nil
		}
	}
	return time.Time{}, nil
}

// lastYear is the last that every reader of the lake can hold.
const lastYear = 2261

// timeLayouts without a zone mean UTC. Each takes a fraction of a second too.
var timeLayouts = [...]string{
	time.RFC3339, "2006-01-02 15:04:05Z07:00", "2006-01-02T15:04:05Z0700", "2006-01-02 15:04:05Z07",
	"2006-01-02T15:04:05", time.DateTime, time.DateOnly,
}

func timeOf(value []byte) time.Time {
	if value[0] != '"' {
		number, _ := strconv.ParseFloat(string(value), 64)
		return sinceEpoch(number)
	}
	text := string(format.Unquote(value))
	for _, layout := range timeLayouts {
		if t, err := time.Parse(layout, text); err == nil {
			return t
		}
	}
	return time.Time{}
}

// sinceEpoch takes seconds, milliseconds, microseconds or nanoseconds, which cannot be confused after 1973.
func sinceEpoch(number float64) time.Time {
	for _, micros := range [...]float64{1e6, 1e3, 1, 1e-3} {
		if at := number * micros; at > 0 && at < 1e17 {
			return time.UnixMicro(int64(math.Round(at)))
		}
	}
	return time.Time{}
}

// Types returns the types that the schema gives to top-level fields, for formats that have none of their own.
func (s Spec) Types() map[string]format.Type {
	types := map[string]format.Type{}
	properties, _ := s.Schema["properties"].(map[string]any)
	for name, property := range properties {
		keywords, _ := property.(map[string]any)
		choices, _ := keywords["type"].([]any)
		choices = slices.DeleteFunc(append(slices.Clone(choices), keywords["type"]), func(choice any) bool {
			text, ok := choice.(string)
			return !ok || text == "null"
		})
		if len(choices) == 1 && slices.Contains([]any{"integer", "number", "boolean"}, choices[0]) {
			types[name] = format.Type(choices[0].(string))
		}
	}
	return types
}
