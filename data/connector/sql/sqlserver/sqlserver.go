// Package sqlserver is the dialect of Microsoft SQL Server.
package sqlserver

import (
	"cmp"
	"context"
	"database/sql/driver"
	"encoding/json"
	"fmt"
	"net"
	"net/url"
	"strings"
	"time"

	mssql "github.com/microsoft/go-mssqldb"
	"github.com/microsoft/go-mssqldb/msdsn"

	"github.com/edgectl/edgectl/data/connector"
	"github.com/edgectl/edgectl/data/connector/sql"
	"github.com/edgectl/edgectl/data/table"
)

// Dialect returns the dialect.
func Dialect() *sql.Dialect {
	return &sql.Dialect{
		Schemes: []string{"sqlserver"}, Connector: open,
		// The server has no read-only transaction, and needs nothing between two statements. So every word
		// that can start one that changes something, or can end the transaction that is rolled back, is refused.
		Writes: `insert|update|delete|merge|into|truncate|create|alter|drop|add|grant|deny|revoke|exec|execute|commit|rollback|save|` +
			`backup|restore|dump|load|bulk|dbcc|kill|shutdown|reconfigure|checkpoint|use|set|setuser|revert|writetext|updatetext|` +
			`openrowset|openquery|opendatasource|raiserror|trigger|conversation|dialog|receive|next\W[^;]*value\W[^;]*for`,
		Quote: func(name string) string { return "[" + strings.ReplaceAll(name, "]", "]]") + "]" },
		Bind:  bind, Limit: "OFFSET 0 ROWS FETCH NEXT %d ROWS ONLY", Value: value,
		// Where reads are from a snapshot, as on Azure, they pass over uncommitted rows without waiting.
		Uncommitted: &sql.Uncommitted{Hint: "WITH (NOLOCK)"},
		Types: map[string]table.Type{
			"BIT": table.Boolean, "TINYINT": table.Int, "SMALLINT": table.Int, "INT": table.Int, "BIGINT": table.Int, "REAL": table.Float, "FLOAT": table.Float,
			"DECIMAL": table.Decimal, "MONEY": table.Decimal, "SMALLMONEY": table.Decimal, "DATE": table.Date, "DATETIMEOFFSET": table.Timestamp,
			"DATETIME": table.LocalTimestamp, "DATETIME2": table.LocalTimestamp, "SMALLDATETIME": table.LocalTimestamp,
			"BINARY": table.Bytes, "VARBINARY": table.Bytes, "IMAGE": table.Bytes,
		},
	}
}

func open(env connector.Env, c *connector.Connection, _ bool) (driver.Connector, error) {
	options, err := c.Options("database", "sslmode")
	if err != nil {
		return nil, err
	}
	// Every server has TLS, and to the driver "optional" means that only the login is encrypted.
	secure, _, err := sql.TLS(c)
	if err != nil {
		return nil, err
	}
	settings := url.Values{"database": {cmp.Or(options.Get("database"), strings.TrimPrefix(c.Parsed().Path, "/"))}, "app name": {"edgectl"}, "encrypt": {"true"}}
	if secure == nil {
		settings.Set("encrypt", "disable")
	}
	config, err := msdsn.Parse((&url.URL{Scheme: "sqlserver", Host: c.Address(), RawQuery: settings.Encode()}).String())
	if err != nil {
		return nil, err
	}
	config.User, config.Password = c.Login()
	if secure != nil {
		config.TLSConfig.RootCAs, config.TLSConfig.InsecureSkipVerify = secure.RootCAs, secure.InsecureSkipVerify
	}
	config.Protocols = []string{"tcp"}
	opener := mssql.NewConnectorConfig(config)
	opener.Dialer = dialer{env, c}
	return describing{opener}, nil
}

// dialer has a HostName so that the driver hands it the host as written, which is what a policy names.
type dialer struct {
	env connector.Env
	c   *connector.Connection
}

func (d dialer) HostName() string { return d.c.Parsed().Hostname() }

func (d dialer) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	return d.env.Dial(ctx, d.c, network, address)
}

// bind gives an argument its column's type. A DATETIME counts in 300ths of a second, and equals no finer time.
func bind(n int, columnType string, given any) (string, any) {
	placeholder := fmt.Sprint("@p", n)
	switch v := given.(type) {
	case time.Time:
		return fmt.Sprintf("CAST(%s AS %s)", placeholder, columnType), v
	case string:
		if columnType == "VARCHAR" || columnType == "CHAR" {
			return fmt.Sprintf("CAST(%s AS VARCHAR(8000))", placeholder), v
		}
	case []byte:
		if isDecimal(columnType) {
			return placeholder, string(v)
		}
	}
	return placeholder, given
}

func isDecimal(columnType string) bool {
	return columnType == "DECIMAL" || strings.HasSuffix(columnType, "MONEY")
}

func value(columnType string, given any) any {
	switch v := given.(type) {
	case time.Time:
		switch columnType {
		case "DATE":
			return v.Format(time.DateOnly)
		case "TIME":
			return v.Format(sql.TimeOfDay)
		case "DATETIME", "DATETIME2", "SMALLDATETIME":
			return v.Format(sql.LocalTime)
		}
	case float64:
		if columnType == "REAL" {
			return float32(v)
		}
	case []byte:
		var id mssql.UniqueIdentifier
		if isDecimal(columnType) {
			return json.Number(v)
		} else if columnType == "UNIQUEIDENTIFIER" && id.Scan(v) == nil {
			return id.String()
		}
	}
	return given
}
