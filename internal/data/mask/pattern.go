package mask

import (
	"bytes"
	"regexp"
	"slices"
	"strings"
)

var (
	// member matches a field of JSON that is only text here, as in a line that was cut short.
	member = regexp.MustCompile(`"([^"]+)"\s*:\s*(?:"((?:[^"\\]|\\.)*)|([\w.+-]+))`)
	// anchor matches ^, $, \A and \z in a pattern.
	anchor = regexp.MustCompile(`(^|[^[\\])[$^]|\\[Az]`)
)

// NeedsFields reports whether a pattern is tied to the start or end of a value, and so would miss it inside a line.
func (m *Masker) NeedsFields() bool {
	return slices.ContainsFunc(m.Patterns, func(p *regexp.Regexp) bool { return anchor.MatchString(p.String()) })
}

// mayName reports whether a pattern could be for name=value.
func mayName(pattern *regexp.Regexp) bool { return strings.Contains(pattern.String(), "=") }

func (m *Masker) scanPatterns(text []byte) {
	for _, pattern := range m.Patterns {
		for _, at := range pattern.FindAllIndex(text, -1) {
			if at[0] < at[1] {
				m.spans = append(m.spans, span{at[0], at[1], patternLabel})
			}
		}
	}
	if !slices.ContainsFunc(m.Patterns, mayName) || bytes.IndexByte(text, '"') < 0 {
		return
	}
	for _, at := range member.FindAllSubmatchIndex(text, -1) {
		start, end := max(at[4], at[6]), max(at[5], at[7])
		m.findNamed(text[at[2]:at[3]], text[start:end], start)
	}
}

// findNamed tries a field as name=value. A format takes token=abc apart, and a pattern
// for that must still hide it. offset is the place of the value in the present text.
func (m *Masker) findNamed(name, value []byte, offset int) {
	for _, pattern := range m.Patterns {
		if name == nil || !mayName(pattern) {
			continue
		}
		m.pair = append(append(append(m.pair[:0], name...), '='), value...)
		at := pattern.FindIndex(m.pair)
		if valueStart := len(name) + 1; at != nil && at[0] < valueStart && at[1] > valueStart {
			m.spans = append(m.spans, span{offset, offset + at[1] - valueStart, patternLabel})
		}
	}
}
