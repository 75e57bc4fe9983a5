package mongodb

import (
	"bytes"
	"errors"
	"strconv"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/edgectl/edgectl/data/connector"
	"github.com/edgectl/edgectl/data/format"
	"github.com/edgectl/edgectl/fleet"
)

// document converts a message field by field. The driver's own JSON would read a user's {"$date": …} as an instruction.
func document(m *connector.Message) (bson.Raw, error) {
	start, out := bsoncore.AppendDocumentStart(make([]byte, 0, len(m.Body)+len(m.Row)+32))
	out = bsoncore.AppendStringElement(out, "_id", m.Row)
	for key, value := range format.Fields(m.Body) {
		name := connector.StoredName(string(format.Unquote(key)))
		var at time.Time
		var err error
		if name == fleet.FieldTime && at.UnmarshalJSON(value) == nil {
			out = bsoncore.AppendTimeElement(out, name, at)
		} else if out, err = appendElement(out, name, value); err != nil {
			return nil, err
		}
	}
	return bsoncore.AppendDocumentEnd(out, start)
}

func appendElement(out []byte, name string, value []byte) (_ []byte, err error) {
	if strings.ContainsRune(name, 0) {
		return nil, errors.New("MongoDB has no field with a NUL in its name")
	}
	var start int32
	switch value[0] {
	case '{':
		start, out = bsoncore.AppendDocumentElementStart(out, name)
		for key, member := range format.Fields(value) {
			if out, err = appendElement(out, string(format.Unquote(key)), member); err != nil {
				return nil, err
			}
		}
		return bsoncore.AppendDocumentEnd(out, start)
	case '[':
		start, out = bsoncore.AppendArrayElementStart(out, name)
		i := 0
		for item := range format.Items(value) {
			if out, err = appendElement(out, strconv.Itoa(i), item); err != nil {
				return nil, err
			}
			i++
		}
		return bsoncore.AppendArrayEnd(out, start)
	case '"':
		return bsoncore.AppendStringElement(out, name, string(format.Unquote(value))), nil
	case 't', 'f':
		return bsoncore.AppendBooleanElement(out, name, value[0] == 't'), nil
	case 'n':
		return bsoncore.AppendNullElement(out, name), nil
	}
	return appendNumber(out, name, value)
}

// appendNumber keeps a number exact, as a decimal if 64 bits cannot hold its digits.
func appendNumber(out []byte, name string, value []byte) ([]byte, error) {
	if bytes.ContainsAny(value, ".eE") {
		if f, err := strconv.ParseFloat(string(value), 64); err == nil && holdsDigits(f, value) {
			return bsoncore.AppendDoubleElement(out, name, f), nil
		}
	} else if n, err := strconv.ParseInt(string(value), 10, 64); err == nil {
		return bsoncore.AppendInt64Element(out, name, n), nil
	}
	decimal, err := bson.ParseDecimal128(string(value))
	if err != nil {
		return nil, errors.New("a number has more digits than MongoDB can hold")
	}
	high, low := decimal.GetBytes()
	return bsoncore.AppendDecimal128Element(out, name, high, low), nil
}

// holdsDigits reports whether f, which is the double nearest to number, prints as the same digits.
func holdsDigits(f float64, number []byte) bool {
	const doubleDigits = 17
	var given, printed, kept [32]byte
	digits := appendSignificant(given[:0], number)
	if len(digits) > doubleDigits {
		return false
	}
	// Programs print a double either with the fewest digits that tell it from others, or with a fixed number.
	for _, precision := range []int{-1, len(digits) - 1} {
		if bytes.Equal(digits, appendSignificant(kept[:0], strconv.AppendFloat(printed[:0], f, 'e', precision, 64))) {
			return true
		}
	}
	return false
}

// appendSignificant adds a number's digits from the first to the last that is not zero.
func appendSignificant(dst, number []byte) []byte {
	for _, c := range number {
		if c == 'e' || c == 'E' {
			break
		}
		if c >= '0' && c <= '9' {
			dst = append(dst, c)
		}
	}
	return bytes.Trim(dst, "0")
}
