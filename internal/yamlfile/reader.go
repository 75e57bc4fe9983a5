// Package yamlfile owns the strict reading of the YAML files that users write, as
// they really save them. A fault is reported with its line and what to do.
package yamlfile

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"maps"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v4"

	"github.com/edgectl/edgectl/fleet"
)

// maxNodes bounds a file's values, counting each use of an alias.
const maxNodes = 100_000

// noBreakSpace finds one where YAML's structure wants a space, before any quote or comment.
var noBreakSpace = regexp.MustCompile(`^([ -]*|[^#"']*[:,])\x{a0}`)

// Reader walks a YAML file strictly. It keeps the first fault, and after that yields nothing.
type Reader struct {
	// File names the file in errors.
	File  string
	nodes int
	err   error
}

// Err returns the first fault, an *Error, or nil.
func (r *Reader) Err() error { return r.err }

// Document returns the file's one document, or nil if it has none.
func (r *Reader) Document(data []byte) *yaml.Node {
	for i, line := range bytes.Split(data, []byte("\n")) {
		if !utf8.Valid(line) || bytes.IndexByte(line, 0) >= 0 {
			r.err = &Error{r.File, i + 1, "this is not UTF-8 text", "save the file as UTF-8"}
			return nil
		}
		if noBreakSpace.Match(line) {
			r.err = &Error{r.File, i + 1, "this line has a no-break space, as copied from a web page", "type a plain space in its place"}
			return nil
		}
	}
	var found *yaml.Node
	for decoder := yaml.NewDecoder(bytes.NewReader(data)); ; {
		doc := new(yaml.Node)
		switch err := decoder.Decode(doc); {
		case errors.Is(err, io.EOF):
			return found
		case err != nil:
			r.err = r.syntaxError(data, err)
			return nil
		case len(doc.Content) == 0 || IsNull(doc.Content[0]):
		case found != nil:
			r.Fail(doc, fleet.Invalid("a second document starts here").WithHint("remove the --- line"))
			return nil
		default:
			found = doc
		}
	}
}

// reservedStart matches a key whose value begins as a cron expression or a glob may, and as no alias does.
var reservedStart = regexp.MustCompile(`^[^"'#]*\w: +(?:@|\*\W)`)

func (r *Reader) syntaxError(data []byte, err error) error {
	invalid := &Error{r.File, 0, "this is not valid YAML", "check the indentation, quotes and brackets here and just above"}
	e, ok := errors.AsType[*yaml.LoadError](err)
	if !ok {
		return invalid
	}
	if strings.Contains(e.Message, "unknown anchor") {
		// The message quotes the value, which may be a password that starts with *.
		invalid.Cause, invalid.Hint = "a value that starts with * is read as a YAML alias, and no anchor has its name", "put it in quotes"
	} else {
		invalid.Cause += ": " + fleet.Clip(e.Message, 200)
	}
	lines := strings.Split(strings.TrimRight(string(data), "\r\n"), "\n")
	invalid.Line = e.Mark.Line
	if invalid.Line > len(lines) {
		invalid.Line = min(e.ContextMark.Line, len(lines)) // what was opened there is never closed
	}
	if invalid.Line > 0 {
		switch line := lines[invalid.Line-1]; {
		case strings.HasPrefix(strings.TrimLeft(line, " "), "\t"):
			invalid.Cause, invalid.Hint = "this line is indented with a tab", "YAML takes only spaces"
		case strings.Contains(e.Message, "escape") || strings.Contains(e.Message, "hex"):
			invalid.Hint = "put a value that holds backslashes in 'single quotes'"
		case reservedStart.MatchString(line):
			invalid.Cause, invalid.Hint = "YAML takes no plain value that starts with * or @", "put it in quotes"
		case strings.Contains(line, "${"):
			invalid.Hint = `inside [ ] or { }, put a variable in quotes: "${NAME}"`
		}
	}
	return invalid
}

// Fail records err, if there is one, as a fault at n.
func (r *Reader) Fail(n *yaml.Node, err error) {
	if r.err == nil && err != nil {
		p := fleet.AsProblem(err)
		r.err = &Error{r.File, n.Line, p.Detail, cmp.Or(p.Hint, "change or remove it")}
	}
}

