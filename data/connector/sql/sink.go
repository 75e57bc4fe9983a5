package sql

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/edgectl/edgectl/data/connector"
	"github.com/edgectl/edgectl/data/format"
	"github.com/edgectl/edgectl/fleet"
)

// rowColumn, if a table has it, is given each message's Row.
const rowColumn = "_id"

// SinkDialect is what differs between databases for a sink.
type SinkDialect struct {
	*Dialect
	// Upsert returns the statement that adds the row, or changes the one that has its key.
	Upsert func(SinkRow) string
	// Refuses reports whether an error is the fault of a row's values.
	Refuses func(error) bool
	// ParsesTimes is whether the database itself reads a time in RFC 3339.
	ParsesTimes bool
}

// SinkRow is the parts of a statement: quoted names, and a placeholder for each column.
type SinkRow struct {
	Table                string
	Columns, Values, Key []string
}

// Insert returns the plain statement.
func (r SinkRow) Insert() string {
	return fmt.Sprintf("INSERT INTO %s (%s) VALUES (%s)", r.Table, strings.Join(r.Columns, ", "), strings.Join(r.Values, ", "))
}

// Each formats each of the names, and joins them.
func (SinkRow) Each(names []string, format, separator string) string {
	parts := make([]string, len(names))
	for i, name := range names {
		parts[i] = fmt.Sprintf(format, name)
	}
	return strings.Join(parts, separator)
}

// OnConflict is the upsert of PostgreSQL and SQLite.
func (r SinkRow) OnConflict() string {
	return fmt.Sprintf("%s ON CONFLICT (%s) DO UPDATE SET %s", r.Insert(), strings.Join(r.Key, ", "), r.Each(r.Columns, "%[1]s = excluded.%[1]s", ", "))
}

// Sink returns the sink that writes rows to a table of these databases.
func Sink(known ...*SinkDialect) connector.Kind {
	byScheme := map[string]*SinkDialect{}
	kind := connector.Kind{Name: "sql", NewSink: func() connector.SinkSpec { return &sinkSpec{dialects: byScheme} }}
	for _, d := range known {
		for _, scheme := range d.Schemes {
			byScheme[scheme], kind.Schemes = d, append(kind.Schemes, scheme)
		}
	}
	return kind
}

type sinkSpec struct {
	dialects map[string]*SinkDialect
	Table    string `json:"table"`
}

func (s *sinkSpec) Check(*connector.Connection) error {
	if s.Table == "" {
		return connector.Missing("table", "orders")
	} else if slices.Contains(strings.Split(s.Table, "."), "") || strings.ContainsRune(s.Table, 0) {
		return connector.BadKey("table", fleet.Invalid("%q is not the name of a table", fleet.Clip(s.Table, 80)).WithHint("write it like orders or sales.orders, without quotes"))
	}
	return nil
}

func (s *sinkSpec) Open(ctx context.Context, to connector.Destination) (connector.Writer, error) {
	t := &tableSink{SinkDialect: s.dialects[to.Scheme()], name: s.Table, keyFields: to.KeyFields}
	parts := strings.Split(s.Table, ".")
	for i := range parts {
		parts[i] = t.Quote(parts[i])
	}
	t.quoted = strings.Join(parts, ".")
	var err error
	if t.db, err = t.open(ctx, to.Env, to.Connection, false); err != nil {
		return nil, err
	}
	if err := t.describe(ctx); err != nil {
		_ = t.db.Close()
		return nil, fmt.Errorf("write to the table %q: %w", t.name, err)
	}
	return t, nil
}

type tableSink struct {
	*SinkDialect
	db           *sql.DB
	name, quoted string
	keyFields    []string

	columns, types []string
	// byName finds a column by its own name, or in lower case. key has the columns that identify a row, if any do.
	byName map[string]int
	key    []int
}

func (t *tableSink) Close() error { return t.db.Close() }

func (t *tableSink) column(name string) (int, bool) {
	if i, found := t.byName[name]; found {
		return i, true
	}
	i, found := t.byName[strings.ToLower(name)]
	return i, found
}

// describe is repeated at each write, so that a new column is filled from then on.
func (t *tableSink) describe(ctx context.Context) error {
	r, err := t.reader(t.db.QueryContext(ctx, "SELECT * FROM "+t.quoted+" WHERE 1 = 0"))
	if err != nil {
		return err
	}
	t.columns, t.types, t.byName, t.key = r.names, r.types, map[string]int{}, nil
	for i, name := range r.names {
		t.byName[strings.ToLower(name)] = i
	}
	for i, name := range r.names {
		t.byName[name] = i
	}
	if err := r.Close(); err != nil {
		return err
	}
	if i, found := t.column(rowColumn); found {
		t.key = []int{i}
		return nil
	}
	for _, field := range t.keyFields {
		i, found := t.column(field)
		if !found {
			return fleet.Invalid("it has no column for the key %s", fleet.Clip(field, 80)).WithHint("add that, or a text column %s, as its primary key", rowColumn)
		}
		t.key = append(t.key, i)
	}
	return nil
}

