package mysql

import (
	"context"
	dbsql "database/sql"
	"errors"
	"fmt"
	"strings"

	"github.com/go-sql-driver/mysql"

	"github.com/edgectl/edgectl/data/connector/sql"
	"github.com/edgectl/edgectl/data/table"
	"github.com/edgectl/edgectl/fleet"
)

// DatasetDialect returns the dialect for a job's datasets.
func DatasetDialect() *sql.DatasetDialect {
	return &sql.DatasetDialect{
		SinkDialect: SinkDialect(), CheckKey: checkKey, KeyText: "VARCHAR(255) CHARACTER SET utf8mb4 COLLATE utf8mb4_bin",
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

// checkKey looks for a unique index with no column outside the key. Without one, an upsert would add each row again.
func checkKey(ctx context.Context, db *dbsql.DB, name string, key []string) error {
	arguments := tableArguments(name)
	for _, column := range key {
		arguments = append(arguments, column)
	}
	query := fmt.Sprintf("SELECT 1 FROM information_schema.statistics WHERE non_unique = 0 AND %s GROUP BY index_name HAVING sum(column_name IN (?%s)) = count(*)",
		ofTable, strings.Repeat(", ?", len(key)-1))
	err := db.QueryRowContext(ctx, query, arguments...).Scan(new(int))
	if errors.Is(err, dbsql.ErrNoRows) {
		return fleet.Invalid("the table has no unique index on the key").WithHint("add one, or a primary key")
	}
	return err
}
