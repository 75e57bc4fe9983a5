package config

import (
	"context"
	"encoding/json"
	"maps"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/edgectl/edgectl/data/connector"
	"github.com/edgectl/edgectl/data/pipe"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/data/stream"
	"github.com/edgectl/edgectl/internal/wire"
	"github.com/edgectl/edgectl/internal/yamlfile"
)

type parser struct {
	yamlfile.Reader
	kinds connector.Kinds
	vars  Variables
	size  int
	file  File
	// connections have their variables filled in.
	connections map[string]*connector.Connection
}

// Parse checks a whole fleet file, which is called name in errors. An error is a *yamlfile.Error.
func Parse(name, text string, kinds connector.Kinds, vars Variables) (*File, error) {
	p := &parser{kinds: kinds, vars: vars, connections: map[string]*connector.Connection{}}
	root, err := p.root(name, text)
	if err != nil {
		return nil, err
	}
	keys, given := yamlfile.Keys{}, map[string]*yaml.Node{}
	for _, s := range sections() {
		keys[s.key] = func(n *yaml.Node) { given[s.key] = n }
	}
	p.Fields(root, "the fleet file", keys)
	for _, s := range sections() {
		if n := given[s.key]; n != nil && p.Err() == nil {
			s.read(p, n)
		}
	}
	if p.Err() == nil && len(p.file.Plan(1<<30, vars).cut(func(audience) bool { return true }).Encode()) > wire.MaxDocument {
		p.Fail(&yaml.Node{}, fleet.Invalid("its collectors and connections come to more than the limit of 1 MiB").WithHint("shorten them, or the variables that they use"))
	}
	if p.Err() != nil {
		return nil, p.Err()
	}
	return &p.file, nil
}

// root returns the file's one document, with its aliases written out.
func (p *parser) root(name, text string) (*yaml.Node, error) {
	data, err := yamlfile.Read(name, strings.NewReader(text))
	if err != nil {
		return nil, err
	}
	p.Reader = yamlfile.Reader{File: name}
	doc := p.Document(data)
	if doc == nil {
		p.Fail(&yaml.Node{}, fleet.Invalid("it is empty").WithHint("to remove everything, apply a file that says `collectors: {}`"))
		return nil, p.Err()
	}
	root := p.flatten(doc.Content[0], 0)
	if p.Err() != nil {
		return nil, p.Err()
	}
	p.Reader = yamlfile.Reader{File: name} // each value is counted once
	return root, nil
}

// target reads who gets an entry. That gives a bot secrets and the right to write to a
// stream, so it cannot rest on what a bot says of itself.
func (p *parser) target(n *yaml.Node) string {
	var terms []string
	p.Items(n, func(item *yaml.Node) { terms = append(terms, p.filled(item, "bots")) })
	text := strings.Join(terms, ",")
	switch {
	case text == "":
		p.Fail(n, fleet.Invalid("bots is empty").WithHint("write a target, such as all or role=web, or remove it"))
	case len(terms) > 1 && strings.Contains(text, "="):
		p.Fail(n, fleet.Invalid("a list of selectors could mean all of them or any").WithHint(`write "role=web,region=eu" for all, or "role=web|db" for any`))
	}
	_, err := fleet.ParseGrant(text)
	p.Fail(n, err)
	return text
}

// secret reads a value, and leaves in its place what may be shown.
func (p *parser) secret(n *yaml.Node, what string, mask func(string) string) string {
	written := p.Literal(n, what)
	n.Value, n.Tag = mask(written), "!!str"
	if n.Value == written && strings.Contains(written, masked) {
		p.Fail(n, fleet.Invalid("%s holds %s, which is how `edgectl config` hides a secret", what, masked).WithHint("put the secret back, or a variable such as ${PASSWORD}"))
	}
	return written
}

func (p *parser) connection(key, n *yaml.Node) (e Entry[Connection]) {
	c := &e.Spec
	p.Fields(n, "the connection "+key.Value, yamlfile.Keys{
		"url":     func(n *yaml.Node) { c.URL = p.secret(n, "url", maskURL) },
		"ca":      func(n *yaml.Node) { c.CA = p.Literal(n, "ca") },
		"private": func(n *yaml.Node) { c.Private = p.Flag(n, "private", n.Value) },
		"write":   func(n *yaml.Node) { c.Write = p.Flag(n, "write", n.Value) },
		"bots":    func(n *yaml.Node) { e.Bots = p.target(n) },

		"endpoint":   func(n *yaml.Node) { c.Server = p.secret(n, "endpoint", maskURL) },
		"region":     func(n *yaml.Node) { c.Region = p.Literal(n, "region") },
		"access_key": func(n *yaml.Node) { c.AccessKey = p.secret(n, "access_key", mask) },
		"secret_key": func(n *yaml.Node) { c.SecretKey = p.secret(n, "secret_key", mask) },
		"headers": func(n *yaml.Node) {
			c.Headers = map[string]string{}
			p.Entries(n, "headers", func(name string, _, n *yaml.Node) { c.Headers[name] = p.secret(n, "a header", mask) })
		},
	})
	if c.Private && (c.URL != "" || c.CA != "" || c.Write || len(c.Headers) > 0 || c.S3 != connector.S3{} || e.Bots != "") {
		p.Fail(key, fleet.Invalid("the connection %s is private, so each bot defines it in its bot.yaml", key.Value).WithHint("remove either private or the other keys"))
	}
	filled, err := c.fill(p.vars)
	p.Fail(at(err, n, key), err)
	p.connections[key.Value] = filled
	return e
}

