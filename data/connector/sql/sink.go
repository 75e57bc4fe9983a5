package sql

import (
	"context"
	"database/sql"
	"errors"
	"fmt"

	"github.com/edgectl/edgectl/data/connector"
	"github.com/edgectl/edgectl/data/format"
	rows "github.com/edgectl/edgectl/data/table"
	"github.com/edgectl/edgectl/fleet"
)

// rowColumn, if a table has it, is given each message's Row.
const rowColumn = "_id"

// Sink returns the sink that writes rows to a table of these databases.
func Sink(known ...*SinkDialect) connector.Kind {
	byScheme := map[string]*SinkDialect{}
	kind := connector.Kind{Name: "sql", Stores: true, NewSink: func() connector.SinkSpec { return &sinkSpec{dialects: byScheme} }}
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

func (s *sinkSpec) Check(*connector.Connection) error { return checkTable(s.Table) }

func (s *sinkSpec) Open(ctx context.Context, to connector.Destination) (connector.Writer, error) {
	d := s.dialects[to.Scheme()]
	db, err := d.open(ctx, to.Env, to.Connection, false)
	if err != nil {
		return nil, err
	}
	t := &tableSink{dialect: d, db: db, name: s.Table, keyFields: to.KeyFields, selected: to.Selected}
	if err := t.describe(ctx); err != nil {
		_ = db.Close()
		return nil, fmt.Errorf("write to the table %q: %w", t.name, err)
	}
	return t, nil
}

type tableSink struct {
	dialect   *SinkDialect
	db        *sql.DB
	name      string
	keyFields []string
	selected  []string

	target *target
	// key has the columns that identify a row, if any do.
	key []int
	// statements has those of this write, by the columns that they fill.
	statements map[string]string
}

func (t *tableSink) Close() error { return t.db.Close() }

// describe is repeated at each write, so that a new column is filled from then on.
func (t *tableSink) describe(ctx context.Context) (err error) {
	t.target, err = t.dialect.describe(ctx, t.db, t.name)
	if err != nil {
		return err
	}
	if err := t.checkSelected(); err != nil {
		return err
	}
	t.key, t.statements = nil, map[string]string{}
	if i, found := t.target.find(rowColumn); found {
		t.key = []int{i}
		return nil
	}
	for _, field := range t.keyFields {
		i, found := t.target.find(field)
		if !found {
			return fleet.Invalid("it has no column for the key %s", fleet.Clip(field, 80)).WithHint("add that, or a text column %s, as its primary key", rowColumn)
		}
		t.key = append(t.key, i)
	}
	return nil
}

// checkSelected refuses to leave out a field that the sink asks for by name.
func (t *tableSink) checkSelected() error {
	for _, field := range t.selected {
		_, found := t.target.find(field)
		if !found && field != typesField {
			return fleet.Invalid("it has no column %s, which select gives", fleet.Clip(field, 80)).WithHint("add the column, or correct select")
		}
	}
	return nil
}

// field is a message's value for a column, with its name in the message. The message's Row has no name, and is plain text.
type field struct{ name, value []byte }

func (f field) null() bool { return f.value == nil || f.name != nil && f.value[0] == 'n' }

func (f field) argument(c *column, types map[string]rows.Type) (any, error) {
	if f.name == nil {
		return c.argument(rows.String, bytesValue(f.value))
	}
	return c.jsonArgument(f.value, string(f.name), types)
}

// fields returns a message's field for each column, and the types that it names.
func (t *tableSink) fields(m *connector.Message) (fields []field, types map[string]rows.Type, err error) {
	fields = make([]field, len(t.target.columns))
	written := false
	for key, value := range format.Fields(m.Body) {
		name := format.Unquote(key)
		if string(name) == typesField {
			types = namedTypes(value)
		}
		if i, found := t.target.find(string(name)); found {
			fields[i] = field{name, value}
			written = written || !t.target.columns[i].computed
		}
	}
	if !written {
		return nil, nil, errors.New("none of its fields is a column of the table")
	}
	if _, named := t.target.find(rowColumn); named || len(t.key) == 1 && fields[t.key[0]].null() {
		fields[t.key[0]] = field{value: []byte(m.Row)}
	}
	for _, i := range t.key {
		if fields[i].null() {
			return nil, nil, fmt.Errorf("it has no value for the key column %s", t.target.columns[i].name)
		}
	}
	return fields, types, nil
}

// sinkInsert is a message as a statement.
type sinkInsert struct {
	*connector.Message
	text      string
	arguments []any
}

func (t *tableSink) insert(m *connector.Message) (sinkInsert, error) {
	in := sinkInsert{Message: m}
	fields, types, err := t.fields(m)
	if err != nil {
		return in, err
	}
	filled, columns := make([]byte, len(fields)), make([]int, 0, len(fields))
	for i, f := range fields {
		c := &t.target.columns[i]
		if f.value == nil || c.computed {
			continue
		}
		argument, err := f.argument(c, types)
		if err != nil {
			return in, err
		}
		in.arguments = append(in.arguments, argument)
		filled[i], columns = 1, append(columns, i)
	}
	in.text = t.statements[string(filled)]
	if in.text == "" {
		in.text = t.target.statement(columns, t.key, 1)
		t.statements[string(filled)] = in.text
	}
	return in, nil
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
	for _, m := range messages {
		in, err := t.insert(m)
		if err != nil {
			m.Refusal = err.Error()
			continue
		}
		inserts = append(inserts, in)
	}
	if err := t.together(ctx, inserts); err == nil || !t.dialect.Refuses(err) {
		return err
	}
	// One row spoils a transaction, so each now gets its own.
	for i, in := range inserts {
		err := t.together(ctx, inserts[i:i+1])
		if err != nil && !t.dialect.Refuses(err) {
			return err
		}
		if err != nil {
			in.Refusal = t.dialect.explain(err).Error()
		}
	}
	return nil
}

func (t *tableSink) together(ctx context.Context, inserts []sinkInsert) error {
	tx, err := t.dialect.beginWrite(ctx, t.db)
	if err != nil {
		return err
	}
	defer tx.rollback()
	for _, in := range inserts {
		if err := tx.repeat(ctx, in.text, in.arguments...); err != nil {
			return err
		}
	}
	if err := tx.commit(); err != nil {
		return err
	}
	for _, in := range inserts {
		in.Sent = true
	}
	return nil
}
