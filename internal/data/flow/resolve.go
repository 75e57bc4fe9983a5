package flow

import (
	"slices"
	"strings"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/data/expr"
)

// visible is what a kind's expressions see beside the record. It is set before they are worked out.
type visible struct {
	state []expr.Value
	// windows are looked at as they are at the time at.
	windows []window
	at      int64
	group   *group
}

// resolver returns what finds state.NAME and windows.NAME.STAT, where they may be used.
// In a kind that has neither, and with no name after them, those words are fields.
func (k *Kind) resolver(state, windows bool) func(path []string) (func() expr.Value, error) {
	return func(path []string) (func() expr.Value, error) {
		isState, isWindow := path[0] == "state" && len(path) == 2 && len(k.state) > 0, path[0] == "windows" && len(path) == 3 && len(k.windows) > 0
		switch {
		case isState && !state || isWindow && !windows:
			return nil, fleet.Invalid("%s is not known yet when this is worked out", strings.Join(path, ".")).
				WithHint("where and key come first, then state, then windows, and last groups and patterns")
		case isState:
			return k.stateValue(path[1])
		case isWindow:
			return k.windowStat(path[1], path[2])
		}
		return nil, nil
	}
}

func unknown(what, name string, names []string) error {
	return fleet.Invalid("there is no %s %q", what, fleet.Clip(name, 80)).WithHint("there are: %s", strings.Join(names, ", ")).Suggest(name, names)
}

func (k *Kind) stateValue(name string) (func() expr.Value, error) {
	var names []string
	for i, s := range k.state {
		names = append(names, s.name)
		if s.name == name {
			return func() expr.Value { return k.visible.state[i] }, nil
		}
	}
	return nil, unknown("state", name, names)
}

func (k *Kind) windowStat(name, statName string) (func() expr.Value, error) {
	var names []string
	for i := range k.windows {
		w, back := &k.windows[i], int64(0)
		names = append(names, w.name)
		if w.tumbling && name == w.name+previous {
			back = 1
		} else if name != w.name {
			continue
		}
		at := slices.IndexFunc(w.stats, func(s stat) bool { return s.name == statName })
		if at < 0 {
			return nil, fleet.Invalid("the window %s has no %q", name, fleet.Clip(statName, 80)).WithHint("add it to the window's stats")
		}
		k.looksAtWindows = true
		return func() expr.Value {
			summary := w.summary(&k.visible.windows[i], k.visible.at, back)
			return summary.get(w.stats[at])
		}, nil
	}
	return nil, unknown("window", name, names)
}

// aggregate finds all that a group's patterns can see: NAME or aggregates.NAME, and member_count.
func (k *Kind) aggregate(path []string) (func() expr.Value, error) {
	if len(path) == 2 && path[0] == "aggregates" {
		path = path[1:]
	}
	name, names := strings.Join(path, "."), []string{"member_count"}
	for i := range k.aggregates {
		a := &k.aggregates[i]
		names = append(names, a.name)
		if a.name == name {
			return func() expr.Value { return a.get(&k.visible.group.totals[i]) }, nil
		}
	}
	if name == names[0] {
		return func() expr.Value { return expr.OfInt(int64(len(k.visible.group.members))) }, nil
	}
	return nil, unknown("aggregate", name, names)
}
