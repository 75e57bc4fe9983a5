package sqlite

import (
	"errors"
	"fmt"
	"strings"

	"modernc.org/sqlite"
	codes "modernc.org/sqlite/lib"

	"github.com/edgectl/edgectl/data/connector/sql"
	"github.com/edgectl/edgectl/data/table"
)

// DatasetDialect returns the dialect for a job's datasets.
func DatasetDialect() *sql.DatasetDialect {
	return &sql.DatasetDialect{
		SinkDialect: SinkDialect(), KeyText: "TEXT",
		// A column of any numeric type would round a decimal.
		Declared: map[table.Type]string{
			table.Boolean: "INTEGER", table.Int: "INTEGER", table.Float: "REAL", table.Date: "TEXT", table.Timestamp: "TEXT",
			table.LocalTimestamp: "TEXT", table.String: "TEXT", table.JSON: "TEXT", table.Bytes: "BLOB", table.Decimal: "TEXT",
		},
		Fault: func(err error) (string, bool) {
			e, ok := errors.AsType[*sqlite.Error](err)
			if !ok {
				return "", false
			}
			// Only a trigger's message, and what functions put in single quotes, can be a value.
			return fmt.Sprint("error ", e.Code()), e.Code() != codes.SQLITE_CONSTRAINT_TRIGGER && !strings.Contains(e.Error(), "'")
		},
	}
}
