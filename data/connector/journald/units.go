package journald

import (
	"path"
	"slices"
	"strings"
)

// unitTypes are the endings of units' names. A name without one is a service's.
var unitTypes = []string{".service", ".socket", ".device", ".mount", ".automount", ".swap", ".target", ".path", ".timer", ".slice", ".scope"}

func isPattern(unit string) bool { return strings.ContainsAny(unit, "*?[") }

// unitPatterns returns what to match entries against, or nil if journalctl can do that. It cannot
// with a pattern, which it expands only as it starts, so that it misses each unit that first logs later.
func unitPatterns(units []string) (patterns []string) {
	if !slices.ContainsFunc(units, isPattern) {
		return nil
	}
	for _, unit := range units {
		if !isPattern(unit) && !slices.Contains(unitTypes, path.Ext(unit)) {
			unit += ".service"
		}
		patterns = append(patterns, strings.NewReplacer(`\`, `\\`, "[!", "[^").Replace(unit))
	}
	return patterns
}

// origin is the fields of an entry that say which unit it is from, or about.
type origin struct{ unit, slice, about, uid string }

func (o *origin) field(name []byte) *string {
	switch string(name) {
	case "_SYSTEMD_UNIT":
		return &o.unit
	case "_SYSTEMD_SLICE":
		return &o.slice
	case "UNIT", "COREDUMP_UNIT", "OBJECT_SYSTEMD_UNIT":
		return &o.about
	case "_UID":
		return &o.uid
	}
	return nil
}

// matches takes only root's word that an entry is about another unit, as when systemd says that one has failed.
func (o *origin) matches(patterns []string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		match := func(name string) bool {
			matched, _ := path.Match(pattern, name)
			return matched && name != ""
		}
		return match(o.unit) || match(o.slice) || o.uid == "0" && match(o.about)
	})
}
