package sql

import (
	"database/sql"
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/edgectl/edgectl/data/format"
	rows "github.com/edgectl/edgectl/data/table"
)

// Layouts for times that have no zone, which must not be given one.
const (
	LocalTime = "2006-01-02T15:04:05.999999999"
	TimeOfDay = "15:04:05.999999999"
)

// reader gives the values of a query's rows their types, for collectors, jobs and sql.query alike.
type reader struct {
	*sql.Rows
	dialect *Dialect
	// types are the database's names for them, and holds is what those mean.
	names, types []string
	holds        []rows.Type
	keys         [][]byte
	// values are those of the present row, as the driver gave them.
	values, pointers []any
	// text is room for the value that was last asked for.
	text []byte
	// closed, if set, is called once the rows are closed.
	closed func()
}

func (d *Dialect) reader(result *sql.Rows, err error) (*reader, error) {
	if err != nil {
		return nil, err
	}
	columns, err := result.ColumnTypes()
	if err != nil {
		_ = result.Close()
		return nil, err
	}
	r := &reader{Rows: result, dialect: d, names: []string{}, values: make([]any, len(columns))}
	for i, column := range columns {
		r.names = append(r.names, column.Name())
		r.types = append(r.types, column.DatabaseTypeName())
		r.holds = append(r.holds, d.holds(r.types[i]))
		r.pointers = append(r.pointers, &r.values[i])
	}
	for _, name := range format.Distinct(slices.Clone(r.names)) {
		r.keys = append(r.keys, append(format.AppendText(nil, []byte(name)), ':'))
	}
	return r, nil
}

func (r *reader) Close() error {
	err := r.Rows.Close()
	if r.closed != nil {
		r.closed()
	}
	return err
}

func (r *reader) scan() error { return r.Scan(r.pointers...) }

// find returns the index of the column with this name, or else with this name in another case, or -1.
func (r *reader) find(name string) int {
	if i := slices.Index(r.names, name); i >= 0 {
		return i
	}
	return slices.IndexFunc(r.names, func(column string) bool { return strings.EqualFold(column, name) })
}

// value returns a value of the present row, whose bytes last until the next call. A time is
// a String, since it may be finer than a Timestamp or, like MySQL's 0000-00-00, be no time at all.
func (r *reader) value(i int) (rows.Type, rows.Value) {
	given := r.values[i]
	if given != nil && r.dialect.Value != nil {
		given = r.dialect.Value(r.types[i], given)
	}
	t := rows.String
	switch v := given.(type) {
	case nil:
		return t, rows.Value{}
	case bool:
		if v {
			return rows.Boolean, numberValue(1)
		}
		return rows.Boolean, numberValue(0)
	case int64:
		return rows.Int, numberValue(v)
	case float32:
		return rows.Float, numberValue(int64(math.Float64bits(rows.FromFloat32(v))))
	case float64:
		return rows.Float, numberValue(int64(math.Float64bits(v)))
	case []byte:
		return rows.Bytes, bytesValue(v)
	case json.RawMessage:
		return rows.JSON, bytesValue(v)
	case uint64:
		t, r.text = rows.Decimal, strconv.AppendUint(r.text[:0], v, 10)
	case json.Number:
		t, r.text = rows.Decimal, append(r.text[:0], v...)
	case string:
		r.text = append(r.text[:0], v...)
	case time.Time:
		r.text = v.AppendFormat(r.text[:0], time.RFC3339Nano)
	default:
		r.text = fmt.Append(r.text[:0], v)
	}
	return t, bytesValue(r.text)
}

func numberValue(n int64) rows.Value { return rows.Value{Valid: true, Number: n} }
func bytesValue(b []byte) rows.Value { return rows.Value{Valid: true, Bytes: b} }

// appendObject appends the present row as JSON. It also returns the value of its typesField, or nil if it needs none.
func (r *reader) appendObject(dst []byte) (object, types []byte) {
	dst = append(dst, '{')
	for i := range r.values {
		t, v := r.value(i)
		dst = appendField(append(format.Separate(dst), r.keys[i]...), t, v)
		if !mistakable(t, v, r.holds[i]) {
			continue
		}
		if types == nil {
			types = []byte{'{'}
		}
		types = strconv.AppendQuote(append(format.Separate(types), r.keys[i]...), t.String())
	}
	if types != nil {
		types = append(types, '}')
	}
	return append(dst, '}'), types
}

// appendField gives a float an exponent from 1e15 on, where a job's file has none yet. Stored positions know rows by that spelling.
func appendField(dst []byte, t rows.Type, v rows.Value) []byte {
	if size := math.Abs(v.Float()); t == rows.Float && size >= 1e15 && size <= rows.MaxExact {
		return strconv.AppendFloat(dst, v.Float(), 'e', -1, 64)
	}
	return t.AppendJSON(dst, v)
}
