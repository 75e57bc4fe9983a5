package fleet

import (
	"maps"
	"slices"
	"strings"
)

const (
	// MaxFacts is the number of facts in the fleet file.
	MaxFacts = 32
	// MaxFactSize is the bytes of one fact's value.
	MaxFactSize = 512
	// maxFactName leaves room for "facts." in a selector.
	maxFactName = 57
)

// builtInFacts are those that each bot reports, and those that the action facts adds.
var builtInFacts = []string{
	"addresses", "arch", "cpus", "hostname", "kernel", "memory", "os", "platform", "shell", "user",
	"disk", "disk_free", "disk_used", "load", "memory_used", "uptime_seconds", "version",
}

// CheckFactName returns an error unless the fleet file may have a fact of this name.
func CheckFactName(name string) error {
	if slices.Contains(builtInFacts, name) {
		return Invalid("%s is a built-in fact", name).WithHint("give yours another name, such as app_%s", name)
	}
	if checkDataName("fact", name) != nil || len(name) > maxFactName || strings.TrimRight(name, "_-") != name {
		return Invalid("%q cannot be the name of a fact", Clip(name, 80)).
			WithHint("use up to %d lower-case letters and digits, with _ and - between them", maxFactName)
	}
	return nil
}

// Clean returns facts that came from a bot as they may be kept: few, short, and each one line with no control characters.
func (f Facts) Clean() Facts {
	if len(f) == 0 {
		return f
	}
	clean := make(Facts, len(f))
	own := 0
	for _, name := range slices.Sorted(maps.Keys(f)) {
		if !slices.Contains(builtInFacts, name) {
			if own == MaxFacts || CheckFactName(name) != nil {
				continue
			}
			own++
		}
		clean[name] = Clip(PrintableLine(f[name]), MaxFactSize)
	}
	return clean
}
