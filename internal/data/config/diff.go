package config

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/data/rule"
	"github.com/edgectl/edgectl/internal/data/schedule"
)

// Text returns the file as YAML, with its secrets masked.
func (f *File) Text() string {
	var texts []string
	for _, s := range sections() {
		if text := s.show(f); text != "" {
			texts = append(texts, text)
		}
	}
	if len(texts) == 0 {
		return "collectors: {}\n"
	}
	return strings.Join(texts, "\n")
}

// HidingArgs returns a copy of the file whose Text lacks the arguments of the rules, schedules and facts with an action that hides picks.
func (f *File) HidingArgs(hides func(action string) bool) *File {
	shown := *f
	shown.Rules = hidingArgs(f.Rules, func(s rule.Spec) bool { return hides(s.Do) })
	shown.Schedules = hidingArgs(f.Schedules, func(s schedule.Spec) bool { return hides(s.Do) })
	shown.Facts = hidingArgs(f.Facts, func(s schedule.Fact) bool { return hides(s.Do) })
	shown.Deployments = f.deploymentsHidingArgs(hides)
	return &shown
}

func show[T any](section string, entries map[string]Entry[T]) string {
	if len(entries) == 0 {
		return ""
	}
	var out strings.Builder
	out.WriteString(section + ":\n")
	for _, name := range sorted(entries) {
		out.WriteString("  " + inline(&yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: name}) + ":\n")
		for _, line := range entries[name].Shown {
			out.WriteString("    " + line + "\n")
		}
	}
	return out.String()
}

// Diff returns what next would change. Layout, order and comments make no difference.
func (f *File) Diff(next *File) []fleet.Change {
	changes := []fleet.Change{}
	for _, s := range sections() {
		changes = append(changes, s.diff(f, next)...)
	}
	return changes
}

func diff[T any](kind string, before, after map[string]Entry[T]) (changes []fleet.Change) {
	both := map[string]Entry[T]{}
	maps.Copy(both, before)
	maps.Copy(both, after)
	for _, name := range sorted(both) {
		old, had := before[name]
		next, has := after[name]
		change := fleet.Change{Op: "changed", Kind: kind, Name: name, Lines: diffLines(old.Shown, next.Shown)}
		switch {
		case !had:
			change.Op = "added"
		case !has:
			change.Op = "removed"
		case old.Bots == next.Bots && bytes.Equal(encode(old.Spec), encode(next.Spec)):
			continue
		}
		changes = append(changes, change)
	}
	return changes
}

// diffLines pairs an entry's lines by their keys.
func diffLines(before, after []string) []string {
	before, out, differs := slices.Clone(before), []string{}, false
	for _, line := range after {
		key, _, _ := strings.Cut(line, ": ")
		prefix := "+ "
		if i := slices.IndexFunc(before, func(old string) bool { return strings.HasPrefix(old, key+": ") }); i >= 0 {
			if before[i] == line {
				prefix = "  "
			} else {
				out = append(out, "- "+before[i])
			}
			before = slices.Delete(before, i, i+1)
		}
		out, differs = append(out, prefix+line), differs || prefix == "+ "
	}
	for _, line := range before {
		out, differs = append(out, "- "+line), true
	}
	if !differs {
		return []string{}
	}
	return out
}

// Summary names the first few changes, in a line.
func Summary(changes []fleet.Change) string {
	const most = 4
	var parts []string
	for _, c := range changes[:min(len(changes), most)] {
		parts = append(parts, c.Op+" "+c.Kind+" "+c.Name)
	}
	if len(changes) > most {
		parts = append(parts, fmt.Sprintf("and %d more", len(changes)-most))
	}
	return strings.Join(parts, ", ")
}
