package stream

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"math/big"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/edgectl/edgectl/data/format"
	"github.com/edgectl/edgectl/fleet"
)

// Limits on a schema. Its parts are counted once for each way to them.
const maxSchemaParts, maxSchemaDepth = 10_000, 200

// schema is a JSON Schema, ready for use.
type schema struct {
	resolved *jsonschema.Resolved
	numbers  *regexp.Regexp
}

func compile(source map[string]any) (*schema, error) {
	var root jsonschema.Schema
	text, err := json.Marshal(source)
	if err == nil {
		err = json.Unmarshal(text, &root)
	}
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		keyword := wrong.Field[strings.LastIndex(wrong.Field, ".")+1:]
		return nil, fleet.Invalid("in JSON Schema, %s cannot be a %s", strings.ToLower(keyword), wrong.Value)
	} else if err != nil {
		return nil, fleet.Invalid("it is not a JSON Schema: %v", err)
	}
	root.Schema = strings.Replace(strings.TrimSuffix(root.Schema, "#"), "draft-07/schema", "draft-07/schema#", 1)
	if root.Schema != "" && !strings.HasSuffix(root.Schema, "://json-schema.org/draft-07/schema#") && root.Schema != "https://json-schema.org/draft/2020-12/schema" {
		return nil, fleet.Invalid("$schema is %q", fleet.Clip(root.Schema, 80)).WithHint("use draft 2020-12 or draft 7, or leave it out")
	}
	if err := (&review{root: &root}).part(&root, 0); err != nil {
		return nil, err
	}
	resolved, err := root.Resolve(nil)
	if err != nil {
		return nil, fleet.Invalid("%s", fleet.Clip(err.Error(), 300))
	}
	return &schema{resolved, regexp.MustCompile(`-?\d+/\d+|-?\d+\.\d+$`)}, nil
}

// review refuses what would be ignored in silence, or could not be checked exactly and in bounded time.
type review struct {
	root  *jsonschema.Schema
	parts int
}

func (r *review) part(s *jsonschema.Schema, depth int) error {
	if s == nil {
		return nil
	}
	r.parts++
	if r.parts > maxSchemaParts || depth > maxSchemaDepth {
		return fleet.Invalid("it refers to itself, or has more than %d parts", maxSchemaParts)
	}
	if err := checkKeywords(s, s == r.root); err != nil {
		return err
	}
	inner := slices.Concat(s.AllOf, s.AnyOf, s.OneOf, s.PrefixItems, s.ItemsArray, []*jsonschema.Schema{
		s.Items, s.AdditionalItems, s.Contains, s.UnevaluatedItems, s.AdditionalProperties, s.PropertyNames,
		s.UnevaluatedProperties, s.Not, s.If, s.Then, s.Else,
	})
	for _, named := range []map[string]*jsonschema.Schema{s.Properties, s.PatternProperties, s.DependentSchemas, s.DependencySchemas} {
		inner = slices.AppendSeq(inner, maps.Values(named))
	}
	if s.Ref != "" {
		defined := r.root.Defs[strings.TrimPrefix(s.Ref, "#/$defs/")]
		if defined == nil {
			defined = r.root.Definitions[strings.TrimPrefix(s.Ref, "#/definitions/")]
		}
		if defined == nil || !strings.HasPrefix(s.Ref, "#/") || strings.ContainsAny(s.Ref, "%~") {
			return fleet.Invalid("$ref %q is not one of this schema's $defs", fleet.Clip(s.Ref, 80)).WithHint("write it like #/$defs/NAME")
		}
		inner = append(inner, defined)
	}
	for _, part := range inner {
		if err := r.part(part, depth+1); err != nil {
			return err
		}
	}
	return nil
}

func checkKeywords(s *jsonschema.Schema, isRoot bool) error {
	for keyword := range s.Extra {
		if !strings.HasPrefix(keyword, "x-") {
			common := "type properties required additionalProperties items enum const minimum maximum minLength maxLength pattern minItems maxItems"
			return fleet.Invalid("%q is not a keyword of JSON Schema", fleet.Clip(keyword, 80)).Suggest(keyword, strings.Fields(common))
		}
	}
	types := strings.Fields("object array string integer number boolean null")
	for _, name := range append([]string{s.Type}, s.Types...) {
		if name != "" && !slices.Contains(types, name) {
			return fleet.Invalid("%q is not a type of JSON Schema", fleet.Clip(name, 80)).Suggest(name, types)
		}
	}
	switch {
	case s.DynamicRef != "" || s.ID != "" && !isRoot:
		return fleet.Invalid("$dynamicRef, and $id below the top, are not supported")
	case s.MultipleOf != nil && (*s.MultipleOf < 1 || *s.MultipleOf != math.Trunc(*s.MultipleOf)):
		return fleet.Invalid("multipleOf must be a whole number, since a fraction cannot be checked exactly")
	}
	s.ID = "" // so that refusals give paths
	return nil
}

func (s *schema) check(record []byte) error {
	value := format.Value(record)
	err := s.resolved.Validate(value)
	if err == nil && countFields(value) != countWritten(record) {
		// Only the last was checked, and some readers take the first.
		return errors.New("it has two fields of one name")
	} else if err == nil {
		return nil
	}
	// Each level of the error is "validating PATH: " before the next, where PATH is in the schema.
	var field string
	for cause := errors.Unwrap(err); cause != nil; err, cause = cause, errors.Unwrap(cause) {
		steps := strings.Split(strings.TrimSuffix(err.Error(), ": "+cause.Error()), "/")
		if last := len(steps) - 1; last > 1 && steps[last-1] == "properties" {
			field += "." + strings.NewReplacer("~1", "/", "~0", "~").Replace(steps[last])
		} else if steps[last] == "items" {
			field += "[]"
		}
	}
	fault := fleet.Clip(s.reword(err.Error()), 300)
	if field == "" {
		return errors.New(fault)
	}
	return fmt.Errorf("field %q: %s", fleet.Clip(strings.TrimPrefix(field, "."), 200), fault)
}

// countFields counts the fields of a decoded value, at every depth.
func countFields(value any) (n int) {
	switch value := value.(type) {
	case map[string]any:
		for _, member := range value {
			n += 1 + countFields(member)
		}
	case []any:
		for _, item := range value {
			n += countFields(item)
		}
	}
	return n
}

// countWritten counts the fields of checked JSON, each of which has the one colon that is outside quotes.
func countWritten(record []byte) (n int) {
	quoted := false
	for i := 0; i < len(record); i++ {
		switch c := record[i]; {
		case c == '\\':
			i++
		case c == '"':
			quoted = !quoted
		case c == ':' && !quoted:
			n++
		}
	}
	return n
}

// reword turns "minimum: -1/1 is less than 0.000000" into "-1 is less than 0", and the like.
func (s *schema) reword(fault string) string {
	keyword, rest, _ := strings.Cut(fault, ": ")
	switch keyword {
	case "required":
		return "a required field is missing: " + strings.Trim(strings.TrimPrefix(rest, "missing properties: "), "[]")
	case "type":
		return strings.Replace(rest, "<invalid reflect.Value>", "null", 1)
	case "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf":
		return s.numbers.ReplaceAllStringFunc(rest, func(text string) string {
			number, _ := new(big.Rat).SetString(text)
			if number.IsInt() {
				return number.RatString()
			}
			nearest, _ := number.Float64()
			return strconv.FormatFloat(nearest, 'g', -1, 64)
		})
	}
	return fault
}
