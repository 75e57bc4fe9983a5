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
	return &sql.SinkDialect{Dialect: Dialect(), Upsert: mergeRow, Refuses: func(err error) bool {
		e, ok := errors.AsType[mssql.Error](err)
		return ok && (slices.Contains(valueFaults, e.Number) || e.Number >= firstUserFault)
	}}
}

func mergeRow(r sql.SinkRow) string {
	columns := strings.Join(r.Columns, ", ")
	return fmt.Sprintf("MERGE INTO %s WITH (HOLDLOCK) AS t USING (VALUES (%s)) AS s (%s) ON %s WHEN MATCHED THEN UPDATE SET %s WHEN NOT MATCHED THEN INSERT (%s) VALUES (%s);",
		r.Table, strings.Join(r.Values, ", "), columns, r.Each(r.Key, "t.%[1]s = s.%[1]s", " AND "), r.Each(r.Columns, "%[1]s = s.%[1]s", ", "), columns, r.Each(r.Columns, "s.%s", ", "))
}
