package parquet

import (
	"fmt"

	pq "github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/deprecated"
	"github.com/parquet-go/parquet-go/format"

	"github.com/edgectl/edgectl/data/table"
	"github.com/edgectl/edgectl/fleet"
)

const (
	// maxDepth is how deep a schema's groups go. A list or a map takes two.
	maxDepth = 60
	// maxLeaves is how many columns a file stores, which includes each field of what is nested.
	maxLeaves = 10_000
)

// shape is what a node's value is in JSON.
type shape uint8

const (
	scalar shape = iota
	object
	// list and mapping have one child, which is repeated.
	list
	mapping
	// wrapper is the repeated group of a list, where it only holds the element.
	wrapper
)

// node is an element of a file's schema.
type node struct {
	name               string
	shape              shape
	optional, repeated bool
	// repetition and definition are the levels of an entry in which the node is there.
	repetition, definition byte
	children               []*node
	// The column chunks of its values are those from firstLeaf up to endLeaf.
	firstLeaf, endLeaf int

	// These are a scalar's.
	column   table.Column
	physical pq.Type
	add      adder
	// verbatim is set if add changes no value.
	verbatim bool
}

// nested reports whether a top-level node is read as JSON.
func (n *node) nested() bool { return n.shape != scalar || n.repeated }

// schemaTree turns a schema's elements, which are listed depth first, into nodes.
type schemaTree struct {
	elements []format.SchemaElement
	leaves   []*node
}

// parseSchema returns the top-level nodes, and the scalars in the order of their chunks.
func parseSchema(elements []format.SchemaElement) (fields, leaves []*node, err error) {
	t := &schemaTree{elements: elements[1:]}
	root := new(node)
	if err := t.addChildren(root, elements[0].NumChildren.V, 1); err != nil {
		return nil, nil, err
	}
	if len(t.elements) > 0 {
		return nil, nil, ErrDamaged
	}
	return root.children, t.leaves, nil
}

func (t *schemaTree) addChildren(parent *node, count int32, depth int) error {
	for range count {
		child, err := t.parse(parent, depth)
		if err != nil {
			return err
		}
		parent.children = append(parent.children, child)
	}
	return nil
}

func (t *schemaTree) parse(parent *node, depth int) (n *node, err error) {
	if len(t.elements) == 0 {
		return nil, ErrDamaged
	}
	e := &t.elements[0]
	t.elements = t.elements[1:]
	n = &node{name: e.Name, repetition: parent.repetition, definition: parent.definition, firstLeaf: len(t.leaves)}
	n.optional, n.repeated = e.RepetitionType.V == format.Optional, e.RepetitionType.V == format.Repeated
	if n.optional || n.repeated {
		n.definition++
	}
	if n.repeated {
		n.repetition++
	}
	_, variant := e.LogicalType.Value.(*format.VariantType)
	switch {
	case depth > maxDepth:
		err = unreadable(e, fmt.Sprintf("nested past the limit of %d levels", maxDepth))
	case len(t.leaves) == maxLeaves:
		err = fleet.Invalid("it has more than the limit of %d columns and nested fields", maxLeaves).WithHint("write fewer")
	case variant:
		err = unreadable(e, "a variant")
	case e.NumChildren.V > 0:
		err = t.addChildren(n, e.NumChildren.V, depth+1)
		if err == nil {
			n.classify(e)
		}
	case !e.Type.Valid:
		err = unreadable(e, "a struct with no fields")
	default:
		t.leaves = append(t.leaves, n)
		err = n.describeScalar(e)
	}
	n.endLeaf = len(t.leaves)
	return n, err
}

// classify gives a group its shape, by the format's rules for the lists and maps of all writers, old and new.
func (n *node) classify(e *format.SchemaElement) {
	n.shape = object
	inner := n.children[0]
	if len(n.children) > 1 || !inner.repeated {
		return
	}
	converted, hasConverted := e.ConvertedType.Get()
	_, isList := e.LogicalType.Value.(*format.ListType)
	_, isMap := e.LogicalType.Value.(*format.MapType)
	isList = isList || hasConverted && converted == deprecated.List
	isMap = isMap || hasConverted && (converted == deprecated.Map || converted == deprecated.MapKeyValue)
	switch {
	case isMap && len(inner.children) == 2:
		n.shape = mapping
	case isMap || isList:
		// A map with no values is the list of its keys.
		n.shape = list
		if len(inner.children) == 1 && !inner.children[0].repeated && inner.name != "array" && inner.name != n.name+"_tuple" {
			inner.shape = wrapper
		}
	}
}

func (n *node) describeScalar(e *format.SchemaElement) (err error) {
	switch e.Type.V {
	case format.Boolean:
		n.physical = pq.BooleanType
	case format.Int32:
		n.physical = pq.Int32Type
	case format.Int64:
		n.physical = pq.Int64Type
	case format.Int96:
		n.physical = pq.Int96Type
	case format.Float:
		n.physical = pq.FloatType
	case format.Double:
		n.physical = pq.DoubleType
	case format.ByteArray:
		n.physical = pq.ByteArrayType
	case format.FixedLenByteArray:
		if e.TypeLength.V > 0 {
			n.physical = pq.FixedLenByteArrayType(int(e.TypeLength.V))
		}
	}
	if n.physical == nil {
		return ErrDamaged
	}
	n.column, n.add, err = describe(e)
	n.verbatim = err == nil && isVerbatim(e, n.column)
	return err
}
