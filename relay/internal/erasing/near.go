package erasing

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/edgectl/edgectl/data/format"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/data/expr"
)

const (
	// leastText is the length from which a text is looked for in other fields. A shorter one would be there by chance.
	leastText = 5
	// maxTexts bounds how many are, since each costs a pass over every record.
	maxTexts = 32
	// maxOtherFields bounds the fields that a warning names.
	maxOtherFields = 10
)

// nearMisses notes the records that do not match, and yet have a value that the condition seeks. They are likely the same person's.
type nearMisses struct {
	fields []*soughtField
	// texts are in lower case.
	texts [][]byte
	// lower is memory for a record in lower case.
	lower []byte
	// others are the fields in which one of those has stood.
	others map[string]bool
}

// soughtField is a field in which a condition seeks values.
type soughtField struct {
	path []string
	// isText has each value by its spelling, and folded has those spellings as fold gives them.
	isText, folded map[string]bool

	mistyped, respelt bool
	// lower is memory for a value in lower case.
	lower []byte
}

func newNearMisses(sought []expr.Sought) *nearMisses {
	n := &nearMisses{others: map[string]bool{}}
	for _, one := range sought {
		at := slices.IndexFunc(n.fields, func(f *soughtField) bool { return slices.Equal(f.path, one.Path) })
		if at < 0 {
			at = len(n.fields)
			n.fields = append(n.fields, &soughtField{path: one.Path, isText: map[string]bool{}, folded: map[string]bool{}})
		}
		spelling, isText := spell(one.Value), one.Value.Kind() == expr.Text
		n.fields[at].isText[spelling] = isText
		n.fields[at].folded[fold(spelling)] = true
		if isText && len(spelling) >= leastText && len(n.texts) < maxTexts && !fleet.IsAddedField(one.Path[0]) {
			n.texts = append(n.texts, appendLower(nil, []byte(spelling)))
		}
	}
	return n
}

// spell gives a value as it would stand in a line of text.
func spell(value expr.Value) string {
	if value.Kind() == expr.Text {
		return string(value.Bytes())
	}
	return string(value.AppendJSON(nil))
}

func fold(text string) string { return strings.ToLower(strings.TrimSpace(text)) }

// appendLower is bytes.ToLower that takes no new memory for ASCII, since it is called for every record.
func appendLower(dst, text []byte) []byte {
	start := len(dst)
	dst = append(dst, text...)
	lower := dst[start:]
	for i, c := range lower {
		if c >= utf8.RuneSelf {
			return append(dst[:start], bytes.ToLower(text)...)
		}
		if c-'A' <= 'Z'-'A' {
			lower[i] = c + 'a' - 'A'
		}
	}
	return dst
}

// note takes a record that does not match.
func (n *nearMisses) note(record []byte) {
	hasValue := false
	for _, field := range n.fields {
		hasValue = field.note(expr.Lookup(record, field.path)) || hasValue
	}
	if !hasValue && len(n.texts) > 0 && len(n.others) < maxOtherFields {
		n.noteOthers(record)
	}
}

// note reports whether the field's value is a sought one, in any form.
func (f *soughtField) note(stored []byte) bool {
	if len(stored) == 0 {
		return false
	}
	storedAsText := stored[0] == '"'
	if storedAsText {
		stored = format.Unquote(stored)
	}
	if isText, same := f.isText[string(stored)]; same {
		f.mistyped = f.mistyped || isText != storedAsText
		return true
	}
	f.lower = appendLower(f.lower[:0], bytes.TrimSpace(stored))
	similar := f.folded[string(f.lower)]
	f.respelt = f.respelt || similar
	return similar
}

func (n *nearMisses) noteOthers(record []byte) {
	n.lower = appendLower(n.lower[:0], record)
	for _, text := range n.texts {
		if !bytes.Contains(n.lower, text) {
			continue
		}
		for key, value := range format.Fields(record) {
			if len(n.others) < maxOtherFields && indexWord(strings.ToLower(string(value)), string(text)) >= 0 {
				n.others[fleet.PrintableLine(fleet.Clip(string(format.Unquote(key)), 100))] = true
			}
		}
	}
}

func (n *nearMisses) warnings(stream string) (warnings []string) {
	for _, field := range n.fields {
		name := strings.Join(field.path, ".")
		if field.mistyped {
			warnings = append(warnings, fmt.Sprintf("some records have that value of %s in another type, and do not match: text needs quotes, and a number has none", name))
		}
		if field.respelt {
			warnings = append(warnings, fmt.Sprintf(
				"some records have that value of %s in another letter case or with spaces around it, and do not match: compare lower(%[1]s) or trim(%[1]s)", name))
		}
	}
	if len(n.others) > 0 {
		warnings = append(warnings, fmt.Sprintf("some records that do not match have that text in %s; `edgectl search %s TEXT` prints them",
			strings.Join(slices.Sorted(maps.Keys(n.others)), ", "), stream))
	}
	return warnings
}
