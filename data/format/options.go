package format

import (
	"bytes"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/edgectl/edgectl/fleet"
)

// Format is a way to write records down.
type Format string

// The formats.
const (
	// JSON is objects, one to a line, pretty-printed, or in an array.
	JSON Format = "json"
	// Text is lines, each of which becomes the field "message".
	Text Format = "text"
	// CSV is rows under a header.
	CSV Format = "csv"
	// Logfmt is lines of key=value.
	Logfmt Format = "logfmt"
)

// Type is what a field of CSV or logfmt is declared to hold. The names are JSON Schema's.
type Type string

// The types. A field with none is a string.
const (
	String  Type = "string"
	Integer Type = "integer"
	Number  Type = "number"
	Boolean Type = "boolean"
)

// MaxSkip is how many lines may come before a CSV header.
const MaxSkip = 50

// Options say how to read a format. The keys are those of the fleet file.
type Options struct {
	Format Format `json:"format"`
	// Multiline, for text, matches the first line of each record.
	Multiline string `json:"multiline"`
	// Delimiter, for CSV, is taken from the header if it is empty.
	Delimiter string `json:"delimiter"`
	// Skip, for CSV, is how many lines come before the header.
	Skip int `json:"skip"`
	// Types are for CSV and logfmt.
	Types map[string]Type `json:"types"`

	exact bool
}

// Exact returns the options for CSV that is a table, of which nothing may be lost or changed. A row of empty
// cells is a row, an empty cell that has no quotes is null, and a cell keeps its line ends.
func (o Options) Exact() Options {
	o.exact = true
	return o
}

// Check says what is wrong with the options, and in which key.
func (o Options) Check() (key string, err error) {
	if formats := []string{"json", "text", "csv", "logfmt"}; !slices.Contains(formats, string(o.Format)) {
		return "format", fleet.Invalid("there is no format %q", fleet.Clip(string(o.Format), 80)).
			WithHint("use json, text, csv or logfmt").Suggest(string(o.Format), formats)
	}
	if o.Multiline != "" && o.Format != Text {
		return "multiline", fleet.Invalid("multiline is only for the format text").WithHint("remove it: JSON and CSV span lines by themselves")
	}
	if _, err := o.first(); err != nil {
		return "multiline", fleet.Invalid("multiline is not a valid pattern: %s", fleet.PrintableLine(fleet.Clip(err.Error(), 200))).
			WithHint(`match the first line of a record, as in '^\d{4}-'`)
	}
	if o.Delimiter != "" && (o.Format != CSV || len(o.Delimiter) != 1 || strings.ContainsAny(o.Delimiter, "\"\r\n")) {
		return "delimiter", fleet.Invalid("delimiter is one ASCII character, for the format csv").WithHint(`write it like ";" or "\t"`)
	}
	if o.Skip != 0 && (o.Format != CSV || o.Skip < 0 || o.Skip > MaxSkip) {
		return "skip", fleet.Invalid("skip is a number of lines up to %d, for the format csv", MaxSkip).WithHint("count those before the header")
	}
	if len(o.Types) > 0 && o.Format != CSV && o.Format != Logfmt {
		return "types", fleet.Invalid("types is only for the formats csv and logfmt").WithHint("remove it")
	}
	for _, name := range slices.Sorted(maps.Keys(o.Types)) {
		if t := o.Types[name]; !slices.Contains([]Type{String, Integer, Number, Boolean}, t) {
			return "types", fleet.Invalid("there is no type %q", fleet.Clip(string(t), 80)).WithHint("use string, integer, number or boolean")
		}
	}
	return "", nil
}

func (o Options) first() (*regexp.Regexp, error) {
	if o.Multiline == "" {
		return nil, nil
	}
	return regexp.Compile(o.Multiline)
}

// appendTyped appends the text of a field as its declared type. An empty number or boolean is null.
func (o Options) appendTyped(dst []byte, name string, text []byte) ([]byte, error) {
	t := o.Types[name]
	if o.exact && text == nil {
		return append(dst, "null"...), nil
	} else if t == "" || t == String {
		return AppendText(dst, text), nil
	}
	text = bytes.TrimSpace(text)
	switch {
	case len(text) == 0:
		return append(dst, "null"...), nil
	case t == Boolean:
		if word := bytes.ToLower(text); string(word) == "true" || string(word) == "false" {
			return append(dst, word...), nil
		}
	case IsNumber(text) && (t == Number || !bytes.ContainsAny(text, ".eE")):
		return append(dst, text...), nil
	}
	return dst, fmt.Errorf("the field %q does not hold a plain %s, such as %s; mend it, or leave the field as text", fleet.Clip(name, 80), t,
		map[Type]string{Integer: "1200", Number: "1200.5", Boolean: "true"}[t])
}
