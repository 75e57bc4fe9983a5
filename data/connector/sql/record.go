package sql

import (
	"bytes"
	"encoding/base64"
	"encoding/json"

	"github.com/edgectl/edgectl/data/format"
	rows "github.com/edgectl/edgectl/data/table"
)

// typesField is the field in which a collector names the type of each value that JSON would pass off as
// another, as in {"doc":null,"_types":{"doc":"json"}}. Most records need none.
const typesField = "_types"

// mistakable reports whether a value, once it is in a record, needs the typesField to be written back as it was.
func mistakable(t rows.Type, v rows.Value, column rows.Type) bool {
	switch {
	case !v.Valid:
		return false
	case t == rows.JSON:
		first := firstByte(v.Bytes)
		return first == 'n' || first == '"'
	case t == rows.Bytes:
		return column != rows.Bytes
	}
	return t == rows.String && column == rows.Bytes
}

func firstByte(text []byte) byte {
	text = bytes.TrimLeft(text, " \t\r\n")
	if len(text) == 0 {
		return 0
	}
	return text[0]
}

// namedTypes reads the value of a typesField. One that a collector did not write names none.
func namedTypes(value []byte) (types map[string]rows.Type) {
	if json.Unmarshal(value, &types) != nil {
		return nil
	}
	return types
}

// jsonArgument returns the argument for the value of a record's field. types are those that the record names.
func (c *column) jsonArgument(value []byte, field string, types map[string]rows.Type) (any, error) {
	named, found := types[field]
	if !found {
		named = other
	}
	t, v, err := c.fromJSON(value, named)
	if err != nil {
		return nil, err
	}
	return c.argument(t, v)
}

// fromJSON returns what a record's value stands for in the column.
func (c *column) fromJSON(value []byte, named rows.Type) (rows.Type, rows.Value, error) {
	if named == rows.JSON {
		return named, bytesValue(value), nil
	}
	switch value[0] {
	case 'n':
		return rows.String, rows.Value{}, nil
	case 't':
		return rows.Boolean, numberValue(1), nil
	case 'f':
		return rows.Boolean, numberValue(0), nil
	case '{', '[':
		return rows.JSON, bytesValue(value), nil
	case '"':
		return c.fromJSONText(format.Unquote(value), named)
	}
	return rows.Decimal, bytesValue(value), nil
}

// fromJSONText is fromJSON for the text of a string. In a column of JSON it stays a
// string, unless it holds an object or an array, as MariaDB's and SQLite's JSON does.
func (c *column) fromJSONText(text []byte, named rows.Type) (rows.Type, rows.Value, error) {
	if named == rows.Bytes || c.holds == rows.Bytes && named != rows.String {
		return c.fromBase64(text)
	}
	if c.holds == rows.JSON && !isDocument(text) {
		return rows.JSON, bytesValue(format.AppendText(nil, text)), nil
	}
	return rows.String, bytesValue(text), nil
}

func isDocument(text []byte) bool {
	first := firstByte(text)
	return (first == '{' || first == '[') && json.Valid(text)
}

// csvArgument returns the argument for the text of a cell. CSV has neither bytes nor nulls, so only the column can tell.
func (c *column) csvArgument(v rows.Value) (any, error) {
	if len(v.Bytes) == 0 && c.holds != rows.String && c.declared != "" {
		v.Valid = false
	}
	if !v.Valid || c.holds != rows.Bytes {
		return c.argument(rows.String, v)
	}
	t, v, err := c.fromBase64(v.Bytes)
	if err != nil {
		return nil, err
	}
	return c.argument(t, v)
}

func (c *column) fromBase64(text []byte) (rows.Type, rows.Value, error) {
	data, err := base64.StdEncoding.AppendDecode(nil, text)
	if err != nil {
		return rows.Bytes, rows.Value{}, c.refuse("holds bytes, and a value for it is not base64").WithHint("write it with toBase64() in select")
	}
	return rows.Bytes, bytesValue(data), nil
}
