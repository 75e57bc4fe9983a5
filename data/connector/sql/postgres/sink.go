package postgres

import (
	"errors"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/edgectl/edgectl/data/connector/sql"
)

// SinkDialect returns the dialect for a sink.
func SinkDialect() *sql.SinkDialect {
	return &sql.SinkDialect{Dialect: Dialect(), Statement: statement, Generated: generated, Refuses: refuses}
}

func statement(in sql.Insert) string {
	if in.Identity {
		return in.Plain("OVERRIDING SYSTEM VALUE ") + in.OnConflict()
	}
	return in.Plain("") + in.OnConflict()
}

// generated reads the catalog's row as JSON, since servers before version 12 lack one of its columns.
func generated(_, quoted string) (string, []any) {
	return `SELECT attname::text, (to_jsonb(a) ->> 'attidentity' = 'a')::int FROM pg_catalog.pg_attribute a
		WHERE attrelid = $1::text::regclass AND attnum > 0 AND (to_jsonb(a) ->> 'attidentity' = 'a' OR to_jsonb(a) ->> 'attgenerated' <> '')`, []any{quoted}
}

// refuses takes in bad data, a constraint, a value too large for its index, and a trigger's RAISE.
func refuses(err error) bool {
	e, ok := errors.AsType[*pgconn.PgError](err)
	return ok && (strings.HasPrefix(e.Code, "22") || strings.HasPrefix(e.Code, "23") || e.Code == "54000" && strings.Contains(e.Message, "index row") || e.Code == "P0001")
}
