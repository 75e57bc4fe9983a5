// Package trial owns the judging of a new collector's or sink's expressions by their first records.
// One that fails on all of them is at fault itself, and must stop its pipe before it costs data.
package trial

import (
	"fmt"
	"slices"
	"strings"

	"github.com/edgectl/edgectl/data/format"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/data/expr"
)

// Records is how many in a row must fail for a pipe to stop.
const Records = 100

const optional = "if it may be missing, write $env[%q]"

// Trial is that of a condition. One goroutine uses it at a time.
type Trial struct {
	// Failures counts the latest records, all of which failed, and Cause is why the last did. It quotes no value.
	Failures int
	Cause    error
	// Passed is set once the condition has worked on a record that has one of its fields.
	Passed bool

	row     *expr.Row
	names   []string
	columns bool
	// unrelated counts the records that have none of the names, and so show nothing.
	unrelated int
	keptAny   bool
}

// New begins the trial of the condition, if any, that the row has compiled so far. columns
// is set if every record has every field, so that a name that is missing is a mistake.
func New(row *expr.Row, columns bool) *Trial {
	return &Trial{row: row, names: slices.DeleteFunc(row.Names(), fleet.IsAddedField), columns: columns}
}

// Failed reports whether the pipe must stop.
func (t *Trial) Failed() bool { return t.Failures >= Records }

// Stop is the error of a pipe that stops.
func (t *Trial) Stop() error {
	return fmt.Errorf("it has stopped before its first %d records, so that none is lost: %w", t.Failures, t.Cause)
}

// LooksForSlips reports whether that is still worth its time. A field that is merely rare keeps a trial going.
func (t *Trial) LooksForSlips() bool { return t.unrelated < Records }

// Doubt points out a condition that has kept nothing, for want of its fields. They may be rare, so that stops nothing.
func (t *Trial) Doubt() string {
	if t.keptAny || t.LooksForSlips() {
		return ""
	}
	return "where has left out every record so far, since none has " + strings.Join(t.names, " or ")
}

// Fail counts a record that shows a mistake.
func (t *Trial) Fail(cause error) {
	if !t.Failed() {
		t.Failures++
		t.Cause = cause
	}
}

// Judge takes the record that the row has just read, and whether the condition kept it.
func (t *Trial) Judge(record []byte, kept bool) {
	if t.Passed || t.Failed() {
		return
	}
	if err := t.mistake(record, kept); err != nil {
		t.Fail(err)
		return
	}
	t.Failures = 0
	t.keptAny = t.keptAny || kept
	t.Passed = len(t.names) == 0 || slices.ContainsFunc(t.names, t.hasValue)
	if !t.Passed && t.LooksForSlips() {
		t.unrelated++
	}
}

func (t *Trial) hasValue(name string) bool {
	value := t.row.Written(name)
	return value != nil && string(value) != "null"
}

func (t *Trial) mistake(record []byte, kept bool) error {
	if err := t.row.Err(); err != nil {
		return fmt.Errorf("where failed: %w", err)
	}
	for _, name := range t.names {
		switch value := t.row.Written(name); {
		case value != nil:
			if err := t.misfit(name, value); err != nil {
				return err
			}
		case t.columns:
			return fleet.Invalid("where names %s, which is no column", name).WithHint(optional, name).Suggest(name, FieldNames(record))
		case !kept && t.LooksForSlips():
			if err := CheckSpelling("where", []string{name}, FieldNames(record)); err != nil {
				return err
			}
		}
	}
	return nil
}

// misfit finds a number in quotes that is compared with a number, and the reverse. Neither could ever be equal.
func (t *Trial) misfit(name string, value []byte) error {
	has := expr.Float
	if value[0] == '"' {
		has = expr.Text
		value = value[1 : len(value)-1]
	}
	wants, misfits := t.row.Misfit(name, has)
	if !misfits || wants.Kind == expr.Bool || !format.IsNumber(value) {
		return nil
	}
	return fleet.Invalid("where takes %s for %s, and it is %s", name, wants, has).
		WithHint("convert it, as in float(%[1]s) or string(%[1]s)", name)
}

// FieldNames returns those of a checked record.
func FieldNames(record []byte) (names []string) {
	for key := range format.Fields(record) {
		names = append(names, string(format.Unquote(key)))
	}
	return names
}

// CheckSpelling refuses the first of the names that is not among the fields, and is a slip for one. user is what names them.
func CheckSpelling(user string, names, fields []string) error {
	for _, name := range names {
		if fleet.IsAddedField(name) || slices.Contains(fields, name) {
			continue
		}
		if meant := SlipFor(name, fields); meant != "" {
			return fleet.Invalid("%s names %s, and the records have %s", user, name, meant).WithHint("correct it; "+optional, name)
		}
	}
	return nil
}

// SlipFor returns the field that name is a slip for: it differs by case, by two letters that are swapped, by one more or
// less after the first, or by a wrong one inside a longer name. Other likenesses, as of node and code, are too often between true names.
// It must be that strict, since its answer stops a pipe. fleet.Nearest only words the hint for a name that is known to be wrong.
func SlipFor(name string, fields []string) string {
	for _, field := range fields {
		short, long := strings.ToLower(name), strings.ToLower(field)
		if len(short) > len(long) {
			short, long = long, short
		}
		if short == long {
			return field
		}
		same := 0
		for same < len(short) && short[same] == long[same] {
			same++
		}
		if len(long) < 4 || strings.ContainsAny(short[same:]+long[same:], "0123456789") {
			continue
		}
		wrong := len(long) >= 5 && same > 0 && same < len(short)-1 && short[same+1:] == long[same+1:]
		short, long = short[same:], long[same:]
		swapped := len(short) > 1 && short == long[1:2]+long[:1]+long[2:]
		if swapped || wrong || same > 0 && short == long[1:] {
			return field
		}
	}
	return ""
}
