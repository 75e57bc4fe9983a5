package policy

import (
	"bytes"
	"cmp"
	"errors"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/yamlfile"
)

// Managed returns the name under which the owner takes pushed policies, or "".
func (p *Policy) Managed() string { return p.managed }

// Written is a policy, with the bot.yaml that it was read from.
type Written struct {
	*Policy
	text []byte
}

// Text returns the file, in UTF-8. It may hold secrets.
func (w Written) Text() []byte { return slices.Clone(w.text) }

// holdIn returns the upgrades.hold of a valid bot.yaml as it is spelled, or "" if it has none.
func holdIn(file []byte) (hold string) {
	doc := cmp.Or(new(yamlfile.Reader).Document(file), emptyDocument())
	each(doc.Content[0], func(section string, n *yaml.Node) {
		each(n, func(key string, value *yaml.Node) {
			if section == "upgrades" && key == "hold" {
				hold = value.Value
			}
		})
	})
	return hold
}

// Without quotes, these are taken for a flag's values, and not for names.
var wordsForOff, wordsForOn = []string{"false", "no", "off"}, []string{"true", "yes", "on"}

// managed reads a name, which takes no variable, so that the file alone says who may replace it.
func (r *reader) managed(n *yaml.Node) string {
	name := r.Literal(n, "managed")
	if name == "" || name == fleet.NoPolicy || yamlfile.IsNull(n) {
		return ""
	}
	if n.Style == 0 && slices.Contains(wordsForOff, name) {
		return ""
	}
	if n.Style == 0 && slices.Contains(wordsForOn, name) {
		r.Fail(n, fleet.Invalid("managed takes the name of a policy, not %s", name).WithHint("write it like `managed: tills`"))
	}
	r.Fail(n, fleet.CheckPolicyName(name))
	return name
}

// SetManaged sets `managed` in dir's bot.yaml, or with an empty name removes it.
func SetManaged(dir, name string) error {
	return editDocument(dir, func(p *Policy, doc *yaml.Node) bool {
		if p.managed == name {
			return false
		}
		setManaged(doc, name)
		return true
	})
}

func setManaged(doc *yaml.Node, name string) {
	root := doc.Content[0]
	remove(doc, root, "managed")
	if name != "" {
		value := text(name)
		if slices.Contains(wordsForOff, name) || slices.Contains(wordsForOn, name) {
			value.Style = yaml.DoubleQuotedStyle
		}
		key := text("managed")
		if len(root.Content) > 0 { // a comment that heads the file stays there
			key.HeadComment, root.Content[0].HeadComment = root.Content[0].HeadComment, ""
		}
		root.Content = slices.Insert(root.Content, 0, key, value)
	}
}

// remove takes a key out of the mapping n of doc. The comment above it goes to the top of the document.
func remove(doc, n *yaml.Node, key string) {
	for i := 0; i < len(n.Content); i += 2 {
		if n.Content[i].Value != key {
			continue
		}
		unshare(doc, n.Content[i+1])
		if comment := n.Content[i].HeadComment; comment != "" {
			doc.HeadComment = strings.TrimSpace(doc.HeadComment + "\n" + comment)
		}
		n.Content = slices.Delete(n.Content, i, i+2)
		return
	}
}

// Successor returns the bot.yaml that says what next does, but with the `managed` and `upgrades.hold` of
// the policy p, which are the owner's alone. It is an error if that would be invalid on this machine.
// next is called file in errors.
func (s *Source) Successor(p Written, file string, next []byte) ([]byte, error) {
	s.mu.Lock()
	vars, err := parseEnv(s.env.path, s.env.data)
	s.mu.Unlock()
	if err != nil {
		return nil, err
	}
	// It is first read as it is, so that a fault has the line that its author sees.
	proposed, err := parse(file, next, s.dir, vars)
	if err != nil {
		return nil, err
	}
	hold := holdIn(p.text)
	if proposed.managed == p.managed && holdIn(next) == hold {
		return next, nil
	}
	doc := cmp.Or(new(yamlfile.Reader).Document(next), emptyDocument())
	if proposed.managed != p.managed {
		setManaged(doc, p.managed)
	}
	if holdIn(next) != hold {
		setHold(doc, hold)
	}
	merged, err := encode(doc)
	if err != nil {
		return nil, err
	}
	result, err := parse(file, merged, s.dir, vars)
	if err != nil || result.managed != p.managed || holdIn(merged) != hold {
		return nil, invalid(file, 0, "the owner's `managed` and `upgrades.hold` cannot be kept in it", "write `upgrades` out, with no anchor or alias")
	}
	return merged, nil
}

func setHold(doc *yaml.Node, written string) {
	upgrades := field(doc.Content[0], "upgrades")
	unshare(doc, upgrades)
	remove(doc, upgrades, "hold")
	if written != "" {
		*field(upgrades, "hold") = yaml.Node{Kind: yaml.ScalarNode, Value: written}
	}
}

// ErrEdited is returned by Replace if bot.yaml is no longer what it was.
var ErrEdited = errors.New(File + " is being edited")

// Replace puts next in the place of bot.yaml, unless the owner has changed that since it held old.
func (s *Source) Replace(old, next []byte) error {
	file := filepath.Join(s.dir, File)
	present, err := readText(file)
	if err != nil {
		return err
	}
	if !bytes.Equal(present, old) {
		return ErrEdited
	}
	return save(file, next)
}
