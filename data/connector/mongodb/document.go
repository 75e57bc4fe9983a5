package mongodb

import (
	"errors"
	"strconv"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/edgectl/edgectl/data/connector"
	"github.com/edgectl/edgectl/data/format"
	"github.com/edgectl/edgectl/data/table"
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
	switch kind, number := table.Classify(value); kind {
	case table.Int:
		return bsoncore.AppendInt64Element(out, name, number), nil
	case table.Float:
		return bsoncore.AppendDoubleElement(out, name, table.Value{Number: number}.Float()), nil
	}
	decimal, err := bson.ParseDecimal128(string(value))
	if err != nil {
		return nil, errors.New("a number has more digits than MongoDB can hold")
	}
	high, low := decimal.GetBytes()
	return bsoncore.AppendDecimal128Element(out, name, high, low), nil
}
