package sql

import (
	"bytes"
	"cmp"
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/edgectl/edgectl/data/connector"
	"github.com/edgectl/edgectl/data/format"
	"github.com/edgectl/edgectl/fleet"
)

var (
	// firstWord passes over only such comments as every database reads alike.
	firstWord = regexp.MustCompile(`^(?:[\s(\x{feff}]|--[^\r\n]*\r?\n|/\*[^*!/]*\*/)*([A-Za-z]+)`)
	returning = regexp.MustCompile(`(?i)\b(returning|output|call|exec|execute|pragma)\b`)
	ending    = regexp.MustCompile(`;[\s;]*(--[^\n'"]*\s*)*$`)
	reading   = []string{"select", "with", "values", "table", "show", "explain", "describe"}
)

// write returns a word of Writes in a statement, or "". It looks in quotes and comments too, so that no
// trick of quoting hides one, and straight after a number, where servers also start a new word.
func (d *Dialect) write(statement string) string {
	if d.Writes == "" {
		return ""
	}
	const edge = `[^A-Za-z0-9_]`
	found := regexp.MustCompile(`(?:^|` + edge + `|\\N)(?:[0-9][0-9A-Za-z.]*)?((?i)` + d.Writes + `)(?:$|` + edge + `)`).FindStringSubmatch(statement)
	if found == nil {
		return ""
	}
	return found[1]
}

type queryArgs struct {
	Connection, Query string
	Params            []json.RawMessage
}

// query is a statement that may be run.
type query struct {
	*Dialect
	connection *connector.Connection
	text, verb string
	arguments  []any
}

func (all dialects) queryAction(env connector.Env) connector.Action {
	return connector.Action{
		Action: fleet.Action{Name: "sql.query", Summary: "Run one SQL statement on a named connection", Params: []fleet.Param{
			{Name: "connection", Type: fleet.TypeString, Required: true},
			{Name: "query", Type: fleet.TypeString, Required: true, Summary: "with the database's placeholders: $1, ? or @p1"},
			{Name: "params", Type: fleet.TypeJSON, Summary: "an array of their values"},
		}},
		Admit: func(args fleet.Args) error {
			_, err := all.prepare(env, args)
			return err
		},
		Run: func(ctx context.Context, args fleet.Args) (json.RawMessage, error) {
			q, err := all.prepare(env, args)
			if err != nil {
				return nil, err
			}
			result, err := q.run(ctx, env)
			return result, q.connection.Scrub(err)
		},
	}
}

func (all dialects) prepare(env connector.Env, given fleet.Args) (*query, error) {
	args, err := connector.Arguments[queryArgs](given)
	if err != nil {
		return nil, err
	}
	q := &query{text: strings.TrimPrefix(args.Query, "\ufeff")}
	if q.connection, q.Dialect, err = all.find(env, "sql.query", args.Connection); err != nil {
		return nil, err
	}
	if found := firstWord.FindStringSubmatch(q.text); found != nil {
		q.verb = strings.ToLower(found[1])
	}
	if !q.connection.Write {
		if !slices.Contains(reading, q.verb) {
			return nil, connector.ReadOnly(args.Connection, "a statement must start with SELECT, WITH, VALUES, TABLE, SHOW, EXPLAIN or DESCRIBE")
		}
		if word := q.write(q.text); word != "" {
			return nil, connector.ReadOnly(args.Connection, fmt.Sprintf("a statement cannot hold the word %q, though params can", fleet.Clip(word, 80)))
		}
	}
	for _, param := range args.Params {
		q.arguments = append(q.arguments, q.argument(param))
	}
	return q, nil
}

// argument returns a parameter's, whose column is not known.
func (q *query) argument(param json.RawMessage) any {
	c := column{Dialect: q.Dialect, holds: other}
	t, v, _ := c.fromJSON(param, other) // only a column of bytes refuses a value
	if !v.Valid {
		return nil
	}
	return c.loosely(t, v, string(t.AppendText(nil, v)))
}

// querier runs a statement that returns rows.
type querier func(ctx context.Context, text string, arguments ...any) (*reader, error)

