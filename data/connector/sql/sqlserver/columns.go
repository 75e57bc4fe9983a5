package sqlserver

import (
	"context"
	"database/sql/driver"
	"reflect"

	mssql "github.com/microsoft/go-mssqldb"
)

// describing wraps the driver down to its rows, to describe the columns of CLR types. database/sql asks for
// the length of every column, and the driver panics at that for all CLR types but the server's own three.
type describing struct{ *mssql.Connector }

func (d describing) Connect(ctx context.Context) (driver.Conn, error) {
	opened, err := d.Connector.Connect(ctx)
	if err != nil {
		return nil, err
	}
	return describingConn{opened.(*mssql.Conn)}, nil
}

type describingConn struct{ *mssql.Conn }

func (c describingConn) PrepareContext(ctx context.Context, query string) (driver.Stmt, error) {
	prepared, err := c.Conn.PrepareContext(ctx, query)
	if statement, ok := prepared.(*mssql.Stmt); ok && err == nil {
		return describingStmt{statement}, nil
	}
	return prepared, err
}

type describingStmt struct{ *mssql.Stmt }

func (s describingStmt) QueryContext(ctx context.Context, arguments []driver.NamedValue) (driver.Rows, error) {
	result, err := s.Stmt.QueryContext(ctx, arguments)
	if rows, ok := result.(*mssql.Rows); ok && err == nil {
		return describingRows{rows}, nil
	}
	return result, err
}

type describingRows struct{ *mssql.Rows }

// ColumnTypeLength tells none, since nothing here needs one.
func (describingRows) ColumnTypeLength(int) (int64, bool) { return 0, false }

// ColumnTypeDatabaseTypeName calls a CLR type VARBINARY, as which the server gives its values and takes them back.
func (r describingRows) ColumnTypeDatabaseTypeName(index int) string {
	name := r.Rows.ColumnTypeDatabaseTypeName(index)
	if r.ColumnTypeScanType(index) == reflect.TypeFor[[]byte]() && !isDecimal(name) && name != "UNIQUEIDENTIFIER" {
		return "VARBINARY"
	}
	return name
}
