package expr

import (
	"bytes"
	"math"
	"reflect"
	"strconv"
	"time"
	"unsafe"

	"github.com/edgectl/edgectl/data/format"
)

// Kind is the type of a Value.
type Kind uint8

// The kinds. Entities store these numbers, so a new kind goes just before boxed.
const (
	Nil Kind = iota
	Bool
	Int
	Float
	Text
	// Time and Duration are in microseconds.
	Time
	Duration
	// JSON is a list, an object or an integer past int64.
	JSON
	// boxed is a Go value, such as a decoded list or a time with a zone. No result is boxed.
	boxed
	// decimal is the digits of a number that is worked with exactly. It is a result only as JSON.
	decimal
)

// Value is what an expression gives. The zero Value is nil. Unlike an `any`, it takes no allocation.
// Its bytes are n at data, rather than a slice, since the compiler keeps only a struct of up to four words in registers.
type Value struct {
	kind Kind
	n    int64
	data unsafe.Pointer
}

// OfInt returns an integer.
func OfInt(n int64) Value { return Value{kind: Int, n: n} }

// OfFloat returns a number, or nil for what JSON cannot hold, such as 1/0.
func OfFloat(f float64) Value {
	if f-f != 0 {
		return Value{}
	}
	return Value{kind: Float, n: int64(math.Float64bits(f))}
}

// OfTime returns the time that is so many microseconds after 1970.
func OfTime(micros int64) Value { return Value{kind: Time, n: micros} }

// Restore returns the value that had this Kind, Bits and Bytes. It keeps data. It returns false if there is no such kind.
func Restore(kind Kind, bits int64, data []byte) (Value, bool) {
	if kind == Text || kind == JSON {
		return ofBytes(kind, data), true
	}
	if kind >= boxed {
		return Value{}, false
	}
	return Value{kind: kind, n: bits}, true
}

func ofBool(b bool) Value {
	if b {
		return Value{kind: Bool, n: 1}
	}
	return Value{kind: Bool}
}

func ofBytes(kind Kind, b []byte) Value {
	if len(b) == 0 {
		return Value{kind: kind}
	}
	return Value{kind, int64(len(b)), unsafe.Pointer(&b[0])}
}

// ofText shares the string's bytes, which is safe since nothing writes to a value's.
func ofText(text string) Value {
	return ofBytes(Text, unsafe.Slice(unsafe.StringData(text), len(text)))
}

func box(x any) Value { return Value{kind: boxed, data: unsafe.Pointer(&x)} }

// unbox returns the Go value in v, or nil if it is not boxed.
func (v Value) unbox() any {
	if v.kind != boxed {
		return nil
	}
	return *(*any)(v.data)
}

// Kind returns the value's type.
func (v Value) Kind() Kind { return v.kind }

// Bits returns what stands for a value that has no Bytes. It is 0 for nil and false.
func (v Value) Bits() int64 { return v.n }

// Bytes returns those of Text or JSON, and nil for other kinds. They must not be changed.
func (v Value) Bytes() []byte {
	if v.data == nil {
		return nil
	}
	return unsafe.Slice((*byte)(v.data), v.n)
}

// text shares the value's bytes, which may be a record's, so the string must not outlive the evaluation.
func (v Value) text() string { return unsafe.String((*byte)(v.data), v.n) }

// Kept returns the value with bytes of its own, which are old's if the two are the same.
func (v Value) Kept(old Value) Value {
	if v.data == nil {
		return v
	}
	if v.kind == old.kind && bytes.Equal(v.Bytes(), old.Bytes()) {
		return old
	}
	return ofBytes(v.kind, bytes.Clone(v.Bytes()))
}

func (v Value) isNumber() bool { return v.kind == Int || v.kind == Float }

// isWhole reports whether v is a number that an int64 holds exactly.
func (v Value) isWhole() bool {
	return v.kind == Int || v.kind == Float && v.float() == math.Trunc(v.float()) && math.Abs(v.float()) < 1<<63
}

// IsHuge reports whether v is an integer past int64.
func (v Value) IsHuge() bool { return v.kind == JSON && v.n > 0 && v.Bytes()[0] <= '9' }

func (v Value) float() float64 {
	if v.kind == Float {
		return math.Float64frombits(uint64(v.n))
	}
	return float64(v.n)
}

