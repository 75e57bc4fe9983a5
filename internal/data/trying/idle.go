package trying

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/edgectl/edgectl/data/connector"
	"github.com/edgectl/edgectl/data/format"
	"github.com/edgectl/edgectl/data/pipe"
	"github.com/edgectl/edgectl/fleet"
)

// idleKeys returns a warning for each key that did nothing in the whole sample. A running
// collector cannot tell that from rare records, but a sample is meant to show its keys at work.
func (c *Collector) idleKeys(transform *pipe.Transform, items []connector.Sampled, result *Result) (warnings []string) {
	options := c.kind.FormatOptions(c.spec.Source)
	if warning := options.IdleDecimal(); warning != "" {
		warnings = append(warnings, warning)
	}
	if len(result.Records) == 0 || result.Stops != "" {
		return warnings // there is already more to see than this
	}
	read, stored := fieldSet{}, fieldSet{}
	for _, item := range items {
		if item.Dead == nil {
			read.add(item.Record)
		}
	}
	for _, record := range result.Records {
		stored.add(record.Data)
	}
	for _, name := range slices.Sorted(maps.Keys(options.Types)) {
		if !read[name] {
			warnings = append(warnings, fmt.Sprintf("types names %q, which no record of the sample has", name))
		}
	}
	isSaid := slices.ContainsFunc(result.Warnings, func(warning string) bool { return strings.Contains(warning, "parse ") })
	if field, found := transform.Unparsed(); found && !isSaid {
		warnings = append(warnings, fmt.Sprintf("parse found nothing in %s, in any record of the sample", fleet.Clip(field, 80)))
	}
	if c.spec.NeedsLabels && c.writer == anyBot {
		return warnings
	}
	for _, field := range c.spec.Set {
		isDropped := slices.ContainsFunc(c.spec.Drop, func(name string) bool { return strings.EqualFold(name, field.Name) })
		if !stored[field.Name] && !isDropped && field.Value != "nil" {
			warnings = append(warnings, fmt.Sprintf("set gave %s to no record of the sample: %s was always missing", field.Name, fleet.Clip(field.Value, 80)))
		}
	}
	return warnings
}

// fieldSet has the names that some record has.
type fieldSet map[string]bool

func (s fieldSet) add(record []byte) {
	for key := range format.Fields(record) {
		s[string(format.Unquote(key))] = true
	}
}
