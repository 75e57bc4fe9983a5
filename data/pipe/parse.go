package pipe

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/edgectl/edgectl/data/format"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/data/expr"
)

// parseFormats are those in which one text is one record.
var parseFormats = []string{"json", "logfmt", "csv", "combined", "syslog"}

var (
	errNoField   = errors.New("the record has no text in that field")
	errNoMatch   = errors.New("the pattern does not match")
	errNotSingle = errors.New("the text is not one record")
)

// Source returns the name of the field that is parsed.
func (p *Parse) Source() string { return cmp.Or(p.Field, LineField) }

// Groups returns the fields that a valid pattern gives, or nil for a format.
func (p *Parse) Groups() []string {
	pattern, err := format.NewPattern(p.Pattern, nil)
	if err != nil {
		return nil
	}
	return pattern.Names()
}

// Keeps reports whether a record that cannot be parsed goes on as it is.
func (p *Parse) Keeps() bool {
	if p.Otherwise == "" {
		return p.Pattern != "" && p.Source() != LineField
	}
	return p.Otherwise == Keep
}

// parser carries out one Parse.
type parser struct {
	path  []string
	keeps bool
	// It has a pattern, or else a decoder, or else reads JSON.
	pattern *format.Pattern
	decoder *format.Decoder
	// isWhole is set if one record of the format may have many lines.
	isWhole bool
	// worked is set once a record has been parsed.
	worked bool

	found, merged []byte
	names         [][]byte
}

func newParser(spec *Parse) (p *parser, err error) {
	p = &parser{path: []string{spec.Source()}, keeps: spec.Keeps(), isWhole: spec.Format == format.Syslog}
	switch {
	case spec.Otherwise != "" && spec.Otherwise != Keep && spec.Otherwise != Bury:
		return nil, fleet.Invalid("otherwise is keep or dead").WithHint("with keep, a record that cannot be parsed goes on as it is")
	case (spec.Pattern == "") == (spec.Format == ""):
		return nil, fleet.Invalid("parse takes either a pattern or a format").WithHint(`write it like {field: message, format: json} or {field: path, pattern: '^/(?P<page>\w+)'}`)
	case spec.Format != format.CSV && (len(spec.Columns) > 0 || spec.Delimiter != ""):
		return nil, fleet.Invalid("columns and delimiter are for the format csv").WithHint("remove them")
	case spec.Pattern != "":
		if err := checkPatternSize(spec.Pattern); err != nil {
			return nil, err
		}
		p.pattern, err = format.NewPattern(spec.Pattern, spec.Types)
		return p, err
	case !slices.Contains(parseFormats, string(spec.Format)):
		return nil, fleet.Invalid("parse cannot read the format %q", fleet.Clip(string(spec.Format), 80)).
			WithHint("use json, logfmt, csv, combined or syslog").Suggest(string(spec.Format), parseFormats)
	case spec.Format == format.CSV && len(spec.Columns) == 0:
		return nil, fleet.Invalid("a field has no header, so parse needs the columns of its CSV").WithHint("add `columns: [name, total]`")
	}
	p.decoder, err = format.NewDecoder(format.Options{Format: spec.Format, Types: spec.Types, Columns: spec.Columns, Delimiter: spec.Delimiter})
	if spec.Format == format.JSON {
		p.decoder = nil // it would take an array for many records
	}
	return p, err
}

// apply returns the record with the fields that were found, and the time that its format gave, if any.
// The record is valid until the next call. An error quotes no value.
func (p *parser) apply(record []byte) (_ []byte, at time.Time, err error) {
	found, at, err := p.read(expr.Lookup(record, p.path))
	// A value that matches, and is not of its type, shows a mistake that going on would hide.
	isMiss := p.pattern == nil || errors.Is(err, errNoMatch) || errors.Is(err, errNoField)
	switch {
	case err != nil && isMiss && p.keeps:
		return record, time.Time{}, nil
	case err != nil:
		return nil, at, fmt.Errorf("parse failed for %s: %w", fleet.Clip(p.path[0], 80), err)
	}
	p.worked = true
	return p.merge(record, found), at, nil
}

// read returns the record in the JSON of a field.
func (p *parser) read(value []byte) (found []byte, at time.Time, err error) {
	var text []byte
	switch {
	case value == nil || value[0] == 'n' || value[0] == '{' || value[0] == '[':
		return nil, at, errNoField
	case value[0] == '"':
		text = format.Unquote(value)
	default:
		text = value
	}
	switch {
	case p.pattern != nil:
		var matches bool
		p.found, matches, err = p.pattern.AppendRecord(p.found[:0], text)
		if !matches {
			err = errNoMatch
		}
		return p.found, at, err
	case p.decoder == nil:
		found, err = format.Check(text)
		return found, at, err
	}
	p.decoder.State, p.decoder.Newline = format.State{}, '\n'
	if p.isWhole {
		found, err = p.decoder.Whole(text)
		return found, p.decoder.Time(), err
	}
	for len(bytes.TrimSpace(text)) > 0 {
		n, record, err := p.decoder.Decode(text, true)
		if err != nil {
			return nil, at, err
		}
		if n == 0 || found != nil {
			return nil, at, errNotSingle
		}
		found, at, text = record, p.decoder.Time(), text[n:]
	}
	if found == nil {
		return nil, at, errNotSingle
	}
	return found, at, nil
}

// merge joins the fields that were found to the record's own, and takes them for those of the same name.
func (p *parser) merge(record, found []byte) []byte {
	p.names = p.names[:0]
	for key := range format.Fields(found) {
		p.names = append(p.names, format.Unquote(key))
	}
	if p.pattern == nil {
		p.names = append(p.names, []byte(p.path[0]))
	}
	// Sorted, so that two wide objects do not take quadratic time.
	slices.SortFunc(p.names, bytes.Compare)
	out := append(p.merged[:0], '{')
	for key, value := range format.Fields(record) {
		if _, replaced := slices.BinarySearchFunc(p.names, format.Unquote(key), bytes.Compare); !replaced {
			out = appendField(out, key, value)
		}
	}
	if len(found) > len("{}") {
		out = append(format.Separate(out), found[1:len(found)-1]...)
	}
	p.merged = append(out, '}')
	return p.merged
}

// appendField adds a field, whose key is quoted, to an open object.
func appendField(dst, key, value []byte) []byte {
	return append(append(append(format.Separate(dst), key...), ':'), value...)
}
