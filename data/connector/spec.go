package connector

import (
	"cmp"
	"encoding/json"
	"errors"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/edgectl/edgectl/data/format"
	"github.com/edgectl/edgectl/fleet"
)

// KeyError is a fault in one key of a spec or connection, so that its line can be named. The key may be missing.
type KeyError struct {
	Key string
	Err error
}

func (e *KeyError) Error() string { return e.Err.Error() }
func (e *KeyError) Unwrap() error { return e.Err }

// BadKey returns a *KeyError.
func BadKey(key string, err error) error { return &KeyError{key, err} }

// Missing is the error of a key that must be given.
func Missing(key, example string) error {
	return BadKey(key, fleet.Invalid("%s is missing", key).WithHint("add it, as in `%s: %s`", key, example))
}

// decode reads each key by itself, so that an error can name it.
func decode(kind string, raw json.RawMessage, spec Spec) error {
	var given map[string]json.RawMessage
	if len(raw) > 0 && json.Unmarshal(raw, &given) != nil {
		return fleet.Invalid("%s must hold keys with values", kind).WithHint("write each as `key: value`")
	}
	value, fields := reflect.ValueOf(spec).Elem(), map[string]reflect.Value{}
	for _, field := range reflect.VisibleFields(value.Type()) {
		if key, _, _ := strings.Cut(field.Tag.Get("json"), ","); key != "" {
			fields[key] = value.FieldByIndex(field.Index)
		}
	}
	for _, key := range slices.Sorted(maps.Keys(given)) {
		field, known := fields[key]
		if !known {
			keys := slices.Sorted(maps.Keys(fields))
			return BadKey(key, fleet.Invalid("%s has no key %q", kind, fleet.Clip(key, 80)).WithHint("it takes %s", strings.Join(keys, ", ")).Suggest(key, keys))
		}
		err := json.Unmarshal(given[key], field.Addr().Interface())
		if _, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
			err = fleet.Invalid("%s must be %s", key, expected(field.Kind())).WithHint("put text in quotes if it could be taken for something else")
		}
		if err != nil {
			return BadKey(key, err)
		}
	}
	return nil
}

func expected(kind reflect.Kind) string {
	switch kind {
	case reflect.Bool:
		return "true or false"
	case reflect.Int:
		return "a whole number"
	case reflect.Slice:
		return "text, or a list of texts"
	case reflect.Map:
		return "names, each with a text"
	}
	return "text"
}

// Duration is a duration in a spec, such as "10s" or "1d".
type Duration time.Duration

// UnmarshalJSON reads a duration.
func (d *Duration) UnmarshalJSON(data []byte) error {
	parsed, err := fleet.ParseDuration(strings.Trim(string(data), `"`))
	*d = Duration(parsed)
	return err
}

// AtLeast checks the duration under key.
func (d Duration) AtLeast(key string, least time.Duration) error {
	if time.Duration(d) < least {
		return BadKey(key, fleet.Invalid("%s is shorter than the limit of %s", key, least).WithHint("make it longer"))
	}
	return nil
}

// List is a list of texts in a spec. A single text is a list of one.
type List = format.Names

// Start is where a source with no position begins.
type Start string

// The starts. The default is the beginning.
const (
	Beginning Start = "beginning"
	End       Start = "end"
)

// UnmarshalText reads a start.
func (s *Start) UnmarshalText(text []byte) error {
	*s = Start(text)
	if *s != Beginning && *s != End {
		return fleet.Invalid("start cannot be %q", fleet.Clip(string(text), 80)).WithHint("write beginning or end")
	}
	return nil
}

// Uses is the end of a Check: it returns the one connection that a spec names, or the first fault.
func Uses(connection string, faults ...error) ([]string, error) {
	if connection == "" {
		return nil, Missing("connection", "NAME")
	}
	if err := cmp.Or(faults...); err != nil {
		return nil, err
	}
	return []string{connection}, nil
}

// Arguments reads an action's checked arguments into a struct.
func Arguments[T any](args fleet.Args) (v T, err error) {
	err = json.Unmarshal(args.JSON(), &v)
	if e, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		err = fleet.Invalid("%s cannot hold a JSON %s", e.Field, e.Value).WithHint("`edgectl actions TARGET` describes the arguments")
	}
	return v, err
}
