package step

import (
	"slices"
	"strconv"
	"strings"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/job"
	"github.com/edgectl/edgectl/internal/data/expr"
)

// Unseen is the fields that a step uses, and that no record has had so far.
type Unseen []usedField

type usedField struct {
	// path has the field's name, after those of the objects that it is inside.
	path []string
	// column is the text in select that names it. If a record has a field of just that name, such as content-type, that is what was meant.
	column string
}

// FieldsOf returns those that a step's where and select name. One that is written through $env is optional, and not among them.
func FieldsOf(step *job.Step) Unseen {
	unseen := fieldsIn(step.Where, false)
	for _, field := range step.Select {
		unseen = append(unseen, fieldsIn(field.Value, true)...)
	}
	if step.Mode != job.Append {
		return unseen
	}
	// What is inside an object varies more, and to append destroys nothing.
	return slices.DeleteFunc(unseen, func(f usedField) bool { return len(f.path) > 1 })
}

func fieldsIn(source string, mayBeColumn bool) (unseen Unseen) {
	var compiler expr.Compiler
	_, _ = compiler.Compile(source) // one that is refused fails the step elsewhere
	for _, path := range compiler.Paths() {
		field := usedField{path: path, column: path[0]}
		if mayBeColumn {
			field.column = source
		}
		unseen = append(unseen, field)
	}
	return unseen
}

// See strikes out the fields that a checked record has.
func (u *Unseen) See(record []byte) {
	*u = slices.DeleteFunc(*u, func(f usedField) bool {
		return expr.Lookup(record, f.path) != nil || f.column != f.path[0] && expr.Lookup(record, []string{f.column}) != nil
	})
}

// Outermost returns the fields of a record that See looks at.
func (u Unseen) Outermost() (fields []string) {
	for _, f := range u {
		fields = append(fields, f.path[0], f.column)
	}
	return fields
}

// Refusal is the error for the first of them, whose name follows the words. known are fields that may have been meant.
func (u Unseen) Refusal(words string, known []string) error {
	path := u[0].path
	optional := "$env"
	for _, name := range path {
		optional += "[" + strconv.Quote(name) + "]"
	}
	hint := "if it may be missing, write " + optional
	if near := fleet.Nearest(path[0], known); near != "" && len(path) == 1 {
		hint = "did you mean " + near + "? Or, " + hint
	}
	problem := fleet.Invalid("%s the field %s, so nothing was written", words, strings.Join(path, ".")).WithHint("%s", hint)
	return &expr.RefusedError{Problem: problem}
}
