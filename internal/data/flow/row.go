package flow

import (
	"slices"

	"github.com/edgectl/edgectl/fleet"
)

// Row is some expressions over one record's fields, each known by its place. One goroutine uses it at a time.
type Row struct {
	compiler compiler
	evals    []eval
	scope    scope
}

// Compile checks expressions.
func Compile(functions map[string]Function, sources ...string) (*Row, error) {
	r := &Row{compiler: compiler{functions: functions}}
	for _, source := range sources {
		e, err := r.compiler.compile(source)
		if err != nil {
			return nil, err
		}
		r.evals = append(r.evals, e)
	}
	return r, nil
}

// Fields returns those that the expressions use, or nil if they may use any.
func (r *Row) Fields() []string {
	if r.compiler.whole {
		return nil
	}
	return slices.Clone(r.compiler.fields)
}

// Read makes a checked record the one that the expressions see.
func (r *Row) Read(record *fleet.Record) {
	r.scope.record, r.scope.err = record, nil
	r.compiler.read(&r.scope, record.Data)
}

// Err returns the first failure since Read. It never quotes the record.
func (r *Row) Err() error { return r.scope.err }

// Holds works out a condition.
func (r *Row) Holds(i int) bool { return r.scope.holds(r.evals[i](&r.scope)) }

// Number works out a number, with true as 1. It returns NaN if there is none.
func (r *Row) Number(i int) float64 { return r.scope.number(r.evals[i](&r.scope)) }

// AppendJSON adds a value.
func (r *Row) AppendJSON(dst []byte, i int) []byte { return r.evals[i](&r.scope).appendJSON(dst) }

// AppendText adds text as it is, and any other value as JSON. For nothing it adds nothing.
func (r *Row) AppendText(dst []byte, i int) []byte {
	v := r.evals[i](&r.scope)
	if v.is == text || v.is == null {
		return append(dst, v.bytes()...)
	}
	return v.appendJSON(dst)
}
