package policy

import (
	"bytes"
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/partial"
	"github.com/edgectl/edgectl/internal/yamlfile"
)

// AllowExec sets allow.exec in dir's bot.yaml.
func AllowExec(dir string, allow bool) error {
	return edit(dir, func(p *Policy, field func(string) *yaml.Node) {
		if p.exec != allow {
			n := field("exec")
			n.Kind, n.Style, n.Tag, n.Value = yaml.ScalarNode, 0, "!!bool", strconv.FormatBool(allow)
		}
	})
}

// AllowRead adds paths to allow.read in dir's bot.yaml. Relative ones are made absolute.
func AllowRead(dir string, paths ...string) error { return Additions{Read: paths}.Save(dir) }

// Additions are entries for the lists under allow, as a command line gives them.
type Additions struct {
	// Read and Write are paths. Relative ones are made absolute.
	Read, Write []string
	// Console holds accounts, and Forward addresses.
	Console, Forward []string
}

// IsEmpty reports whether there is nothing to add.
func (a Additions) IsEmpty() bool { return len(a.Read)+len(a.Write)+len(a.Console)+len(a.Forward) == 0 }

// Check refuses an entry that bot.yaml could not hold.
func (a Additions) Check() error {
	// An empty one comes from an unset variable, and is not meant as the working folder.
	if slices.Contains(a.Read, "") || slices.Contains(a.Write, "") {
		return fleet.Invalid("an empty path cannot be allowed").WithHint("name a folder or a file")
	}
	for _, account := range a.Console {
		if checkAccount(account, account) != nil {
			return fleet.Invalid("a console cannot be allowed as %q, which is not the name of an account", fleet.Clip(account, 80)).
				WithHint("give one name at a time, such as root")
		}
	}
	for _, address := range a.Forward {
		if _, ok := parseEndpoint(address); !ok {
			return fleet.Invalid("a forward cannot be allowed to %q, which is not one host and one port", fleet.Clip(address, 200)).
				WithHint("give one at a time, with no wildcard, range or leading zeros, such as 127.0.0.1:8080")
		}
	}
	return nil
}

// Save adds to dir's bot.yaml the entries that it lacks: all of them, or none.
func (a Additions) Save(dir string) error {
	if err := a.Check(); err != nil || a.IsEmpty() {
		return err
	}
	readable, readErr := absolute(a.Read)
	writable, writeErr := absolute(a.Write)
	if err := cmp.Or(readErr, writeErr); err != nil {
		return err
	}
	return edit(dir, func(p *Policy, field func(string) *yaml.Node) {
		add := func(key string, entries []string, isListed func(string) bool) {
			for i, entry := range entries {
				if !slices.Contains(entries[:i], entry) && !isListed(entry) {
					appendItem(field(key), entry)
				}
			}
		}
		add("read", readable, func(path string) bool { return listsPath(p.read, path) })
		add("write", writable, func(path string) bool { return listsPath(p.write, path) })
		add("console", a.Console, func(account string) bool {
			_, err := p.ConsoleAccount(account)
			return err == nil
		})
		add("forward", a.Forward, func(address string) bool {
			wanted, _ := parseEndpoint(address)
			return slices.ContainsFunc(p.forward, func(listed forward) bool { return listed.endpoint == wanted })
		})
	})
}

func absolute(paths []string) ([]string, error) {
	var all []string
	for _, path := range paths {
		path, err := filepath.Abs(path)
		if err != nil {
			return nil, err
		}
		all = append(all, path)
	}
	return all, nil
}

func listsPath(listed []yamlfile.Value, path string) bool {
	return slices.ContainsFunc(listed, func(v yamlfile.Value) bool { return filepath.Clean(v.Text()) == path })
}

// appendItem adds to a list, which may so far be empty or a single value.
func appendItem(list *yaml.Node, item string) {
	if single := *list; list.Kind != yaml.SequenceNode {
		*list = yaml.Node{Kind: yaml.SequenceNode}
		if yamlfile.IsNull(&single) {
			list.HeadComment = single.LineComment
		} else {
			list.Content = append(list.Content, &single)
		}
	}
	list.Content = append(list.Content, text(strings.ReplaceAll(item, "${", "$${")))
}

