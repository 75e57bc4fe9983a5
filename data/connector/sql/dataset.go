package sql

import (
	"bytes"
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/edgectl/edgectl/data/connector"
	"github.com/edgectl/edgectl/data/format"
	rows "github.com/edgectl/edgectl/data/table"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/job"
)

// DatasetDialect is what differs between databases for a job's datasets.
type DatasetDialect struct {
	*SinkDialect
	// Declared gives the database's type for a new table's column. A decimal's is for one of any size, and KeyText for text in a key.
	Declared map[rows.Type]string
	KeyText  string
	// Fault returns the code of an error from the server, or "", and whether its text is of a kind that quotes no value.
	Fault func(error) (code string, plain bool)
	// CheckKey, if set, fails unless the columns are a unique key of the table. A database that has none refuses such an upsert itself.
	CheckKey func(ctx context.Context, db *sql.DB, table string, key []string) error
	// Export, if set, reads a query faster than database/sql can.
	Export func(ctx context.Context, conn *sql.Conn, query string) ([]rows.Column, Rows, error)
}

// Rows adds each row to b, and then calls added.
type Rows func(ctx context.Context, b *rows.Batch, added func() error) error

// Datasets is the job.Database of some dialects.
type Datasets []*DatasetDialect

func (all Datasets) dialect(c *connector.Connection) (*DatasetDialect, error) {
	if i := slices.IndexFunc(all, func(d *DatasetDialect) bool { return slices.Contains(d.Schemes, c.Scheme()) }); i >= 0 {
		return all[i], nil
	}
	return nil, fleet.Denied("this program was built without the driver for %s", c.Scheme())
}

// PlainState reports whether errors with an SQLSTATE are about the statement or the session, and not about a row.
func PlainState(state string) bool {
	return slices.Contains([]string{"08", "0A", "25", "28", "3D", "3F", "40", "42", "53", "55", "57"}, state[:min(2, len(state))])
}

// withhold returns an error with its text, if that is known to quote no row.
func (d *DatasetDialect) withhold(err error) error {
	_, ours := errors.AsType[*fleet.Problem](err)
	_, network := errors.AsType[net.Error](err)
	code, plain := d.Fault(err)
	switch {
	case err == nil, ours, plain, code == "" && (network || errors.Is(err, context.Canceled) || errors.Is(err, io.ErrUnexpectedEOF)):
		return err
	case code == "":
		return errors.New("the driver failed; its message is withheld, since it may quote a row")
	case d.Refuses(err):
		return fmt.Errorf("the database refused a value, or a constraint failed (%s); its message is withheld, since it may quote a row", code)
	}
	return fmt.Errorf("the database failed with %s; its message is withheld, since it may quote a row", code)
}

// export reads a query in one transaction, which can change nothing.
type export struct {
	*DatasetDialect
	columns []rows.Column
	all     Rows
	closers []func() error
}

// Read implements job.Database.
func (all Datasets) Read(ctx context.Context, env connector.Env, c *connector.Connection, dataset *job.Dataset) (job.Source, error) {
	d, err := all.dialect(c)
	if err != nil {
		return nil, err
	}
	text := "SELECT * FROM " + d.quoteTable(dataset.Table)
	if dataset.Query != "" {
		text = ending.ReplaceAllString(dataset.Query, "")
		if verb := firstWord.FindStringSubmatch(text); verb == nil || !slices.Contains(reading, strings.ToLower(verb[1])) {
			return nil, fleet.Denied("a dataset's query only reads, so it must start with SELECT, WITH, VALUES or TABLE")
		} else if word := d.write(text); word != "" {
			return nil, fleet.Denied("a dataset's query only reads, so it cannot hold the word %q", fleet.Clip(word, 80)).WithHint("put that part in a view")
		}
	}
	db, err := d.open(ctx, env, c, true)
	if err != nil {
		return nil, err
	}
	e := &export{DatasetDialect: d, closers: []func() error{db.Close}}
	if err := e.start(ctx, db, text); err != nil {
		_ = e.Close()
		return nil, d.withhold(err)
	}
	names := make([]string, len(e.columns))
	for i, column := range e.columns {
		names[i] = column.Name
	}
	for i, name := range format.Distinct(names) {
		e.columns[i].Name = name
	}
	return e, nil
}

func (e *export) start(ctx context.Context, db *sql.DB, text string) error {
	conn, err := db.Conn(ctx)
	if err != nil {
		return err
	}
	e.closers = append(e.closers, conn.Close)
	// Close ends the transaction, which must not happen by itself under a driver that is being used directly.
	tx, err := e.begin(context.WithoutCancel(ctx), conn, e.readOnly())
	if err != nil {
		return err
	}
	e.closers = append(e.closers, func() error { tx.rollback(); return nil })
	if e.Export != nil {
		e.columns, e.all, err = e.Export(ctx, conn, text)
		return err
	}
	if e.Types == nil {
		if text, err = e.survey(ctx, tx.tx, text); err != nil {
			return err
		}
	}
	ctx, cancel := context.WithCancel(ctx) // so that Close need not read the rest
	r, err := tx.query(ctx, text)
	if err != nil {
		cancel()
		return err
	}
	e.closers = append(e.closers, r.Close, func() error { cancel(); return nil })
	types, err := r.ColumnTypes()
	for i := 0; e.Types != nil && i < len(types); i++ {
		e.columns = append(e.columns, e.column(types[i]))
	}
	e.all = r.addAll
	return err
}

