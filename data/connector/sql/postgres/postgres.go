// Package postgres is the dialect of PostgreSQL.
package postgres

import (
	"cmp"
	"context"
	"database/sql/driver"
	"encoding/json"
	"fmt"
	"net"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgconn/ctxwatch"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/edgectl/edgectl/data/connector"
	"github.com/edgectl/edgectl/data/connector/sql"
	"github.com/edgectl/edgectl/data/table"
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
		Limit: "LIMIT %d", RowValues: true, TextArguments: true, SingleExchange: pgx.QueryExecModeExec,
		Types: map[string]table.Type{
			"BOOL": table.Boolean, "INT2": table.Int, "INT4": table.Int, "INT8": table.Int, "FLOAT4": table.Float, "FLOAT8": table.Float,
			"NUMERIC": table.Decimal, "DATE": table.Date, "TIMESTAMP": table.LocalTimestamp, "TIMESTAMPTZ": table.Timestamp,
			"JSON": table.JSON, "JSONB": table.JSON, "BYTEA": table.Bytes,
		},
		Value: value, Argument: argument, OpenTransactions: openTransactions,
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
	// It takes two exchanges, so behind a pooler it needs a transaction.
	config.DefaultQueryExecMode = pgx.QueryExecModeDescribeExec
	config.BuildContextWatcherHandler = func(conn *pgconn.PgConn) ctxwatch.Handler { return canceller{conn} }
	return stdlib.GetConnector(*config), nil
}

// cancelTimeout is how long a server has to end a statement whose context has ended.
const cancelTimeout = 5 * time.Second

// canceller asks the server to end such a statement, and waits for its answer. The driver's
// own hangs up on the request if the statement ends first, at which PgBouncer 1.18 exits.
type canceller struct{ conn *pgconn.PgConn }

func (c canceller) HandleCancel(ended context.Context) {
	_ = c.conn.Conn().SetDeadline(time.Now().Add(cancelTimeout)) // a closed connection needs none
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ended), cancelTimeout)
	defer cancel()
	_ = c.conn.CancelRequest(ctx) // the deadline ends the statement anyway
}

func (c canceller) HandleUnwatchAfterCancel() { _ = c.conn.Conn().SetDeadline(time.Time{}) }

// ancient matches a time before the year 1, which ISO 8601 numbers 0, -1 and so on.
var ancient = regexp.MustCompile(`^(0000|-\d{4})(-\d\d-\d\d.*)$`)

// argument spells times as the server reads them in any DateStyle. A column with no zone ignores the Z.
func argument(columnType string, given any) any {
	if columnType != "DATE" && columnType != "TIMESTAMP" && columnType != "TIMESTAMPTZ" {
		return given
	}
	text, _ := given.(string)
	if at, ok := given.(time.Time); ok {
		text = at.UTC().Format(time.RFC3339Nano)
	}
	if parts := ancient.FindStringSubmatch(text); parts != nil {
		year, _ := strconv.Atoi(parts[1]) // they are digits
		return fmt.Sprintf("%04d%s BC", 1-year, parts[2])
	}
	return text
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
			return json.Number(v)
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
