package pipe

import (
	"fmt"
	"slices"
	"strings"

	"github.com/edgectl/edgectl/data/format"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/data/trial"
)

// Try keeps a transform that has yet to work from losing records. Those that it fails on wait, neither stored
// nor acknowledged, for one that shows it to be sound, and passed is called then. After 100 the source fails instead,
// with its place before them. columns is set if every record has every field. Call it before the pipe runs.
func (t *Transform) Try(columns bool, passed func()) {
	t.trial, t.passed = trial.New(t.row, columns), passed
}

// judge takes what has come of a record.
func (t *Transform) judge(o *outcome) {
	tried := t.trial
	if err := t.mistake(o); err != nil {
		tried.Fail(err)
		t.failedAfterWhere = o.met
		return
	}
	if !o.met && t.failedAfterWhere && tried.Failures > 0 {
		return // it says nothing of the keys that failed
	}
	t.failedAfterWhere = false
	tried.Judge(o.parsed, o.met)
	t.cleared = t.cleared || tried.Failures == 0
	if t.unparsed() != nil {
		t.unparsedRecords = min(t.unparsedRecords+1, trial.Records)
	}
	// A record that was left out, or went on unparsed, has not tried every key.
	tried.Passed = tried.Passed && (o.met || t.set == nil) && t.unparsed() == nil
	if tried.Passed {
		t.trial = nil
		t.passed()
	}
}

// mistake returns what a record shows to be wrong with any key but where.
func (t *Transform) mistake(o *outcome) error {
	if o.err != nil && o.key != keyWhere {
		return o.err
	}
	if !t.trial.LooksForSlips() || t.unparsedRecords >= trial.Records {
		return nil
	}
	if p := t.unparsed(); p != nil {
		fields := trial.FieldNames(o.parsed)
		if meant := trial.SlipFor(p.path[0], fields); meant != "" && !slices.Contains(fields, p.path[0]) {
			return fleet.Invalid("parse names %s, and the records have %s", p.path[0], meant).WithHint("correct it")
		}
	}
	if !o.met {
		return nil
	}
	return t.slip(o)
}

// slip finds a misspelt name in set or drop, by a record that has been through both.
func (t *Transform) slip(o *outcome) error {
	if t.set != nil {
		if err := t.set.mistake(o.parsed); err != nil {
			return err
		}
	}
	return t.dropMistake(o.beforeDrop)
}

// unparsed returns a parser that has yet to work, or nil.
func (t *Transform) unparsed() *parser {
	for _, p := range t.parsers {
		if !p.worked {
			return p
		}
	}
	return nil
}

// Unparsed returns the field of a step of parse that has yet to find anything, if there is one.
func (t *Transform) Unparsed() (field string, found bool) {
	if t == nil || t.unparsed() == nil {
		return "", false
	}
	return t.unparsed().path[0], true
}

// doubt points out a key that has done nothing so far. Its records may be rare, so that stops nothing.
func (t *Transform) doubt() string {
	if p := t.unparsed(); p != nil && t.unparsedRecords >= trial.Records {
		return fmt.Sprintf("parse has found nothing in %s so far, so the records go on as they are", fleet.Clip(p.path[0], 80))
	}
	return t.trial.Doubt()
}

// dropMistake finds a field that is meant to be dropped, and would leave the machine.
func (t *Transform) dropMistake(record []byte) error {
	all, left := appendPaths(nil, "", record), appendPaths(nil, "", appendWithout(nil, record, t.drop))
	for _, name := range t.drop {
		found := slices.ContainsFunc(all, func(field string) bool { return strings.EqualFold(field, name) })
		if meant := trial.SlipFor(name, left); meant != "" && !found {
			return fleet.Invalid("drop names %s, and the records have %s", name, meant).WithHint("correct it, or remove it")
		}
	}
	return nil
}

// appendPaths adds the names of a value's fields, at any depth, as drop would write them.
func appendPaths(paths []string, prefix string, value []byte) []string {
	const maxPaths, maxPrefix = 10_000, 1000
	switch value[0] {
	case '[':
		for item := range format.Items(value) {
			paths = appendPaths(paths, prefix, item)
		}
	case '{':
		for key, member := range format.Fields(value) {
			// The names of the record itself are all kept. A path repeats those above it, so the inner ones need a bound.
			if prefix != "" && (len(paths) >= maxPaths || len(prefix) > maxPrefix) {
				break
			}
			path := prefix + string(format.Unquote(key))
			paths = appendPaths(append(paths, path), path+".", member)
		}
	}
	return paths
}
