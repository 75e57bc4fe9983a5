// Package postgres is the dialect of PostgreSQL.
package postgres

import (
	"cmp"
	"context"
	"database/sql/driver"
	"encoding/json"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgconn/ctxwatch"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/edgectl/edgectl/data/connector"
	"github.com/edgectl/edgectl/data/connector/sql"
)

// Dialect returns the dialect.
func Dialect() *sql.Dialect {
	return &sql.Dialect{
		Schemes: []string{"postgres", "postgresql"}, Connector: open, ReadOnlyTransactions: true,
		// Functions that act outside the transaction, those that run a query given as text, and escapes that could spell one.
		Writes: `dblink\w*|lo_(?:export|import)|pg_file_\w+|pg_(?:terminate|cancel)_backend|pg_reload_conf|pg_rotate_logfile\w*|` +
			`pg_promote|pg_switch_wal|pg_wal_replay_\w+|pg_(?:start|stop)_backup|pg_backup_\w+|pg_create_restore_point|pg_stat\w*_reset\w*|` +
			`pg_(?:create|drop|copy)_\w*replication_slot|pg_replication_slot_advance|pg_replication_origin_\w+|pg_logical_(?:slot_get|emit)_\w+|` +
			`brin_\w*summarize\w+|gin_clean_pending_list|set_config|query_to_xml\w*|ts_stat|ts_rewrite|crosstab\w*|connectby|xpath_table|u&`,
		Quote: func(name string) string { return pgx.Identifier{name}.Sanitize() },
		Bind:  func(n int, _ string, value any) (string, any) { return "$" + strconv.Itoa(n), value },
		Limit: "LIMIT %d", RowValues: true, TextArguments: true, Value: value,
	}
}

func open(env connector.Env, c *connector.Connection, _ bool) (driver.Connector, error) {
	options, err := c.Options("sslmode", "socket", "search_path", "application_name")
	if err != nil {
		return nil, err
	}
	secure, optional, err := sql.TLS(c)
	if err != nil {
		return nil, err
	}
	// The driver also reads the environment and ~/.pgpass, so everything that those could set is set here.
	config, err := pgx.ParseConfig("host=localhost port=5432 user=none sslmode=disable target_session_attrs=any")
	if err != nil {
		return nil, err
	}
	config.User, config.Password = c.Login()
	config.Host, config.Database = cmp.Or(c.Parsed().Hostname(), "localhost"), strings.TrimPrefix(c.Parsed().Path, "/")
	config.TLSConfig, config.Fallbacks = secure, nil
	if optional {
		config.Fallbacks = []*pgconn.FallbackConfig{{Host: config.Host, Port: config.Port}}
	}
	config.RuntimeParams = map[string]string{"application_name": cmp.Or(options.Get("application_name"), "edgectl"), "client_encoding": "UTF8"}
	if options.Has("search_path") {
		config.RuntimeParams["search_path"] = options.Get("search_path")
	}
	config.LookupFunc = func(_ context.Context, host string) ([]string, error) { return []string{host}, nil }
	config.DialFunc = func(ctx context.Context, _, _ string) (net.Conn, error) {
		network, address := c.Endpoint()
		return env.Dial(ctx, c, network, address)
	}
	// This mode takes one statement at a time, and keeps none prepared, so a table may change shape.
	config.DefaultQueryExecMode = pgx.QueryExecModeDescribeExec
	config.BuildContextWatcherHandler = func(conn *pgconn.PgConn) ctxwatch.Handler {
		return &pgconn.CancelRequestContextWatcherHandler{Conn: conn, DeadlineDelay: 5 * time.Second}
	}
	return stdlib.GetConnector(*config), nil
}

func value(columnType string, given any) any {
	switch v := given.(type) {
	case time.Time:
		switch columnType {
		case "DATE":
			return v.Format(time.DateOnly)
		case "TIMESTAMP":
			return v.Format(sql.LocalTime)
		}
		return v.UTC()
	case float64:
		if columnType == "FLOAT4" {
			return float32(v)
		}
	case string:
		if columnType == "NUMERIC" {
			return sql.Decimal([]byte(v))
		}
	case []byte:
		switch columnType {
		case "JSON", "JSONB":
			return json.RawMessage(v)
		case "XML":
			return string(v)
		}
	}
	return given
}
