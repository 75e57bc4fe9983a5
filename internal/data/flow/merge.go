package flow

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/edgectl/edgectl/data/format"
	"github.com/edgectl/edgectl/fleet"
)

// merger keeps each field's newest value. What it returns is good until its next use.
type merger struct {
	fields []mergedField
	times  []int64
	out    []byte
}

type mergedField struct {
	key, value []byte
	at         int64
}

// merge leaves the time of each field in m.times.
func (m *merger) merge(latest []byte, times []int64, record []byte, at int64) (merged []byte, changed bool, err error) {
	m.fields = m.fields[:0]
	for key, value := range format.Fields(latest) {
		m.fields = append(m.fields, mergedField{key, value, times[len(m.fields)]})
	}
	for key, value := range format.Fields(record) {
		m.fields = append(m.fields, mergedField{key, value, at})
	}
	// Sorted by name, the newest value of each comes last.
	slices.SortStableFunc(m.fields, func(a, b mergedField) int { return bytes.Compare(a.key, b.key) })
	m.out, m.times = append(m.out[:0], '{'), m.times[:0]
	for i := 0; i < len(m.fields); {
		newest := m.fields[i]
		for i++; i < len(m.fields) && bytes.Equal(m.fields[i].key, newest.key); i++ {
			if m.fields[i].at >= newest.at {
				newest = m.fields[i]
			}
		}
		changed = changed || newest.at == at
		m.out, m.times = append(append(append(format.Separate(m.out), newest.key...), ':'), newest.value...), append(m.times, newest.at)
	}
	m.out = append(m.out, '}')
	if len(m.out) > fleet.MaxRecord {
		return nil, false, fmt.Errorf("the merged latest would be larger than the limit of %d KiB", fleet.MaxRecord>>10)
	}
	return m.out, changed, nil
}