func (q *query) unprepared(run func(context.Context, string, ...any) (*sql.Rows, error)) querier {
	return func(ctx context.Context, text string, arguments ...any) (*reader, error) {
		return q.reader(run(ctx, text, arguments...))
	}
}

// run uses a session of its own, so that nothing that a statement sets outlives it.
func (q *query) run(ctx context.Context, env connector.Env) (json.RawMessage, error) {
	db, err := q.open(ctx, env, q.connection, !q.connection.Write)
	if err != nil {
		return nil, err
	}
	defer db.Close()
	returnsRows := slices.Contains(reading, q.verb) || returning.MatchString(q.text)
	switch {
	case !q.connection.Write:
		return q.inTransaction(ctx, db, q.readOnly())
	case q.SingleExchange == nil:
	case returnsRows && q.verb != "call" && q.verb != "do": // those two may commit by themselves
		return q.inTransaction(ctx, db, sql.TxOptions{})
	default:
		q.arguments = slices.Insert(q.arguments, 0, q.SingleExchange)
	}
	if returnsRows {
		return q.rows(ctx, q.unprepared(db.QueryContext))
	}
	result, err := db.ExecContext(ctx, q.text, q.arguments...)
	if err != nil {
		return nil, err
	}
	affected, _ := result.RowsAffected()
	return fmt.Appendf(nil, `{"columns":[],"rows":[],"affected":%d}`, affected), nil
}

func (q *query) inTransaction(ctx context.Context, db *sql.DB, options sql.TxOptions) (json.RawMessage, error) {
	t, err := q.begin(ctx, db, options)
	if err != nil {
		return nil, err
	}
	defer t.rollback()
	run := q.unprepared(t.tx.QueryContext)
	if q.verb == "select" || q.verb == "with" { // not every SHOW can be prepared
		run = t.query
	}
	result, err := q.rows(ctx, run)
	if !q.connection.Write {
		return result, err
	}
	if err != nil && !errors.Is(err, errManyRows) {
		return nil, err
	}
	return result, cmp.Or(t.commit(), err)
}

var errManyRows = fmt.Errorf("the statement ran, but its rows come to more than the limit of %d MiB; ask for fewer, or use a collector", fleet.MaxOutput>>20)

func (q *query) rows(ctx context.Context, run querier) (json.RawMessage, error) {
	r, err := run(ctx, q.text, q.arguments...)
	if err == nil && q.Verbatim != "" && (q.verb == "select" || q.verb == "with") && !returning.MatchString(q.text) && slices.ContainsFunc(r.types, isTime) {
		_ = r.Close()
		r, err = run(ctx, q.verbatim(r.names), q.arguments...)
	}
	if err != nil {
		return nil, err
	}
	defer r.Close()
	out := []byte(`{"columns":[`)
	for _, key := range r.keys {
		out = append(format.Separate(out), key[:len(key)-1]...)
	}
	for out = append(out, `],"rows":[`...); r.Next(); {
		if err := r.scan(); err != nil {
			return nil, err
		}
		out, _ = r.appendObject(format.Separate(out))
		if len(out)+len("]}") > fleet.MaxOutput {
			return nil, errManyRows
		}
	}
	if err := r.Err(); err != nil {
		return nil, err
	}
	var compact bytes.Buffer // a column of JSON may have its own layout
	err = json.Compact(&compact, append(out, "]}"...))
	return compact.Bytes(), err
}

func isTime(columnType string) bool {
	return strings.HasPrefix(columnType, "DATE") || columnType == "TIMESTAMP"
}

// verbatim wraps the query such that the driver does not take text for a time, and rewrite it.
func (q *query) verbatim(names []string) string {
	var inner, outer []string
	for i, name := range names {
		inner, outer = append(inner, fmt.Sprint("c", i)), append(outer, fmt.Sprintf("%sc%d AS %s", q.Verbatim, i, q.Quote(name)))
	}
	return fmt.Sprintf("WITH edgectl_rows(%s) AS (%s\n) SELECT %s FROM edgectl_rows",
		strings.Join(inner, ", "), ending.ReplaceAllString(q.text, ""), strings.Join(outer, ", "))
}
