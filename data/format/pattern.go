package format

import (
	"fmt"
	"maps"
	"regexp"
	"slices"

	"github.com/edgectl/edgectl/fleet"
)

// Pattern makes a record of the named groups of a regular expression. One goroutine uses it at a time.
type Pattern struct {
	regexp *regexp.Regexp
	// options has the types.
	options Options
	// keys has, for each group, its name as the start of a field. It is nil for one with no name.
	keys [][]byte
}

// NewPattern compiles a pattern. types are those of its groups, which are otherwise text.
func NewPattern(source string, types map[string]Type) (*Pattern, error) {
	const example = `name each part that is wanted, as in '^/orders/(?P<order>\d+)'`
	compiled, err := regexp.Compile(source)
	if err != nil {
		return nil, fleet.Invalid("the pattern is not valid: %s", fleet.PrintableLine(fleet.Clip(err.Error(), 200))).WithHint(example)
	}
	p := &Pattern{regexp: compiled, options: Options{Format: Logfmt, Types: types}}
	for _, name := range compiled.SubexpNames() {
		if err := checkName(name); err != nil {
			return nil, fleet.Invalid("%v", err)
		}
		var key []byte
		if name != "" {
			key = fmt.Appendf(nil, "%q:", name) // it has only letters, digits and underscores
		}
		p.keys = append(p.keys, key)
	}
	names := p.Names()
	if len(names) == 0 {
		return nil, fleet.Invalid("the pattern has no named group, so it would give no field").WithHint(example)
	}
	for _, name := range slices.Sorted(maps.Keys(types)) {
		if !slices.Contains(names, name) {
			return nil, fleet.Invalid("the pattern has no group %q, which is given a type", fleet.Clip(name, 80)).Suggest(name, names)
		}
	}
	_, err = p.options.Check()
	return p, err
}

// Names returns those of the groups.
func (p *Pattern) Names() []string {
	return slices.DeleteFunc(slices.Clone(p.regexp.SubexpNames()), func(name string) bool { return name == "" })
}

// AppendRecord appends the record that text gives, if it matches. A group that takes no part in the match gives
// no field. A "-", which logs write for nothing, is null unless the group is text. No error quotes the text.
func (p *Pattern) AppendRecord(dst, text []byte) (_ []byte, matches bool, err error) {
	at := p.regexp.FindSubmatchIndex(text)
	if at == nil {
		return dst, false, nil
	}
	dst = append(dst, '{')
	for i, name := range p.regexp.SubexpNames() {
		if name == "" || at[2*i] < 0 {
			continue
		}
		cell := text[at[2*i]:at[2*i+1]]
		if t := p.options.Types[name]; string(cell) == "-" && t != "" && t != String {
			cell = nil
		}
		dst, err = p.options.appendTyped(append(Separate(dst), p.keys[i]...), name, cell)
		if err != nil {
			return dst, true, err
		}
	}
	return append(dst, '}'), true, nil
}