// sinkInsert is a message as a statement.
type sinkInsert struct {
	*connector.Message
	text      string
	arguments []any
}

// insert returns a message's statement. Those of earlier messages are kept in texts, by the columns that they fill.
func (t *tableSink) insert(m *connector.Message, texts map[string]string) (in sinkInsert, err error) {
	values, filled := make([]any, len(t.columns)), make([]byte, len(t.columns))
	for name, value := range format.Fields(m.Body) {
		if i, found := t.column(string(format.Unquote(name))); found {
			values[i], filled[i] = t.value(i, value), 1
		}
	}
	if !slices.Contains(filled, 1) {
		return in, errors.New("none of its fields is a column of the table")
	}
	if _, named := t.column(rowColumn); named || len(t.key) == 1 && values[t.key[0]] == nil {
		values[t.key[0]], filled[t.key[0]] = m.Row, 1
	}
	row := SinkRow{Table: t.quoted}
	for _, i := range t.key {
		if values[i] == nil {
			return in, fmt.Errorf("it has no value for the key column %s", t.columns[i])
		}
	}
	in = sinkInsert{Message: m, text: texts[string(filled)]}
	for i := range filled {
		if filled[i] == 0 {
			continue
		}
		if values[i] == nil && (strings.HasSuffix(t.types[i], "BINARY") || t.types[i] == "IMAGE") {
			values[i] = []byte(nil) // SQL Server takes no null of another type for bytes
		}
		in.arguments = append(in.arguments, values[i])
		if in.text == "" {
			placeholder, _ := t.Bind(len(in.arguments), "", nil)
			row.Columns, row.Values = append(row.Columns, t.Quote(t.columns[i])), append(row.Values, placeholder)
		}
	}
	if in.text != "" {
		return in, nil
	}
	for _, i := range t.key {
		row.Key = append(row.Key, t.Quote(t.columns[i]))
	}
	in.text = row.Insert()
	if len(t.key) > 0 {
		in.text = t.Upsert(row)
	}
	texts[string(filled)] = in.text
	return in, nil
}

func (t *tableSink) value(column int, given []byte) any {
	var at time.Time
	if kind := t.types[column]; !t.ParsesTimes && given[0] == '"' && (strings.Contains(kind, "DATE") || kind == "TIMESTAMP") && at.UnmarshalJSON(given) == nil {
		return at.UTC()
	}
	return (&query{Dialect: t.Dialect}).argument(given)
}

func (t *tableSink) Write(ctx context.Context, messages []*connector.Message) error {
	if err := t.write(ctx, messages); err != nil {
		return fmt.Errorf("write to the table %q: %w", t.name, err)
	}
	return nil
}

func (t *tableSink) write(ctx context.Context, messages []*connector.Message) error {
	if err := t.describe(ctx); err != nil {
		return err
	}
	var inserts []sinkInsert
	texts := map[string]string{}
	for _, m := range messages {
		if in, err := t.insert(m, texts); err != nil {
			m.Refusal = err.Error()
		} else {
			inserts = append(inserts, in)
		}
	}
	if err := t.together(ctx, inserts); err == nil || !t.Refuses(err) {
		return err
	}
	// One row spoils a transaction, so each now gets its own.
	for _, in := range inserts {
		if _, err := t.db.ExecContext(ctx, in.text, in.arguments...); err == nil {
			in.Sent = true
		} else if t.Refuses(err) {
			in.Refusal = err.Error()
		} else {
			return err
		}
	}
	return nil
}

func (t *tableSink) together(ctx context.Context, inserts []sinkInsert) error {
	tx, err := t.db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer tx.Rollback() //nolint:errcheck // it also closes the statements, and does nothing after a commit
	prepared := map[string]*sql.Stmt{}
	for _, in := range inserts {
		if prepared[in.text] == nil {
			if prepared[in.text], err = tx.PrepareContext(ctx, in.text); err != nil {
				return err
			}
		}
		if _, err := prepared[in.text].ExecContext(ctx, in.arguments...); err != nil {
			return err
		}
	}
	if err := tx.Commit(); err != nil {
		return err
	}
	for _, in := range inserts {
		in.Sent = true
	}
	return nil
}