// microsecondDigits is the scale of a rows.Timestamp.
const microsecondDigits = 6

func (e *export) column(declared *sql.ColumnType) rows.Column {
	c := rows.Column{Name: declared.Name(), Type: e.holds(declared.DatabaseTypeName())}
	precision, scale, sized := declared.DecimalSize()
	switch c.Type {
	case other:
		c.Type = rows.String
	case rows.Timestamp, rows.LocalTimestamp:
		if sized && scale > microsecondDigits { // as SQL Server's are by default
			c.Type = rows.String
		}
	case rows.Decimal:
		if sized && precision <= rows.MaxPrecision && scale <= precision {
			c.Precision, c.Scale = int(precision), int(scale)
		} else if strings.HasSuffix(declared.DatabaseTypeName(), "BIGINT") {
			c.Precision = 20
		}
	}
	return c
}

// survey finds the columns' types from their values, as SQLite needs. It returns the query that gives those as they are stored.
func (e *export) survey(ctx context.Context, tx *sql.Tx, text string) (string, error) {
	r, err := e.reader(tx.QueryContext(ctx, "SELECT * FROM ("+text+"\n) WHERE 0"))
	if err != nil {
		return "", err
	}
	_ = r.Close()
	text = (&query{Dialect: e.Dialect, text: text}).verbatim(r.names)
	kinds, into, asks := make([]string, len(r.names)), []any{}, []string{}
	for i, name := range r.names {
		into, asks = append(into, &kinds[i]), append(asks, "coalesce(group_concat(DISTINCT nullif(typeof("+e.Quote(name)+"), 'null')), '')")
	}
	err = tx.QueryRowContext(ctx, "SELECT "+strings.Join(asks, ", ")+" FROM ("+text+")").Scan(into...)
	for i, name := range r.names {
		column := rows.Column{Name: name, Type: rows.String}
		switch kind := kinds[i]; {
		case strings.Contains(kind, "blob"):
			column.Type = rows.Bytes
		case kind == "integer", kind == "" && strings.Contains(r.types[i], "INT"):
			column.Type = rows.Int
		case strings.Contains(kind, "real") && !strings.Contains(kind, "text"):
			column.Type = rows.Float
		}
		e.columns = append(e.columns, column)
	}
	return text, err
}

func (e *export) Columns() []rows.Column { return e.columns }

func (e *export) Close() error {
	for _, closer := range slices.Backward(e.closers) {
		_ = closer() // it only read
	}
	e.closers = nil
	return nil
}

func (e *export) Each(ctx context.Context, yield func(*rows.Batch) error) error {
	b := rows.NewBatch(e.columns)
	var later error
	err := e.all(ctx, b, func() error {
		// To weigh the batch at every row would cost as much as the row.
		b.Rows++
		if b.Rows < job.BatchRows && (b.Rows > 16 && b.Rows%16 != 0 || b.Size() < job.BatchSize) {
			return nil
		}
		later = yield(b)
		b.Reset()
		return later
	})
	switch {
	case later != nil:
		return later
	case err != nil || b.Rows == 0:
		return e.withhold(err)
	}
	return yield(b)
}

func (r *reader) addAll(_ context.Context, b *rows.Batch, added func() error) error {
	var text []byte
	for r.Next() {
		if err := r.scan(); err != nil {
			return err
		}
		for i := range r.values {
			v := &b.Vectors[i]
			t, value := r.value(i)
			if !value.Valid || t == v.Type && t != rows.JSON {
				v.Add(value)
				continue
			}
			spelled := value.Bytes
			if t < rows.String {
				text = t.AppendText(text[:0], value)
				spelled = text
			}
			if !AddText(v, spelled) {
				return fleet.Invalid("a value of the column %q cannot be a %s without change", fleet.Clip(v.Name, 80), v.TypeName()).WithHint("cast it to text in a query")
			}
		}
		if err := added(); err != nil {
			return err
		}
	}
	return r.Err()
}

// AddText adds a value as a database spells it. It returns false if the vector's type cannot hold that exactly.
func AddText(v *rows.Vector, text []byte) bool {
	var err error
	switch v.Type {
	case rows.Int:
		var n int64
		n, err = strconv.ParseInt(string(text), 10, 64)
		v.AddNumber(n)
	case rows.Float:
		var f float64
		f, err = strconv.ParseFloat(string(text), 64)
		if len(text) > 15 && !bytes.ContainsAny(text, ".eE") && strconv.FormatFloat(f, 'f', 0, 64) != string(text) {
			return false
		}
		v.AddFloat(f)
	case rows.Date:
		var at time.Time
		at, err = time.Parse(time.DateOnly, string(text))
		v.AddNumber(at.Unix() / (24 * 60 * 60))
	case rows.Timestamp, rows.LocalTimestamp:
		at, err := time.Parse(time.RFC3339Nano, string(text))
		if v.Type == rows.LocalTimestamp {
			at, err = time.Parse(LocalTime, string(text))
		}
		v.AddNumber(at.UnixMicro())
		return err == nil && at.Nanosecond()%1000 == 0
	case rows.JSON:
		data := bytes.NewBuffer(v.Data)
		err = json.Compact(data, text)
		v.AddAppended(data.Bytes())
	default:
		v.AddBytes(text)
	}
	return err == nil
}
