// Package job owns what a job is: datasets, the steps between them and their order, its schedule,
// and what a driver must offer. Its package step runs a step, on the relay or on a bot.
package job

import (
	"cmp"
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/edgectl/edgectl/data/connector"
	"github.com/edgectl/edgectl/data/format"
	"github.com/edgectl/edgectl/data/pipe"
	"github.com/edgectl/edgectl/fleet"
)

// Parquet is the format that only datasets have.
const Parquet format.Format = "parquet"

var formatOfExtension = map[string]format.Format{
	".parquet": Parquet, ".csv": format.CSV, ".jsonl": format.JSON, ".ndjson": format.JSON, ".json": format.JSON,
}

// FormatOf returns the format that a file's name says it has, or "".
func FormatOf(name string) format.Format { return formatOfExtension[strings.ToLower(path.Ext(name))] }

// Dataset is a stream, or on a connection a table, a query or files.
type Dataset struct {
	Stream string `json:"stream,omitempty"`
	// Since, if set, is how far back from the start of a run the stream is read.
	Since time.Duration `json:"since,omitempty"`

	Connection string `json:"connection,omitempty"`
	Table      string `json:"table,omitempty"`
	Query      string `json:"query,omitempty"`
	// Path is one file if it ends as a format's files do, and else a folder of them.
	Path string `json:"path,omitempty"`
	format.Options
}

// OneFile reports whether Path names a file.
func (d *Dataset) OneFile() bool { return FormatOf(d.Path) != "" || d.Holds(d.Path) }

// logName matches a log and its numbered rotations.
var logName = regexp.MustCompile(`(?i)\.log(\.\d+)?$`)

// IsLog reports whether the dataset is logs, which a job can only read. Their lines need not all have the same fields.
func (d *Dataset) IsLog() bool {
	return d.Format != format.CSV && d.Format != format.JSON && slices.Contains(format.All(), string(d.Format))
}

// Holds reports whether a file's name says that it has the dataset's format.
func (d *Dataset) Holds(name string) bool {
	if d.IsLog() {
		return logName.MatchString(name)
	}
	return d.Format != "" && FormatOf(name) == d.Format
}

// Place is the same for two datasets that hold the same rows.
func (d *Dataset) Place() string {
	return strings.Join([]string{d.Stream, d.Connection, d.Table, d.Query, d.Path, string(d.Format)}, "\x00")
}

// Schemes returns those of the connections that the dataset can be on.
func (d *Dataset) Schemes() []string {
	if d.Path != "" {
		return []string{"file", "s3"}
	}
	return []string{"postgres", "postgresql", "mysql", "sqlserver", "sqlite"}
}

// Check fills in the format, and returns the first fault as a *connector.KeyError.
func (d *Dataset) Check() error {
	bad := func(key, cause, hint string) error {
		return connector.BadKey(key, fleet.Invalid("%s", cause).WithHint("%s", hint))
	}
	given := slices.DeleteFunc([]string{d.Stream, d.Table, d.Query, d.Path}, func(text string) bool { return text == "" })
	forCSV := d.Delimiter != "" || d.Skip != 0 || len(d.Types) > 0 || d.Decimal != "" || len(d.Columns) > 0
	switch {
	case len(given) != 1:
		return bad("", "a dataset has one of table, query, path and stream", "write it like {connection: erp, table: orders} or {stream: orders}")
	case d.Stream != "" && d.Connection != "":
		return bad("connection", "a stream is on no connection", "remove one of them")
	case d.Stream == "" && d.Connection == "":
		return connector.Missing("connection", "erp")
	case d.Stream == "" && d.Since != 0:
		return bad("since", "since is only for a stream", "use where in the step")
	case d.Path == "" && (d.Format != "" || d.Encoding != "" || forCSV):
		return bad("format", "format, encoding, delimiter, decimal, columns, skip and types are only for a path", "remove them")
	case d.Table != "" && (slices.Contains(strings.Split(d.Table, "."), "") || strings.ContainsRune(d.Table, 0)):
		return bad("table", "this is not the name of a table", "write it like orders or sales.orders, without quotes")
	case d.Path == "":
		return nil
	}
	d.Path = path.Clean(d.Path)
	if !fs.ValidPath(d.Path) || len(d.Path) > 500 || strings.ContainsAny(d.Path, "\\:*?\x00") {
		return bad("path", "a path must stay under its connection, and is no pattern", "name a folder or a file from there on, like exports/orders or orders.csv")
	}
	if d.Format == "jsonl" {
		d.Format = format.JSON
	}
	d.Format = cmp.Or(d.Format, FormatOf(d.Path))
	switch {
	case d.Format != Parquet && !slices.Contains(format.All(), string(d.Format)):
		return bad("format", "a path needs a format of parquet, csv or json, or that of a log", "add one, as in `format: parquet` or `format: combined`")
	case d.OneFile() && !d.Holds(d.Path):
		return bad("format", "the file's name says that it has another format", "change one of them")
	case d.Format != format.CSV && forCSV:
		return bad("format", "delimiter, decimal, columns, skip and types are only for csv", "remove them")
	case d.Format == Parquet && d.Encoding != "":
		return bad("encoding", "encoding is not for parquet", "remove it")
	case d.Format != Parquet:
		if key, err := d.CheckAlone(); err != nil {
			return connector.BadKey(key, err)
		}
	}
	return nil
}

