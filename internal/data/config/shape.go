package config

import (
	"cmp"
	"context"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/edgectl/edgectl/data/format"
	"github.com/edgectl/edgectl/data/pipe"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/yamlfile"
)

// Transform returns what the collector does to its records, which may be nil. options are those of its source.
// The collector is one of a Slice, in which its hash_key is filled in. labels may be nil.
func (c *Collector) Transform(ctx context.Context, options format.Options, labels func() fleet.Labels) (*pipe.Transform, error) {
	if err := cmp.Or(c.checkWhere(options), c.checkSet(options)); err != nil {
		return nil, err
	}
	return pipe.NewTransform(ctx, c.Shape, labels)
}

// newFunction matches, in JSON, a call of a function that version 0.1.0 lacks. hash needs hash_key, which that version refuses.
var newFunction = regexp.MustCompile(`(regexFind|regexReplace|urlDecode)( |\\[nt])*\(`)

// callsNewFunction looks through all of a spec, wherever its expressions are.
func callsNewFunction[T any](spec T) bool { return newFunction.Match(encode(spec)) }

// fillShape returns the shape with the variables of its hash_key filled in. After an error it has no key, and so hashes nothing.
func fillShape(s pipe.Shape, vars Variables) (pipe.Shape, error) {
	if s.HashKey == "" {
		return s, nil
	}
	key, err := yamlfile.Expand(s.HashKey, vars)
	s.HashKey = ""
	if err != nil {
		return s, err
	}
	if len(key.Text()) < pipe.MinHashKey {
		return s, fleet.Invalid("hash_key is shorter than %d bytes, so it could be guessed", pipe.MinHashKey).WithHint("make one with `openssl rand -hex 16`")
	}
	s.HashKey = key.Text()
	return s, nil
}

// shapeKeys read the keys of a transform. checkShape checks them once all have been read.
func (p *parser) shapeKeys(s *pipe.Shape) yamlfile.Keys {
	return yamlfile.Keys{
		"parse": func(n *yaml.Node) {
			p.eachOf(n, "parse", func(n *yaml.Node) { s.Parse = append(s.Parse, p.parseStep(n)) })
		},
		"where": func(n *yaml.Node) { s.Where = p.filled(n, "where") },
		"set": func(n *yaml.Node) {
			p.Entries(n, "set", func(name string, _, value *yaml.Node) {
				s.Set = append(s.Set, pipe.Field{Name: name, Value: p.filled(value, name)})
			})
		},
		"drop": func(n *yaml.Node) {
			p.Items(n, func(n *yaml.Node) { s.Drop = append(s.Drop, p.field(n)) })
		},
		"mask":     p.masksInto(&s.Mask),
		"hash_key": func(n *yaml.Node) { s.HashKey = p.secret(n, "hash_key", mask) },
	}
}

// eachOf reads a list, or one entry that stands for a list. An empty one is more likely an accident than a wish to do nothing.
func (p *parser) eachOf(n *yaml.Node, what string, read func(*yaml.Node)) {
	switch {
	case yamlfile.IsNull(n) || n.Kind != yaml.ScalarNode && len(n.Content) == 0:
		p.Fail(n, fleet.Invalid("%s is empty", what).WithHint("give it a value, or remove it"))
	case n.Kind == yaml.SequenceNode:
		p.Items(n, read)
	default:
		read(n)
	}
}

func (p *parser) masksInto(to *[]pipe.Mask) func(*yaml.Node) {
	return func(n *yaml.Node) {
		p.eachOf(n, "mask", func(n *yaml.Node) {
			var m pipe.Mask
			if n.Kind == yaml.MappingNode {
				p.Fields(n, "an entry of mask", yamlfile.Keys{"pattern": func(n *yaml.Node) { m.Pattern = p.filled(n, "pattern") }})
			} else {
				m.Kind = strings.ToLower(p.filled(n, "an entry of mask"))
			}
			*to = append(*to, m)
			_, err := pipe.NewMasker(*to)
			p.Fail(n, err)
		})
	}
}

func (p *parser) parseStep(n *yaml.Node) (step pipe.Parse) {
	if n.Kind == yaml.ScalarNode {
		p.Fail(n, fleet.Invalid("parse takes a pattern or a format, by name").WithHint("write it like {field: message, format: json}"))
	}
	p.Fields(n, "parse", yamlfile.Keys{
		"field":     func(n *yaml.Node) { step.Field = p.filled(n, "field") },
		"pattern":   func(n *yaml.Node) { step.Pattern = p.filled(n, "pattern") },
		"format":    func(n *yaml.Node) { step.Format = format.Format(p.filled(n, "format")) },
		"delimiter": func(n *yaml.Node) { step.Delimiter = p.text(n, "delimiter") },
		"otherwise": func(n *yaml.Node) { step.Otherwise = pipe.Otherwise(p.filled(n, "otherwise")) },
		"columns": func(n *yaml.Node) {
			p.Items(n, func(n *yaml.Node) { step.Columns = append(step.Columns, p.filled(n, "a column")) })
		},
		"types": func(n *yaml.Node) {
			step.Types = map[string]format.Type{}
			p.Entries(n, "types", func(name string, _, n *yaml.Node) { step.Types[name] = format.Type(p.filled(n, name)) })
		},
	})
	return step
}

// field reads a name to drop. One that was meant as two would drop neither.
func (p *parser) field(n *yaml.Node) string {
	name := p.filled(n, "drop")
	if n.Kind == yaml.ScalarNode && strings.Contains(name, ",") {
		p.Fail(n, fleet.Invalid("%q in drop would be one field's name", fleet.Clip(name, 80)).WithHint("write a list, as in [name, address]"))
	}
	return name
}

// checkShape compiles each key of the entry n by itself, so that an error points at its line. It reports whether any reads _labels.
func (p *parser) checkShape(n *yaml.Node, written pipe.Shape, compile func(context.Context, pipe.Shape) (*pipe.Transform, error)) (usesLabels bool) {
	s, err := fillShape(written, p.vars)
	p.Fail(descend(n, []string{"hash_key"}), err)
	check := func(key string, part pipe.Shape) {
		part.HashKey = s.HashKey
		t, err := compile(context.Background(), part)
		p.Fail(descend(n, []string{key}), err)
		usesLabels = usesLabels || t.UsesLabels()
	}
	check("parse", pipe.Shape{Parse: s.Parse})
	check("where", pipe.Shape{Where: s.Where})
	check("set", pipe.Shape{Set: s.Set})
	check("drop", pipe.Shape{Drop: s.Drop})
	p.Fail(descend(n, []string{"drop"}), checkParsedDrop(&s))
	return usesLabels
}
