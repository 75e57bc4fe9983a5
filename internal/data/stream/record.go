package stream

import (
	"slices"
	"time"

	"github.com/edgectl/edgectl/data/format"
)

// Check holds a record that has passed format.Check to the schema. The error names the field.
func (s *Settings) Check(record []byte) error {
	if s.schema == nil {
		return nil
	}
	return s.schema.check(record)
}

// Inspect is Check for a record that this machine has just collected. It also returns the
// record's own time, which is zero if it has none that can be read.
func (s *Settings) Inspect(record []byte) (time.Time, error) {
	if err := s.Check(record); err != nil || s.Time == "" {
		return time.Time{}, err
	}
	clock := s.Clock(localZone, time.Now())
	own, _ := clock.TimeOf(record) // the relay counts it
	return own, nil
}

// TypesFor returns the types that the schema gives to top-level fields, for input that has none of its own.
func (s Spec) TypesFor(input format.Options) map[string]format.Type {
	if input.Format != format.CSV && input.Format != format.Logfmt {
		return nil
	}
	types := map[string]format.Type{}
	properties, _ := s.Schema["properties"].(map[string]any)
	for name, property := range properties {
		if len(input.Columns) > 0 && !slices.Contains(input.Columns, name) {
			continue
		}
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
