package sqlite

import (
	"errors"
	"slices"
	"strings"

	"modernc.org/sqlite"
	codes "modernc.org/sqlite/lib"

	"github.com/edgectl/edgectl/data/connector/sql"
)

// SinkDialect returns the dialect for a sink.
func SinkDialect() *sql.SinkDialect {
	return &sql.SinkDialect{Dialect: Dialect(), Statement: statement, Generated: generated, Refuses: func(err error) bool {
		e, ok := errors.AsType[*sqlite.Error](err)
		return ok && slices.Contains([]int{codes.SQLITE_CONSTRAINT, codes.SQLITE_MISMATCH, codes.SQLITE_TOOBIG}, e.Code()&0xff)
	}}
}

func statement(in sql.Insert) string { return in.Plain("") + in.OnConflict() }

func generated(table, _ string) (string, []any) {
	name := table[strings.LastIndex(table, ".")+1:]
	return "SELECT name, 0 FROM pragma_table_xinfo(?) WHERE hidden IN (2, 3)", []any{name}
}
