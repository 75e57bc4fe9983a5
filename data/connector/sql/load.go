package sql

import (
	"context"
	"database/sql"
	"slices"
	"strings"

	"github.com/edgectl/edgectl/data/connector"
	"github.com/edgectl/edgectl/data/format"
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
	ctx  context.Context
	db   *sql.DB
	tx   *transaction
	task *job.Task
	// made is set if the table was made for this, and has yet to be committed to.
	made bool

	target *target
	// The step's columns at sources go to the table's at columns. key has those of the table that identify a row.
	sources, columns, key []int
	// types is the step's column that is the typesField of records, or -1.
	types int

	// full is the rows of a whole statement, whose text is fullText.
	full      int
	fullText  string
	arguments []any
	size      int
	// text is room for a value as JSON.
	text []byte
}

// Write implements job.Database.
func (all Datasets) Write(ctx context.Context, env connector.Env, c *connector.Connection, t *job.Task, columns []rows.Column) (job.Sink, error) {
	d, err := all.dialect(c)
	if err != nil {
		return nil, err
	}
	l := &load{DatasetDialect: d, ctx: ctx, task: t, types: -1}
	if l.db, err = d.open(ctx, env, c, false); err != nil {
		return nil, err
	}
	if done, err := l.start(columns); err != nil || done {
		l.Discard()
		return job.Done{}, d.withhold(err)
	}
	return l, nil
}

// ensure describes a table, and makes it if it is not there.
func (l *load) ensure(table string, columns []rows.Column, key []string) (has *target, made bool, err error) {
	has, err = l.describe(l.ctx, l.db, table)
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
	_, refusal := l.db.ExecContext(l.ctx, "CREATE TABLE "+l.quoteTable(table)+" ("+strings.Join(parts, ", ")+")")
	// Another step may have made it meanwhile.
	has, err = l.describe(l.ctx, l.db, table)
	if err != nil && refusal != nil {
		err = fleet.Conflict("the table %s cannot be read (%v) or made (%v)", l.quoteTable(table), l.withhold(err), l.withhold(refusal))
	}
	return has, refusal == nil, err
}

// fromRecords reports whether the step's rows were JSON, which has fewer types than a table.
func (l *load) fromRecords() bool {
	return l.task.From.Stream != "" || l.task.From.Format == format.JSON
}

// match finds the table's column for each of the step's.
func (l *load) match(columns []rows.Column) error {
	for source, c := range columns {
		if c.Name == typesField && c.Type == rows.JSON && l.fromRecords() {
			l.types = source
		}
		i, found := l.target.find(c.Name)
		if !found && l.types == source {
			continue
		}
		if !found {
			return fleet.Invalid("the table has no column %q", fleet.Clip(c.Name, 80)).WithHint("add it, or leave it out with select")
		}
		if slices.Contains(l.task.Key, c.Name) {
			l.key = append(l.key, i)
		}
		if !l.target.columns[i].computed {
			l.sources, l.columns = append(l.sources, source), append(l.columns, i)
		}
	}
	if len(columns) > 0 && len(l.columns) == 0 {
		return fleet.Invalid("the table computes each of the step's columns itself").WithHint("select those that they are computed from")
	}
	return nil
}

// start begins the transaction. It reports whether there is nothing left to do.
func (l *load) start(columns []rows.Column) (done bool, err error) {
	t := l.task
	has, made, err := l.ensure(t.To.Table, columns, t.Key)
	l.target, l.made = has, made && !t.Shares()
	if err != nil || has == nil {
		return true, err
	}
	if err := l.match(columns); err != nil {
		return false, err
	}
	l.full = max(1, min(maxInsertRows, maxInsertValues/max(1, len(columns))))
	switch t.Mode {
	case job.Upsert:
		l.full = 1 // or two rows with one key could be in one statement
		if l.CheckKey == nil {
			break
		}
		if err := l.CheckKey(l.ctx, l.db, t.To.Table, t.Key); err != nil {
			return false, err
		}
	case job.Append:
		if _, _, err := l.ensure(receiptTable, []rows.Column{{Name: "step", Type: rows.String}, {Name: "run", Type: rows.String}}, []string{"step"}); err != nil {
			return false, err
		}
	}
	l.fullText = has.statement(l.columns, l.key, l.full)
	l.tx, err = l.beginWrite(l.ctx, l.db)
	if err != nil {
		return false, err
	}
	switch t.Mode {
	case job.Replace:
		_, err = l.tx.tx.ExecContext(l.ctx, "DELETE FROM "+has.quoted)
	case job.Append:
		done, err = l.receipt(t.Job+"/"+t.Name, t.Run.String())
	}
	return done, err
}

