package policy

import (
	"encoding/json"
	"errors"
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/yamlfile"
)

// IsBuiltIn reports whether name belongs to one of edgectl's own actions, which nothing may replace.
func IsBuiltIn(name string) bool {
	switch name {
	case "ping", "facts", "logs", "restart", "exec", "file.read", "file.write", "file.list":
		return true
	}
	return false
}

// Command is a command line that the owner offers as an action.
type Command struct {
	Action   fleet.Action
	run, env []yamlfile.Value // env holds NAME=value
	dir      yamlfile.Value
	patterns map[string]pattern
}

type pattern struct {
	written string
	regexp  *regexp.Regexp // it prefers the longest match
}

// Invocation is a command, filled in. It may hold secrets.
type Invocation struct {
	Argv, Env []string
	Dir       string
}

var placeholder = regexp.MustCompile(`\{[A-Za-z0-9][A-Za-z0-9._-]*\}`)

// Program returns the program as the owner wrote it, which is safe to show.
func (c *Command) Program() string { return c.run[0].String() }

// Fill puts the arguments in their placeholders, or refuses one that does not match its pattern in full.
func (c *Command) Fill(args fleet.Args) (Invocation, error) {
	filling := make(map[string]string, len(c.patterns))
	for _, param := range c.Action.Params {
		var text string
		p := c.patterns[param.Name]
		if json.Unmarshal(args.Get(param.Name), &text) != nil || !p.matches(text) {
			return Invocation{}, fleet.Denied("this machine's policy does not allow that value for the argument %s of %s", param.Name, c.Action.Name).
				WithHint("the whole of it must match %s", fleet.PrintableLine(fleet.Clip(p.written, 200)))
		}
		filling["{"+param.Name+"}"] = text
	}
	// One pass over the owner's text alone, so that no value is read as a placeholder.
	fill := func(written string) string {
		return placeholder.ReplaceAllStringFunc(written, func(name string) string {
			if text, declared := filling[name]; declared {
				return text
			}
			return name
		})
	}
	all := func(values []yamlfile.Value) (texts []string) {
		for _, v := range values {
			texts = append(texts, v.Render(fill))
		}
		return texts
	}
	return Invocation{all(c.run), all(c.env), c.dir.Text()}, nil
}

func (p pattern) matches(text string) bool {
	at := p.regexp.FindStringIndex(text)
	return at != nil && at[0] == 0 && at[1] == len(text) && !strings.ContainsRune(text, 0)
}

func (r *reader) command(key, spec *yaml.Node) *Command {
	c := &Command{Action: fleet.Action{Name: r.name(key), Params: []fleet.Param{}}, patterns: map[string]pattern{}}
	name := c.Action.Name
	if IsBuiltIn(name) {
		r.Fail(key, fleet.Invalid("%s is a built-in action", name).WithHint("give the command another name"))
	}
	known := r.description(&c.Action)
	known["run"] = func(n *yaml.Node) {
		n = r.Visit(n)
		if n != nil && n.Kind != yaml.SequenceNode {
			r.Fail(n, fleet.Invalid("run must be a list, since no shell splits it into words").WithHint("write it like [systemctl, restart, app]"))
		}
		if n != nil {
			r.Items(n, func(n *yaml.Node) { c.run = append(c.run, r.word(n)) })
		}
	}
	known["dir"] = func(n *yaml.Node) { c.dir = r.path(n, "dir") }
	known["env"] = func(n *yaml.Node) {
		r.Entries(n, "env", func(name string, key, n *yaml.Node) {
			if !yamlfile.IsVariableName(name) {
				// It is not quoted, since with no space after the colon it holds the value too.
				r.Fail(key, fleet.Invalid("a key of env cannot name a variable").WithHint("use letters, digits and underscores, and a space after the colon"))
			}
			c.env = append(c.env, r.value(n, "a value of env").After(name+"="))
		})
	}
	known["args"] = func(n *yaml.Node) {
		r.Entries(n, "args", func(name string, key, n *yaml.Node) {
			c.patterns[name] = r.pattern(n)
			summary := fleet.Clip("matches "+c.patterns[name].written, maxSummary)
			r.addParam(&c.Action, key, fleet.Param{Type: fleet.TypeString, Required: true, Summary: summary})
		})
	}
	r.Fields(spec, "the command "+name, known)
	r.Fail(key, c.check())
	return c
}

func (r *reader) word(n *yaml.Node) yamlfile.Value {
	if n.Kind == yaml.ScalarNode && n.Style == 0 && n.Value == "" {
		// This is also what YAML makes of a bare !.
		r.Fail(n, fleet.Invalid("YAML reads a word of run as empty").WithHint("put it in quotes"))
	}
	return r.value(n, "a word of run")
}

func (r *reader) pattern(n *yaml.Node) pattern {
	v := r.value(n, "a pattern")
	compiled, err := regexp.Compile(v.Text())
	if e, ok := errors.AsType[*syntax.Error](err); ok {
		r.Fail(n, fleet.Invalid("%q is not a regular expression: %s", fleet.Clip(v.String(), 200), e.Code).WithHint(`write it like "[a-z]+"`))
		return pattern{}
	}
	if v.Text() == "" {
		r.Fail(n, fleet.Invalid("an argument needs a pattern").WithHint(`write it like "[a-z]+"`))
	}
	compiled.Longest()
	return pattern{v.String(), compiled}
}

// check holds the placeholders against the arguments.
func (c *Command) check() error {
	name := c.Action.Name
	if len(c.run) == 0 || c.run[0].Text() == "" {
		return fleet.Invalid("the command %s names no program", name).WithHint("add `run: [PROGRAM, ARGUMENT]`")
	}
	used := map[string]bool{}
	for i, v := range slices.Concat(c.run, c.env) {
		for _, text := range v.Plain() {
			for _, found := range placeholder.FindAllString(text, -1) {
				arg := strings.Trim(found, "{}")
				_, declared := c.patterns[arg]
				used[arg] = true
				switch {
				case declared && i == 0:
					return fleet.Invalid("the program of %s cannot come from an argument", name).WithHint("write a command for each program")
				case !declared && (found == v.String() || strings.HasSuffix(v.String(), "="+found)):
					return fleet.Invalid("the command %s has no argument for %s", name, found).
						WithHint("add `args: {%s: PATTERN}`, or write { %[1]s } if it is plain text", arg)
				}
			}
		}
	}
	for _, p := range c.Action.Params {
		if !used[p.Name] {
			return fleet.Invalid("the command %s does not use its argument %s", name, p.Name).WithHint(`put "{%s}" in run or env`, p.Name)
		}
	}
	return nil
}