// Mode is what a step does to the rows that its destination has.
type Mode string

// The modes.
const (
	Append  Mode = "append"
	Replace Mode = "replace"
	Upsert  Mode = "upsert"
)

// Field is a column that a step writes, and the expression that gives it.
type Field struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}

// Step is all that a machine needs to know to run one, but for its connections.
type Step struct {
	Name string `json:"name"`
	// Bot is empty if it runs on the relay.
	Bot    string  `json:"bot,omitempty"`
	From   Dataset `json:"from"`
	To     Dataset `json:"to"`
	Where  string  `json:"where,omitempty"`
	Select []Field `json:"select,omitempty"`
	// Mask hides secrets in the rows that are written.
	Mask []pipe.Mask `json:"mask,omitempty"`
	Mode Mode        `json:"mode"`
	Key  []string    `json:"key,omitempty"`
	// NeedsFunctions is set if an expression calls a function that version 0.1.0 lacks. Such a bot would run it, but refuses this key.
	NeedsFunctions bool `json:"needs_functions,omitempty"`

	Retries int           `json:"retries,omitempty"`
	Backoff time.Duration `json:"backoff"`
	Timeout time.Duration `json:"timeout"`
}

// Check returns the first fault, as a *connector.KeyError.
func (s *Step) Check() error {
	bad := func(key, cause, hint string) error {
		return connector.BadKey(key, fleet.Invalid("%s", cause).WithHint("%s", hint))
	}
	switch {
	case !slices.Contains([]Mode{Append, Replace, Upsert}, s.Mode):
		return bad("mode", "there is no mode "+fleet.PrintableLine(fleet.Clip(string(s.Mode), 80)), "use append, replace or upsert")
	case s.To.Query != "":
		return bad("to", "a query cannot be written to", "give the step a dataset with a table")
	case s.To.IsLog():
		return bad("to", "the format "+string(s.To.Format)+" is only for reading", "give the step a dataset in parquet, csv or json")
	case s.To.Skip != 0:
		return bad("to", "a dataset with skip cannot be written to, since its files would lack those lines", "give the step a dataset without it")
	case s.To.Encoding != "" || s.To.Decimal != "" || len(s.To.Columns) > 0:
		return bad("to", "a dataset with encoding, decimal or columns is only for reading", "give the step a dataset without them: files are written in UTF-8, with a header")
	case s.To.Stream == fleet.EventsStream:
		return connector.BadKey("to", fleet.CheckStreamName(s.To.Stream))
	case s.To.Stream != "" && s.Mode != Append:
		return bad("mode", "a stream can only be appended to", "remove mode")
	case s.Mode == Upsert && len(s.Key) == 0:
		return bad("mode", "an upsert needs a key", "add one, as in `key: id`")
	case s.Mode != Upsert && len(s.Key) > 0:
		return bad("key", "key is only for an upsert", "add `mode: upsert`")
	}
	return cmp.Or(s.From.Check(), s.To.Check())
}

// Shares reports whether the step may write beside others that do the same.
func (s *Step) Shares() bool { return s.Mode == Append && !s.To.OneFile() }

// Job is steps in the order that they were written.
type Job struct {
	Schedule string `json:"schedule,omitempty"`
	Timezone string `json:"timezone,omitempty"`
	Steps    []Step `json:"steps"`
}

// Needs returns the steps that must succeed before the ith: those that write what it
// reads, and earlier ones that write what it writes, unless both only add to it.
func Needs(steps []Step, i int) (needs []int) {
	from, to := steps[i].From.Place(), steps[i].To.Place()
	for j := range steps {
		if written := steps[j].To.Place(); written == from || written == to && j < i && (!steps[i].Shares() || !steps[j].Shares()) {
			needs = append(needs, j)
		}
	}
	return needs
}

// Cycle returns the names of steps that each need the next, ending with the first again, or nil.
func Cycle(steps []Step) []string {
	clean := make([]bool, len(steps))
	var walk func(i int, trail []string) []string
	walk = func(i int, trail []string) []string {
		if at := slices.Index(trail, steps[i].Name); at >= 0 {
			return append(trail[at:], steps[i].Name)
		} else if !clean[i] {
			for _, j := range Needs(steps, i) {
				if cycle := walk(j, append(trail, steps[i].Name)); cycle != nil {
					return cycle
				}
			}
		}
		clean[i] = true
		return nil
	}
	for i := range steps {
		if cycle := walk(i, nil); cycle != nil {
			return cycle
		}
	}
	return nil
}
