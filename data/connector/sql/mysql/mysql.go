// Package mysql is the dialect of MySQL and MariaDB.
package mysql

import (
	"context"
	dbsql "database/sql"
	"database/sql/driver"
	"encoding/json"
	"math"
	"net"
	"strings"
	"time"

	"github.com/go-sql-driver/mysql"

	"github.com/edgectl/edgectl/data/connector"
	"github.com/edgectl/edgectl/data/connector/sql"
	"github.com/edgectl/edgectl/data/table"
)

// Dialect returns the dialect.
func Dialect() *sql.Dialect {
	return &sql.Dialect{
		Schemes: []string{"mysql"}, Connector: open, ReadOnlyTransactions: true,
		Writes: `outfile|dumpfile|sys_exec|sys_eval`,
		Quote:  func(name string) string { return "`" + strings.ReplaceAll(name, "`", "``") + "`" },
		Bind:   func(_ int, _ string, value any) (string, any) { return "?", value },
		Limit:  "LIMIT %d", Types: types(), Value: value, Argument: argument,
		// Any other query gives a FLOAT only six digits.
		PreparesQueries: true,
		// The server's list of transactions needs a privilege, and stands still while anyone keeps reading it.
		Uncommitted: &sql.Uncommitted{Isolation: dbsql.LevelReadUncommitted},
	}
}

func types() map[string]table.Type {
	known := map[string]table.Type{
		"YEAR": table.Int, "FLOAT": table.Float, "DOUBLE": table.Float, "DECIMAL": table.Decimal, "BIT": table.Int, "JSON": table.JSON,
		"DATE": table.Date, "DATETIME": table.LocalTimestamp, "TIMESTAMP": table.Timestamp,
		"BINARY": table.Bytes, "VARBINARY": table.Bytes, "GEOMETRY": table.Bytes, "VECTOR": table.Bytes,
		"BIGINT": table.Int, "UNSIGNED BIGINT": table.Decimal,
	}
	for _, size := range []string{"", "TINY", "SMALL", "MEDIUM", "LONG"} {
		known[size+"INT"], known["UNSIGNED "+size+"INT"], known[size+"BLOB"] = table.Int, table.Int, table.Bytes
	}
	return known
}

func open(env connector.Env, c *connector.Connection, readOnly bool) (driver.Connector, error) {
	_, err := c.Options("sslmode", "socket")
	if err != nil {
		return nil, err
	}
	config := mysql.NewConfig()
	if config.TLS, config.AllowFallbackToPlaintext, err = sql.TLS(c); err != nil {
		return nil, err
	}
	config.User, config.Passwd = c.Login()
	config.Net, config.Addr = c.Endpoint()
	config.DBName, config.Logger = strings.TrimPrefix(c.Parsed().Path, "/"), &mysql.NopLogger{}
	// In a zone with summer time, an hour of a TIMESTAMP cursor would come twice.
	config.Params = map[string]string{"time_zone": "'+00:00'"}
	if !readOnly {
		// A server that is not strict stores what it can of a value that does not fit, and only warns.
		config.Params["sql_mode"] = "CONCAT_WS(',', NULLIF(@@sql_mode, ''), 'STRICT_ALL_TABLES')"
	}
	config.DialFunc = func(ctx context.Context, network, address string) (net.Conn, error) {
		return env.Dial(ctx, c, network, address)
	}
	// Any number but 0 may be stored in a TINYINT(1).
	if err := config.Apply(mysql.TinyInt1IsBool(false)); err != nil {
		return nil, err
	}
	return mysql.NewConnector(config)
}

func argument(columnType string, given any) any {
	switch v := given.(type) {
	case time.Time:
		// The driver would take the first instant of the year 1 for 0000-00-00.
		if columnType == "DATE" {
			return v.Format(time.DateOnly)
		}
		return v.UTC().Format("2006-01-02 15:04:05.999999999")
	case string:
		if columnType == "TIMESTAMP" && strings.HasPrefix(v, "0000-00-00T") {
			return strings.TrimSuffix(v, "Z")
		}
	case float64:
		// As a double, the shortest spelling of the largest FLOAT is out of range.
		if narrow := float64(float32(v)); columnType == "FLOAT" && math.Abs(narrow) == math.MaxFloat32 {
			return narrow
		}
	}
	return given
}

func value(columnType string, given any) any {
	data, ok := given.([]byte)
	switch {
	case !ok || strings.HasSuffix(columnType, "BLOB") || strings.HasSuffix(columnType, "BINARY") || columnType == "GEOMETRY" || columnType == "VECTOR":
		return given
	case columnType == "BIT":
		var n uint64
		for _, b := range data {
			n = n<<8 | uint64(b)
		}
		return n
	case strings.HasSuffix(columnType, "INT") || strings.HasSuffix(columnType, "DECIMAL"):
		return json.Number(data)
	case columnType == "JSON" && json.Valid(data):
		return json.RawMessage(data)
	case columnType == "DATETIME":
		return strings.Replace(string(data), " ", "T", 1)
	case columnType == "TIMESTAMP":
		return strings.Replace(string(data), " ", "T", 1) + "Z"
	}
	return string(data)
}
