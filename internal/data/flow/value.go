package flow

import (
	"bytes"
	"encoding/json"
	"math"
	"strconv"
	"time"
	"unsafe"

	"github.com/edgectl/edgectl/data/format"
)

type valueType uint8

// The types of values. They are on disk, so a new one takes the next number.
const (
	null valueType = iota
	boolean
	integer
	float
	text
	// moment and span are a time and a duration, in microseconds.
	moment
	span
	// other is a list, an object or an integer past int64, as JSON.
	other
)

func (t valueType) String() string {
	return [...]string{"nothing", "true or false", "a number", "a number", "text", "a time", "a duration", "a list, an object or a huge integer"}[t]
}

// value is what an expression gives. Unlike an `any`, it takes no allocation. Its bytes may be part of a record.
// They are n bytes at data, rather than a slice, since the compiler keeps only a struct of up to four words in registers.
type value struct {
	is   valueType
	n    int64
	data *byte
}

func ofBytes(is valueType, b []byte) value {
	if len(b) == 0 {
		return value{is: is}
	}
	return value{is, int64(len(b)), &b[0]}
}

func (v value) bytes() []byte {
	if v.data == nil {
		return nil
	}
	return unsafe.Slice(v.data, v.n)
}

func ofBool(b bool) value {
	if b {
		return value{is: boolean, n: 1}
	}
	return value{is: boolean}
}

// ofFloat makes nothing of what JSON cannot hold, such as 1/0.
func ofFloat(f float64) value {
	if f-f != 0 {
		return value{}
	}
	return value{is: float, n: int64(math.Float64bits(f))}
}

func (v value) isNumber() bool { return v.is == integer || v.is == float }

func (v value) float() float64 {
	if v.is == float {
		return math.Float64frombits(uint64(v.n))
	}
	return float64(v.n)
}

// ofJSON reads a value of a checked record.
func ofJSON(raw []byte) value {
	if len(raw) == 0 {
		return value{}
	}
	switch raw[0] {
	case 'n':
		return value{}
	case 't', 'f':
		return ofBool(raw[0] == 't')
	case '"':
		return ofBytes(text, format.Unquote(raw))
	case '{', '[':
		return ofBytes(other, raw)
	}
	if v, short := ofShortNumber(raw); short {
		return v
	}
	return ofAny(format.Value(raw))
}

// ofShortNumber reads up to 15 digits with no exponent. Those and their power of ten are exact as floats, so one division rounds rightly.
func ofShortNumber(raw []byte) (v value, short bool) {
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
		return value{is: integer, n: sign * n}, true
	}
	return ofFloat(float64(sign*n) / float64(scale)), true
}

func ofAny(x any) value {
	switch x := x.(type) {
	case nil:
		return value{}
	case bool:
		return ofBool(x)
	case int:
		return value{is: integer, n: int64(x)}
	case int64:
		return value{is: integer, n: x}
	case uint64:
		if x > math.MaxInt64 {
			return ofBytes(other, strconv.AppendUint(nil, x, 10))
		}
		return value{is: integer, n: int64(x)}
	case float64:
		return ofFloat(x)
	case string:
		return ofBytes(text, []byte(x))
	case time.Time:
		return value{is: moment, n: x.UnixMicro()}
	case time.Duration:
		return value{is: span, n: x.Microseconds()}
	}
	raw, _ := json.Marshal(x) // what JSON cannot hold is nothing
	return ofJSON(raw)
}

func (v value) any() any {
	switch v.is {
	case boolean:
		return v.n != 0
	case integer:
		if int64(int(v.n)) == v.n {
			return int(v.n)
		}
		return v.n
	case float:
		return v.float()
	case text:
		return string(v.bytes())
	case moment:
		return time.UnixMicro(v.n).UTC()
	case span:
		return time.Duration(v.n) * time.Microsecond
	case other:
		return format.Value(v.bytes())
	}
	return nil
}

// kept returns the value with bytes of its own, which may be those that old had.
func (v value) kept(old value) value {
	if v.data == nil {
		return v
	} else if v.is == old.is && bytes.Equal(v.bytes(), old.bytes()) {
		return old
	}
	return ofBytes(v.is, bytes.Clone(v.bytes()))
}

func (v value) appendJSON(dst []byte) []byte {
	switch v.is {
	case boolean:
		return strconv.AppendBool(dst, v.n != 0)
	case integer:
		return strconv.AppendInt(dst, v.n, 10)
	case float:
		spelling := byte('f')
		if size := math.Abs(v.float()); size >= 1e21 || size < 1e-6 && size > 0 {
			spelling = 'e'
		}
		return strconv.AppendFloat(dst, v.float(), spelling, -1, 64)
	case text:
		return format.AppendText(dst, v.bytes())
	case moment:
		return append(time.UnixMicro(v.n).UTC().AppendFormat(append(dst, '"'), time.RFC3339Nano), '"')
	case span:
		return ofFloat(float64(v.n) / 1e6).appendJSON(dst)
	case other:
		return append(dst, v.bytes()...)
	}
	return append(dst, "null"...)
}
