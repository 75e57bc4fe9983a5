package sql

import (
	"context"
	"database/sql"
	"strings"
)

// transaction holds each statement that takes more than one exchange with the server. Between
// transactions a pooler such as PgBouncer may change the server, which then knows nothing of the last.
type transaction struct {
	*Dialect
	tx       *sql.Tx
	prepared map[string]*sql.Stmt
}

// session is a pool, or one of its connections.
type session interface {
	BeginTx(ctx context.Context, options *sql.TxOptions) (*sql.Tx, error)
}

func (d *Dialect) begin(ctx context.Context, s session, options sql.TxOptions) (*transaction, error) {
	tx, err := s.BeginTx(ctx, &options)
	if err != nil {
		return nil, err
	}
	return &transaction{Dialect: d, tx: tx, prepared: map[string]*sql.Stmt{}}, nil
}

// readOnly is the options of a transaction that only reads.
func (d *Dialect) readOnly() sql.TxOptions { return sql.TxOptions{ReadOnly: d.ReadOnlyTransactions} }

// prepare returns a statement that lasts as long as the transaction.
func (t *transaction) prepare(ctx context.Context, text string) (*sql.Stmt, error) {
	if statement := t.prepared[text]; statement != nil {
		return statement, nil
	}
	statement, err := t.tx.PrepareContext(ctx, text)
	if err != nil {
		return nil, err
	}
	t.prepared[text] = statement
	return statement, nil
}

// repeat runs a statement that is likely to be run again.
func (t *transaction) repeat(ctx context.Context, text string, arguments ...any) error {
	statement, err := t.prepare(ctx, text)
	if err != nil {
		return err
	}
	_, err = statement.ExecContext(ctx, arguments...)
	return err
}

// query runs a SELECT.
func (t *transaction) query(ctx context.Context, text string, arguments ...any) (*reader, error) {
	if !t.PreparesQueries {
		return t.reader(t.tx.QueryContext(ctx, text, arguments...))
	}
	statement, err := t.prepare(ctx, text)
	if err != nil {
		return nil, err
	}
	return t.reader(statement.QueryContext(ctx, arguments...))
}

// closeStatements must come before the transaction ends. database/sql closes them
// afterwards, which behind a pooler leaves their names taken on the server that has them.
func (t *transaction) closeStatements() {
	for _, statement := range t.prepared {
		_ = statement.Close() // a broken connection also fails what follows
	}
	clear(t.prepared)
}

func (t *transaction) commit() error {
	t.closeStatements()
	return t.tx.Commit()
}

// rollback does nothing after a commit.
func (t *transaction) rollback() {
	t.closeStatements()
	_ = t.tx.Rollback() // the server does the same if the connection is lost
}

// read runs a SELECT in a transaction of its own, which ends when the reader is closed.
func (d *Dialect) read(ctx context.Context, db *sql.DB, options sql.TxOptions, text string, arguments ...any) (*reader, error) {
	t, err := d.begin(ctx, db, options)
	if err != nil {
		return nil, err
	}
	r, err := t.query(ctx, text, arguments...)
	if err != nil {
		t.rollback()
		return nil, err
	}
	r.closed = t.rollback
	return r, nil
}

// header returns a closed reader, which has the names and types of a table's columns.
func (d *Dialect) header(ctx context.Context, db *sql.DB, table string) (*reader, error) {
	r, err := d.read(ctx, db, d.readOnly(), "SELECT * FROM "+d.quoteTable(table)+" WHERE 1 = 0")
	if err != nil {
		return nil, err
	}
	return r, r.Close()
}

func (d *Dialect) quoteTable(name string) string {
	parts := strings.Split(name, ".")
	for i := range parts {
		parts[i] = d.Quote(parts[i])
	}
	return strings.Join(parts, ".")
}
