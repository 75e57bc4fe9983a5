// Package sql owns what is done with a SQL database: the collector that follows a table by a cursor, the sink,
// a job's datasets and the action sql.query. All read values through rows.go, and write them through argument.go.
// Each database is a Dialect, in a package of its own with its driver.
package sql

import (
	"context"
	"crypto/tls"
	"database/sql"
	"database/sql/driver"
	"fmt"
	"slices"
	"time"

	"github.com/edgectl/edgectl/data/connector"
	rows "github.com/edgectl/edgectl/data/table"
	"github.com/edgectl/edgectl/fleet"
)

// Dialect is what differs between databases.
type Dialect struct {
	Schemes []string
	// Connector reaches c through env. If readOnly, it makes the session so where it can.
	Connector func(env connector.Env, c *connector.Connection, readOnly bool) (driver.Connector, error)
	// ReadOnlyTransactions is whether the database has them.
	ReadOnlyTransactions bool
	// Writes is a pattern for the words by which a statement could change something despite that.
	Writes string

	// Quote makes a name an identifier.
	Quote func(name string) string
	// Bind returns the nth placeholder, from 1, and the argument that compares equal to a value read from a column of that type.
	Bind func(n int, columnType string, value any) (string, any)
	// Limit is the format of the clause that follows ORDER BY.
	Limit string
	// RowValues is whether (a, b) > (x, y) can use an index.
	RowValues bool
	// Verbatim is what to put before a column for the driver to leave its value as it is stored.
	Verbatim string
	// TextArguments is whether the server reads an argument of any type from text.
	TextArguments bool
	// PreparesQueries is whether only a prepared statement gives every value in full.
	PreparesQueries bool
	// SingleExchange, if set, is a first argument that has the driver send a statement in one exchange.
	// Without it or a transaction, a pooler may give the statement's parts to different servers.
	SingleExchange any

	// Types gives the type of a column by the database's name for it. With none, each value has its own.
	Types map[string]rows.Type
	// Value, if set, refines what the driver gave: bytes can become a string, a json.Number or a json.RawMessage, say.
	Value func(columnType string, value any) any
	// Argument, if set, refines what the driver is given for a column.
	Argument func(columnType string, argument any) any

	// A database that has more than one writer at a time sets one of these. OpenTransactions is
	// told whether the cursor is a time, which a transaction may take before it writes anything.
	OpenTransactions func(ctx context.Context, tx *sql.Tx, timed bool) (Transactions, error)
	Uncommitted      *Uncommitted
}

type dialects []*Dialect

// Kind returns the source "sql", with the action sql.query, for these databases.
func Kind(known ...*Dialect) connector.Kind {
	all := dialects(known)
	return connector.Kind{
		Name: "sql", Schemes: all.schemes(),
		New: func() connector.Spec {
			return &spec{dialects: all, Every: connector.Duration(time.Minute), Overlap: defaultOverlap}
		},
		Actions: func(env connector.Env) []connector.Action { return []connector.Action{all.queryAction(env)} },
	}
}

func (all dialects) schemes() (schemes []string) {
	for _, d := range all {
		schemes = append(schemes, d.Schemes...)
	}
	return schemes
}

func (all dialects) find(env connector.Env, user, name string) (*connector.Connection, *Dialect, error) {
	c, err := connector.Use(env, user, name, all.schemes())
	if err != nil {
		return nil, nil, err
	}
	return c, all[slices.IndexFunc(all, func(d *Dialect) bool { return slices.Contains(d.Schemes, c.Scheme()) })], nil
}

// open returns a pool of one, which has connected.
func (d *Dialect) open(ctx context.Context, env connector.Env, c *connector.Connection, readOnly bool) (*sql.DB, error) {
	opener, err := d.Connector(env, c, readOnly)
	if err != nil {
		return nil, err
	}
	db := sql.OpenDB(opener)
	db.SetMaxOpenConns(1)
	ctx, cancel := context.WithTimeout(ctx, 2*connector.DialTimeout)
	defer cancel()
	if err := db.PingContext(ctx); err != nil {
		_ = db.Close()
		return nil, fmt.Errorf("connect to %s: %w", c, err)
	}
	return db, nil
}

// TLS returns the settings for the URL's sslmode, which may be nil, and whether to go on without if the
// server has no TLS. As with the databases' own clients, by default a server is verified only if a CA is given.
func TLS(c *connector.Connection) (config *tls.Config, optional bool, err error) {
	mode := c.Parsed().Query().Get("sslmode")
	if network, _ := c.Endpoint(); mode == "disable" || network == "unix" {
		return nil, false, nil
	}
	config = c.TLS()
	switch mode {
	case "verify-full":
	case "", "prefer", "require":
		config.InsecureSkipVerify, optional = c.CA == "", c.CA == "" && mode != "require"
	default:
		return nil, false, fleet.Invalid("the url's sslmode is not known").WithHint("use disable, prefer, require or verify-full")
	}
	return config, optional, nil
}
