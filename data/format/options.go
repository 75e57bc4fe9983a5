package format

import (
	"encoding/json"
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
	// Combined is the access log of nginx and Apache.
	Combined Format = "combined"
	// Syslog is RFC 3164 and RFC 5424, also without the priority, as in a daemon's files.
	Syslog Format = "syslog"
	// CRI is a container's log as containerd and CRI-O write it.
	CRI Format = "cri"
	// Docker is a container's log as Docker's json-file driver writes it.
	Docker Format = "docker"
	// Bare is lines or messages that are one value each, which becomes the field "value".
	Bare Format = "value"
)

// All returns the names of the formats.
func All() []string {
	return []string{"json", "text", "csv", "logfmt", "combined", "syslog", "cri", "docker", "value"}
}

// CarriesTime reports whether the format says when each record came about.
func (f Format) CarriesTime() bool { return f == Combined || f == Syslog || f.JoinsLines() }

// JoinsLines reports whether the format has lines that come in pieces.
func (f Format) JoinsLines() bool { return f == CRI || f == Docker }

// FixedFields returns every field that a record of the format can have, or nil if the input names them.
// A field that may hold anything has the type "".
func (f Format) FixedFields() map[string]Type {
	switch f {
	case Text:
		return map[string]Type{"message": String}
	case Combined:
		return map[string]Type{
			"remote_addr": String, "remote_user": String, "time_local": String, "method": String, "path": String, "protocol": String,
			"status": Integer, "bytes": Integer, "referer": String, "user_agent": String,
			"request": String, "extra": String, "vhost": String, "ident": String,
		}
	case Syslog:
		return map[string]Type{
			"facility": String, "severity": String, "timestamp": String, "hostname": String, "app": String, "pid": String, "msgid": String,
			"structured_data": "", "message": String,
		}
	case CRI:
		return map[string]Type{"time": String, "stream": String, "message": String, "partial": Boolean}
	case Docker:
		return map[string]Type{"time": String, "stream": String, "message": String, "partial": Boolean, "attrs": ""}
	case Bare:
		return map[string]Type{"value": ""}
	default:
		return nil
	}
}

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

	// A bot refuses a key that it does not know, so those that version 0.1.0 lacks are left out unless they are set.

	Encoding Encoding `json:"encoding,omitempty"`
	// Decimal is the mark before the fraction, "." or ",", in fields whose type is a number.
	Decimal string `json:"decimal,omitempty"`
	// Columns are the names of CSV that has no header.
	Columns Names `json:"columns,omitempty"`

	exact bool
}

// Names are a list in the fleet file, where a single text is a list of one.
type Names []string

// UnmarshalJSON reads a list or a text.
func (n *Names) UnmarshalJSON(data []byte) error {
	if data[0] == '"' {
		data = slices.Concat([]byte("["), data, []byte("]"))
	}
	return json.Unmarshal(data, (*[]string)(n))
}

// Exact returns the options for CSV that is a table, of which nothing may be lost or changed. A row of empty
// cells is a row, and an empty cell that has no quotes is null.
func (o Options) Exact() Options {
	o.exact = true
	return o
}

// WithTypes returns the options with more types, as a user wrote them. Check says whether they exist.
func (o Options) WithTypes(more map[string]string) Options {
	types := make(map[string]Type, len(o.Types)+len(more))
	maps.Copy(types, o.Types)
	for name, kind := range more {
		types[name] = Type(strings.ToLower(kind))
	}
	o.Types = types
	return o
}

// Check says what is wrong with the options, and in which key.
func (o Options) Check() (key string, err error) {
	if formats := All(); !slices.Contains(formats, string(o.Format)) {
		return "format", fleet.Invalid("there is no format %q", fleet.Clip(string(o.Format), 80)).
			WithHint("use one of %s", strings.Join(formats, ", ")).Suggest(string(o.Format), formats)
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
	if o.Decimal != "" && (o.Format != CSV && o.Format != Logfmt || o.Decimal != "." && o.Decimal != ",") {
		return "decimal", fleet.Invalid(`decimal is "." or ",", for the formats csv and logfmt`).WithHint(`write "," for numbers like 1.200,5`)
	}
	if err := o.checkColumns(); err != nil {
		return "columns", err
	}
	if err := o.Encoding.check(); err != nil {
		return "encoding", err
	}
	return "", nil
}

// CheckAlone is Check for options to which no schema adds types, as in the fleet file.
func (o Options) CheckAlone() (key string, err error) {
	if key, err := o.Check(); err != nil {
		return key, err
	}
	if o.IdleDecimal() != "" {
		return "decimal", fleet.Invalid("decimal would change no value, since types makes no field a number").
			WithHint("name the fields that hold numbers, as in `types: {price: number}`; the others stay text")
	}
	return "", nil
}

// IdleDecimal returns a warning if Decimal is set and no field is a number.
func (o Options) IdleDecimal() string {
	types := slices.Collect(maps.Values(o.Types))
	if o.Decimal == "" || slices.Contains(types, Number) || slices.Contains(types, Integer) {
		return ""
	}
	return "decimal changes no value, since every field is text; name those that hold numbers, as in `types: {price: number}`"
}

func (o Options) checkColumns() error {
	if len(o.Columns) == 0 {
		return nil
	}
	if o.Format != CSV || len(o.Columns) > maxColumns {
		return fleet.Invalid("columns is a list of up to %d names, for the format csv", maxColumns).WithHint("give it for a file that has no header")
	}
	if len(o.Columns) == 1 && strings.Contains(o.Columns[0], ",") {
		return fleet.Invalid("columns is one name with a comma in it").WithHint("write a list, like [name, total]")
	}
	for i, name := range o.Columns {
		if strings.TrimSpace(name) == "" || slices.Contains(o.Columns[:i], name) {
			return fleet.Invalid("name %d in columns is empty, or is there twice", i+1).WithHint("give each column a name of its own")
		}
		if err := checkName(name); err != nil {
			return fleet.Invalid("%v", err)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(o.Types)) {
		if !slices.Contains(o.Columns, name) {
			return fleet.Invalid("columns lacks %q, which is given a type", fleet.Clip(name, 80)).Suggest(name, o.Columns)
		}
	}
	return nil
}

func (o Options) first() (*regexp.Regexp, error) {
	if o.Multiline == "" {
		return nil, nil
	}
	return regexp.Compile(o.Multiline)
}
