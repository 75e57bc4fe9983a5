package sql_test

import (
	"encoding/hex"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
	"github.com/edgectl/edgectl/internal/testkit/testservers"
)

func isBytes(declared string) bool {
	return declared == "bytea" || strings.Contains(declared, "blob") || strings.Contains(declared, "binary")
}

// fromLake returns the expression by which DuckDB gives a field's value as the database spells it, in hex.
// lake has the names of the stream's columns.
func (d *database) fromLake(field, declared string, lake []string) string {
	var exact []string
	for _, name := range []string{field + "__json", field + "__int64", field + "__string", field} {
		if slices.Contains(lake, name) {
			exact = append(exact, name+"::VARCHAR")
		}
	}
	value := "coalesce(" + strings.Join(exact, ", ") + ")"
	cast := func(to string) string { return fmt.Sprintf("replace(%s::%s::VARCHAR, '(BC)', 'BC')", field, to) }
	switch {
	case isBytes(declared), d.scheme == "mysql" && declared == "point":
		value = "from_base64(" + field + ")"
	case d.scheme == "sqlite":
	case d.scheme == "postgres" && strings.HasPrefix(declared, "json"):
		value = fmt.Sprintf("if(_types ->> '%s' = 'json', coalesce(to_json(%[1]s)::VARCHAR, 'null'), %[1]s::VARCHAR)", field)
	case declared == "date", declared == "timestamptz":
		value = cast(declared)
	case strings.HasPrefix(declared, "timestamp"), strings.HasPrefix(declared, "datetime"):
		value = cast("TIMESTAMP")
	case declared == "float":
		value = cast("FLOAT::DOUBLE")
	}
	return "coalesce(hex(" + value + "), 'null')"
}

// copyFromLake fills a table with what DuckDB reads of a stream. No code of the sink or of jobs has a part in it.
func (d *database) copyFromLake(t *testing.T, r *relay, stream, table string, columns []kind) {
	_, err := r.FlushLake(t.Context(), stream)
	tf.Check(t, err)
	views, err := r.LakeViews(t.Context(), stream)
	tf.Check(t, err)
	lake := strings.Fields(testservers.DuckDB(t, views[0].SQL+"SELECT column_name FROM (DESCRIBE "+stream+")"))
	var selected, placeholders []string
	for i, k := range columns {
		selected = append(selected, d.fromLake(fmt.Sprint("c", i), k.declared, lake))
		placeholders = append(placeholders, d.pick(fmt.Sprint("$", i+1), "?", "?"))
	}
	for line := range strings.Lines(testservers.DuckDB(t, fmt.Sprintf("%sSELECT id, %s FROM %s", views[0].SQL, strings.Join(selected, ", "), stream))) {
		cells := strings.Split(strings.TrimSpace(line), "|")
		var arguments []any
		for i, cell := range cells[1:] {
			arguments = append(arguments, d.literal(t, columns[i].declared, cell))
		}
		_, err := d.db.Exec(fmt.Sprintf("INSERT INTO %s VALUES (%s, %s)", table, cells[0], strings.Join(placeholders, ", ")), arguments...)
		tf.Check(t, err)
	}
}

// literal returns the argument for a value in hex. It is text, but where the database would take that for something else.
func (d *database) literal(t *testing.T, declared, cell string) (argument any) {
	if cell == "null" {
		return nil
	}
	data, err := hex.DecodeString(cell)
	tf.Check(t, err)
	switch {
	case isBytes(declared):
		argument = data
	case d.scheme == "mysql" && (strings.HasPrefix(declared, "bit") || declared == "year"):
		argument, err = strconv.ParseUint(string(data), 10, 64)
	case d.scheme == "sqlite" && declared == "real":
		argument, err = strconv.ParseFloat(string(data), 64)
	default:
		argument = string(data)
	}
	tf.Check(t, err)
	return argument
}
