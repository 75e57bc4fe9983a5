package policy

import (
	"os"

	"go.yaml.in/yaml/v4"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/yamlfile"
)

// reader walks one of the owner's files, and fills in its variables.
type reader struct {
	yamlfile.Reader
	vars variables
	// elsewhere is set if the file is for another machine, whose variables are not known.
	elsewhere *elsewhere
}

func newReader(file string, vars variables) *reader {
	return &reader{Reader: yamlfile.Reader{File: file}, vars: vars}
}

// readText returns a file as UTF-8. It opens no pipe or device, which could keep the bot waiting.
func readText(file string) ([]byte, error) {
	if info, err := os.Stat(file); err == nil && !info.Mode().IsRegular() {
		return nil, invalid(file, 0, "it is not a regular file", "put a text file in its place")
	}
	return yamlfile.ReadFile(file)
}

func invalid(file string, line int, cause, hint string) error {
	return &yamlfile.Error{File: file, Line: line, Cause: cause, Hint: hint}
}

// value is Literal with variables.
func (r *reader) value(n *yaml.Node, what string) yamlfile.Value {
	lookup := r.vars.lookup
	if r.elsewhere != nil {
		lookup = r.elsewhere.lookupFor(n)
	}
	v, err := yamlfile.Expand(r.Literal(n, what), lookup)
	r.Reader.Fail(n, err) // no variable's value is to blame for this
	return v
}

// name reads the name of an action or an argument.
func (r *reader) name(n *yaml.Node) string {
	name := r.Literal(n, "a name")
	r.Fail(n, fleet.CheckActionName(name))
	return name
}

// flag returns a reader of a boolean into to.
func (r *reader) flag(what string, to *bool) func(*yaml.Node) {
	return func(n *yaml.Node) {
		if v := r.value(n, what); !r.isUnknown(n) {
			*to = r.Flag(n, what, v.Text())
		}
	}
}
