package pipe

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/edgectl/edgectl/data/format"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/data/expr"
	"github.com/edgectl/edgectl/internal/data/trial"
)

const maxDrop = 1000

// Transform leaves out records and fields. Nil changes nothing. One goroutine uses it at a time.
type Transform struct {
	ctx   context.Context
	row   *expr.Row
	where *expr.Expr
	drop  []string
	// trial is nil unless the transform has yet to show that it works.
	trial  *trial.Trial
	passed func()
}

// NewTransform returns the transform that keeps the records for which where holds, less the
// fields in drop. A dotted name in drop also reaches into objects. With neither it returns nil.
// ctx is that of the pipe's Run, so that a slow condition does not keep the pipe from stopping.
func NewTransform(ctx context.Context, where string, drop []string) (*Transform, error) {
	if where == "" && len(drop) == 0 {
		return nil, nil
	}
	if len(drop) > maxDrop || slices.Contains(drop, "") {
		return nil, fleet.Invalid("drop takes up to %d names of fields, none of them empty", maxDrop).WithHint("write it like [name, address.street]")
	}
	t := &Transform{ctx: ctx, row: expr.NewRow(ctx), drop: drop}
	if where != "" {
		var err error
		if t.where, err = t.row.Condition(where); err != nil {
			return nil, err
		}
	}
	for _, name := range t.row.Names() {
		if fleet.IsAddedField(name) {
			problem := fleet.Invalid("a collector's where cannot use %s, which the relay adds only later", name).
				WithHint("test a field of the record itself; to pick machines, use bots")
			return nil, &expr.RefusedError{Problem: problem}
		}
	}
	return t, nil
}

// Apply changes b in place. Dead letters lose their text, which may hold what must not leave the machine.
// Once the context has ended it empties b, so that nothing is stored or acknowledged, and the records are read again.
func (t *Transform) Apply(b *Batch) {
	if t == nil {
		return
	}
	var out []byte
	b.filter(func(_ int, record []byte) []byte {
		kept := t.where == nil || t.keeps(b, record)
		if t.trial != nil && t.ctx.Err() == nil {
			t.judge(record, kept)
		}
		if !kept {
			return nil
		}
		if len(t.drop) == 0 {
			return record
		}
		if cap(out)-len(out) < len(record) {
			out = make([]byte, 0, max(len(record), 64<<10))
		}
		start := len(out)
		out = appendWithout(out, record, t.drop)
		return out[start:len(out):len(out)]
	})
	for i := range b.Dead {
		b.Dead[i].Text = ""
	}
	if t.ctx.Err() != nil {
		*b = Batch{}
	}
}

// keeps reports whether where holds for a record. If not, it counts the record in b as dropped or dead.
func (t *Transform) keeps(b *Batch, record []byte) bool {
	if t.ctx.Err() != nil {
		return false
	}
	t.row.ReadFields(record)
	switch {
	case t.row.Holds(t.where):
		return true
	case t.row.Err() != nil:
		b.Bury(fmt.Sprintf("where failed: %v", t.row.Err()), "")
	default:
		b.Dropped++
	}
	return false
}

// appendWithout copies a value less the fields at paths. Letter case is ignored, so that
// a spreadsheet's "Name" does not slip past drop: [name].
func appendWithout(dst, value []byte, paths []string) []byte {
	switch value[0] {
	case '[':
		dst = append(dst, '[')
		for item := range format.Items(value) {
			dst = appendWithout(format.Separate(dst), item, paths)
		}
		return append(dst, ']')
	case '{':
		dst = append(dst, '{')
		for key, member := range format.Fields(value) {
			inner, dropped := within(paths, format.Unquote(key))
			if dropped {
				continue
			}
			dst = append(append(format.Separate(dst), key...), ':')
			if len(inner) == 0 {
				dst = append(dst, member...)
			} else {
				dst = appendWithout(dst, member, inner)
			}
		}
		return append(dst, '}')
	}
	return append(dst, value...)
}

// within returns the paths that go on inside the field called name, or that one ends at it.
func within(paths []string, name []byte) (inner []string, whole bool) {
	for _, path := range paths {
		ends := len(path) == len(name)
		if (ends || len(path) > len(name) && path[len(name)] == '.') && strings.EqualFold(path[:len(name)], string(name)) {
			if ends {
				return nil, true
			}
			inner = append(inner, path[len(name)+1:])
		}
	}
	return inner, false
}
