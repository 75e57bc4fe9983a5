package config

import (
	"encoding/json"
	"errors"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/edgectl/edgectl/data/connector"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/data/stream"
	"github.com/edgectl/edgectl/internal/yamlfile"
)

const maxDepth = 64

// flatten returns a copy of n that stands alone: aliases and merges are written out,
// and comments, which often hold old passwords, are gone.
func (p *parser) flatten(n *yaml.Node, depth int) *yaml.Node {
	flat := &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!null", Line: n.Line}
	if depth > maxDepth {
		p.Fail(n, fleet.Invalid("this is nested more deeply than the limit of %d levels", maxDepth).WithHint("see that no alias refers to what holds it"))
	}
	n = p.Visit(n)
	if n == nil {
		return flat
	}
	p.size += len(n.Value)
	if p.size > yamlfile.MaxSize {
		p.Fail(flat, fleet.Invalid("with its aliases written out, the file is larger than the limit of 1 MiB").WithHint("shorten it"))
	}
	flat.Kind, flat.Tag, flat.Value, flat.Style = n.Kind, n.ShortTag(), n.Value, n.Style&yaml.FlowStyle
	var merged []*yaml.Node
	switch n.Kind {
	case yaml.SequenceNode:
		for _, item := range n.Content {
			flat.Content = append(flat.Content, p.flatten(item, depth+1))
		}
	case yaml.MappingNode:
		given := map[string]bool{}
		p.Entries(n, "this", func(name string, key, value *yaml.Node) {
			value = p.flatten(value, depth+1)
			if key.ShortTag() != "!!merge" {
				given[name], flat.Content = true, append(flat.Content, p.flatten(key, depth+1), value)
				return
			}
			p.Items(value, func(from *yaml.Node) {
				p.Entries(from, "what follows <<", func(_ string, key, value *yaml.Node) { merged = append(merged, key, value) })
			})
		})
		for pair := range slices.Chunk(merged, 2) {
			if !given[pair[0].Value] {
				given[pair[0].Value], flat.Content = true, append(flat.Content, pair...)
			}
		}
	}
	return flat
}

// at returns the key of mapping n that err is about, or else fallback.
func at(err error, n, fallback *yaml.Node) *yaml.Node {
	var name string
	if e, ok := errors.AsType[*connector.KeyError](err); ok {
		name = e.Key
	} else if e, ok := errors.AsType[*stream.KeyError](err); ok {
		name = e.Key
	}
	for pair := range slices.Chunk(n.Content, 2) {
		if n.Kind == yaml.MappingNode && pair[0].Value == name {
			return pair[0]
		}
	}
	return fallback
}

// text reads a single value outside `connections`.
func (p *parser) text(n *yaml.Node, what string) string {
	v, err := yamlfile.Expand(p.Literal(n, what), func(name string) (string, error) {
		return "", fleet.Invalid("${%s} is filled in only under `connections:` and in hash_key", name).WithHint("write the value out, or $${ for a plain ${")
	})
	p.Fail(n, err)
	return v.Text()
}

// filled is text for a value that would mean something else if it were left empty.
func (p *parser) filled(n *yaml.Node, what string) string {
	text := p.text(n, what)
	if strings.TrimSpace(text) == "" || yamlfile.IsNull(n) {
		p.Fail(n, fleet.Invalid("%s is empty", what).WithHint("give it a value, or remove it"))
	}
	return text
}

// source returns a source's spec as JSON. The spec's own types say which values are numbers
// or flags, so that a table called 2024 or a unit called no stays what it is.
func (p *parser) source(n *yaml.Node, what string, t reflect.Type) any {
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	switch {
	case yamlfile.IsNull(n):
		return nil
	case n.Kind == yaml.SequenceNode:
		items := []any{}
		p.Items(n, func(item *yaml.Node) { items = append(items, p.filled(item, "an item of "+what)) })
		return items
	case n.Kind == yaml.MappingNode:
		fields := map[string]any{}
		p.Entries(n, what, func(name string, key, value *yaml.Node) {
			// Between braces, YAML takes the comma of `decimal: ,` for the end of an empty value.
			if name == "decimal" && yamlfile.IsNull(value) {
				p.Fail(key, fleet.Invalid("decimal is empty").WithHint(`put the mark in quotes, as in decimal: ","`))
			}
			fields[name] = p.source(value, name, fieldType(t, name))
		})
		return fields
	case t.Kind() == reflect.Bool:
		return p.Flag(n, what, n.Value)
	case t.Kind() == reflect.Int:
		if whole, err := strconv.Atoi(n.Value); err == nil {
			return whole
		}
	}
	return p.text(n, what)
}

func fieldType(t reflect.Type, key string) reflect.Type {
	if t.Kind() == reflect.Struct {
		for _, field := range reflect.VisibleFields(t) {
			if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name == key {
				return field.Type
			}
		}
	}
	return reflect.TypeFor[string]()
}

// schema returns a JSON Schema's values as JSON would hold them.
func (p *parser) schema(n *yaml.Node) any {
	switch tag := n.ShortTag(); {
	case n.Kind == yaml.SequenceNode:
		items := []any{}
		p.Items(n, func(item *yaml.Node) { items = append(items, p.schema(item)) })
		return items
	case n.Kind == yaml.MappingNode:
		fields := map[string]any{}
		p.Entries(n, "schema", func(name string, _, value *yaml.Node) { fields[name] = p.schema(value) })
		return fields
	case tag == "!!null":
		return nil
	case tag == "!!bool":
		return strings.EqualFold(n.Value, "true")
	case tag != "!!int" && tag != "!!float":
		return n.Value
	case !json.Valid([]byte(n.Value)):
		p.Fail(n, fleet.Invalid("%s could be a number or text", fleet.Clip(n.Value, 80)).WithHint("write a plain decimal number, or put it in quotes"))
	}
	return json.Number(n.Value)
}

var (
	// plainText needs no quotes, even between braces, unless it is a keyword.
	plainText = regexp.MustCompile(`^([A-Za-z/][\w/.*=@+-]*|(\d+[smhd])+|\d+[KMGT]i?B)$`)
	keyword   = regexp.MustCompile(`^(?i:true|false|null|yes|no|on|off|[yn])$`)
	number    = regexp.MustCompile(`^[\w.+-]+$`)
)

// inline writes n as one line of YAML.
func inline(n *yaml.Node) string {
	var parts []string
	switch tag := n.ShortTag(); {
	case n.Kind == yaml.SequenceNode:
		for _, item := range n.Content {
			parts = append(parts, inline(item))
		}
		return "[" + strings.Join(parts, ", ") + "]"
	case n.Kind == yaml.MappingNode:
		return "{" + strings.Join(lines(n), ", ") + "}"
	case tag == "!!null":
		return "null"
	case (tag == "!!int" || tag == "!!float" || tag == "!!bool") && number.MatchString(n.Value):
		return n.Value
	case plainText.MatchString(n.Value) && !keyword.MatchString(n.Value):
		return n.Value
	case strings.ContainsAny(n.Value, `\"`) && !strings.Contains(n.Value, "'") && strings.IndexFunc(n.Value, func(r rune) bool { return !strconv.IsPrint(r) }) < 0:
		return "'" + n.Value + "'"
	}
	return strconv.Quote(n.Value)
}

// lines writes each key of a mapping as a line of YAML.
func lines(n *yaml.Node) []string {
	all := []string{}
	for pair := range slices.Chunk(n.Content, 2) {
		all = append(all, inline(pair[0])+": "+inline(pair[len(pair)-1]))
	}
	return all
}
