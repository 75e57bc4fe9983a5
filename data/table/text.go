package table

import (
	"bytes"
	"encoding/base64"
	"math"
	"strconv"
	"time"

	"github.com/edgectl/edgectl/data/format"
)

const (
	secondsPerDay = 24 * 60 * 60
	localLayout   = "2006-01-02T15:04:05.999999"
)

// The dates and timestamps that stand for no end, as PostgreSQL and DuckDB have them.
const (
	EndlessDate      = math.MaxInt32
	EndlessTimestamp = math.MaxInt64
)

// AppendText appends a value that is not null as plain text. Bytes are in base64, and times as in RFC 3339.
func (t Type) AppendText(dst []byte, v Value) []byte {
	if size := max(v.Number, -v.Number); t == Date && size == EndlessDate || (t == Timestamp || t == LocalTimestamp) && size == EndlessTimestamp {
		if v.Number < 0 {
			dst = append(dst, '-')
		}
		return append(dst, "infinity"...)
	}
	switch t {
	case Boolean:
		return strconv.AppendBool(dst, v.Number != 0)
	case Int:
		return strconv.AppendInt(dst, v.Number, 10)
	case Float:
		style := byte('f')
		if size := math.Abs(v.Float()); size > MaxExact || size != 0 && size < 1e-6 {
			style = 'e'
		}
		return strconv.AppendFloat(dst, v.Float(), style, -1, 64)
	case Date:
		return time.Unix(v.Number*secondsPerDay, 0).UTC().AppendFormat(dst, time.DateOnly)
	case Timestamp:
		return time.UnixMicro(v.Number).UTC().AppendFormat(dst, time.RFC3339Nano)
	case LocalTimestamp:
		return time.UnixMicro(v.Number).UTC().AppendFormat(dst, localLayout)
	case Bytes:
		return base64.StdEncoding.AppendEncode(dst, v.Bytes)
	}
	return append(dst, v.Bytes...)
}

// AppendJSON appends a value as JSON. What is no number there, like NaN, is a string.
func (t Type) AppendJSON(dst []byte, v Value) []byte {
	switch {
	case !v.Valid:
		return append(dst, "null"...)
	case t == String, t == Decimal && !format.IsNumber(v.Bytes):
		return format.AppendText(dst, v.Bytes)
	case t == Boolean, t == Int, t == JSON, t == Decimal, t == Float && !math.IsNaN(v.Float()) && !math.IsInf(v.Float(), 0):
		return t.AppendText(dst, v)
	}
	return append(t.AppendText(append(dst, '"'), v), '"')
}

// FromFloat32 returns the double that is spelled as a float is: 0.1, and not 0.10000000149.
func FromFloat32(f float32) float64 {
	var room [32]byte
	wide, _ := strconv.ParseFloat(string(strconv.AppendFloat(room[:0], float64(f), 'e', -1, 32)), 64) // it was just printed
	return wide
}

// MaxExact is the size up to which a Float holds every integer.
const MaxExact = 1 << 53

// Classify returns the type that holds a checked JSON value with no loss, and its Number if it has one.
// A number that neither an Int nor a Float can hold stays JSON. The value must not be null.
func Classify(value []byte) (Type, int64) {
	switch value[0] {
	case '"':
		return String, 0
	case 't':
		return Boolean, 1
	case 'f':
		return Boolean, 0
	case '{', '[':
		return JSON, 0
	}
	digits := value
	if value[0] == '-' {
		digits = value[1:]
	}
	var n int64
	for _, c := range digits {
		if c-'0' > 9 {
			return classifyFraction(value)
		}
		n = n*10 + int64(c-'0')
	}
	if len(digits) > 18 {
		var err error
		if n, err = strconv.ParseInt(string(value), 10, 64); err != nil {
			return JSON, 0
		}
	} else if value[0] == '-' {
		n = -n
	}
	return Int, n
}

func classifyFraction(value []byte) (Type, int64) {
	f, err := strconv.ParseFloat(string(value), 64)
	// Any 15 digits survive in a double of ordinary size. More must be what a program would print for it.
	if exact := len(value) <= 16 && math.Abs(f) > 1e-300; err != nil || !exact && !printsAs(f, value) {
		return JSON, 0
	}
	return Float, int64(math.Float64bits(f))
}

func printsAs(f float64, value []byte) bool {
	var a, b, c [32]byte
	written := significant(a[:0], value)
	same := func(digits int) bool {
		return bytes.Equal(written, significant(b[:0], strconv.AppendFloat(c[:0], f, 'e', digits-1, 64)))
	}
	return same(0) || len(written) <= 17 && same(len(written))
}

// significant appends a number's digits, less the zeros at either end and its exponent.
func significant(dst, number []byte) []byte {
	for _, c := range number {
		if c|0x20 == 'e' {
			break
		} else if c > '0' || c == '0' && len(dst) > 0 {
			dst = append(dst, c)
		}
	}
	return bytes.TrimRight(dst, "0")
}

// AppendUnquoted appends the text of a checked JSON string.
func AppendUnquoted(dst, quoted []byte) []byte {
	start, rest := len(dst), quoted[1:len(quoted)-1]
	for {
		at := bytes.IndexByte(rest, '\\')
		if at < 0 {
			return append(dst, rest...)
		}
		c := rest[at+1]
		if c == 'u' {
			return append(dst[:start], format.Unquote(quoted)...)
		} else if i := bytes.IndexByte([]byte("bfnrt"), c); i >= 0 {
			c = "\b\f\n\r\t"[i]
		}
		dst, rest = append(append(dst, rest[:at]...), c), rest[at+2:]
	}
}
