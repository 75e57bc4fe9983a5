package sql

import (
	"database/sql"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/edgectl/edgectl/data/format"
)

// Layouts for times that have no zone, which must not be given one.
const (
	LocalTime = "2006-01-02T15:04:05.999999999"
	TimeOfDay = "15:04:05.999999999"
)

// Decimal returns a decimal's digits as a JSON number, or as a string if they are none, like NaN.
func Decimal(digits []byte) any {
	if format.IsNumber(digits) {
		return json.RawMessage(digits)
	}
	return string(digits)
}

// reader turns rows into JSON objects.
type reader struct {
	*sql.Rows
	dialect      *Dialect
	names, types []string
	keys         [][]byte
	// values are those of the present row, as the driver gave them.
	values, pointers []any
}

func (d *Dialect) reader(rows *sql.Rows, err error) (*reader, error) {
	if err != nil {
		return nil, err
	}
	columns, err := rows.ColumnTypes()
	if err != nil {
		_ = rows.Close()
		return nil, err
	}
	r := &reader{Rows: rows, dialect: d, names: []string{}, values: make([]any, len(columns))}
	for i, column := range columns {
		r.names, r.types = append(r.names, column.Name()), append(r.types, column.DatabaseTypeName())
		r.pointers = append(r.pointers, &r.values[i])
	}
	for _, name := range format.Distinct(slices.Clone(r.names)) {
		r.keys = append(r.keys, append(format.AppendText(nil, []byte(name)), ':'))
	}
	return r, nil
}

func (r *reader) scan() error { return r.Scan(r.pointers...) }

func (r *reader) appendObject(dst []byte) []byte {
	dst = append(dst, '{')
	for i := range r.values {
		dst = r.appendColumn(append(format.Separate(dst), r.keys[i]...), i)
	}
	return append(dst, '}')
}

func (r *reader) appendColumn(dst []byte, i int) []byte {
	value := r.values[i]
	if value != nil && r.dialect.Value != nil {
		value = r.dialect.Value(r.types[i], value)
	}
	switch v := value.(type) {
	case nil:
		return append(dst, "null"...)
	case bool:
		return strconv.AppendBool(dst, v)
	case int64:
		return strconv.AppendInt(dst, v, 10)
	case uint64:
		return strconv.AppendUint(dst, v, 10)
	case float32:
		return appendFloat(dst, float64(v), 32)
	case float64:
		return appendFloat(dst, v, 64)
	case string:
		return format.AppendText(dst, []byte(v))
	case json.RawMessage:
		return append(dst, v...)
	case []byte:
		return append(base64.StdEncoding.AppendEncode(append(dst, '"'), v), '"')
	case time.Time:
		return append(v.AppendFormat(append(dst, '"'), time.RFC3339Nano), '"')
	}
	return format.AppendText(dst, fmt.Append(nil, value))
}

func appendFloat(dst []byte, f float64, bits int) []byte {
	if math.IsNaN(f) || math.IsInf(f, 0) {
		return strconv.AppendQuote(dst, strconv.FormatFloat(f, 'g', -1, bits))
	}
	style := byte('f')
	if size := math.Abs(f); size >= 1e15 || size != 0 && size < 1e-6 {
		style = 'e'
	}
	return strconv.AppendFloat(dst, f, style, -1, bits)
}
