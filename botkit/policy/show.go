package policy

import (
	"slices"

	"go.yaml.in/yaml/v4"

	"github.com/edgectl/edgectl/internal/managed"
	"github.com/edgectl/edgectl/internal/yamlfile"
)

// Show returns the policy as YAML that may leave the machine. Its variables are not filled in, and it lacks
// comments, the values of connections and those of commands' env. Without withCommands it also lacks what commands run.
func (w Written) Show(withCommands bool) (string, error) {
	doc := new(yamlfile.Reader).Document(w.text)
	if doc == nil {
		return "allow: {}\n", nil
	}
	each(doc.Content[0], func(section string, n *yaml.Node) {
		switch section {
		case "connections":
			each(n, func(_ string, connection *yaml.Node) { maskConnection(connection) })
		case "commands":
			each(n, func(_ string, command *yaml.Node) { maskCommand(command, withCommands) })
		}
	})
	tidy(doc)
	shown, err := encode(doc)
	return string(shown), err
}

func maskConnection(connection *yaml.Node) {
	each(connection, func(key string, n *yaml.Node) {
		if key != "write" {
			mask(n, func(string) bool { return true })
		}
	})
}

func maskCommand(command *yaml.Node, withCommands bool) {
	each(command, func(key string, n *yaml.Node) {
		if key == "env" || !withCommands && (key == "run" || key == "dir") {
			mask(n, func(value string) bool { return !withCommands || managed.IsLiteral(value) })
		}
	})
}

// each calls visit for the pairs of a mapping. It follows aliases, so a secret is hidden wherever its anchor is.
func each(n *yaml.Node, visit func(key string, value *yaml.Node)) {
	n = target(n)
	if n.Kind != yaml.MappingNode {
		return
	}
	for pair := range slices.Chunk(n.Content, 2) {
		visit(target(pair[0]).Value, target(pair[1]))
	}
}

func target(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

// mask hides the values under n that hides picks.
func mask(n *yaml.Node, hides func(value string) bool) {
	switch n.Kind {
	case yaml.ScalarNode:
		if !yamlfile.IsNull(n) && hides(n.Value) {
			n.Value, n.Tag, n.Style = managed.Masked, "!!str", 0
		}
	case yaml.SequenceNode:
		for _, item := range n.Content {
			mask(target(item), hides)
		}
	default:
		each(n, func(_ string, value *yaml.Node) { mask(value, hides) })
	}
}

// tidy removes comments, which often hold old passwords, and hides the secrets within other values.
func tidy(n *yaml.Node) {
	n.HeadComment, n.LineComment, n.FootComment = "", "", ""
	if n.Kind == yaml.ScalarNode {
		n.Value = managed.MaskEmbedded(n.Value)
	}
	before := ""
	for _, child := range n.Content {
		if word := target(child); n.Kind == yaml.SequenceNode && word.Kind == yaml.ScalarNode {
			if masked := managed.MaskOptions(before, word.Value); masked != word.Value {
				word.Value, word.Tag = masked, "!!str"
			}
			before = word.Value
		}
		tidy(child)
	}
}
