//go:build unix

package released

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"
)

// view is a command whose JSON must say after an upgrade all that it said before. It may say more in each object.
type view struct {
	command string
	// live names the fields that tell of the present, such as a link's state, and so may change or go.
	// A name is a field's path from an entry, with dots and no mention of lists, or "[NAME]" for a whole entry.
	live []string
	// liveIfRestored names those that a restore changes too, as docs/backup.md says.
	liveIfRestored []string
	// grows allows more entries in the outermost list, as in a log.
	grows bool
}

// look returns what the view's command prints.
func (v view) look(s *site) []any {
	s.t.Helper()
	return entries(decode[any](s.t, s.run(append(strings.Fields(v.command), "-o", "json")...)))
}

// losses returns a line for each thing in before that after has lost, changed or repeated.
func (v view) losses(before, after []any) []string {
	c := &comparison{view: v}
	c.lists("", "", before, after)
	return c.losses
}

type comparison struct {
	view
	losses []string
}

func (c *comparison) note(at, format string, args ...any) {
	c.losses = append(c.losses, at+" "+fmt.Sprintf(format, args...))
}

// values compares two JSON values. Their place is at, for people, and field, as view.live names it.
func (c *comparison) values(at, field string, before, after any) {
	if slices.Contains(c.live, field) || slices.Contains(c.live, at) {
		return
	}
	switch before := before.(type) {
	case map[string]any:
		if after, ok := after.(map[string]any); ok {
			c.objects(at, field, before, after)
			return
		}
	case []any:
		if after, ok := after.([]any); ok {
			c.lists(at, field, before, after)
			return
		}
	}
	if asJSON(before) != asJSON(after) && !sameTime(before, after) {
		c.note(at, "was %s, and is now %s", asJSON(before), asJSON(after))
	}
}

func (c *comparison) objects(at, field string, before, after map[string]any) {
	for _, name := range slices.Sorted(maps.Keys(before)) {
		inner := strings.TrimPrefix(field+"."+name, ".")
		if value, kept := after[name]; kept {
			c.values(at+"."+name, inner, before[name], value)
		} else if !slices.Contains(c.live, inner) {
			c.note(at+"."+name, "is lost; it was %s", asJSON(before[name]))
		}
	}
}

// lists pairs entries by their names, so that one lost entry is one line. They must keep their order.
func (c *comparison) lists(at, field string, before, after []any) {
	rest := after
	added := func(entries []any) {
		if c.grows && at == "" {
			return
		}
		for _, entry := range entries {
			c.note(at+"["+entryName(entry)+"]", "was not there before: %s", asJSON(entry))
		}
	}
	for _, entry := range before {
		name := entryName(entry)
		i := slices.IndexFunc(rest, func(other any) bool { return entryName(other) == name })
		if i < 0 {
			c.note(at+"["+name+"]", "is lost; it was %s", asJSON(entry))
			continue
		}
		added(rest[:i])
		c.values(at+"["+name+"]", field, entry, rest[i])
		rest = rest[i+1:]
	}
	added(rest)
}

// entryName returns what tells an entry from the others in its list. Entries with no name are paired in order.
func entryName(entry any) string {
	object, _ := entry.(map[string]any)
	for _, key := range []string{"_seq", "id", "uri", "name", "bot", "stream", "revision", "version", "kind"} {
		if value, ok := object[key]; ok {
			return fmt.Sprint(value)
		}
	}
	return ""
}

// sameTime reports whether two values are one time, to the microsecond. A running relay knows times more finely than it stores them.
func sameTime(before, after any) bool {
	first, firstErr := time.Parse(time.RFC3339, fmt.Sprint(before))
	second, secondErr := time.Parse(time.RFC3339, fmt.Sprint(after))
	return firstErr == nil && secondErr == nil && first.UnixMicro() == second.UnixMicro()
}

func asJSON(value any) string {
	text, _ := json.Marshal(value) // it was decoded from JSON
	return string(text)
}

func TestAViewMayGainFieldsAndLoseNothing(t *testing.T) {
	const before = `[{"name":"a","n":9007199254740993,"link":{"up":true},"tags":["x"],"at":"2026-03-01T10:00:00.123456789Z"},{"name":"b"}]`
	for name, test := range map[string]struct {
		view     view
		old, new string
		want     string
	}{
		"a new field":       {old: `"name":"b"`, new: `"name":"b","more":1`},
		"a last digit":      {old: "993", new: "992", want: "[a].n was 9007199254740993, and is now 9007199254740992"},
		"a renamed field":   {old: `"up"`, new: `"is_up"`, want: "[a].link.up is lost; it was true"},
		"another type":      {old: `["x"]`, new: `"x"`, want: `[a].tags was ["x"], and is now "x"`},
		"a lost entry":      {old: `,{"name":"b"}`, want: `[b] is lost; it was {"name":"b"}`},
		"a repeated entry":  {old: `{"name":"b"}`, new: `{"name":"b"},{"name":"b"}`, want: `[b] was not there before: {"name":"b"}`},
		"a stored time":     {old: "456789Z", new: "456Z"},
		"a rounded time":    {old: "456789Z", new: "Z", want: `[a].at was "2026-03-01T10:00:00.123456789Z", and is now "2026-03-01T10:00:00.123Z"`},
		"a live entry":      {view: view{live: []string{"[a]"}}, old: "true", new: "false"},
		"a live field":      {view: view{live: []string{"link.up"}}, old: "true", new: "false"},
		"a log that grows":  {view: view{grows: true}, old: `{"name":"b"}`, new: `{"name":"b"},{"name":"c"}`},
		"a list in the log": {view: view{grows: true}, old: `"x"`, new: `"x","y"`, want: `[a].tags[] was not there before: "y"`},
	} {
		after := strings.Replace(before, test.old, test.new, 1)
		losses := test.view.losses(decode[[]any](t, before)[0], decode[[]any](t, after)[0])
		if got := strings.Join(losses, "\n"); got != test.want {
			t.Errorf("%s: got %q, want %q", name, got, test.want)
		}
	}
}
