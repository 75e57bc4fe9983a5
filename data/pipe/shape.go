package pipe

import (
	"regexp"
	"slices"

	"github.com/edgectl/edgectl/data/format"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/data/mask"
)

// The limits of a Shape.
const (
	maxParses  = 8
	maxSet     = 100
	maxDrop    = 1000
	maxMasks   = 32
	maxPattern = 4 << 10
	// MinHashKey is the length of the shortest key, in bytes. A shorter one could be found by trying them all.
	MinHashKey = 16
)

// LineField is the field that holds a whole line of text.
const LineField = "message"

// Shape is what a transform does, in the order in which it does it. The keys are those of the fleet file.
// Those that are not set are left out, since a bot refuses a key that it does not know.
type Shape struct {
	Parse []Parse `json:"parse,omitempty"`
	// Where keeps the records for which it holds.
	Where string  `json:"where,omitempty"`
	Set   []Field `json:"set,omitempty"`
	// Drop removes fields. A dotted name also reaches into objects.
	Drop []string `json:"drop,omitempty"`
	Mask []Mask   `json:"mask,omitempty"`
	// HashKey is the secret of the function hash.
	HashKey string `json:"hash_key,omitempty"`
}

// ChangesNothing reports whether no key that acts on records is set.
func (s *Shape) ChangesNothing() bool {
	return s.Where == "" && len(s.Parse)+len(s.Set)+len(s.Drop)+len(s.Mask) == 0
}

// Parse makes fields of the text in one field, by a Pattern or by a Format.
type Parse struct {
	// Field is LineField if it is empty. A format replaces it, and a pattern leaves it.
	Field   string                 `json:"field,omitempty"`
	Pattern string                 `json:"pattern,omitempty"`
	Format  format.Format          `json:"format,omitempty"`
	Types   map[string]format.Type `json:"types,omitempty"`
	// Columns and Delimiter are for CSV.
	Columns   []string `json:"columns,omitempty"`
	Delimiter string   `json:"delimiter,omitempty"`
	// Otherwise is Keep or Bury. If it is empty, only a pattern for a part of a record, and not for its line, keeps.
	Otherwise Otherwise `json:"otherwise,omitempty"`
}

// Otherwise is what becomes of a record that cannot be parsed.
type Otherwise string

// It goes on as it is, or becomes a dead letter.
const (
	Keep Otherwise = "keep"
	Bury Otherwise = "dead"
)

// Field is one that is set, and the expression that gives it.
type Field struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}

// Mask is one thing to hide: a Kind, or else what a Pattern matches.
type Mask struct {
	// Kind is card, email or ip.
	Kind    string `json:"kind,omitempty"`
	Pattern string `json:"pattern,omitempty"`
}

// NewMasker returns what hides all of masks, or nil if there are none.
func NewMasker(masks []Mask) (*mask.Masker, error) {
	if len(masks) == 0 {
		return nil, nil
	}
	if len(masks) > maxMasks {
		return nil, fleet.Invalid("mask takes up to %d entries", maxMasks).WithHint("join patterns with |")
	}
	m := &mask.Masker{}
	kinds := map[string]*bool{"card": &m.Card, "email": &m.Email, "ip": &m.IP}
	for _, entry := range masks {
		if entry.Pattern != "" {
			pattern, err := compileMask(entry.Pattern)
			if err != nil {
				return nil, err
			}
			m.Patterns = append(m.Patterns, pattern)
		}
		wanted := kinds[entry.Kind]
		if wanted != nil {
			*wanted = true
		} else if entry.Kind != "" || entry.Pattern == "" {
			return nil, fleet.Invalid("there is no mask %q", fleet.Clip(entry.Kind, 80)).
				WithHint(`write a list like [card, email, ip, {pattern: 'token=\w+'}]; to remove a field, use drop`)
		}
	}
	return m, nil
}

func compileMask(source string) (*regexp.Regexp, error) {
	const example = `write it like {pattern: 'token=\w+'}`
	if err := checkPatternSize(source); err != nil {
		return nil, err
	}
	pattern, err := regexp.Compile(source)
	if err != nil {
		return nil, fleet.Invalid("the pattern is not valid: %s", fleet.PrintableLine(fleet.Clip(err.Error(), 200))).WithHint(example)
	}
	if pattern.MatchString("") {
		return nil, fleet.Invalid("the pattern of a mask matches empty text").WithHint("use + rather than *")
	}
	return pattern, nil
}

func checkPatternSize(source string) error {
	if len(source) > maxPattern {
		return fleet.Invalid("the pattern is longer than the limit of %d KiB", maxPattern>>10).WithHint("shorten it")
	}
	return nil
}

func checkDrop(drop []string) error {
	if len(drop) > maxDrop || slices.Contains(drop, "") {
		return fleet.Invalid("drop takes up to %d names of fields, none of them empty", maxDrop).WithHint("write it like [name, address.street]")
	}
	return nil
}
