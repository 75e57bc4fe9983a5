package sample

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/edgectl/edgectl/data/connector"
	"github.com/edgectl/edgectl/data/format"
	"github.com/edgectl/edgectl/fleet"
)

// Limits on what a sink makes of records.
const (
	// maxNumbers is how many samples one record may give, and maxLabelBytes the size of the labels that each of them repeats.
	maxNumbers    = 1000
	maxLabelBytes = 4 << 10
	// MaxWrite is the number of samples at which a write stops growing.
	MaxWrite = 10_000
)

// ErrLog is the answer for a record that is a line of a log, and so holds no measurement.
var ErrLog = errors.New("it is a log record")

// Options are the keys of a sink that say how a record which is no sample becomes some.
type Options struct {
	// Prefix starts the name of each. It is the stream's name unless it is given.
	Prefix string `json:"prefix"`
	// Labels are the fields that tell its series apart. They are nil if the key was not given.
	Labels *connector.List `json:"labels"`
}

// Fields are those of a message, as JSON, without the ones that the relay adds.
type Fields map[string][]byte

// FieldsOf returns the fields of a checked object.
func FieldsOf(object []byte) Fields {
	fields := Fields{}
	for key, value := range format.Fields(object) {
		if name := string(format.Unquote(key)); !fleet.IsAddedField(name) {
			fields[name] = value
		}
	}
	return fields
}

// TakeText removes a field and returns it, if it is text.
func (f Fields) TakeText(name string) string {
	value := f[name]
	if !isText(value) {
		return ""
	}
	delete(f, name)
	return string(format.Unquote(value))
}

// TakeObject removes a field and returns it, if it is an object.
func (f Fields) TakeObject(name string) []byte {
	value := f[name]
	if !bytes.HasPrefix(value, []byte("{")) {
		return nil
	}
	delete(f, name)
	return value
}

func (f Fields) hasNameAndValue() bool { return isText(f["name"]) && f["value"] != nil }

// IsTypedSample reports whether the fields are surely a sample's, as those that a source gave are.
func (f Fields) IsTypedSample() bool { return f.hasNameAndValue() && f.sampleType() != "" }

func (f Fields) sampleType() Type {
	if t := Type(LabelText(f["type"])); slices.Contains([]Type{Counter, Gauge, Histogram, Summary, Untyped}, t) {
		return t
	}
	return ""
}

func isText(value []byte) bool { return len(value) > 0 && value[0] == '"' }

// LabelText returns a JSON value as a label holds it: text as it is, null as nothing, and the rest as JSON.
func LabelText(value []byte) string {
	switch {
	case isText(value):
		return string(format.Unquote(value))
	case string(value) == "null":
		return ""
	}
	return string(value)
}

// Read returns the samples of a message from a stream, and uses up its fields. Each is labelled with its bot, so
// that no two bots share a series. An error quotes no value.
func (o Options) Read(m *connector.Message, fields Fields, stream string) (samples []Sample, err error) {
	switch {
	case fields.hasNameAndValue():
		var s Sample
		s, err = readSample(fields)
		samples = []Sample{s}
	case o.Labels == nil && (fields["message"] != nil || fields["body"] != nil):
		err = ErrLog
	default:
		samples, err = o.readNumbers(fields, cmp.Or(o.Prefix, stream))
	}
	if err != nil {
		return nil, err
	}
	for i := range samples {
		s := &samples[i]
		s.Time = m.Time
		if m.Bot != "" {
			s.Labels.Claim(LabelBot, m.Bot)
		}
		s.Labels[LabelJob] = cmp.Or(s.Labels[LabelJob], stream)
		maps.DeleteFunc(s.Labels, func(_, value string) bool { return value == "" })
	}
	return samples, nil
}

// readSample is the reverse of Record. Any other field, such as one that `set` added, is a label.
func readSample(fields Fields) (Sample, error) {
	s := Sample{Name: fields.TakeText("name"), Type: Untyped, Labels: Labels{}}
	if s.Name == "" {
		return s, errors.New("its name is empty")
	}
	if t := fields.sampleType(); t != "" {
		s.Type = t
		delete(fields, "type")
	}
	special := fields.TakeText("special")
	value, isNumber := number(cmp.Or(LabelText(fields["value"]), special))
	if !isNumber {
		return s, errors.New("its value is not a number")
	}
	s.Value = value
	s.Unit, s.Scope, s.Resource = fields.TakeText("unit"), fields.TakeText("scope"), fields.TakeObject("resource")
	s.Start, _ = time.Parse(time.RFC3339Nano, fields.TakeText("start")) // one that was masked is as good as none
	s.Delta = string(fields["delta"]) == "true"
	delete(fields, "delta")
	delete(fields, "value")
	for key, label := range format.Fields(fields.TakeObject("labels")) {
		s.Labels[string(format.Unquote(key))] = LabelText(label)
	}
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		if text := LabelText(fields[name]); text != "" {
			s.Labels.Claim(name, text)
		}
	}
	return s, nil
}

func number(text string) (float64, bool) {
	switch text {
	case "true":
		return 1, true
	case "false":
		return 0, true
	case "stale":
		return Stale(), true
	}
	value, err := strconv.ParseFloat(text, 64)
	return value, err == nil
}

// readNumbers makes a gauge of each number and each boolean.
func (o Options) readNumbers(fields Fields, prefix string) (samples []Sample, err error) {
	labels, size := Labels{}, 0
	if o.Labels != nil {
		for _, name := range *o.Labels {
			labels[name] = LabelText(fields[name])
			size += len(labels[name])
			delete(fields, name)
		}
	}
	if size > maxLabelBytes || len(fields) > maxNumbers {
		return nil, fmt.Errorf("it is past the limit of %d fields, or of %d KiB of labels", maxNumbers, maxLabelBytes>>10)
	}
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		// As a label, a time or an id would make a series of each record. Left out, a sensor's name would mix its series with others.
		if isText(fields[name]) && o.Labels == nil {
			return nil, fmt.Errorf("its field %s is text: list the fields that tell series apart in the sink's `labels`, or write `labels: []`", fleet.Clip(name, 80))
		}
		if value, isNumber := number(string(fields[name])); isNumber {
			samples = append(samples, Sample{Name: strings.TrimPrefix(prefix+"_"+name, "_"), Type: Gauge, Labels: maps.Clone(labels), Value: value})
		}
	}
	if len(samples) == 0 {
		return nil, errors.New("it has no number")
	}
	return samples, nil
}
