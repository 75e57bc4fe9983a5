package policy

import (
	"maps"
	"regexp"
	"slices"

	"go.yaml.in/yaml/v4"
)

// Checked is what a check has learned of a valid bot.yaml.
type Checked struct {
	// Managed is the name that the file gives, if any. SetsHold is true if it has upgrades.hold.
	Managed  string `json:"managed"`
	SetsHold bool   `json:"sets_hold"`
	// Variables are those that a machine must set.
	Variables []string `json:"variables"`
	Commands  []string `json:"commands"`
}

// CheckText is Check for a machine that is not at hand, which may run any system. So it
// cannot judge a value that holds a variable. file names the text in errors.
func CheckText(file string, text []byte) (*Checked, error) {
	r := newReader(file, nil)
	r.elsewhere = &elsewhere{variables: map[string]bool{}, unknown: map[*yaml.Node]bool{}}
	p, err := r.policy(text, "")
	if err != nil {
		return nil, err
	}
	o := &Checked{Managed: p.managed, SetsHold: holdIn(text) != "", Commands: []string{}}
	o.Variables = append([]string{}, slices.Sorted(maps.Keys(r.elsewhere.variables))...)
	for _, c := range p.commands {
		o.Commands = append(o.Commands, c.Action.Name)
	}
	return o, nil
}

// elsewhere is what a reader notes of a file that is for another machine.
type elsewhere struct {
	variables map[string]bool
	// unknown are the values that hold a variable.
	unknown map[*yaml.Node]bool
}

// absoluteAnywhere matches a path that is absolute on Unix or on Windows.
var absoluteAnywhere = regexp.MustCompile(`^(/|\\\\|[A-Za-z]:[/\\])`)

// lookupFor returns what fills in the variables of the value n, with stand-ins.
func (e *elsewhere) lookupFor(n *yaml.Node) func(string) (string, error) {
	return func(name string) (string, error) {
		e.variables[name] = true
		e.unknown[n] = true
		return name, nil
	}
}

// isUnknown reports whether only the file's own machine can judge the value n.
func (r *reader) isUnknown(n *yaml.Node) bool { return r.elsewhere != nil && r.elsewhere.unknown[n] }

// Fail records a fault at n, unless that may come from a variable's stand-in.
func (r *reader) Fail(n *yaml.Node, err error) {
	if !r.isUnknown(n) {
		r.Reader.Fail(n, err)
	}
}
