package policy

import (
	"errors"
	"io/fs"
	"os"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/yamlfile"
)

// DescribePlugin reads the side file of the plugin name. A plugin whose side
// file is missing, or says nothing of args, takes any arguments.
func DescribePlugin(name, file string) (fleet.Action, error) {
	a := fleet.Action{Name: name, Params: []fleet.Param{}, Open: true}
	if _, err := os.Stat(file); errors.Is(err, fs.ErrNotExist) {
		return a, nil
	}
	data, err := readText(file)
	if err != nil {
		return a, err
	}
	r := newReader(file, nil)
	if doc := r.Document(data); doc != nil {
		known := r.description(&a)
		known["args"] = func(n *yaml.Node) {
			a.Open = false
			r.Entries(n, "args", func(name string, key, n *yaml.Node) { r.addParam(&a, key, r.param(name, n)) })
		}
		r.Fields(doc.Content[0], "a plugin's side file", known)
	}
	return a, r.Err()
}

// param reads a type alone, or a mapping that says more.
func (r *reader) param(name string, n *yaml.Node) fleet.Param {
	p := fleet.Param{Type: fleet.TypeString}
	readType := func(n *yaml.Node) {
		types := []string{"string", "int", "number", "bool", "strings", "json"}
		text := r.Literal(n, "type")
		p.Type = fleet.ParamType(text)
		if !slices.Contains(types, text) {
			r.Fail(n, fleet.Invalid("%q is not a type", fleet.Clip(text, 80)).WithHint("use one of %s", strings.Join(types, ", ")))
		}
	}
	if n.Kind == yaml.ScalarNode && !yamlfile.IsNull(n) {
		readType(n)
		return p
	}
	r.Fields(n, "the argument "+fleet.Clip(name, 80), yamlfile.Keys{
		"type":     readType,
		"required": r.flag("required", &p.Required),
		"summary":  func(n *yaml.Node) { p.Summary = r.summary(n) },
	})
	return p
}
