package sql

import (
	"context"
	"database/sql"
	"fmt"
	"strings"
)

// SinkDialect is what differs between databases for writing, by a sink or a job.
type SinkDialect struct {
	*Dialect
	// Statement returns the one that adds the rows. With a key there is one row, which changes the row that has its key.
	Statement func(Insert) string
	// Generated returns a query for the columns of a table that the database fills. Each of its rows
	// has a name, and 1 for an identity that takes a value when told to, or 0 for a column that takes none.
	Generated func(table, quoted string) (query string, arguments []any)
	// Setup, if set, is the first statement of each transaction that writes.
	Setup string
	// Refuses reports whether an error is the fault of a row's values.
	Refuses func(error) bool
	// Explain, if set, returns a clearer error for one that Statement brought about, and any other as it is.
	Explain func(error) error
}

// Insert is the parts of a statement, with its names quoted.
type Insert struct {
	Table        string
	Columns, Key []string
	// Updated are the Columns that an upsert changes in a row that is there. They include the key, whose case may differ.
	Updated []string
	// Values has the placeholders of the rows, as in (?, ?), (?, ?).
	Values string
	// Identity is whether one of the Columns is an identity.
	Identity bool
}

// Plain returns the INSERT, with a clause before its values.
func (in Insert) Plain(clause string) string {
	return fmt.Sprintf("INSERT INTO %s (%s) %sVALUES %s", in.Table, strings.Join(in.Columns, ", "), clause, in.Values)
}

// OnConflict returns what makes the INSERT an upsert in PostgreSQL and SQLite, if it has a key.
func (in Insert) OnConflict() string {
	if len(in.Key) == 0 {
		return ""
	}
	action := "NOTHING"
	if len(in.Updated) > 0 {
		action = "UPDATE SET " + Each(in.Updated, "%[1]s = excluded.%[1]s", ", ")
	}
	return fmt.Sprintf(" ON CONFLICT (%s) DO %s", strings.Join(in.Key, ", "), action)
}

// Each formats each of the names, and joins them.
func Each(names []string, format, separator string) string {
	parts := make([]string, len(names))
	for i, name := range names {
		parts[i] = fmt.Sprintf(format, name)
	}
	return strings.Join(parts, separator)
}

// target is a table that a sink or a job writes.
type target struct {
	*SinkDialect
	quoted  string
	columns []column
	// byName finds a column by its own name, or in lower case.
	byName map[string]int
}

func (d *SinkDialect) beginWrite(ctx context.Context, db *sql.DB) (*transaction, error) {
	t, err := d.begin(ctx, db, sql.TxOptions{})
	if err != nil || d.Setup == "" {
		return t, err
	}
	if _, err := t.tx.ExecContext(ctx, d.Setup); err != nil {
		t.rollback()
		return nil, err
	}
	return t, nil
}

func (d *SinkDialect) describe(ctx context.Context, db *sql.DB, name string) (*target, error) {
	header, err := d.header(ctx, db, name)
	if err != nil {
		return nil, err
	}
	t := &target{SinkDialect: d, quoted: d.quoteTable(name), byName: map[string]int{}}
	for i, name := range header.names {
		t.columns = append(t.columns, column{Dialect: d.Dialect, name: name, declared: header.types[i], holds: header.holds[i]})
		t.byName[strings.ToLower(name)] = i
	}
	for i, name := range header.names {
		t.byName[name] = i
	}
	return t, t.findGenerated(ctx, db, name)
}

func (t *target) findGenerated(ctx context.Context, db *sql.DB, name string) error {
	query, arguments := t.Generated(name, t.quoted)
	r, err := t.read(ctx, db, t.readOnly(), query, arguments...)
	if err != nil {
		return err
	}
	defer r.Close()
	for r.Next() {
		var name string
		var identity bool
		if err := r.Scan(&name, &identity); err != nil {
			return err
		}
		if i, found := t.find(name); found {
			t.columns[i].identity, t.columns[i].computed = identity, !identity
		}
	}
	return r.Err()
}

func (t *target) find(name string) (int, bool) {
	if i, found := t.byName[name]; found {
		return i, true
	}
	i, found := t.byName[strings.ToLower(name)]
	return i, found
}

// statement returns the one that writes some columns of so many rows.
func (t *target) statement(columns, key []int, count int) string {
	in := Insert{Table: t.quoted}
	for _, i := range key {
		in.Key = append(in.Key, t.Quote(t.columns[i].name))
	}
	for _, i := range columns {
		c := &t.columns[i]
		in.Columns = append(in.Columns, t.Quote(c.name))
		in.Identity = in.Identity || c.identity
		if !c.identity {
			in.Updated = append(in.Updated, t.Quote(c.name))
		}
	}
	values, placeholders := make([]string, count), make([]string, len(columns))
	for row := range values {
		for i := range placeholders {
			placeholders[i], _ = t.Bind(row*len(columns)+i+1, "", nil)
		}
		values[row] = "(" + strings.Join(placeholders, ", ") + ")"
	}
	in.Values = strings.Join(values, ", ")
	return t.Statement(in)
}

func (d *SinkDialect) explain(err error) error {
	if d.Explain == nil {
		return err
	}
	return d.Explain(err)
}
