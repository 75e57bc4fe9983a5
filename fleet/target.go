package fleet

import (
	"iter"
	"maps"
	"path"
	"slices"
	"strings"
)

// Target picks bots. A bot matches if it has one of the names or globs, where
// there are any, and meets every condition. The zero Target matches every bot.
type Target struct {
	text       string
	names      []string // sorted
	globs      []string
	conditions []condition
}

type condition struct {
	key    string
	values []string // any one of them
	negate bool
}

// maxPatterns bounds the work of matching one bot; plain names are searched.
const maxPatterns = 256

const targetHint = "a target is a name (shop-17), names and globs (shop-1*,depot-2), a selector (region=eu,tier!=dev) or all"

// ParseTarget reads a target such as "shop-1*,depot-2", "region=eu,tier!=dev" or "all".
func ParseTarget(text string) (Target, error) {
	if len(text) > MaxTarget {
		return Target{}, Invalid("the target is longer than the limit of %d bytes", MaxTarget).WithHint("use a glob or a label")
	}
	t := Target{text: text}
	all, patterns := false, 0
	for term := range strings.SplitSeq(text, ",") {
		term = strings.TrimSpace(term)
		var err error
		switch name := strings.ToLower(term); {
		case term == "":
			// Never skipped: "$A,$B" with an unset variable would pick other bots than meant.
			err = Invalid("the target %q has an empty part", Clip(text, 80)).WithHint(targetHint)
		case strings.Contains(term, "="):
			var c condition
			c, err = parseCondition(term)
			t.conditions = append(t.conditions, c)
			patterns += len(c.values)
		case name == "all":
			all = true
		case isGlob(name):
			err = checkGlob(name)
			t.globs = append(t.globs, name)
			patterns++
		default:
			t.names = append(t.names, name)
		}
		if err != nil {
			return Target{}, err
		}
	}
	if patterns > maxPatterns {
		return Target{}, Invalid("the target has more than %d globs and conditions", maxPatterns)
	}
	if all {
		t.names, t.globs = nil, nil
	}
	slices.Sort(t.names)
	t.names = slices.Compact(t.names)
	return t, nil
}

// ParseGrant reads a target that gives a right. It may not depend on anything
// that a bot reports about itself.
func ParseGrant(text string) (Target, error) {
	t, err := ParseTarget(text)
	for _, c := range t.conditions {
		if reported(c.key) {
			return Target{}, Invalid("%s cannot pick bots here, since a bot can choose its own", c.key).
				WithHint("use names, globs and labels")
		}
	}
	return t, err
}

func parseCondition(term string) (condition, error) {
	key, values, _ := strings.Cut(term, "=")
	key, negate := strings.CutSuffix(key, "!")
	c := condition{key: strings.TrimSpace(key), negate: negate}
	if !labelKeyPattern.MatchString(c.key) {
		return c, Invalid("%q has no label name before its =", Clip(term, 80)).WithHint(targetHint)
	}
	if !negate {
		values = strings.TrimPrefix(values, "=")
	}
	for value := range strings.SplitSeq(values, "|") {
		value = strings.TrimSpace(value)
		if value == "" || value[0] == '=' {
			return c, Invalid("%q has no value", Clip(term, 80)).WithHint("%s!=* picks the bots that lack the label", c.key)
		}
		if err := checkGlob(value); err != nil {
			return c, err
		}
		c.values = append(c.values, value)
	}
	return c, nil
}

// String returns the target as it was written.
func (t Target) String() string {
	if t.text == "" {
		return "all"
	}
	return t.text
}

// Names returns the bots that the target names in full, sorted. If only is
// true no other bot can match, so the fleet need not be searched.
func (t Target) Names() (names []string, only bool) {
	return t.names, len(t.names) > 0 && len(t.globs) == 0
}

// HasName reports whether the target names the bot in full.
func (t Target) HasName(name string) bool {
	_, found := slices.BinarySearch(t.names, name)
	return found
}

// keys returns the labels and facts that the target's conditions test, in the order written.
func (t Target) keys() []string {
	var keys []string
	for _, c := range t.conditions {
		if !reported(c.key) || strings.HasPrefix(c.key, "facts.") {
			keys = append(keys, c.key)
		}
	}
	return keys
}

