// Package templates owns the templates of deployments: Go's text/template, with a bound on its work,
// facts that can only be printed, and errors that never hold a variable's value.
package templates

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"
	"text/template"
	"time"

	"github.com/edgectl/edgectl/fleet"
)

// The limits of one template. docs/limits.md lists them.
const (
	// MaxText is the size of a template, and MaxOutput that of what it gives for one bot.
	MaxText   = 1 << 20
	MaxOutput = 4 << 20
	// maxSteps bounds the work for one bot. A step is about one word of the template, each time that it is reached.
	maxSteps = 2_000_000
	// maxScratch bounds the text that its functions make on the way.
	maxScratch = 4 * MaxOutput
	// maxTime ends what is slow in few steps, such as sorting a huge map again and again.
	maxTime = 10 * time.Second
)

// mainName is what text/template calls the template. The file's own name could be mistaken for part of an error.
const mainName = "main"

// Template is a checked template. It may be rendered from many goroutines.
type Template struct {
	name   string
	parsed *template.Template
	uses   *uses
	// renderers each have a copy of parsed, whose functions count that renderer's work.
	renderers sync.Pool
}

// Data is what a template sees of one bot.
type Data struct {
	Name   string
	Labels fleet.Labels
	Facts  fleet.Facts
	Vars   map[string]any
}

// MissingFactError is the failure of a template that prints a fact which the bot has not reported.
type MissingFactError struct{ Template, Fact string }

func (e *MissingFactError) Error() string {
	return fmt.Sprintf("%s prints the fact %s, which the bot has not reported", e.Template, e.Fact)
}

// LimitError is the failure of a template that takes too much work, or gives too much text.
type LimitError struct{ *fleet.Problem }

func (e *LimitError) Unwrap() error { return e.Problem }

// Parse checks a template, which is called name in errors.
func Parse(name string, text []byte) (*Template, error) {
	name = fleet.PrintableLine(fleet.Clip(name, 200))
	if bytes.IndexByte(text, 0) >= 0 {
		return nil, fleet.Invalid("%s is not text, so it cannot be a template", name).WithHint("save it as UTF-8, or send it as it is with `from`")
	}
	parsed, err := template.New(mainName).Funcs(new(renderer).functions()).Parse(string(text))
	if err != nil {
		cause := fleet.PrintableLine(fleet.Clip(strings.TrimPrefix(err.Error(), "template: "+mainName), 300))
		return nil, fleet.Invalid("%s%s", name, cause).WithHint(`it is read as Go's text/template, in which {{"{{"}} gives a plain {{`)
	}
	t := &Template{name: name, parsed: parsed}
	t.uses, err = inspect(parsed)
	if fault, ok := errors.AsType[*lineError](err); ok {
		line := 1 + bytes.Count(text[:fault.at], []byte("\n"))
		return nil, fleet.Invalid("%s:%d: %s", name, line, fault.cause).WithHint("%s", fault.hint)
	}
	return t, err
}

// UsesVars reports whether what the template gives may hold a variable.
func (t *Template) UsesVars() bool { return t.uses.vars }

// Facts returns the names of the facts that it prints.
func (t *Template) Facts() []string { return slices.Sorted(maps.Keys(t.uses.facts)) }

// Render returns the template's text for one bot. An error is a *MissingFactError, a *LimitError or a *fleet.Problem.
func (t *Template) Render(data *Data) ([]byte, error) {
	r, _ := t.renderers.Get().(*renderer)
	if r == nil {
		r = new(renderer)
		copied, err := t.parsed.Clone()
		if err != nil {
			return nil, err
		}
		r.template = copied.Option("missingkey=error").Funcs(r.functions()).Funcs(template.FuncMap{stepFunction: r.step})
	}
	defer t.renderers.Put(r)
	r.steps, r.scratch, r.started = 0, 0, time.Now()
	var out output
	if err := r.template.Execute(&out, view{data}); err != nil {
		return nil, t.explain(err, data)
	}
	return out.text, nil
}

// view is the dot of a template. It has methods and no text, so that only `.Facts` and `.Vars` lead to those.
type view struct{ data *Data }

// Each is a type of its own, with no methods, so that any name can be a key and an error can say which lacks it.
type (
	labels map[string]string
	facts  map[string]string
)

func (v view) Name() string         { return v.data.Name }
func (v view) Labels() labels       { return labels(v.data.Labels) }
func (v view) Facts() facts         { return facts(v.data.Facts) }
func (v view) Vars() map[string]any { return v.data.Vars }
func (v view) String() string       { return v.data.Name }

type output struct{ text []byte }

func (o *output) Write(p []byte) (int, error) {
	if len(o.text)+len(p) > MaxOutput {
		return 0, errTooLarge
	}
	o.text = append(o.text, p...)
	return len(p), nil
}

var (
	errorLine  = regexp.MustCompile(`^template: ` + mainName + `(:\d+):`)
	missingKey = regexp.MustCompile(`(?:map has no entry for key "|can't evaluate field )([\pL\pN_]+)(?:"| in type [\w. {}\[\]]+)$`)
	// plainCauses are those of text/template's own that can be repeated, since none of their words is a value.
	plainCauses = []string{
		"incompatible types for comparison", "invalid type for comparison", "wrong number of args", "wrong type for value",
		"range can't iterate", "can't give argument to non-function", "index out of range", "not defined",
	}
)

// explain says what went wrong in words of its own, since those of text/template may quote a variable.
func (t *Template) explain(err error, data *Data) error {
	where := t.name
	if found := errorLine.FindStringSubmatch(err.Error()); found != nil {
		where += found[1]
	}
	if refusal, ok := errors.AsType[*fleet.Problem](err); ok && (refusal == errTooMuchWork || refusal == errTooLarge) {
		return &LimitError{fleet.Invalid("%s: %s", where, refusal.Detail).WithHint("%s", refusal.Hint)}
	} else if ok {
		return fleet.Invalid("%s: %s", where, refusal.Detail).WithHint("%s", refusal.Hint)
	}
	if missing, ok := errors.AsType[*missingError](err); ok {
		return t.missing(where, missing.among, missing.key, data)
	}
	if found := missingKey.FindStringSubmatch(err.Error()); found != nil {
		return t.missing(where, t.uses.owner(found[1], data), found[1], data)
	}
	cause := "this cannot be worked out with the bot's values"
	if i := slices.IndexFunc(plainCauses, func(cause string) bool { return strings.Contains(err.Error(), cause) }); i >= 0 {
		cause += " (" + plainCauses[i] + ")"
	}
	return fleet.Invalid("%s: %s", where, cause).WithHint("labels and the numbers under vars are text, so compare them with text in quotes")
}

// missing names the key only if the template or the bot spells it out. Any other may be a variable's value.
func (t *Template) missing(where string, among field, key string, data *Data) error {
	isKnown := t.uses.words[key] || key == data.Name || slices.Contains(slices.Collect(maps.Values(data.Labels)), key)
	shown := fleet.PrintableLine(fleet.Clip(key, 80))
	switch {
	case !isKnown:
		return fleet.Invalid("%s: what it looks up is not there", where).WithHint("test for it first with `has`")
	case among == factsField:
		return &MissingFactError{where, shown}
	case among == labelsField:
		return fleet.Invalid("%s: the bot has no label %s", where, shown).
			WithHint(`give it one with `+"`edgectl bots label`"+`, or test for it with {{if has .Labels "%s"}}`, shown)
	}
	return fleet.Invalid("%s: there is no variable %s", where, shown).WithHint("add it under `vars`, or test for it first with `has`")
}
