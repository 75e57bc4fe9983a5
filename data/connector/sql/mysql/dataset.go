package mysql

import (
	"errors"
	"fmt"

	"github.com/go-sql-driver/mysql"

	"github.com/edgectl/edgectl/data/connector/sql"
	"github.com/edgectl/edgectl/data/table"
)

// DatasetDialect returns the dialect for a job's datasets.
func DatasetDialect() *sql.DatasetDialect {
	types := map[string]table.Type{
		"YEAR": table.Int, "FLOAT": table.Float, "DOUBLE": table.Float, "DECIMAL": table.Decimal, "BIT": table.Int, "JSON": table.JSON,
		"DATE": table.Date, "DATETIME": table.LocalTimestamp, "TIMESTAMP": table.Timestamp,
		"BINARY": table.Bytes, "VARBINARY": table.Bytes, "GEOMETRY": table.Bytes, "VECTOR": table.Bytes,
		"BIGINT": table.Int, "UNSIGNED BIGINT": table.Decimal,
	}
	for _, size := range []string{"", "TINY", "SMALL", "MEDIUM", "LONG"} {
		types[size+"INT"], types["UNSIGNED "+size+"INT"], types[size+"BLOB"] = table.Int, table.Int, table.Bytes
	}
	return &sql.DatasetDialect{
		SinkDialect: SinkDialect(), Types: types, KeyText: "VARCHAR(255) CHARACTER SET utf8mb4 COLLATE utf8mb4_bin",
		// A TIMESTAMP ends in 2038, so an instant is a DATETIME in UTC. A DECIMAL would round one of unknown scale.
		Declared: map[table.Type]string{
			table.Boolean: "BOOLEAN", table.Int: "BIGINT", table.Float: "DOUBLE", table.Date: "DATE", table.Timestamp: "DATETIME(6)",
			table.LocalTimestamp: "DATETIME(6)", table.String: "LONGTEXT CHARACTER SET utf8mb4", table.JSON: "JSON", table.Bytes: "LONGBLOB", table.Decimal: "TEXT",
		},
		Fault: func(err error) (string, bool) {
			e, ok := errors.AsType[*mysql.MySQLError](err)
			if !ok {
				return "", errors.Is(err, mysql.ErrInvalidConn)
			}
			return fmt.Sprint("error ", e.Number), sql.PlainState(string(e.SQLState[:]))
		},
	}
}