// Facts returns the names of the facts that the target tests, each once, in the order written.
func (t Target) Facts() (names []string) {
	for _, c := range t.conditions {
		if name, isFact := strings.CutPrefix(c.key, "facts."); isFact && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names
}

// fixedValues has all the values of the keys that have few.
var fixedValues = map[string][]string{
	"status":    {string(BotOnline), string(BotOffline), string(BotRevoked)},
	"transport": Transports(),
}

// CheckSpelling returns a problem that names the first status or transport in the target that does not exist,
// or the first label or fact that none of the bots has and that is not among the planned ones.
func (t Target) CheckSpelling(bots iter.Seq[*Bot], planned Labels) error {
	for _, c := range t.conditions {
		possible, isFixed := fixedValues[c.key]
		for _, pattern := range c.values {
			matches := func(value string) bool { return matchAny([]string{pattern}, value) }
			if isFixed && !slices.ContainsFunc(possible, matches) {
				return Invalid("there is no %s %q", c.key, Clip(pattern, 80)).WithHint("it is one of %s", strings.Join(possible, ", "))
			}
		}
	}
	missing := slices.DeleteFunc(t.keys(), func(key string) bool { return planned[key] != "" })
	if len(missing) == 0 {
		return nil
	}
	for b := range bots {
		missing = slices.DeleteFunc(missing, func(key string) bool {
			_, has := b.field(key)
			return has
		})
		if len(missing) == 0 {
			break
		}
	}
	if len(missing) == 0 {
		return nil
	}
	known := map[string]bool{"status": true, "version": true, "transport": true}
	for b := range bots {
		for key := range b.Labels {
			known[key] = true
		}
		for fact := range b.Facts {
			known["facts."+fact] = true
		}
	}
	key := missing[0]
	problem := Invalid("no bot has the label %q", key).WithHint("`edgectl bots` shows their labels")
	if strings.HasPrefix(key, "facts.") {
		problem = Invalid("no bot has the fact %q", key).WithHint("`edgectl bots show NAME` shows a bot's facts")
	}
	if known["facts."+key] {
		return problem.WithHint("did you mean facts.%s?", key)
	}
	return problem.Suggest(key, slices.Collect(maps.Keys(known)))
}

// RefuseUnknownLabels makes a problem from CheckSpelling the refusal of a change, with the way to insist. It leaves nil alone.
func RefuseUnknownLabels(err error) error {
	if err == nil {
		return nil
	}
	problem := AsProblem(err)
	return problem.WithHint("%s\nnothing was changed; if the target is right, add --allow-unknown-labels, or in a request allow_unknown_labels", problem.Hint)
}

// Match reports whether the target picks b.
func (t Target) Match(b *Bot) bool {
	if len(t.names)+len(t.globs) > 0 && !t.HasName(b.Name) && !matchAny(t.globs, b.Name) {
		return false
	}
	for _, c := range t.conditions {
		value, has := b.field(c.key)
		if (has && matchAny(c.values, value)) == c.negate {
			return false
		}
	}
	return true
}

// reported is true of the selector keys that are not labels.
func reported(key string) bool {
	return key == "status" || key == "version" || key == "transport" || strings.HasPrefix(key, "facts.")
}

func (b *Bot) field(key string) (value string, has bool) {
	switch key {
	case "status":
		return string(b.Status), true
	case "version":
		return b.Version, b.Version != ""
	case "transport":
		return b.Transport, b.Transport != ""
	}
	if fact, ok := strings.CutPrefix(key, "facts."); ok {
		value, has = b.Facts[fact]
		return value, has
	}
	value, has = b.Labels[key]
	return value, has
}

func isGlob(s string) bool { return strings.ContainsAny(s, "*?[") }

func checkGlob(pattern string) error {
	if _, err := matchGlob(pattern, ""); err != nil && isGlob(pattern) {
		return Invalid("%q is not a valid glob", Clip(pattern, 80)).WithHint("globs take *, ? and [a-z]")
	}
	return nil
}

func matchAny(patterns []string, s string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		if !isGlob(pattern) {
			return pattern == s
		}
		ok, _ := matchGlob(pattern, s)
		return ok
	})
}

func matchGlob(pattern, s string) (bool, error) {
	// A value is not a path, so * must cross its slashes.
	flat := func(s string) string { return strings.ReplaceAll(s, "/", "\x00") }
	// A shell's [!1] means all but 1, which path.Match would take for ! or 1.
	return path.Match(strings.ReplaceAll(flat(pattern), "[!", "[^"), flat(s))
}
