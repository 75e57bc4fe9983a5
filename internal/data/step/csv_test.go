package step_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/edgectl/edgectl/data/connector"
	"github.com/edgectl/edgectl/data/format"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/job"
	"github.com/edgectl/edgectl/fleet/job/drivers"
	"github.com/edgectl/edgectl/internal/data/step"
	"github.com/edgectl/edgectl/internal/testkit/property"
)

// copyFile writes text to the file from in dir, and has a step replace the file to with its rows.
func copyFile(t *testing.T, dir, from, text string, options format.Options, to string) (fleet.StepResult, string, error) {
	if err := os.WriteFile(filepath.Join(dir, from), []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	env := connector.Machine{Connections: func(string) *connector.Connection {
		return &connector.Connection{URL: "file:///" + strings.TrimPrefix(filepath.ToSlash(dir), "/")}
	}}
	task := &job.Task{Job: "j", Step: job.Step{
		Name: "x", Mode: job.Replace, From: job.Dataset{Connection: "dir", Path: from, Options: options}, To: job.Dataset{Connection: "dir", Path: to},
	}}
	result, err := (&step.Runner{Task: task, Env: env, Drivers: drivers.All(), Folder: step.OpenUnder}).Run(t.Context())
	out, _ := os.ReadFile(filepath.Join(dir, to))
	return result, string(out), err
}

func TestRowsComeBackFromCSVAsTheyWent(t *testing.T) {
	dir := t.TempDir()
	cell := rapid.SampledFrom([]string{`null`, `null`, `""`, `" "`, `"a\u000d\nb"`, `"\u000d"`, `"\n"`, `"\""`, `","`, "\"\ufeffa\"", `"null"`})
	property.Check(t, func(rt *rapid.T) {
		var rows string
		columns := []string{`"a|b":`, `"c":`}[:rapid.IntRange(1, 2).Draw(rt, "columns")]
		for range rapid.IntRange(1, 4).Draw(rt, "rows") {
			var fields []string
			for _, key := range columns {
				fields = append(fields, key+cell.Draw(rt, "cell"))
			}
			rows += "{" + strings.Join(fields, ",") + "}\n"
		}
		_, sheet, _ := copyFile(t, dir, "in.jsonl", rows, format.Options{}, "sheet.csv")
		if _, back, err := copyFile(t, dir, "sheet.csv", sheet, format.Options{}, "back.jsonl"); err != nil || back != rows {
			rt.Fatalf("%q became %q, and then %q: %v", rows, sheet, back, err)
		}
	})
}

func TestOnlyEmptyLinesThatAreRowsBecomeNulls(t *testing.T) {
	for _, end := range []string{"\n", "\r\n", "\r", "\r\r\n"} {
		for in, want := range map[string]string{"a\n1\n\n2\n": "a\n1\n\n2\n", "\na,b\n\n,\n \n1,2\n\n": "a,b\n,\n1,2\n"} {
			in = strings.ReplaceAll(in, "\n", end)
			if _, got, err := copyFile(t, t.TempDir(), "in.csv", in, format.Options{}, "out.csv"); err != nil || got != want {
				t.Errorf("%q gave %q, %v; want %q", in, got, err, want)
			}
		}
	}
}

func TestTheColumnsOfCSVComeFromItsHeaderAndTypesWhateverItsRows(t *testing.T) {
	const schema = "[{id int64} {total double} {name string}] "
	typed := format.Options{Types: map[string]format.Type{"id": format.Integer, "total": format.Number}}
	titled := typed
	titled.Skip = 1
	german := format.Options{Types: typed.Types, Encoding: "latin1", Decimal: ",", Columns: []string{"id", "total", "name"}}
	for _, c := range []struct {
		options  format.Options
		in, want string
	}{
		{typed, "id,total,name\n", schema + "id,total,name\n"},
		{typed, "id,total,name\n1,7,a\n", schema + "id,total,name\n1,7,a\n"},
		{typed, "id,total,name\n,,a\n", schema + "id,total,name\n,,a\n"},
		{titled, "Sales\rid;total;name\r1;7.5;a\r", schema + "id,total,name\n1,7.5,a\n"},
		{german, "1;1.007,5;M\xfcller\r\n", schema + "id,total,name\n1,1007.5,Müller\n"},
		{typed, "id,Total,name\n1,7,a\n", `types names "total", which is no column`},
	} {
		result, out, err := copyFile(t, t.TempDir(), "in.csv", c.in, c.options, "out.csv")
		if got := fmt.Sprintf("%v %s", result.Schema, out); got != c.want && (err == nil || !strings.Contains(err.Error(), c.want)) {
			t.Errorf("%q gave %q, %v; want %q", c.in, got, err, c.want)
		}
	}
}

func TestADatasetIsNotWrittenToIfItCouldNotBeReadBack(t *testing.T) {
	for key, options := range map[string]format.Options{"skip": {Skip: 1}, "encoding": {Encoding: "latin1"}, "decimal": {Decimal: ","}, "columns": {Columns: []string{"a"}}} {
		s := job.Step{Mode: job.Append, From: job.Dataset{Stream: "s"}, To: job.Dataset{Connection: "dir", Path: "a.csv", Options: options}}
		if err := s.Check(); err == nil || !strings.Contains(err.Error(), key) {
			t.Errorf("with %s: %v", key, err)
		}
	}
}