func (p *parser) stream(key, n *yaml.Node) (e Entry[json.RawMessage]) {
	var spec stream.Spec
	text := func(what string, to *string) func(*yaml.Node) {
		return func(n *yaml.Node) { *to = p.filled(n, what) }
	}
	p.Fields(n, "the stream "+key.Value, yamlfile.Keys{
		"time":        text("time", &spec.Time),
		"time_format": text("time_format", &spec.TimeFormat),
		"zone":        text("zone", &spec.Zone),
		"retain":      text("retain", &spec.Retain),
		"lake_retain": text("lake_retain", &spec.LakeRetain),
		"quota":       text("quota", &spec.Quota),
		"schema": func(n *yaml.Node) {
			spec.Schema, _ = p.schema(n).(map[string]any)
			if spec.Schema == nil {
				p.Fail(n, fleet.Invalid("schema must be a JSON Schema, written in place").WithHint("as in `schema: {type: object, required: [id]}`"))
			}
		},
	})
	if p.Err() == nil {
		err := spec.Check()
		p.Fail(at(err, n, key), err)
	}
	e.Spec = encode(spec)
	return e
}

func (p *parser) collector(key, n *yaml.Node) (e Entry[Collector]) {
	c, what := &e.Spec, "the collector "+key.Value
	var kind connector.Kind
	var source *yaml.Node
	keys := yamlfile.Keys{
		"bots": func(n *yaml.Node) { e.Bots = p.target(n) },
		"stream": func(n *yaml.Node) {
			c.Stream = p.filled(n, "stream")
			p.Fail(n, fleet.CheckStreamName(c.Stream))
		},
	}
	maps.Copy(keys, p.shapeKeys(&c.Shape))
	for _, name := range p.kinds.Names() {
		k, _ := p.kinds.Find(name)
		keys[k.Name] = func(n *yaml.Node) {
			if source != nil {
				p.Fail(n, fleet.Invalid("%s has two sources, %s and %s", what, kind.Name, k.Name).WithHint("make a collector of each"))
			}
			kind, source = k, n
		}
	}
	p.Fields(n, what, keys)
	c.NeedsFunctions = callsNewFunction(c.Shape)
	c.NeedsLabels = p.checkShape(n, c.Shape, func(ctx context.Context, s pipe.Shape) (*pipe.Transform, error) {
		return pipe.NewTransform(ctx, s, nil)
	})
	switch {
	case c.Stream == "":
		p.Fail(key, fleet.Invalid("%s names no stream", what).WithHint("add one, as in `stream: %s`", key.Value))
	case source == nil:
		p.Fail(key, fleet.Invalid("%s has no source", what).WithHint("add one of %s", strings.Join(p.kinds.Names(), ", ")))
	}
	if p.Err() != nil {
		return e
	}
	c.Kind, c.Source = kind.Name, encode(p.source(source, kind.Name, reflect.TypeOf(kind.New())))
	var err error
	c.Connections, err = kind.Check(c.Source)
	p.Fail(at(err, source, source), err)
	for _, name := range c.Connections {
		p.Fail(at(connector.BadKey("connection", nil), source, source), p.usable(name, kind, e.Bots == ""))
	}
	options := kind.FormatOptions(c.Source)
	p.Fail(descend(n, []string{"parse"}), c.checkParse(options))
	p.Fail(descend(n, []string{"where"}), c.checkWhere(options))
	p.Fail(descend(n, []string{"set"}), c.checkSet(options))
	p.Fail(descend(n, []string{"drop"}), c.checkDrop(options))
	return e
}

func (p *parser) usable(name string, kind connector.Kind, onRelay bool) error {
	switch c, names := p.connections[name], sorted(p.connections); {
	case !slices.Contains(names, name):
		return fleet.Invalid("there is no connection %q", fleet.Clip(name, 80)).
			WithHint("add it under `connections:`, with a url, or with `private: true` if bot.yaml defines it").Suggest(name, names)
	case c.Private && onRelay:
		return fleet.Invalid("a collector with no bots runs on the relay, which cannot have the private connection %s", name).WithHint("add `bots: TARGET`")
	case c.Private:
		return nil
	default:
		return kind.Accepts(name, c)
	}
}
