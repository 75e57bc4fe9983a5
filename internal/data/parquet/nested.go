package parquet

import (
	"errors"
	"slices"

	"github.com/edgectl/edgectl/data/format"
	"github.com/edgectl/edgectl/data/table"
	"github.com/edgectl/edgectl/fleet"
)

// maxNested is the size of one list, map or struct, as JSON. maxVector is that of all in one column of a batch.
const maxNested, maxVector = 64 << 20, 1 << 30

var errLargeNested = fleet.Invalid("a value is past the limit of %d MiB as JSON, or a few thousand are past %d GiB", maxNested>>20, maxVector>>30).
	WithHint("spread it over more rows")

// columnReader reads one top-level column. A nested one is put together from its scalars' levels, as JSON.
type columnReader struct {
	field *node
	// leaves are the readers of the field's chunks.
	leaves []*leafReader
	// widen is set for integers that are read as doubles, and asFloat for such decimals.
	widen, asFloat bool

	// out is the JSON so far, which must not grow past limit.
	out   []byte
	limit int
	// single holds one scalar on its way to JSON.
	single table.Vector
}

func (r *columnReader) close() {
	for _, leaf := range r.leaves {
		leaf.close()
	}
}

func (r *columnReader) fill(v *table.Vector, rows int) (err error) {
	defer survive(&err)
	if r.field.nested() {
		return r.fillNested(v, rows)
	}
	leaf, add := r.leaves[0], r.field.add
	if r.asFloat {
		add = decimalAsFloat(add)
	}
	for rows > 0 {
		if !r.asFloat && (leaf.left == 0 || leaf.verbatim) {
			copied, err := leaf.copyInto(v, rows)
			if err != nil {
				return err
			}
			rows -= copied
			continue
		}
		value, err := leaf.take()
		if err != nil {
			return err
		}
		if value == nil {
			v.AddNull()
		} else if err := add(v, value); err != nil {
			return err
		}
		rows--
	}
	if r.widen {
		v.Widen()
	}
	return nil
}

func (r *columnReader) fillNested(v *table.Vector, rows int) error {
	for range rows {
		// Chunks that disagree on where a row begins would mix the fields of different rows.
		for _, leaf := range r.leaves {
			repetition, _, err := leaf.levels()
			if err != nil {
				return err
			}
			if repetition != 0 {
				return ErrDamaged
			}
		}
		r.out, r.limit = v.Data, min(len(v.Data)+maxNested, maxVector)
		if err := r.appendField(r.field); err != nil {
			return err
		}
		if string(r.out[len(v.Data):]) == "null" {
			v.AddNull()
		} else {
			v.AddAppended(r.out)
		}
	}
	return nil
}

// first returns the reader of a node's first scalar, whose levels speak for the node.
func (r *columnReader) first(n *node) *leafReader { return r.leaves[n.firstLeaf-r.field.firstLeaf] }

// skipIfAbsent reports whether the node is null, or repeated no times. If so it passes the one entry that says so in each of its chunks.
func (r *columnReader) skipIfAbsent(n *node) (absent bool, err error) {
	_, definition, err := r.first(n).levels()
	if err != nil || definition >= n.definition {
		return false, err
	}
	for _, leaf := range r.leaves[n.firstLeaf-r.field.firstLeaf : n.endLeaf-r.field.firstLeaf] {
		value, err := leaf.take()
		if err != nil {
			return false, err
		}
		if value != nil {
			return false, ErrDamaged
		}
	}
	return true, nil
}

// appendField adds a node whose parent is there: as null, as its value, or if it is repeated as an array.
func (r *columnReader) appendField(n *node) error {
	if n.repeated {
		return r.appendEach(n, "[]", r.appendValue)
	}
	if n.optional {
		absent, err := r.skipIfAbsent(n)
		if absent || err != nil {
			r.out = append(r.out, "null"...)
			return err
		}
	}
	return r.appendValue(n)
}

// appendEach adds each repetition of a node, between two brackets.
func (r *columnReader) appendEach(n *node, brackets string, appendOne func(*node) error) error {
	r.out = append(r.out, brackets[0])
	done, err := r.skipIfAbsent(n)
	for !done && err == nil {
		if len(r.out) > r.limit {
			return errLargeNested
		}
		r.out = format.Separate(r.out)
		err = appendOne(n)
		if err != nil || r.first(n).ended() {
			break
		}
		var repetition byte
		repetition, _, err = r.first(n).levels()
		done = repetition < n.repetition
	}
	r.out = append(r.out, brackets[1])
	return err
}

// appendValue adds a node that is there.
func (r *columnReader) appendValue(n *node) error {
	switch n.shape {
	case scalar:
		return r.appendScalar(n)
	case list, wrapper:
		return r.appendField(n.children[0])
	case mapping:
		return r.appendEach(n.children[0], "{}", r.appendEntry)
	}
	r.out = append(r.out, '{')
	for _, child := range n.children {
		r.out = format.AppendKey(r.out, child.name)
		if err := r.appendField(child); err != nil {
			return err
		}
	}
	r.out = append(r.out, '}')
	return nil
}

// appendEntry adds one key of a map with its value. A key that is no string becomes the text of its JSON.
func (r *columnReader) appendEntry(entry *node) error {
	start := len(r.out)
	if err := r.appendField(entry.children[0]); err != nil {
		return err
	}
	switch key := r.out[start:]; {
	case string(key) == "null":
		return errors.New("a map has a key that is null")
	case key[0] != '"':
		r.out = format.AppendText(r.out[:start], slices.Clone(key))
	}
	r.out = append(r.out, ':')
	return r.appendField(entry.children[1])
}

func (r *columnReader) appendScalar(n *node) error {
	value, err := r.first(n).take()
	if err != nil {
		return err
	}
	if value == nil {
		return ErrDamaged
	}
	v := &r.single
	v.Column, v.Valid, v.Numbers, v.Sizes, v.Data = n.column, v.Valid[:0], v.Numbers[:0], v.Sizes[:0], v.Data[:0]
	if err := n.add(v, value); err != nil {
		return err
	}
	cursor := v.Cursor()
	r.out = v.Type.AppendJSON(r.out, cursor.Next())
	if len(r.out) > r.limit {
		return errLargeNested
	}
	return nil
}
