package yamlfile

import (
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/edgectl/edgectl/fleet"
)

var (
	variableName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)
	// A reference, whole or not, or the escape for one.
	variableRef = regexp.MustCompile(`\$\$\{|\$\{[^}]*\}?`)
)

// IsVariableName reports whether name can stand in ${NAME}.
func IsVariableName(name string) bool { return variableName.MatchString(name) }

// Value is a string that may hold variables. It prints as it was written.
type Value struct {
	written string
	parts   []part
}

// part is a stretch of a value: the user's text, or what a variable held.
type part struct {
	text     string
	variable bool
}

func (v Value) String() string { return v.written }

// Text returns the value with its variables filled in. It may be a secret.
func (v Value) Text() string { return v.Render(func(s string) string { return s }) }

// Render is Text, with edit applied to the stretches that the user wrote.
func (v Value) Render(edit func(string) string) string {
	var out strings.Builder
	for _, p := range v.parts {
		if p.variable {
			out.WriteString(p.text)
		} else {
			out.WriteString(edit(p.text))
		}
	}
	return out.String()
}

// Expand fills in each ${NAME} with what lookup returns. $${ stands for a plain ${.
func Expand(written string, lookup func(name string) (string, error)) (Value, error) {
	v, done, size := Value{written: written}, 0, 0
	for _, at := range variableRef.FindAllStringIndex(written, -1) {
		ref, text := written[at[0]:at[1]], "${"
		if ref != "$${" {
			name, closed := strings.CutSuffix(ref[len("${"):], "}")
			if !closed || !IsVariableName(name) {
				return v, fleet.Invalid("a ${ is not followed by a variable's name and }").WithHint("write ${NAME}, or $${ for a plain ${")
			}
			var err error
			if text, err = lookup(name); err != nil {
				return v, err
			}
		}
		size += len(text)
		if size > MaxSize {
			return v, fleet.Invalid("the variables in this value come to more than the limit of 1 MiB").WithHint("use fewer")
		}
		v.parts = append(v.parts, part{written[done:at[0]], false}, part{text, true})
		done = at[1]
	}
	v.parts = append(v.parts, part{written[done:], false})
	return v, nil
}

// URL is Text for a URL. The variables that stand for a user or password are escaped, so they may hold any sign.
func (v Value) URL() (text string) {
	for i, p := range v.parts {
		_, authority, begun := strings.Cut(text, "://")
		if p.variable && begun && !strings.ContainsAny(authority, "/?") &&
			slices.ContainsFunc(v.parts[i:], func(p part) bool { return !p.variable && strings.Contains(p.text, "@") }) {
			p.text = url.User(p.text).String()
		}
		text += p.text
	}
	return text
}

// Plain returns the stretches that the user wrote, between the variables.
func (v Value) Plain() (texts []string) {
	for _, p := range v.parts {
		if !p.variable {
			texts = append(texts, p.text)
		}
	}
	return texts
}

// After returns the value with text before it. It still prints as it was written.
func (v Value) After(text string) Value {
	v.parts = slices.Concat([]part{{text: text}}, v.parts)
	return v
}
