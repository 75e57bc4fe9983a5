package mysql

import (
	"errors"
	"slices"

	"github.com/go-sql-driver/mysql"

	"github.com/edgectl/edgectl/data/connector/sql"
)

// SinkDialect returns the dialect for a sink.
func SinkDialect() *sql.SinkDialect {
	return &sql.SinkDialect{
		Dialect: Dialect(),
		Upsert: func(r sql.SinkRow) string {
			return r.Insert() + " ON DUPLICATE KEY UPDATE " + r.Each(r.Columns, "%[1]s = VALUES(%[1]s)", ", ")
		},
		Refuses: func(err error) bool {
			// Bad data, a constraint or a trigger's SIGNAL. The numbers are those that have no such class:
			// a value cut short, a column left without one, a value of the wrong type, and a CHECK.
			e, ok := errors.AsType[*mysql.MySQLError](err)
			return ok && (slices.Contains([]string{"22", "23", "45"}, string(e.SQLState[:2])) || slices.Contains([]uint16{1265, 1364, 1366, 3819}, e.Number))
		},
	}
}
