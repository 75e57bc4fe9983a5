package lakequery

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"strings"

	"github.com/charmbracelet/x/ansi"

	"github.com/edgectl/edgectl/fleet"
)

const installHint = "install DuckDB's command line, and have it in PATH: see https://duckdb.org/install " +
	"(macOS: `brew install duckdb`; Windows: `winget install DuckDB.cli`)"

// duckDB is the path of the program.
type duckDB string

func findDuckDB() (duckDB, error) {
	path, err := exec.LookPath("duckdb")
	if err != nil {
		return "", fleet.Problemf(http.StatusFailedDependency, "queries are run by the duckdb program, which was not found").WithHint("%s", installHint)
	}
	return duckDB(path), nil
}

// run runs a script, without the user's .duckdbrc. Results go to files by COPY, since what
// the program prints differs between its versions, and its JSON is not always JSON.
func (d duckDB) run(ctx context.Context, script string) error {
	cmd := exec.CommandContext(ctx, string(d), "-batch", "-bail", "-init", os.DevNull)
	var printed bytes.Buffer
	cmd.Stdin, cmd.Stderr = strings.NewReader(script), &printed
	err := cmd.Run()
	if err == nil || ctx.Err() != nil {
		return ctx.Err()
	}
	var said strings.Builder
	for line := range strings.Lines(ansi.Strip(printed.String())) {
		if strings.HasPrefix(line, "LINE ") {
			break // it points into our script, and not into the user's query
		}
		if !strings.HasPrefix(line, "-- Loading resources") {
			said.WriteString(line)
		}
	}
	if message := strings.TrimSpace(said.String()); message != "" {
		return errors.New(fleet.Clip(message, 2000))
	}
	return fmt.Errorf("%s: %w", d, err)
}

// quoteText returns an SQL string.
func quoteText(text string) string { return "'" + strings.ReplaceAll(text, "'", "''") + "'" }

// quoteName returns an SQL identifier.
func quoteName(name string) string { return `"` + strings.ReplaceAll(name, `"`, `""`) + `"` }

// tablesOf has DuckDB parse a query, by way of a file, and returns in lower case the names that it may read as tables.
func (d duckDB) tablesOf(ctx context.Context, query, file string) (map[string]bool, error) {
	err := d.run(ctx, fmt.Sprintf("COPY (SELECT json_serialize_sql(%s) AS parsed) TO %s (FORMAT json);\n", quoteText(query), quoteText(file)))
	if err != nil {
		return nil, err
	}
	text, err := os.ReadFile(file)
	if err != nil {
		return nil, err
	}
	var row struct {
		Parsed struct {
			ErrorType  string `json:"error_type"`
			Message    string `json:"error_message"`
			Statements []any  `json:"statements"`
		} `json:"parsed"`
	}
	if err := json.Unmarshal(quoteNonFinite(text), &row); err != nil {
		return nil, fleet.Problemf(http.StatusFailedDependency, "%s parsed the query into what cannot be read: %v", d, err).WithHint("upgrade DuckDB")
	}
	switch parsed := row.Parsed; {
	case parsed.ErrorType == "parser":
		return nil, fleet.Invalid("the query is not valid: %s", parsed.Message).
			WithHint(`it is DuckDB's SQL. A name needs double quotes if it has a dash, begins with a digit or is a word of SQL: FROM "web-logs"`)
	case len(parsed.Statements) != 1:
		return nil, fleet.Invalid("a query is one statement that reads: SELECT, FROM, WITH, DESCRIBE or SUMMARIZE").
			WithHint("PIVOT needs its values listed with IN; to keep a result, add -o csv or -o parquet")
	}
	found := &mentions{tables: map[string]bool{}, texts: map[string]bool{}}
	found.walk("", row.Parsed.Statements)
	if found.texts["query_table"] {
		return found.texts, nil // it takes tables' names as strings
	}
	return found.tables, nil
}

// mentions are the names of tables in a parsed query, and all of its texts.
type mentions struct{ tables, texts map[string]bool }

func (m *mentions) walk(key string, node any) {
	switch node := node.(type) {
	case map[string]any:
		for key, child := range node {
			m.walk(key, child)
		}
	case []any:
		for _, child := range node {
			m.walk(key, child)
		}
	case string:
		name := strings.ToLower(strings.Trim(node, `"`))
		m.texts[name] = true
		if key == "table_name" && name != "" {
			m.tables[name] = true
		}
	}
}
