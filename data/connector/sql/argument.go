package sql

import (
	"math"
	"math/big"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/edgectl/edgectl/data/format"
	rows "github.com/edgectl/edgectl/data/table"
	"github.com/edgectl/edgectl/fleet"
)

// other is what a column holds if no rows.Type says it. The database is left to convert its values.
const other rows.Type = math.MaxUint8

// textType matches the names that databases give to columns of text.
var textType = regexp.MustCompile(`^[^_]*(CHAR|TEXT|CLOB|ENUM|SET)`)

// holds returns what a column of a declared type holds.
func (d *Dialect) holds(declared string) rows.Type {
	declared = strings.ToUpper(declared)
	t, known := d.Types[declared]
	switch {
	case known:
		return t
	case textType.MatchString(declared):
		return rows.String
	case d.Types == nil && (strings.Contains(declared, "BLOB") || strings.Contains(declared, "BINARY") || declared == "BYTEA"):
		return rows.Bytes
	}
	return other
}

// column is one that a sink or a job writes.
type column struct {
	*Dialect
	name, declared string
	holds          rows.Type
	// computed is set if the database takes no value for it, and identity if it takes one only when told to.
	computed, identity bool
}

// refuse returns the fault of a value, which it does not quote.
func (c *column) refuse(why string) *fleet.Problem {
	return fleet.Invalid("the column %q %s", fleet.Clip(c.name, 80), why)
}

// argument returns what to give the driver for the column to hold a value. Every value that
// a sink or a job writes passes through here, so each database gets the same from both.
func (c *column) argument(t rows.Type, v rows.Value) (any, error) {
	switch {
	case !v.Valid && c.holds == rows.Bytes:
		return []byte(nil), nil // SQL Server takes no null of another type for bytes
	case !v.Valid:
		return nil, nil
	case t == rows.Bytes && c.holds != rows.JSON:
		return append([]byte{}, v.Bytes...), nil
	}
	argument, err := c.convert(t, v)
	if err != nil || c.Argument == nil {
		return argument, err
	}
	return c.Argument(c.declared, argument), nil
}

func (c *column) convert(t rows.Type, v rows.Value) (any, error) {
	if t == rows.Boolean && (c.holds == rows.Int || c.holds == rows.Float || c.holds == rows.Decimal) {
		t = rows.Int
	}
	if t == rows.Int && c.holds == rows.Int {
		return v.Number, nil
	}
	if c.holds == rows.JSON && t != rows.String {
		return string(t.AppendJSON(nil, v)), nil
	}
	var room [40]byte
	text := string(t.AppendText(room[:0], v))
	switch c.holds {
	case rows.Bytes:
		if c.Types != nil {
			return []byte(text), nil
		}
	case rows.Int:
		return c.integer(text)
	case rows.Float:
		f, err := strconv.ParseFloat(text, 64)
		if err == nil && !math.IsNaN(f) && !math.IsInf(f, 0) && !c.TextArguments {
			return f, nil
		}
		return text, nil
	case rows.Date, rows.Timestamp, rows.LocalTimestamp:
		return c.moment(text), nil
	case rows.String, rows.JSON, rows.Decimal:
		return text, nil
	}
	return c.loosely(t, v, text), nil
}

// loosely returns the argument for a column whose type does not say how to take a value.
func (c *column) loosely(t rows.Type, v rows.Value, text string) any {
	switch {
	case c.TextArguments:
		return text
	case t == rows.Boolean:
		return v.Number != 0
	case t == rows.Int:
		return v.Number
	case t == rows.Float && !math.IsNaN(v.Float()): // SQLite would store a NULL
		return v.Float()
	case t == rows.Decimal && format.IsNumber(v.Bytes):
		return number(v.Bytes)
	}
	return text
}

// number returns a JSON number as an argument, which is text where a float would change it.
func number(digits []byte) any {
	switch t, n := rows.Classify(digits); t {
	case rows.Int:
		return n
	case rows.Float:
		return numberValue(n).Float()
	}
	return string(digits)
}

// integer refuses a fraction, which MySQL would round and SQL Server cut off. It takes 7.0 and 7e2, which PostgreSQL would not.
func (c *column) integer(text string) (any, error) {
	if n, err := strconv.ParseInt(text, 10, 64); err == nil {
		return n, nil
	}
	if !format.IsNumber([]byte(text)) {
		return text, nil
	}
	// The float shows a number whose exponent is too far out to be worth its exact value.
	rough, _ := strconv.ParseFloat(text, 64)
	digits, _, _ := strings.Cut(strings.ToLower(text), "e")
	if strings.Trim(digits, "-0.") == "" {
		return int64(0), nil
	}
	if size := math.Abs(rough); size >= 1 && size < 1e20 {
		exact, ok := new(big.Rat).SetString(text)
		switch {
		case !ok || !exact.IsInt():
		case exact.Num().IsInt64():
			return exact.Num().Int64(), nil
		case exact.Num().IsUint64() && c.declared == "BIT":
			return exact.Num().Uint64(), nil
		}
	}
	return nil, c.refuse("holds integers, and a value for it has a fraction or is too large").WithHint("round it in select, or change the column's type")
}

// timeLayouts are the forms of RFC 3339 and of the databases' own clients. Each also takes a fraction of a second.
var timeLayouts = []string{time.RFC3339, "2006-01-02T15:04:05", time.DateOnly, "2006-01-02T15:04:05Z07", "2006-01-02T15:04:05Z0700", "2006-01-02T15:04Z07:00", "2006-01-02T15:04"}

// moment reads a time, which the databases would each put in a zone of their own. One with no zone is in UTC,
// as is a column with none. Text in another form, such as infinity, is for the database to read.
func (c *column) moment(text string) any {
	spelled := strings.ReplaceAll(strings.Replace(text, " ", "T", 1), " ", "")
	for _, layout := range timeLayouts {
		at, err := time.Parse(layout, spelled)
		if err != nil {
			continue
		}
		switch c.holds {
		case rows.Date:
			return at.UTC().Truncate(24 * time.Hour)
		case rows.LocalTimestamp:
			return at.UTC()
		}
		return at
	}
	return text
}
