package sql

import (
	"bytes"
	"context"
	"database/sql"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/edgectl/edgectl/data/connector"
	rows "github.com/edgectl/edgectl/data/table"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/job"
)

const (
	// receiptTable has, for each step that appends, the last run whose rows were committed.
	receiptTable = "edgectl_steps"
	// One statement takes up to these, which every database allows.
	maxInsertRows, maxInsertValues, maxInsertSize = 500, 2000, 1 << 20
)

// load writes a step's rows in one transaction.
type load struct {
	*DatasetDialect
	ctx context.Context
	db  *sql.DB
	tx  *sql.Tx
	row SinkRow
	// made is set if the table was made for this, and has yet to be committed to.
	made bool
	// spellings has one for each column that is written.
	spellings []spelling

	// A statement is prepared for each full count of rows.
	full      int
	prepared  *sql.Stmt
	arguments []any
	size      int
}

// Write implements job.Database.
func (all Datasets) Write(ctx context.Context, env connector.Env, c *connector.Connection, t *job.Task, columns []rows.Column) (job.Sink, error) {
	d, err := all.dialect(c)
	if err != nil {
		return nil, err
	}
	l := &load{DatasetDialect: d, ctx: ctx, row: SinkRow{Table: d.quoteTable(t.To.Table)}}
	if l.db, err = d.open(ctx, env, c, false); err != nil {
		return nil, err
	}
	if done, err := l.begin(t, columns); err != nil || done {
		l.Discard()
		return job.Done{}, d.withhold(err)
	}
	return l, nil
}

// ensure returns a table's columns, and makes it if it is not there.
func (l *load) ensure(table string, columns []rows.Column, key []string) (has *reader, made bool, err error) {
	look := func() (*reader, error) {
		r, err := l.reader(l.db.QueryContext(l.ctx, "SELECT * FROM "+table+" WHERE 1 = 0"))
		if err != nil {
			return nil, err
		}
		return r, r.Close()
	}
	has, err = look()
	if err == nil || len(columns) == 0 {
		return has, false, nil
	}
	var parts, quoted []string
	for _, c := range columns {
		declared := l.Declared[c.Type]
		if c.Precision > 0 && l.Types != nil {
			declared = strings.ToUpper(c.TypeName())
		} else if c.Type == rows.String && slices.Contains(key, c.Name) {
			declared = l.KeyText
		}
		parts = append(parts, l.Quote(c.Name)+" "+declared)
	}
	for _, name := range key {
		quoted = append(quoted, l.Quote(name))
	}
	if len(key) > 0 {
		parts = append(parts, "PRIMARY KEY ("+strings.Join(quoted, ", ")+")")
	}
	_, refusal := l.db.ExecContext(l.ctx, "CREATE TABLE "+table+" ("+strings.Join(parts, ", ")+")")
	// Another step may have made it meanwhile.
	has, err = look()
	if err != nil && refusal != nil {
		err = fleet.Conflict("the table %s cannot be read (%v) or made (%v)", table, l.withhold(err), l.withhold(refusal))
	}
	return has, refusal == nil, err
}

func (l *load) begin(t *job.Task, columns []rows.Column) (done bool, err error) {
	has, made, err := l.ensure(l.row.Table, columns, t.Key)
	l.made = made && !t.Shares()
	if err != nil || has == nil {
		return true, err
	}
	for _, c := range columns {
		i := slices.Index(has.names, c.Name)
		if i < 0 {
			i = slices.IndexFunc(has.names, func(name string) bool { return strings.EqualFold(name, c.Name) })
		}
		if i < 0 {
			return false, fleet.Invalid("the table has no column %q", fleet.Clip(c.Name, 80)).WithHint("add it, or leave it out with select")
		}
		l.spellings = append(l.spellings, l.spellingOf(&t.From, c.Type, has.types[i]))
		l.row.Columns = append(l.row.Columns, l.Quote(has.names[i]))
		if slices.Contains(t.Key, c.Name) {
			l.row.Key = append(l.row.Key, l.Quote(has.names[i]))
		}
	}
	l.full = max(1, min(maxInsertRows, maxInsertValues/max(1, len(columns))))
	switch t.Mode {
	case job.Upsert:
		l.full = 1 // or two rows with one key could be in one statement
	case job.Append:
		if _, _, err := l.ensure(receiptTable, []rows.Column{{Name: "step", Type: rows.String}, {Name: "run", Type: rows.String}}, []string{"step"}); err != nil {
			return false, err
		}
	}
	if l.tx, err = l.db.BeginTx(l.ctx, nil); err != nil {
		return false, err
	} else if t.Mode == job.Replace {
		_, err = l.tx.ExecContext(l.ctx, "DELETE FROM "+l.row.Table)
	} else if t.Mode == job.Append {
		done, err = l.receipt(t.Job+"/"+t.Name, t.Run.String())
	}
	return done, err
}

