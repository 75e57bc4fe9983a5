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
func AllowRead(dir string, paths ...string) error {
	paths = slices.Clone(paths)
	for i, path := range paths {
		if path == "" { // from an unset variable, and not meant as the working folder
			return invalid(filepath.Join(dir, File), 0, "an empty path cannot be allowed", "name a folder or a file")
		}
		var err error
		if paths[i], err = filepath.Abs(path); err != nil {
			return err
		}
	}
	return edit(dir, func(p *Policy, field func(string) *yaml.Node) {
		for i, path := range paths {
			if slices.Contains(paths[:i], path) || slices.ContainsFunc(p.read, func(v yamlfile.Value) bool { return filepath.Clean(v.Text()) == path }) {
				continue
			}
			list := field("read")
			if single := *list; list.Kind != yaml.SequenceNode {
				*list = yaml.Node{Kind: yaml.SequenceNode}
				if yamlfile.IsNull(&single) {
					list.HeadComment = single.LineComment
				} else {
					list.Content = append(list.Content, &single)
				}
			}
			list.Content = append(list.Content, text(strings.ReplaceAll(path, "${", "$${")))
		}
	})
}

// edit lets change alter keys under allow, and writes the file only if it did.
// A file that is invalid before or after is left as it is. That is no error if the policy in force needs no change.
func edit(dir string, change func(p *Policy, field func(key string) *yaml.Node)) error {
	s, err := Open(dir)
	if err != nil {
		return err
	}
	current, fault := s.Current()
	var out bytes.Buffer
	doc := new(yamlfile.Reader).Document(s.yaml.data)
	if doc == nil || fault != nil {
		// Comments with no document to hang on are kept as text.
		doc = &yaml.Node{Kind: yaml.DocumentNode, Content: []*yaml.Node{{Kind: yaml.MappingNode}}}
		for line := range bytes.Lines(s.yaml.data) {
			line = bytes.TrimSpace(line)
			if bytes.HasPrefix(line, []byte("#")) {
				out.WriteString(string(line) + "\n")
			}
		}
	}
	changed := false
	change(current, func(key string) *yaml.Node {
		changed = true
		n := field(field(doc.Content[0], "allow"), key)
		unshare(doc, n)
		return n
	})
	if !changed {
		return nil
	}
	if fault != nil {
		return cmp.Or(errors.Unwrap(fault), fault)
	}
	encoded, err := yaml.Dump(doc, yaml.WithIndent(2), yaml.WithCompactSeqIndent(false), yaml.WithLineWidth(-1))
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
