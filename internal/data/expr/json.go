package expr

import (
	"fmt"
	"maps"
	"math"
	"reflect"
	"slices"
	"strconv"
	"time"

	"github.com/edgectl/edgectl/data/format"
	"github.com/edgectl/edgectl/fleet"
)

var errLargeResult = fmt.Errorf("its value is more than %d MiB larger than the record, which is the limit", fleet.MaxRecord>>20)

// OfJSON reads a value of a checked record. No bytes are a missing field.
func OfJSON(raw []byte) Value {
	if len(raw) == 0 {
		return Value{}
	}
	switch raw[0] {
	case 'n':
		return Value{}
	case 't', 'f':
		return ofBool(raw[0] == 't')
	case '"':
		return ofBytes(Text, format.Unquote(raw))
	case '{', '[':
		return ofBytes(JSON, raw)
	}
	if v, short := ofShortNumber(raw); short {
		return v
	}
	return ofNative(format.Value(raw))
}

// ofShortNumber reads up to 15 digits with no exponent. Those and their power of ten are exact as floats, so one division rounds rightly.
func ofShortNumber(raw []byte) (v Value, short bool) {
	var n, scale int64
	sign := int64(1)
	if raw[0] == '-' {
		sign, raw = -1, raw[1:]
	}
	if len(raw) > 15 {
		return v, false
	}
	for _, c := range raw {
		switch {
		case c-'0' < 10:
			n, scale = n*10+int64(c-'0'), scale*10
		case c == '.':
			scale = 1
		default:
			return v, false
		}
	}
	if scale == 0 {
		return OfInt(sign * n), true
	}
	return OfFloat(float64(sign*n) / float64(scale)), true
}

// AppendJSON adds the value. A time is RFC 3339 text, and a duration a number of seconds.
func (v Value) AppendJSON(dst []byte) []byte {
	switch v.kind {
	case Bool:
		return strconv.AppendBool(dst, v.n != 0)
	case Int:
		return strconv.AppendInt(dst, v.n, 10)
	case Float:
		spelling := byte('f')
		if size := math.Abs(v.float()); size >= 1e21 || size < 1e-6 && size > 0 {
			spelling = 'e'
		}
		return strconv.AppendFloat(dst, v.float(), spelling, -1, 64)
	case Text:
		return format.AppendText(dst, v.Bytes())
	case Time:
		dst = time.UnixMicro(v.n).UTC().AppendFormat(append(dst, '"'), time.RFC3339Nano)
		return append(dst, '"')
	case Duration:
		return OfFloat(float64(v.n) / 1e6).AppendJSON(dst)
	case JSON:
		return append(dst, v.Bytes()...)
	}
	return append(dst, "null"...)
}

// result turns what an expression gave into a value that can be stored.
func (s *Scope) result(v Value) Value {
	if v.kind == decimal {
		return v.plain()
	}
	switch x := v.unbox().(type) {
	case nil:
		if len(v.Bytes()) > s.resultRoom() {
			return s.Fail(errLargeResult)
		}
		return v
	case time.Time:
		return OfTime(x.UnixMicro())
	case time.Duration:
		return Value{kind: Duration, n: x.Microseconds()}
	}
	return OfJSON(s.appendResult(nil, v))
}

// resultRoom bounds a result, since callers hold those of many records at once.
func (s *Scope) resultRoom() int { return len(s.Data) + fleet.MaxRecord }

// appendResult adds what an expression gave as JSON. After a failure it adds nothing.
func (s *Scope) appendResult(dst []byte, v Value) []byte {
	if v.kind == boxed && !s.spendOn(v.unbox(), 0) {
		return dst
	}
	longer := s.appendValue(dst, v, len(dst)+s.resultRoom())
	if s.Err != nil {
		return dst
	}
	return longer
}

// appendValue fails once dst is longer than room.
func (s *Scope) appendValue(dst []byte, v Value, room int) []byte {
	if s.Err != nil || len(dst)+len(v.Bytes()) > room {
		s.Fail(errLargeResult)
		return dst
	}
	if v.kind == decimal {
		return append(dst, v.Bytes()...)
	}
	v = v.plain().asText()
	switch x := v.unbox().(type) {
	case nil:
		return v.AppendJSON(dst)
	case time.Duration:
		return OfFloat(x.Seconds()).AppendJSON(dst)
	case *time.Location:
		return format.AppendText(dst, []byte(x.String()))
	}
	if object := reflect.ValueOf(v.unbox()); object.Kind() == reflect.Map {
		return s.appendObject(dst, object, room)
	}
	items, _ := s.items(v)
	dst = append(dst, '[')
	for _, item := range items {
		dst = s.appendValue(format.Separate(dst), ofNative(item), room)
	}
	return append(dst, ']')
}

// appendObject writes the fields in the order of their names. groupBy makes keys that are not text.
func (s *Scope) appendObject(dst []byte, object reflect.Value, room int) []byte {
	fields := make(map[string]any, object.Len())
	for key, value := range object.Seq2() {
		fields[fmt.Sprint(key.Interface())] = value.Interface()
	}
	dst = append(dst, '{')
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		dst = s.appendValue(format.Separate(dst), ofText(name), room)
		dst = s.appendValue(append(dst, ':'), ofNative(fields[name]), room)
	}
	return append(dst, '}')
}