// receipt reports whether the run's rows were committed before, and else notes in the transaction that they are.
// The write comes first, so that it waits for an earlier attempt whose commit is still under way.
func (l *load) receipt(step, run string) (done bool, err error) {
	first, _ := l.Bind(1, "", nil)
	second, _ := l.Bind(2, "", nil)
	if _, err := l.tx.ExecContext(l.ctx, "UPDATE "+receiptTable+" SET run = run WHERE step = "+first, step); err != nil {
		return false, err
	}
	var last sql.NullString
	if err := l.tx.QueryRowContext(l.ctx, "SELECT max(run) FROM "+receiptTable+" WHERE step = "+first, step).Scan(&last); err != nil || last.String == run {
		return true, err
	}
	text := "INSERT INTO " + receiptTable + " (run, step) VALUES (" + first + ", " + second + ")"
	if last.Valid {
		text = "UPDATE " + receiptTable + " SET run = " + first + " WHERE step = " + second
	}
	_, err = l.tx.ExecContext(l.ctx, text, run, step)
	return false, err
}

func (l *load) argument(t rows.Type, v rows.Value) any {
	switch {
	case !v.Valid && t == rows.Bytes:
		return []byte(nil) // SQL Server takes no null of another type for bytes
	case !v.Valid:
		return nil
	case t == rows.Bytes:
		return append([]byte{}, v.Bytes...)
	case l.TextArguments:
	case t == rows.Boolean:
		return v.Number != 0
	case t == rows.Int:
		return v.Number
	case t == rows.Float:
		return v.Float()
	case t == rows.Timestamp && !l.ParsesTimes:
		return time.UnixMicro(v.Number).UTC()
	}
	return string(t.AppendText(nil, v))
}

func (l *load) Write(b *rows.Batch) error {
	for _, row := range b.All() {
		for i, value := range row {
			t, value, err := l.spellings[i].read(&b.Vectors[i].Column, value)
			if err != nil {
				return err
			}
			l.arguments, l.size = append(l.arguments, l.argument(t, value)), l.size+len(value.Bytes)
		}
		if len(l.arguments) == l.full*len(row) || l.size >= maxInsertSize {
			if err := l.insert(); err != nil {
				return l.withhold(err)
			}
		}
	}
	return nil
}

func (l *load) statement(count int) string {
	var text bytes.Buffer
	for n := range count {
		l.row.Values = l.row.Values[:0]
		for i := range l.row.Columns {
			placeholder, _ := l.Bind(n*len(l.row.Columns)+i+1, "", nil)
			l.row.Values = append(l.row.Values, placeholder)
		}
		if len(l.row.Key) > 0 {
			return l.Upsert(l.row)
		} else if n == 0 {
			text.WriteString(l.row.Insert())
		} else {
			fmt.Fprintf(&text, ", (%s)", strings.Join(l.row.Values, ", "))
		}
	}
	return text.String()
}

func (l *load) insert() (err error) {
	arguments := l.arguments
	l.arguments, l.size = l.arguments[:0], 0
	if len(arguments) == 0 {
		return nil
	}
	if count := len(arguments) / len(l.row.Columns); count < l.full {
		_, err = l.tx.ExecContext(l.ctx, l.statement(count), arguments...)
		return err
	}
	if l.prepared == nil {
		if l.prepared, err = l.tx.PrepareContext(l.ctx, l.statement(l.full)); err != nil {
			return err
		}
	}
	_, err = l.prepared.ExecContext(l.ctx, arguments...)
	return err
}

func (l *load) Commit() error {
	if err := l.insert(); err != nil {
		return l.withhold(err)
	}
	l.made = false // a commit that seems to fail may not have
	return l.withhold(l.tx.Commit())
}

func (l *load) Discard() {
	if l.tx != nil {
		_ = l.tx.Rollback()
	}
	if l.made {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(l.ctx), connector.DialTimeout)
		defer cancel()
		_, _ = l.db.ExecContext(ctx, "DROP TABLE "+l.row.Table)
	}
	_ = l.db.Close()
}
