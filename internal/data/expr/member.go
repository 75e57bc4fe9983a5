package expr

import (
	"math"
	"reflect"
	"unicode/utf8"

	"github.com/expr-lang/expr/ast"
	"github.com/expr-lang/expr/vm/runtime"

	"github.com/edgectl/edgectl/data/format"
	"github.com/edgectl/edgectl/fleet"
)

func (b *builder) member(n *ast.MemberNode) eval {
	outer, key := b.node(n.Node), b.node(n.Property)
	return func(s *Scope) Value { return s.member(outer(s), key(s).plain()) }
}

// member works out outer[key]. A name inside what is no object is missing, as one that an object lacks is.
func (s *Scope) member(outer, key Value) Value {
	if outer.kind == Nil || key.kind == Nil || !s.spendBytes(len(key.Bytes())) {
		return Value{}
	}
	if key.kind == Text {
		if outer.kind == JSON && s.spendBytes(len(outer.Bytes())) {
			return s.read(fieldOf(outer.Bytes(), key.text()))
		}
		if object, ok := outer.unbox().(map[string]any); ok {
			return ofNative(object[key.text()])
		}
		if reflect.ValueOf(outer.unbox()).Kind() != reflect.Map {
			return Value{}
		}
	}
	item, ok := attempt(func() (any, error) {
		whole := s.native(outer)
		if list, isList := whole.([]any); isList {
			return runtime.Fetch(list, s.position(key)), nil
		}
		return runtime.Fetch(whole, s.native(key)), nil
	})
	if !ok {
		return s.failf("%s has no item at that index", outer.describe())
	}
	return ofNative(item)
}

// fieldOf returns the JSON of a field, or nil if value lacks it or is no object.
func fieldOf(value []byte, name string) (found []byte) {
	if len(value) == 0 || value[0] != '{' {
		return nil
	}
	for key, raw := range format.Fields(value) {
		if string(format.Unquote(key)) == name {
			found = raw
		}
	}
	return found
}

// written returns what finds the JSON of the field that node names, or nil if it does anything else.
func (b *builder) written(node ast.Node) func(*Scope) []byte {
	path := pathOf(node)
	if len(path) > 0 && path[0] == wholeRecord {
		path = path[1:]
	}
	if len(path) == 0 || fleet.IsAddedField(path[0]) || b.Resolve != nil || path[0] == LabelsName && b.Labels != nil {
		return nil
	}
	i := b.place(path[0])
	return func(s *Scope) []byte { return Lookup(s.Used[i], path[1:]) }
}

func (b *builder) slice(n *ast.SliceNode) eval {
	outer, from, to := b.node(n.Node), constant(OfInt(0)), constant(OfInt(math.MaxInt))
	if n.From != nil {
		from = b.node(n.From)
	}
	if n.To != nil {
		to = b.node(n.To)
	}
	return func(s *Scope) Value {
		whole, start, end := outer(s).asText(), from(s).plain(), to(s).plain()
		if whole.kind == Nil || start.kind == Nil || end.kind == Nil || !s.spend(callSteps) {
			return Value{}
		}
		part, ok := attempt(func() (any, error) {
			if whole.kind == Text {
				return s.sliceText(whole.text(), s.position(start), s.position(end)), nil
			}
			return runtime.Slice(s.native(whole), s.position(start), s.position(end)), nil
		})
		if !ok {
			return s.failf("%s cannot be sliced from %s to %s", whole.describe(), start.describe(), end.describe())
		}
		return ofNative(part)
	}
}

// sliceText counts letters, as len does, so that none is cut in two. It panics as runtime.Slice does.
func (s *Scope) sliceText(text string, from, to any) any {
	if !s.spendBytes(len(text)) {
		return nil
	}
	if utf8.RuneCountInString(text) == len(text) {
		return runtime.Slice(text, from, to)
	}
	if !s.spendBytes(utf8.UTFMax * len(text)) {
		return nil
	}
	return string(runtime.Slice([]rune(text), from, to).([]rune))
}
