package sqlite

import (
	"errors"
	"slices"

	"modernc.org/sqlite"
	codes "modernc.org/sqlite/lib"

	"github.com/edgectl/edgectl/data/connector/sql"
)

// SinkDialect returns the dialect for a sink.
func SinkDialect() *sql.SinkDialect {
	return &sql.SinkDialect{Dialect: Dialect(), Upsert: sql.SinkRow.OnConflict, ParsesTimes: true, Refuses: func(err error) bool {
		e, ok := errors.AsType[*sqlite.Error](err)
		return ok && slices.Contains([]int{codes.SQLITE_CONSTRAINT, codes.SQLITE_MISMATCH, codes.SQLITE_TOOBIG}, e.Code()&0xff)
	}}
}
