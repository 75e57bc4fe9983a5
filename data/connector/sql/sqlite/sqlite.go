// Package sqlite is the dialect of SQLite.
package sqlite

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"modernc.org/sqlite"

	"github.com/edgectl/edgectl/data/connector"
	"github.com/edgectl/edgectl/data/connector/sql"
)

// Dialect returns the dialect.
func Dialect() *sql.Dialect {
	return &sql.Dialect{
		Schemes: []string{"sqlite"}, Connector: open, ReadOnlyTransactions: true,
		Quote: func(name string) string { return `"` + strings.ReplaceAll(name, `"`, `""`) + `"` },
		Bind:  func(_ int, _ string, value any) (string, any) { return "?", value },
		Limit: "LIMIT %d", RowValues: true, Verbatim: "+", Argument: argument,
	}
}

// realType matches the names of the columns that SQLite keeps floats in.
var realType = regexp.MustCompile(`REAL|FLOAT|DOUBLE`)

// argument turns an infinity, which a record has as text, back into a float.
func argument(columnType string, given any) any {
	switch {
	case given == "+Inf" && realType.MatchString(columnType):
		return math.Inf(1)
	case given == "-Inf" && realType.MatchString(columnType):
		return math.Inf(-1)
	}
	return given
}

func open(env connector.Env, c *connector.Connection, readOnly bool) (driver.Connector, error) {
	if _, err := c.Options(); err != nil {
		return nil, err
	}
	path, err := env.Database(c)
	if err != nil {
		return nil, err
	}
	// SQLite would say only that it is unable to open it.
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("there is no database %s; check the path, or make an empty file there to begin one", path)
	} else if err != nil {
		return nil, err
	}
	file := url.URL{Scheme: "file", Path: "/" + strings.TrimPrefix(filepath.ToSlash(path), "/"), RawQuery: "mode=rw&_busy_timeout=10000"}
	if readOnly {
		file.RawQuery = "mode=ro&_busy_timeout=10000&_query_only=1"
	}
	opener, err := sqlite.NewConnector(file.String())
	return confined{opener}, err
}

// confined keeps statements to the one file.
type confined struct{ driver.Connector }

func (c confined) Connect(ctx context.Context) (driver.Conn, error) {
	conn, err := c.Connector.Connect(ctx)
	if err != nil {
		return nil, err
	}
	if err := conn.(sqlite.AuthorizerRegisterer).RegisterAuthorizer(authorize); err != nil {
		_ = conn.Close()
		return nil, err
	}
	return conn, nil
}

// authorize refuses other files, which VACUUM INTO attaches too, and pragmas that do more than describe.
func authorize(action sqlite.AuthorizerActionCode, name, _, _, _ string) sqlite.AuthorizerReturnCode {
	describing := []string{"table_info", "table_xinfo", "table_list", "index_list", "index_info", "foreign_key_list", "data_version", "page_count", "quick_check", "integrity_check"}
	if action == sqlite.AuthAttach || action == sqlite.AuthPragma && !slices.Contains(describing, strings.ToLower(name)) {
		return sqlite.AuthorizerDeny
	}
	return sqlite.AuthorizerOK
}