// IsNull reports whether n is an empty value.
func IsNull(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.ShortTag() == "!!null" }

// Visit returns what n stands for, or nil if there is nothing to read.
func (r *Reader) Visit(n *yaml.Node) *yaml.Node {
	r.nodes++
	if r.nodes > maxNodes {
		r.Fail(n, fleet.Invalid("the file has more than the limit of %d values", maxNodes).WithHint("shorten it"))
	}
	if n.Kind == yaml.AliasNode {
		n = n.Alias
	}
	if n.Style&yaml.TaggedStyle != 0 && !strings.HasPrefix(n.Tag, "!!") {
		r.Fail(n, fleet.Invalid("a value that starts with ! is read as a YAML tag").WithHint("put it in quotes"))
	}
	if r.err != nil {
		return nil
	}
	return n
}

// Entries calls each for the pairs of a mapping, which may be left empty.
func (r *Reader) Entries(n *yaml.Node, what string, each func(name string, key, value *yaml.Node)) {
	n = r.Visit(n)
	if n == nil || IsNull(n) {
		return
	}
	if n.Kind != yaml.MappingNode {
		r.Fail(n, fleet.Invalid("%s must hold keys with values", what).WithHint("write each as `key: value`, with a space after the colon"))
		return
	}
	lines := map[string]int{}
	for pair := range slices.Chunk(n.Content, 2) {
		name := r.Literal(pair[0], "a key")
		if line, repeated := lines[name]; repeated {
			r.Fail(pair[0], fleet.Invalid("%q is already given on line %d", fleet.Clip(name, 80), line).WithHint("join the two, or remove one"))
		}
		if r.err != nil {
			return
		}
		lines[name] = pair[0].Line
		each(name, pair[0], pair[1])
	}
}

// Keys says how to read each key that a mapping may have.
type Keys map[string]func(*yaml.Node)

// Fields reads a mapping whose keys are all known.
func (r *Reader) Fields(n *yaml.Node, what string, known Keys) {
	r.Entries(n, what, func(name string, key, value *yaml.Node) {
		if read := known[name]; read != nil {
			read(value)
			return
		}
		names := slices.Sorted(maps.Keys(known))
		problem := fleet.Invalid("%s has no key %q", what, fleet.Clip(name, 80)).WithHint("it takes %s", strings.Join(names, ", "))
		if near := fleet.Nearest(name, names); near != "" {
			problem.Hint = "did you mean " + near + "? " + strings.ToUpper(problem.Hint[:1]) + problem.Hint[1:]
		}
		if n.Style&yaml.FlowStyle != 0 && IsNull(value) && value.Value == "" {
			// It is not quoted, since it may be the rest of a password.
			problem = fleet.Invalid("%s has a key with no value", what).WithHint("inside { }, put a value that holds a comma in quotes, and a space after each colon")
		}
		r.Fail(key, problem)
	})
}

// Items calls each for the items of a list. A single value is a list of one.
func (r *Reader) Items(n *yaml.Node, each func(*yaml.Node)) {
	n = r.Visit(n)
	switch {
	case n == nil || IsNull(n):
	case n.Kind != yaml.SequenceNode:
		each(n)
	default:
		for _, item := range n.Content {
			if r.err == nil {
				each(item)
			}
		}
	}
}

// Literal returns a scalar as it is spelled, so that 0755, no and 1.10 stay what they are.
func (r *Reader) Literal(n *yaml.Node, what string) string {
	n = r.Visit(n)
	if n == nil {
		return ""
	}
	if n.Kind != yaml.ScalarNode {
		r.Fail(n, fleet.Invalid("%s must be a single value", what).WithHint("put it in quotes if it holds brackets, braces or a colon"))
	}
	return n.Value
}

// Flag reads text, which n holds or stands for, as a boolean.
func (r *Reader) Flag(n *yaml.Node, what, text string) bool {
	switch strings.ToLower(text) {
	case "true", "yes", "on":
		return true
	case "false", "no", "off":
	default:
		r.Fail(n, fleet.Invalid("%s cannot be %q", what, fleet.Clip(r.Literal(n, what), 80)).WithHint("write true or false"))
	}
	return false
}
