package templates

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"text/template"
	"time"

	"github.com/edgectl/edgectl/fleet"
)

var (
	errTooLarge    = fleet.Invalid("it gives more than the limit of %d MiB", MaxOutput>>20).WithHint("send the large part as a file of its own")
	errTooMuchWork = fleet.Invalid("it takes more work than the limit for one bot").WithHint("see that no loop or call goes on without end")
	errTooWide     = fleet.Invalid("printf takes a width or precision of up to three digits, written out").WithHint("use a smaller one")
	errNotIndexed  = fleet.Invalid("a map is looked up by text, and a list by a number").WithHint("check what comes after `index` or `has`")
	errOutOfRange  = fleet.Invalid("the list has no such item").WithHint("the first is 0")
	errWholeBot    = fleet.Invalid("the dot is the whole bot here, which has no text").WithHint("use .Name, .Labels, .Facts or .Vars")
)

// missingError is the failure of `index`.
type missingError struct {
	among field
	key   string
}

func (e *missingError) Error() string { return "there is no such key" }

// renderer is one rendering at a time, with the work that it has done.
type renderer struct {
	template       *template.Template
	steps, scratch int
	started        time.Time
}

// functions replaces each of text/template's that makes text with one that counts it.
func (r *renderer) functions() template.FuncMap {
	return template.FuncMap{
		"index": index, "has": has, "printf": r.printf,
		"print": r.counting(fmt.Sprint), "println": r.counting(fmt.Sprintln),
		"html": r.counting(template.HTMLEscaper), "js": r.counting(template.JSEscaper), "urlquery": r.counting(template.URLQueryEscaper),
		"lower": r.counting(func(values ...any) string { return strings.ToLower(fmt.Sprint(values...)) }),
		"upper": r.counting(func(values ...any) string { return strings.ToUpper(fmt.Sprint(values...)) }),
		"json":  func(value any) (string, error) { return r.counting(asJSON)(value) },
	}
}

func (r *renderer) step(cost int) (string, error) {
	r.steps += cost
	if r.steps > maxSteps || time.Since(r.started) > maxTime {
		return "", errTooMuchWork
	}
	return "", nil
}

// charge pays for text that is about to be made from values, each of which may be used some number of times.
func (r *renderer) charge(values []any, times int) error {
	for _, value := range values {
		if _, isBot := value.(view); isBot {
			return errWholeBot
		}
		text, isText := value.(string)
		if !isText {
			text = fmt.Sprint(value)
		}
		if len(text) > (maxScratch-r.scratch)/times {
			return errTooMuchWork
		}
		r.scratch += len(text) * times
	}
	return nil
}

func (r *renderer) counting(toText func(...any) string) func(...any) (string, error) {
	return func(values ...any) (string, error) {
		if err := r.charge(values, 1); err != nil {
			return "", err
		}
		return toText(values...), nil
	}
}

const maxWidth = 999

var wideVerb = regexp.MustCompile(`%[-+# 0-9.\[\]]*(\*|\d{4})`)

func (r *renderer) printf(format string, values ...any) (string, error) {
	verbs, times := strings.Count(format, "%"), 1
	if wideVerb.MatchString(strings.ReplaceAll(format, "%%", "")) {
		return "", errTooWide
	}
	if strings.Contains(format, "[") {
		times = max(verbs, 1) // %[1]s can repeat a value
	}
	for _, value := range values {
		switch value.(type) {
		case []any, map[string]any, labels:
			// A width would pad each of its items.
			return "", fleet.Invalid("printf takes single values, and no list or map").WithHint("use `range`, or `json`")
		}
	}
	if verbs > (maxScratch-r.scratch)/maxWidth {
		return "", errTooMuchWork
	}
	if err := r.charge(values, times); err != nil {
		return "", err
	}
	text := fmt.Sprintf(format, values...)
	return text, r.charge([]any{text}, 1)
}

func asJSON(values ...any) string {
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(values[0]) // it is plain data
	return strings.TrimSuffix(text.String(), "\n")
}

// index fails on a key that is not there, where text/template's would give empty text.
func index(in any, keys ...any) (value any, err error) {
	value = in
	for _, key := range keys {
		value, err = lookUp(value, key)
		if err != nil {
			return nil, err
		}
	}
	return value, nil
}

// has reports whether index would find something.
func has(in any, keys ...any) bool {
	_, err := index(in, keys...)
	return err == nil
}

func lookUp(in, key any) (any, error) {
	switch in := in.(type) {
	case labels:
		return entry(in, key, labelsField)
	case facts:
		return entry(in, key, factsField)
	case map[string]any:
		return entry(in, key, varsField)
	case []any:
		at, isNumber := key.(int)
		if !isNumber {
			return nil, errNotIndexed
		}
		if at < 0 || at >= len(in) {
			return nil, errOutOfRange
		}
		return in[at], nil
	}
	return nil, errNotIndexed
}

func entry[T any](in map[string]T, key any, among field) (any, error) {
	name, isText := key.(string)
	if !isText {
		return nil, errNotIndexed
	}
	value, found := in[name]
	if !found {
		return nil, &missingError{among, name}
	}
	return value, nil
}
