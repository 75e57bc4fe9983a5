package postgres

import (
	"context"
	dbsql "database/sql"
	"fmt"

	"github.com/edgectl/edgectl/data/connector/sql"
)

// openQuery lists transactions by their locks, which every user may see. One that has written a row, or taken a number from
// a sequence, has a RowExclusiveLock. One that has only read counts if the cursor is a time, since now() is when it began,
// unless its program is known not to write later. Autovacuum has no user, and a prepared transaction no process.
const openQuery = `
	SELECT DISTINCT l.virtualtransaction, coalesce('the transaction of process ' || l.pid, 'a prepared transaction')
	FROM pg_catalog.pg_locks l LEFT JOIN pg_catalog.pg_stat_activity a ON a.pid = l.pid
	WHERE (l.pid IS NULL OR l.pid <> pg_backend_pid() AND a.usesysid IS NOT NULL) AND (
		l.mode = 'RowExclusiveLock' AND l.database = (SELECT oid FROM pg_catalog.pg_database WHERE datname = current_database())
		OR $1 AND l.locktype = 'virtualxid' AND a.datname = current_database() AND a.application_name NOT IN ('pg_dump', 'edgectl'))`

// replicaQuery gives the range of the transactions that may be open on the primary, whose locks a replica does not have.
const replicaQuery = `SELECT txid_snapshot_xmin(s), txid_snapshot_xmax(s) FROM txid_current_snapshot() s`

func openTransactions(ctx context.Context, tx *dbsql.Tx, timed bool) (sql.Transactions, error) {
	open, err := listTransactions(ctx, tx, timed)
	if err != nil {
		return open, fmt.Errorf("list the open transactions: %w", err)
	}
	return open, nil
}

func listTransactions(ctx context.Context, tx *dbsql.Tx, timed bool) (open sql.Transactions, err error) {
	var replica bool
	if err := tx.QueryRowContext(ctx, "SELECT pg_is_in_recovery()").Scan(&replica); err != nil {
		return open, err
	}
	if replica {
		err = tx.QueryRowContext(ctx, replicaQuery).Scan(&open.First, &open.Next)
		return open, err
	}
	rows, err := tx.QueryContext(ctx, openQuery, timed)
	if err != nil {
		return open, err
	}
	defer rows.Close()
	open.Names = map[string]string{}
	for rows.Next() {
		var id, name string
		if err := rows.Scan(&id, &name); err != nil {
			return open, err
		}
		open.Names[id] = name
	}
	return open, rows.Err()
}