// edit is editDocument for the keys under allow.
func edit(dir string, change func(p *Policy, field func(key string) *yaml.Node)) error {
	return editDocument(dir, func(p *Policy, doc *yaml.Node) (changed bool) {
		change(p, func(key string) *yaml.Node {
			changed = true
			n := field(field(doc.Content[0], "allow"), key)
			unshare(doc, n)
			return n
		})
		return changed
	})
}

// editDocument lets change alter dir's bot.yaml, and writes the file only if it did.
// A file that is invalid before or after is left as it is. That is no error if the policy in force needs no change.
func editDocument(dir string, change func(p *Policy, doc *yaml.Node) (changed bool)) error {
	s, err := Open(dir)
	if err != nil {
		return err
	}
	current, fault := s.Current()
	var out bytes.Buffer
	doc := new(yamlfile.Reader).Document(s.yaml.data)
	if doc == nil || fault != nil {
		// Comments with no document to hang on are kept as text.
		doc = emptyDocument()
		for line := range bytes.Lines(s.yaml.data) {
			line = bytes.TrimSpace(line)
			if bytes.HasPrefix(line, []byte("#")) {
				out.WriteString(string(line) + "\n")
			}
		}
	}
	if !change(current, doc) {
		return nil
	}
	if fault != nil {
		return cmp.Or(errors.Unwrap(fault), fault)
	}
	encoded, err := encode(doc)
	if err != nil {
		return err
	}
	out.Write(encoded)
	crlf := bytes.Contains(s.yaml.data, []byte("\r\n"))
	s.yaml.data = out.Bytes()
	if crlf {
		s.yaml.data = bytes.ReplaceAll(s.yaml.data, []byte("\n"), []byte("\r\n"))
	}
	if _, err := s.parseFiles(); err != nil {
		return err
	}
	return save(s.yaml.path, s.yaml.data)
}

func emptyDocument() *yaml.Node {
	return &yaml.Node{Kind: yaml.DocumentNode, Content: []*yaml.Node{{Kind: yaml.MappingNode}}}
}

func encode(doc *yaml.Node) ([]byte, error) {
	return yaml.Dump(doc, yaml.WithIndent(2), yaml.WithCompactSeqIndent(false), yaml.WithLineWidth(-1))
}

// save keeps the file's mode and owner, and a link to it.
func save(file string, data []byte) error {
	if err := os.MkdirAll(filepath.Dir(file), 0o700); err != nil {
		return err
	}
	file = resolve(file)
	folder, err := os.OpenRoot(filepath.Dir(file))
	if err != nil {
		return err
	}
	defer folder.Close()
	return partial.Replace(folder, filepath.Base(file), bytes.NewReader(data), nil, 0o600)
}

// field returns the value of key in the mapping n, making either if need be.
func field(n *yaml.Node, key string) *yaml.Node {
	if yamlfile.IsNull(n) {
		*n = yaml.Node{Kind: yaml.MappingNode, HeadComment: n.LineComment}
	}
	for pair := range slices.Chunk(n.Content, 2) {
		if pair[0].Value != key {
			continue
		}
		return pair[1]
	}
	v := &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!null"}
	n.Content = append(n.Content, text(key), v)
	return v
}

// unshare writes out the aliases under at that tie n to another value, so that
// a change to allow.read cannot widen allow.write.
func unshare(at, n *yaml.Node) {
	if at.Kind == yaml.AliasNode && (at == n || at.Alias == n) {
		own := *at
		*at = *at.Alias
		at.Anchor, at.Content = "", slices.Clone(at.Content)
		at.HeadComment, at.LineComment, at.FootComment = own.HeadComment, own.LineComment, own.FootComment
	}
	for _, child := range at.Content {
		unshare(child, n)
	}
}

func text(s string) *yaml.Node { return &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: s} }