// recordZone is UTC. It sets apart a record's _time, and times worked out from it, which are spelled in recordLayout.
var recordZone = time.FixedZone("UTC", 0)

const recordLayout = "2006-01-02T15:04:05.000000Z"

// timeText spells a time in RFC 3339.
func timeText(t time.Time) string {
	if t.Location() == recordZone {
		return t.Format(recordLayout)
	}
	return t.Format(time.RFC3339Nano)
}

// time returns the time in v, if it is one.
func (v Value) time() (time.Time, bool) {
	if v.kind == Time {
		return time.UnixMicro(v.n).In(recordZone), true
	}
	t, ok := v.unbox().(time.Time)
	return t, ok
}

// asText returns a time as RFC 3339 text, and any other value as it is.
func (v Value) asText() Value {
	if v.kind == Text {
		return v
	}
	if t, ok := v.time(); ok {
		return ofText(timeText(t))
	}
	return v
}

// plain returns a month, a weekday or a decimal as an ordinary number, and any other value as it is.
func (v Value) plain() Value {
	if v.kind == decimal {
		return OfJSON(v.Bytes())
	}
	switch x := v.unbox().(type) {
	case time.Month:
		return OfInt(int64(x))
	case time.Weekday:
		return OfInt(int64(x))
	}
	return v
}

const aList, anObject = "a list", "an object"

// String names the kind for an error.
func (k Kind) String() string {
	return [...]string{"nil", "true or false", "a number", "a number", "text", "a time", "a duration", "JSON"}[min(k, JSON)]
}

// describe names the value's type for an error.
func (v Value) describe() string {
	switch {
	case v.kind < JSON:
		return v.kind.String()
	case v.kind == decimal:
		return "a number"
	case v.IsHuge():
		return "a huge integer"
	case v.kind == JSON && v.Bytes()[0] == '[':
		return aList
	case v.kind == JSON:
		return anObject
	}
	switch v.unbox().(type) {
	case time.Time:
		return "a time"
	case time.Duration:
		return "a duration"
	case time.Month, time.Weekday:
		return "a number"
	case *time.Location:
		return "a time zone"
	}
	if reflect.ValueOf(v.unbox()).Kind() == reflect.Map {
		return anObject
	}
	return aList
}

// ofNative is the reverse of native.
func ofNative(x any) Value {
	switch x := x.(type) {
	case nil:
		return Value{}
	case bool:
		return ofBool(x)
	case int:
		return OfInt(int64(x))
	case int64:
		return OfInt(x)
	case uint8:
		return OfInt(int64(x))
	case uint64:
		if x > math.MaxInt64 {
			return ofBytes(JSON, strconv.AppendUint(nil, x, 10))
		}
		return OfInt(int64(x))
	case float64:
		return OfFloat(x)
	case string:
		return ofText(x)
	}
	return box(x)
}

// native returns v as expr-lang's functions take it. It returns nil if decoding it is too much work.
func (s *Scope) native(v Value) any {
	switch v.kind {
	case Bool:
		return v.n != 0
	case Int:
		if int64(int(v.n)) == v.n {
			return int(v.n)
		}
		return v.n
	case Float:
		return v.float()
	case Text:
		return v.text()
	case Time:
		return time.UnixMicro(v.n).In(recordZone)
	case Duration:
		return time.Duration(v.n) * time.Microsecond
	case JSON:
		if !s.spend(v.n) {
			return nil
		}
		return format.Value(v.Bytes())
	case decimal:
		return s.native(v.plain())
	}
	return v.unbox()
}

// decoded returns v in the form that is cheapest to use many times.
func (s *Scope) decoded(v Value) Value {
	if v.kind != JSON {
		return v
	}
	return ofNative(s.native(v))
}

// items returns those of a list. It returns false if v is none.
func (s *Scope) items(v Value) ([]any, bool) {
	x := s.native(v)
	if items, ok := x.([]any); ok {
		return items, true
	}
	list := reflect.ValueOf(x)
	if list.Kind() != reflect.Slice && list.Kind() != reflect.Array || !s.spendEach(int64(list.Len()), itemSteps) {
		return nil, false
	}
	items := make([]any, list.Len())
	for i := range items {
		items[i] = list.Index(i).Interface()
	}
	return items, true
}
