package lake

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/edgectl/edgectl/data/table"
	"github.com/edgectl/edgectl/fleet"
)

// dayColumn is what readers make of the names of the days' folders. A view calls it ownDayColumn if the records have a date of their own.
const dayColumn, ownDayColumn = "date", "_date"

// view is what a query should see in place of the stored columns, or beside them. A file's column never changes its name or its
// kind, so this is what puts a field together again when its type has drifted. DuckDB gets it as SQL, and other readers as JSON.
type view []derived

// derived is a column of a view: the first of its parts that is not null, as its type.
type derived struct {
	Name string `json:"name"`
	// Type is Decimal for integers of up to table.MaxPrecision digits.
	Type  table.Type `json:"type"`
	Parts []part     `json:"parts"`
	field string
}

// part is a stored column.
type part struct {
	table.Column
	// OnlyNumbers leaves out the objects and arrays of a JSON column.
	OnlyNumbers bool `json:"only_numbers,omitempty"`
}

// view is empty unless some field has had several types, or is called as the days' folders are.
func (c *columns) view() view {
	v := view{}
	taken := maps.Clone(c.taken)
	keepAside := func(stored table.Column, name, field string) {
		name = freeName(name, stored.Type, taken)
		taken[strings.ToLower(name)] = true
		v = append(v, derived{name, stored.Type, []part{{Column: stored}}, field})
	}
	hasOwnDate := false
	for i, first := range c.All {
		f := c.fields[first.Field]
		if f == nil || f.first() != i {
			continue
		}
		whole := c.wholeField(f)
		switch {
		case strings.ToLower(f.name) == dayColumn && !hasOwnDate:
			hasOwnDate = true
			whole.Name = f.name
			v = append(v, whole)
			keepAside(table.Column{Name: dayColumn, Type: table.Date}, ownDayColumn, "")
		case whole.Type != first.Type:
			v = append(v, whole)
			keepAside(first.Column, first.Name, f.name)
		case len(whole.Parts) > 1:
			v = append(v, whole)
		}
	}
	return v
}

// wholeField returns the column that has all of a field's numbers if it began as a number, and otherwise all of its values.
func (c *columns) wholeField(f *field) derived {
	first := c.All[f.first()]
	whole := derived{Name: first.Name, Type: first.Type, field: f.name}
	add := func(types ...table.Type) {
		for _, t := range types {
			if i := f.columns[t]; i != 0 {
				whole.Parts = append(whole.Parts, part{Column: c.All[i].Column})
			}
		}
	}
	long := c.All[f.columns[table.JSON]] // or else _bot, which has no digits
	hasLong := long.Digits == wholeDigits || long.Digits == anyDigits
	if first.Type != table.Int && first.Type != table.Float && (first.Type != table.JSON || !hasLong) {
		add(table.String, table.JSON, table.Boolean, table.Int, table.Float)
		if first.Type == table.Boolean && len(whole.Parts) > 1 {
			whole.Type = table.String
		}
		return whole
	}
	add(table.Float, table.Int)
	if hasLong {
		whole.Type = table.Decimal
		whole.Parts = append(whole.Parts, part{Column: long.Column, OnlyNumbers: true})
	}
	if f.columns[table.Float] != 0 || long.Digits == anyDigits {
		whole.Type = table.Float
	}
	return whole
}

// list returns the columns that a query sees, but for the day.
func (v view) list(c *columns) []fleet.LakeColumn {
	var list []fleet.LakeColumn
	for _, stored := range c.All {
		list = append(list, fleet.LakeColumn{Name: stored.Name, Type: stored.Type.String(), Field: stored.Field})
	}
	for _, d := range v {
		listed := fleet.LakeColumn{Name: d.Name, Type: d.Type.String(), Field: d.field}
		if i := slices.IndexFunc(list, func(other fleet.LakeColumn) bool { return other.Name == d.Name }); i >= 0 {
			list[i] = listed
		} else if d.Type != table.Date {
			list = append(list, listed)
		}
	}
	return list
}

var duckDBTypes = map[table.Type]string{
	table.Boolean: "BOOLEAN", table.Int: "BIGINT", table.Decimal: "HUGEINT", table.Float: "DOUBLE",
	table.Date: "DATE", table.String: "VARCHAR", table.JSON: "JSON",
}

// sql returns the DuckDB statement that makes the view of a stream's folder. Columns that come later are in it too.
func (v view) sql(stream, folder string) string {
	pattern := globEscaper.Replace(folder) + "/date=*/*.parquet"
	source := fmt.Sprintf("read_parquet('%s', hive_partitioning = true, union_by_name = true)", pattern)
	if strings.Contains(folder, "=") {
		// DuckDB would make a column of a folder above the lake such as env=prod, and hide the field env.
		source = fmt.Sprintf("(SELECT *, make_timestamp(epoch_us(%s))::DATE AS %s FROM read_parquet('%s', hive_partitioning = false, union_by_name = true))",
			fleet.FieldTime, dayColumn, pattern)
	}
	if len(v) == 0 {
		return fmt.Sprintf(`CREATE OR REPLACE VIEW %s AS SELECT * FROM %s;`, quoteName(stream), source)
	}
	var needed, replaced, added []string
	for _, d := range v {
		hidesOne := strings.ToLower(d.Name) == dayColumn
		for _, p := range d.Parts {
			needed = append(needed, fmt.Sprintf("NULL::%s AS %s", duckDBTypes[p.Type], quoteName(p.Name)))
			hidesOne = hidesOne || p.Name == d.Name
		}
		if hidesOne {
			replaced = append(replaced, d.sql())
		} else {
			added = append(added, ", "+d.sql())
		}
	}
	slices.Sort(needed)
	// A column is listed before its first file is there, and after its last has gone. The part with no rows has each that is named.
	return fmt.Sprintf(`CREATE OR REPLACE VIEW %s AS SELECT * REPLACE (%s)%s FROM (FROM %s UNION ALL BY NAME SELECT %s WHERE false) AS stored;`,
		quoteName(stream), strings.Join(replaced, ", "), strings.Join(added, ""), source, strings.Join(slices.Compact(needed), ", "))
}

func (d derived) sql() string {
	var values []string
	for _, p := range d.Parts {
		value := "stored." + quoteName(p.Name)
		switch {
		case p.Type == d.Type:
		case p.OnlyNumbers:
			value = fmt.Sprintf("TRY_CAST(%s::VARCHAR AS %s)", value, duckDBTypes[d.Type])
		case d.Type == table.JSON:
			value = fmt.Sprintf("to_json(%s)", value)
		case d.Type == table.String && p.Type == table.Float:
			value = fmt.Sprintf(`regexp_replace(%s::VARCHAR, '[.]0$', '')`, value) // 20 stays 20 among fractions
		case d.Type == table.String:
			value += "::VARCHAR"
		}
		values = append(values, value)
	}
	if len(values) == 1 {
		return values[0] + " AS " + quoteName(d.Name)
	}
	return fmt.Sprintf("coalesce(%s) AS %s", strings.Join(values, ", "), quoteName(d.Name))
}

func quoteName(name string) string { return `"` + strings.ReplaceAll(name, `"`, `""`) + `"` }

// globEscaper makes a path stand for itself, in a pattern inside an SQL string.
var globEscaper = strings.NewReplacer("'", "''", "[", "[[]", "*", "[*]", "?", "[?]")
