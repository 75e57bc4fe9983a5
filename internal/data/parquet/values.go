package parquet

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"math/big"
	"math/bits"
	"strconv"
	"time"

	pq "github.com/parquet-go/parquet-go"

	"github.com/edgectl/edgectl/data/table"
)

// adder adds a value that is not null. No error quotes it.
type adder func(v *table.Vector, value *pq.Value) error

var (
	errTooFine = errors.New("a timestamp is finer than a microsecond, and would be rounded")
	errDecimal = errors.New("a value does not fit its decimal type, as NaN does not; cast the column to text")
)

func integer(value *pq.Value) int64 {
	if value.Kind() == pq.Int32 {
		return int64(value.Int32())
	}
	return value.Int64()
}

func addBoolean(v *table.Vector, value *pq.Value) error { v.AddBool(value.Boolean()); return nil }
func addInteger(v *table.Vector, value *pq.Value) error { v.AddNumber(integer(value)); return nil }
func addBytes(v *table.Vector, value *pq.Value) error   { v.AddBytes(value.ByteArray()); return nil }

func addUint32(v *table.Vector, value *pq.Value) error {
	v.AddNumber(int64(value.Uint32()))
	return nil
}

func addUint64(v *table.Vector, value *pq.Value) error {
	v.AddAppended(strconv.AppendUint(v.Data, value.Uint64(), 10))
	return nil
}

func addJSON(v *table.Vector, value *pq.Value) error {
	data := bytes.NewBuffer(v.Data)
	if json.Compact(data, value.ByteArray()) != nil {
		return errors.New("a value is not valid JSON")
	}
	v.AddAppended(data.Bytes())
	return nil
}

func addUUID(v *table.Vector, value *pq.Value) error {
	b := value.ByteArray()
	v.AddAppended(fmt.Appendf(v.Data, "%x-%x-%x-%x-%x", b[:4], b[4:6], b[6:8], b[8:10], b[10:]))
	return nil
}

func addTimestamp(unit time.Duration) adder {
	return func(v *table.Vector, value *pq.Value) error {
		switch n := value.Int64(); {
		case unit == time.Microsecond || max(n, -n) == table.EndlessTimestamp:
			v.AddNumber(n)
		case unit == time.Millisecond:
			v.AddNumber(n * 1000)
		case n%1000 != 0:
			return errTooFine
		default:
			v.AddNumber(n / 1000)
		}
		return nil
	}
}

// addInt96 adds a timestamp as Spark writes them: nanoseconds, and then a Julian day.
func addInt96(v *table.Vector, value *pq.Value) error {
	const julian1970 = 2440588
	words := value.Int96()
	nanos := int64(words[1])<<32 | int64(words[0])
	if nanos%1000 != 0 {
		return errTooFine
	}
	v.AddNumber((int64(int32(words[2]))-julian1970)*(24*time.Hour).Microseconds() + nanos/1000)
	return nil
}

func addTimeOfDay(unit time.Duration) adder {
	return func(v *table.Vector, value *pq.Value) error {
		v.AddAppended(time.Time{}.Add(time.Duration(integer(value))*unit).AppendFormat(v.Data, "15:04:05.999999999"))
		return nil
	}
}

// addInterval adds months, days and milliseconds as ISO 8601 writes them.
func addInterval(v *table.Vector, value *pq.Value) error {
	b := value.ByteArray()
	months, days, milliseconds := binary.LittleEndian.Uint32(b), binary.LittleEndian.Uint32(b[4:]), binary.LittleEndian.Uint32(b[8:])
	v.AddAppended(fmt.Appendf(v.Data, "P%dM%dDT%d.%03dS", months, days, milliseconds/1000, milliseconds%1000))
	return nil
}

func addDecimal(scale int) adder {
	return func(v *table.Vector, value *pq.Value) error {
		var room [48]byte
		var digits []byte
		if kind := value.Kind(); kind == pq.Int32 || kind == pq.Int64 {
			digits = strconv.AppendInt(room[:0], integer(value), 10)
		} else {
			raw := value.ByteArray()
			n := new(big.Int).SetBytes(raw)
			if len(raw) > 0 && raw[0] >= 0x80 {
				n.Sub(n, new(big.Int).Lsh(big.NewInt(1), uint(8*len(raw))))
			}
			digits = n.Append(nil, 10)
		}
		data := v.Data
		if digits[0] == '-' {
			data, digits = append(data, '-'), digits[1:]
		}
		whole := len(digits) - scale
		data = append(data, digits[:max(whole, 0)]...)
		if whole <= 0 {
			data = append(data, '0')
		}
		if scale > 0 {
			for data = append(data, '.'); whole < 0; whole++ {
				data = append(data, '0')
			}
			data = append(data, digits[whole:]...)
		}
		v.AddAppended(data)
		return nil
	}
}

// unscaled returns a decimal's digits as the integer of 128 bits that its column stores.
func unscaled(text []byte, c table.Column) (high, low uint64, err error) {
	digits, negative := bytes.CutPrefix(text, []byte("-"))
	whole, fraction, _ := bytes.Cut(digits, []byte("."))
	whole = bytes.TrimLeft(whole, "0")
	if len(fraction) > c.Scale {
		fraction = bytes.TrimRight(fraction, "0")
	}
	if len(digits) == 0 || len(whole) > c.Precision-c.Scale || len(fraction) > c.Scale {
		return 0, 0, errDecimal
	}
	for i := range len(whole) + c.Scale {
		var digit byte
		if i < len(whole) {
			digit = whole[i] - '0'
		} else if i-len(whole) < len(fraction) {
			digit = fraction[i-len(whole)] - '0'
		}
		if digit > 9 {
			return 0, 0, errDecimal
		}
		over, times := bits.Mul64(low, 10)
		var carry uint64
		low, carry = bits.Add64(times, uint64(digit), 0)
		high = high*10 + over + carry
	}
	if negative {
		var borrow uint64
		low, borrow = bits.Sub64(0, low, 0)
		high = -high - borrow
	}
	return high, low, nil
}

func appendWide(dst []byte, high, low uint64) []byte {
	return binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(dst, high), low)
}

// decimalAsFloat makes the adder of a decimal add a double.
func decimalAsFloat(add adder) adder {
	var digits table.Vector
	return func(v *table.Vector, value *pq.Value) error {
		digits = table.Vector{Valid: digits.Valid[:0], Sizes: digits.Sizes[:0], Data: digits.Data[:0]}
		if err := add(&digits, value); err != nil {
			return err
		}
		return v.AddDecimalAsFloat(digits.Data)
	}
}
