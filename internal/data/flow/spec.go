// Package flow owns what records do to entities: routing, latest, state, groups, windows,
// patterns and expiry. It does no I/O and reads no clock, so relay and bot run the same code.
//
// Each entity has a clock of its own: the _time of its newest record, plus the time that has
// passed since that record came. A record that is older than the entity's newest is late. It
// counts in state, and in the windows that still cover it, and replaces nothing that is newer.
package flow

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/edgectl/edgectl/fleet"
)

// Limits on one URI pattern, and on records.
const (
	// MaxParts is the number of its state's values, and of its windows, patterns, groups and aggregates.
	MaxParts = 64
	// MaxState is the size of one value in an entity's state.
	MaxState = 64 << 10
	// A sliding window moves in DefaultSteps, unless its step says otherwise.
	DefaultSteps = 30
	MaxSteps     = 1440
	// MaxAhead is how far in the future a record may be. One that is further would make all that follow it late.
	MaxAhead = time.Hour
	// MaxDuration keeps sums of times within 64 bits.
	MaxDuration = 3650 * 24 * time.Hour
)

// Spec is a URI pattern's entry in the fleet file. Its strings are expressions, but for From.
type Spec struct {
	From  []string `json:"from,omitempty"`
	Where string   `json:"where,omitempty"`
	// Key is by parameter. One that it leaves out is the field of that name.
	Key map[string]string `json:"key,omitempty"`
	// Merge makes latest keep each field's newest value.
	Merge bool `json:"merge,omitempty"`
	// Groups has the Key of each URI pattern that its entities join.
	Groups     map[string]map[string]string `json:"groups,omitempty"`
	State      map[string]string            `json:"state,omitempty"`
	Windows    map[string]Window            `json:"windows,omitempty"`
	Patterns   map[string]Pattern           `json:"patterns,omitempty"`
	Aggregates map[string]Aggregate         `json:"aggregates,omitempty"`
	Expire     time.Duration                `json:"expire,omitempty"`
	Limit      int                          `json:"limit,omitempty"`
}

// Window is statistics of a value over a time. With no Of it counts records.
type Window struct {
	Of       string        `json:"of,omitempty"`
	Over     time.Duration `json:"over"`
	Step     time.Duration `json:"step,omitempty"`
	Tumbling bool          `json:"tumbling,omitempty"`
	Stats    []string      `json:"stats,omitempty"`
}

// Pattern is a condition that has held For a time, or no record while Absent passed.
// It does not start again within Cooldown of its last start.
type Pattern struct {
	When     string        `json:"when,omitempty"`
	For      time.Duration `json:"for,omitempty"`
	Absent   time.Duration `json:"absent,omitempty"`
	Cooldown time.Duration `json:"cooldown,omitempty"`
}

// Aggregate is one of AggregateStats, of a value that each member of a group has.
type Aggregate struct {
	Stat string `json:"stat"`
	Of   string `json:"of"`
}

// AggregateStats are what a group can work out from its members.
var AggregateStats = []string{"count", "sum", "mean", "min", "max"}

// SpecError is a fault in a Spec. Path is its URI pattern, and then the keys that lead to the fault.
type SpecError struct {
	Path []string
	Err  error
}

func (e *SpecError) Error() string { return strings.Join(e.Path, ": ") + ": " + e.Err.Error() }
func (e *SpecError) Unwrap() error { return e.Err }

var (
	identifier = regexp.MustCompile(`^[A-Za-z_]\w{0,62}$`)
	// plainWord is the name of a pattern, or a fixed part of a URI.
	plainWord = regexp.MustCompile(`^\w[\w-]{0,62}$`)
)

// uriPattern is the parts between its slashes. A parameter begins with a colon.
type uriPattern []string

func parseURIPattern(text string) (uriPattern, error) {
	parts := strings.Split(text, "/")
	valid := len(parts) > 1 && len(parts) <= 9 && parts[0] == "" && plainWord.MatchString(parts[1])
	for i := 2; valid && i < len(parts); i++ {
		name, isParameter := strings.CutPrefix(parts[i], ":")
		valid = !isParameter && plainWord.MatchString(name) || isParameter && identifier.MatchString(name) && !slices.Contains(parts[:i], parts[i])
	}
	if !valid {
		return nil, fleet.Invalid("%q is not a URI pattern", fleet.Clip(text, 80)).
			WithHint("write it like /vehicle/:id or /site/:site/pump/:id: a word first, and up to 8 parts")
	}
	return parts[1:], nil
}

// CheckURIPattern returns an error unless text can be a URI pattern.
func CheckURIPattern(text string) error {
	_, err := parseURIPattern(text)
	return err
}

// Parameters returns the names in a URI pattern.
func Parameters(pattern string) (names []string) {
	for part := range strings.SplitSeq(pattern, "/") {
		if name, found := strings.CutPrefix(part, ":"); found {
			names = append(names, name)
		}
	}
	return names
}

// overlaps reports whether some URI suits both. A URI is a pattern too.
func (p uriPattern) overlaps(other uriPattern) bool {
	return slices.EqualFunc(p, other, func(a, b string) bool {
		return a == b || strings.HasPrefix(a, ":") || strings.HasPrefix(b, ":")
	})
}

// Families parts specs into the sets that groups join together. Each can have an Engine of its own.
// A group that is joined and not defined gets an empty Spec.
func Families(specs map[string]Spec) (families []map[string]Spec) {
	for _, name := range sorted(specs) {
		family := map[string]Spec{name: specs[name]}
		for group := range specs[name].Groups {
			family[group] = specs[group]
		}
		families = slices.DeleteFunc(families, func(other map[string]Spec) bool {
			for kind := range other {
				if _, shared := family[kind]; shared {
					maps.Copy(family, other)
					return true
				}
			}
			return false
		})
		families = append(families, family)
	}
	return families
}

// Fingerprint is the same for two sets of specs if one can go on from the other's state.
func Fingerprint(specs map[string]Spec) string {
	specs = maps.Clone(specs)
	for name, spec := range specs {
		spec.Expire, spec.Limit = 0, 0
		specs[name] = spec
	}
	data, _ := json.Marshal(specs) // it is plain data
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:6])
}

// Streams returns the streams that feed a URI pattern, or its members.
func Streams(specs map[string]Spec, kind string) (streams []string) {
	for name, spec := range specs {
		if _, joins := spec.Groups[kind]; joins || name == kind {
			streams = append(streams, spec.From...)
		}
	}
	slices.Sort(streams)
	return slices.Compact(streams)
}

func sorted[T any](named map[string]T) []string { return slices.Sorted(maps.Keys(named)) }