// receipt reports whether the run's rows were committed before, and else notes in the transaction that they are.
// The write comes first, so that it waits for an earlier attempt whose commit is still under way.
func (l *load) receipt(step, run string) (done bool, err error) {
	tx := l.tx.tx
	first, _ := l.Bind(1, "", nil)
	second, _ := l.Bind(2, "", nil)
	if _, err := tx.ExecContext(l.ctx, "UPDATE "+receiptTable+" SET run = run WHERE step = "+first, step); err != nil {
		return false, err
	}
	var last sql.NullString
	if err := tx.QueryRowContext(l.ctx, "SELECT max(run) FROM "+receiptTable+" WHERE step = "+first, step).Scan(&last); err != nil || last.String == run {
		return true, err
	}
	text := "INSERT INTO " + receiptTable + " (run, step) VALUES (" + first + ", " + second + ")"
	if last.Valid {
		text = "UPDATE " + receiptTable + " SET run = " + first + " WHERE step = " + second
	}
	_, err = tx.ExecContext(l.ctx, text, run, step)
	return false, err
}

// argument returns the one for a value of a step's column. What was JSON is written as a sink would write it.
func (l *load) argument(to *column, from *rows.Column, v rows.Value, types map[string]rows.Type) (any, error) {
	_, named := types[from.Name]
	switch {
	case from.Type == rows.String && l.task.From.Format == format.CSV:
		return to.csvArgument(v)
	case !l.fromRecords():
	// A field of mixed types stays JSON in a column of text, where 1 and "1" would else be alike.
	case named, from.Type == rows.String && to.holds != rows.String, from.Type == rows.JSON && to.holds != rows.String:
		l.text = from.Type.AppendJSON(l.text[:0], v)
		return to.jsonArgument(l.text, from.Name, types)
	}
	return to.argument(from.Type, v)
}

func (l *load) Write(b *rows.Batch) error {
	for _, row := range b.All() {
		var types map[string]rows.Type
		if l.types >= 0 && row[l.types].Valid {
			types = namedTypes(row[l.types].Bytes)
		}
		for i, source := range l.sources {
			argument, err := l.argument(&l.target.columns[l.columns[i]], &b.Vectors[source].Column, row[source], types)
			if err != nil {
				return err
			}
			l.arguments = append(l.arguments, argument)
			l.size += len(row[source].Bytes)
		}
		if len(l.arguments) == l.full*len(l.columns) || l.size >= maxInsertSize {
			if err := l.insert(); err != nil {
				return l.withhold(err)
			}
		}
	}
	return nil
}

func (l *load) insert() error {
	arguments := l.arguments
	l.arguments, l.size = l.arguments[:0], 0
	if len(arguments) == 0 {
		return nil
	}
	if count := len(arguments) / len(l.columns); count < l.full {
		_, err := l.tx.tx.ExecContext(l.ctx, l.target.statement(l.columns, l.key, count), arguments...)
		return err
	}
	return l.explain(l.tx.repeat(l.ctx, l.fullText, arguments...))
}

func (l *load) Commit() error {
	if err := l.insert(); err != nil {
		return l.withhold(err)
	}
	l.made = false // a commit that seems to fail may not have
	return l.withhold(l.tx.commit())
}

func (l *load) Discard() {
	if l.tx != nil {
		l.tx.rollback()
	}
	if l.made {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(l.ctx), connector.DialTimeout)
		defer cancel()
		_, _ = l.db.ExecContext(ctx, "DROP TABLE "+l.quoteTable(l.task.To.Table))
	}
	_ = l.db.Close()
}
