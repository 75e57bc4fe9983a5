package expr

import (
	"context"

	"github.com/edgectl/edgectl/fleet"
)

// Row is some expressions and the record that they see, which is gone through once for all of them.
// Compile them all before the first Read. One goroutine uses it at a time.
type Row struct {
	Compiler
	scope Scope
}

// NewRow returns a row whose evaluations fail with the context's error once that has ended.
func NewRow(ctx context.Context) *Row { return &Row{scope: Scope{Context: ctx}} }

// Read makes a checked record the one that the expressions see.
func (r *Row) Read(record *fleet.Record) {
	r.scope.Record, r.scope.Err = record, nil
	r.Load(&r.scope, record.Data)
}

// ReadFields is Read for a checked JSON object, in which _bot, _time and _seq may be missing like any other field.
func (r *Row) ReadFields(object []byte) {
	r.scope.Record, r.scope.Err = nil, nil
	r.Load(&r.scope, object)
}

// Written returns the JSON of one of Names in the record, or nil if the record lacks it.
func (r *Row) Written(name string) []byte { return r.scope.Used[r.place(name)] }

// Err returns the first failure since Read.
func (r *Row) Err() error { return r.scope.Err }

// Holds reports whether a condition is true. A missing value counts as false, and so does a failure.
func (r *Row) Holds(e *Expr) bool { return e.Holds(&r.scope) }

// Number works out a number, as Expr.Number does.
func (r *Row) Number(e *Expr) float64 { return e.Number(&r.scope) }

// AppendJSON adds a value. One that is only a field is copied as it is written, with all of its digits.
func (r *Row) AppendJSON(dst []byte, e *Expr) []byte {
	if e.written == nil {
		return r.scope.appendResult(dst, e.run(&r.scope))
	}
	if raw := e.written(&r.scope); raw != nil {
		return append(dst, raw...)
	}
	return append(dst, "null"...)
}

// AppendText adds text as it is, and any other value as JSON. For a missing value it adds nothing.
func (r *Row) AppendText(dst []byte, e *Expr) []byte {
	v := e.Eval(&r.scope)
	if v.kind == Text || v.kind == Nil {
		return append(dst, v.Bytes()...)
	}
	return v.AppendJSON(dst)
}
