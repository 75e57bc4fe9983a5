package sqlserver

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	mssql "github.com/microsoft/go-mssqldb"

	"github.com/edgectl/edgectl/data/connector/sql"
)

// valueFaults are the server's numbers for a failed conversion, an overflow, a NULL, a constraint, a text,
// a row or a key too long, and a trigger that rolls back. A trigger's own errors begin at firstUserFault.
var valueFaults = []int32{206, 220, 232, 235, 241, 242, 244, 245, 248, 257, 295, 511, 515, 547, 1946, 2601, 2627, 2628, 3609, 8114, 8115, 8152, 8169}

const firstUserFault = 50000

// SinkDialect returns the dialect for a sink.
func SinkDialect() *sql.SinkDialect {
	return &sql.SinkDialect{Dialect: Dialect(), Statement: statement, Generated: generated, Refuses: func(err error) bool {
		e, ok := errors.AsType[mssql.Error](err)
		return ok && (slices.Contains(valueFaults, e.Number) || e.Number >= firstUserFault)
	}}
}

// statement allows a value for an identity. The driver runs it by sp_executesql, at whose end the setting is undone.
func statement(in sql.Insert) string {
	text := in.Plain("")
	if len(in.Key) > 0 {
		text = merge(in)
	}
	if in.Identity {
		return "SET IDENTITY_INSERT " + in.Table + " ON; " + text
	}
	return text
}

func merge(in sql.Insert) string {
	columns := strings.Join(in.Columns, ", ")
	var matched string
	if len(in.Updated) > 0 {
		matched = "WHEN MATCHED THEN UPDATE SET " + sql.Each(in.Updated, "%[1]s = s.%[1]s", ", ")
	}
	return fmt.Sprintf("MERGE INTO %s WITH (HOLDLOCK) AS t USING (VALUES %s) AS s (%s) ON %s %s WHEN NOT MATCHED THEN INSERT (%s) VALUES (%s);",
		in.Table, in.Values, columns, sql.Each(in.Key, "t.%[1]s = s.%[1]s", " AND "), matched, columns, sql.Each(in.Columns, "s.%s", ", "))
}

// generated also finds a rowversion, whose type is 189, and the period of a temporal table.
func generated(_, quoted string) (string, []any) {
	return `SELECT name, is_identity FROM sys.columns WHERE object_id = OBJECT_ID(@p1)
		AND (is_identity = 1 OR is_computed = 1 OR system_type_id = 189 OR COLUMNPROPERTY(object_id, name, 'GeneratedAlwaysType') > 0)`, []any{quoted}
}
