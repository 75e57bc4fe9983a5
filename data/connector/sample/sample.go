// Package sample owns the record that holds one measurement, which the sources and sinks of Prometheus and OTLP share.
package sample

import (
	"bytes"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/edgectl/edgectl/data/format"
)

// Type is that of the metric which a sample belongs to.
type Type string

// The types. A histogram or a summary is several samples, named as Prometheus names them.
const (
	Counter   Type = "counter"
	Gauge     Type = "gauge"
	Histogram Type = "histogram"
	Summary   Type = "summary"
	Untyped   Type = "untyped"
)

// The labels that have a meaning.
const (
	LabelBot      = "bot"
	LabelJob      = "job"
	LabelInstance = "instance"
	LabelBound    = "le"
	LabelQuantile = "quantile"
)

// The endings of the names of a histogram's or a summary's samples. A source gives SuffixCount last.
const (
	SuffixBucket = "_bucket"
	SuffixSum    = "_sum"
	SuffixMin    = "_min"
	SuffixMax    = "_max"
	SuffixCount  = "_count"
)

// staleBits is the NaN with which Prometheus marks the end of a series.
const staleBits = 0x7ff0000000000002

// Stale returns the value which says that a series has ended.
func Stale() float64 { return math.Float64frombits(staleBits) }

// IsStale reports whether v is that value.
func IsStale(v float64) bool { return math.Float64bits(v) == staleBits }

// Labels tell apart the series of one name.
type Labels map[string]string

// Claim sets a label. A value that it had moves to exported_NAME, as it does in Prometheus.
func (l Labels) Claim(name, value string) {
	if had := l[name]; had != "" && had != value {
		l.Claim("exported_"+name, had)
	}
	l[name] = value
}

// Names returns the names in order.
func (l Labels) Names() []string { return slices.Sorted(maps.Keys(l)) }

// Sample is one value of one series.
type Sample struct {
	Name   string
	Type   Type
	Labels Labels
	Value  float64
	Time   time.Time

	// Only OpenTelemetry gives the rest.
	Unit, Scope string
	// Start is when the counting began. Delta is set if it begins again with each sample.
	Start time.Time
	Delta bool
	// Resource is a JSON object that describes the program.
	Resource []byte
}

// With returns the sample with a value, and with suffix after its name.
func (s Sample) With(suffix string, value float64) Sample {
	s.Name += suffix
	s.Value = value
	return s
}

// Bucket returns a histogram's count of the values up to bound.
func (s Sample) Bucket(bound, count float64) Sample {
	return s.labelled(LabelBound, bound).With(SuffixBucket, count)
}

// Quantile returns a summary's value at q.
func (s Sample) Quantile(q, value float64) Sample {
	return s.labelled(LabelQuantile, q).With("", value)
}

func (s Sample) labelled(name string, number float64) Sample {
	labels := make(Labels, len(s.Labels)+1)
	maps.Copy(labels, s.Labels)
	labels.Claim(name, strconv.FormatFloat(number, 'g', -1, 64))
	s.Labels = labels
	return s
}

// IsPart reports whether the sample is one of a histogram's or a summary's.
func (s *Sample) IsPart() bool { return s.Type == Histogram || s.Type == Summary }

// IsLast reports whether no more samples of its histogram or summary follow. It is true of every other sample.
func (s *Sample) IsLast() bool { return !s.IsPart() || strings.HasSuffix(s.Name, SuffixCount) }

// Record returns the sample as a record, which has yet to be checked. Its time is not in it.
func (s *Sample) Record() []byte {
	out := AppendTextField(append(make([]byte, 0, 192+len(s.Resource)), '{'), "name", s.Name)
	out = format.AppendKey(out, "value")
	// JSON has no NaN or infinity, and a text in value could turn the lake's column into text.
	switch {
	case IsStale(s.Value):
		out = AppendTextField(append(out, "null"...), "special", "stale")
	case math.IsNaN(s.Value) || math.IsInf(s.Value, 0):
		out = AppendTextField(append(out, "null"...), "special", strconv.FormatFloat(s.Value, 'g', -1, 64))
	default:
		out = AppendDouble(out, s.Value)
	}
	out = AppendTextField(out, "type", string(s.Type))
	out = append(format.AppendKey(out, "labels"), '{')
	for _, name := range s.Labels.Names() {
		out = AppendTextField(out, name, s.Labels[name])
	}
	out = append(out, '}')
	out = AppendTextField(out, "unit", s.Unit)
	out = AppendTextField(out, "scope", s.Scope)
	if !s.Start.IsZero() {
		out = AppendTextField(out, "start", s.Start.UTC().Format(time.RFC3339Nano))
	}
	if s.Delta {
		out = append(format.AppendKey(out, "delta"), "true"...)
	}
	if len(s.Resource) > 0 {
		out = append(format.AppendKey(out, "resource"), s.Resource...)
	}
	return append(out, '}')
}

// AppendTextField adds a field to the open object that dst ends in, unless text is empty.
func AppendTextField(dst []byte, name, text string) []byte {
	if text == "" {
		return dst
	}
	return format.AppendText(format.AppendKey(dst, name), []byte(text))
}

// AppendDouble appends a finite number, always with a point or an exponent, so that its field keeps one type.
func AppendDouble(dst []byte, v float64) []byte {
	style := byte('f')
	if size := math.Abs(v); size >= 1e15 || size != 0 && size < 1e-6 {
		style = 'e'
	}
	start := len(dst)
	dst = strconv.AppendFloat(dst, v, style, -1, 64)
	if !bytes.ContainsAny(dst[start:], ".e") {
		dst = append(dst, ".0"...)
	}
	return dst
}
