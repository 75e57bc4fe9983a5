package otlp

import (
	"bytes"
	"encoding/base64"
	"maps"
	"math"
	"slices"
	"strconv"
	"time"
	"unicode/utf8"

	commonpb "go.opentelemetry.io/proto/otlp/common/v1"
	resourcepb "go.opentelemetry.io/proto/otlp/resource/v1"

	"github.com/edgectl/edgectl/data/connector/sample"
	"github.com/edgectl/edgectl/data/format"
)

// The attributes of a resource that have a meaning here.
const (
	serviceName      = "service.name"
	serviceNamespace = "service.namespace"
	serviceInstance  = "service.instance.id"
	hostName         = "host.name"
	botAttribute     = "edgectl.bot"
)

// appendValue appends a value as JSON.
func appendValue(dst []byte, v *commonpb.AnyValue) []byte {
	switch v := v.GetValue().(type) {
	case *commonpb.AnyValue_StringValue:
		return format.AppendText(dst, []byte(v.StringValue))
	case *commonpb.AnyValue_BoolValue:
		return strconv.AppendBool(dst, v.BoolValue)
	case *commonpb.AnyValue_IntValue:
		return strconv.AppendInt(dst, v.IntValue, 10)
	case *commonpb.AnyValue_DoubleValue:
		if math.IsNaN(v.DoubleValue) || math.IsInf(v.DoubleValue, 0) {
			return strconv.AppendQuote(dst, strconv.FormatFloat(v.DoubleValue, 'g', -1, 64))
		}
		return sample.AppendDouble(dst, v.DoubleValue)
	case *commonpb.AnyValue_BytesValue:
		// Bytes that are text stay text, so that a mask finds what is in them.
		if utf8.Valid(v.BytesValue) {
			return format.AppendText(dst, v.BytesValue)
		}
		return strconv.AppendQuote(dst, base64.StdEncoding.EncodeToString(v.BytesValue))
	case *commonpb.AnyValue_ArrayValue:
		dst = append(dst, '[')
		for _, item := range v.ArrayValue.GetValues() {
			dst = appendValue(format.Separate(dst), item)
		}
		return append(dst, ']')
	case *commonpb.AnyValue_KvlistValue:
		return appendObject(dst, v.KvlistValue.GetValues())
	}
	return append(dst, "null"...)
}

func appendObject(dst []byte, pairs []*commonpb.KeyValue) []byte {
	dst = append(dst, '{')
	for _, pair := range pairs {
		dst = appendValue(format.AppendKey(dst, pair.GetKey()), pair.GetValue())
	}
	return append(dst, '}')
}

// objectOf returns attributes as a JSON object, or nil if there are none.
func objectOf(pairs []*commonpb.KeyValue) []byte {
	if len(pairs) == 0 {
		return nil
	}
	return appendObject(nil, pairs)
}

func labelsOf(pairs []*commonpb.KeyValue) sample.Labels {
	labels := make(sample.Labels, len(pairs)+2)
	for _, pair := range pairs {
		labels[pair.GetKey()] = sample.LabelText(appendValue(nil, pair.GetValue()))
	}
	return labels
}

// valueOf is the reverse of appendValue. A number that OTLP cannot hold becomes its text.
func valueOf(value []byte) *commonpb.AnyValue {
	switch value[0] {
	case '"':
		return textValue(string(format.Unquote(value)))
	case 't', 'f':
		return &commonpb.AnyValue{Value: &commonpb.AnyValue_BoolValue{BoolValue: value[0] == 't'}}
	case 'n':
		return new(commonpb.AnyValue)
	case '[':
		array := new(commonpb.ArrayValue)
		for item := range format.Items(value) {
			array.Values = append(array.Values, valueOf(item))
		}
		return &commonpb.AnyValue{Value: &commonpb.AnyValue_ArrayValue{ArrayValue: array}}
	case '{':
		return &commonpb.AnyValue{Value: &commonpb.AnyValue_KvlistValue{KvlistValue: &commonpb.KeyValueList{Values: attributesOf(membersOf(value))}}}
	}
	if n, err := strconv.ParseInt(string(value), 10, 64); err == nil {
		return &commonpb.AnyValue{Value: &commonpb.AnyValue_IntValue{IntValue: n}}
	}
	if f, err := strconv.ParseFloat(string(value), 64); err == nil && bytes.ContainsAny(value, ".eE") {
		return &commonpb.AnyValue{Value: &commonpb.AnyValue_DoubleValue{DoubleValue: f}}
	}
	return textValue(string(value))
}

func textValue(text string) *commonpb.AnyValue {
	return &commonpb.AnyValue{Value: &commonpb.AnyValue_StringValue{StringValue: text}}
}

// membersOf returns the members of a checked object, which may be nil.
func membersOf(object []byte) sample.Fields {
	members := sample.Fields{}
	for key, value := range format.Fields(object) {
		members[string(format.Unquote(key))] = value
	}
	return members
}

func attributesOf(fields sample.Fields) (pairs []*commonpb.KeyValue) {
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		pairs = append(pairs, &commonpb.KeyValue{Key: name, Value: valueOf(fields[name])})
	}
	return pairs
}

// origin says where a log record or a point is from. Those with the same one are sent together.
type origin struct {
	// attributes is the JSON of the resource that the record came with, if any. service and instance fill its gaps.
	attributes, service, instance string
	bot, scope                    string
}

func (o origin) resource() *resourcepb.Resource {
	attributes := membersOf([]byte(o.attributes))
	for name, text := range map[string]string{serviceName: o.service, serviceInstance: o.instance, botAttribute: o.bot} {
		// Only the relay says which bot it was.
		if text != "" && (attributes[name] == nil || name == botAttribute) {
			attributes[name] = format.AppendText(nil, []byte(text))
		}
	}
	return &resourcepb.Resource{Attributes: attributesOf(attributes)}
}

// timeOf returns the zero time for one that was not given, or cannot be.
func timeOf(nanos uint64) time.Time {
	if nanos == 0 || nanos > math.MaxInt64 {
		return time.Time{}
	}
	return time.Unix(0, int64(nanos))
}

func nanosOf(t time.Time) uint64 {
	if t.Before(time.Unix(0, 0)) || t.After(time.Unix(0, math.MaxInt64)) {
		return 0
	}
	return uint64(t.UnixNano())
}
