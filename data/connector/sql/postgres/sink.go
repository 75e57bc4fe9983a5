package postgres

import (
	"errors"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/edgectl/edgectl/data/connector/sql"
)

// SinkDialect returns the dialect for a sink.
func SinkDialect() *sql.SinkDialect {
	return &sql.SinkDialect{Dialect: Dialect(), Upsert: sql.SinkRow.OnConflict, ParsesTimes: true, Refuses: func(err error) bool {
		// Bad data, a constraint, a value too large for its index, or a trigger's RAISE.
		e, ok := errors.AsType[*pgconn.PgError](err)
		return ok && (strings.HasPrefix(e.Code, "22") || strings.HasPrefix(e.Code, "23") || e.Code == "54000" && strings.Contains(e.Message, "index row") || e.Code == "P0001")
	}}
}
