package step_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/edgectl/edgectl/data/connector"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/job"
	"github.com/edgectl/edgectl/fleet/job/drivers"
	"github.com/edgectl/edgectl/internal/data/step"
)

// A commit whose answer is lost looks like a failure, so the same task is run again.
func TestToAppendTheSameTaskAgainAddsNothing(t *testing.T) {
	for _, to := range []job.Dataset{{Connection: "db", Table: "t"}, {Connection: "dir", Path: "one.csv"}, {Connection: "dir", Path: "many"}} {
		dir := t.TempDir()
		for name, text := range map[string]string{"in.csv": "n\n1\n2\n", "a.db": ""} {
			if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
				t.Fatal(err)
			}
		}
		if to.Path == "many" {
			to.Format = job.Parquet
		}
		env := connector.Machine{Connections: func(name string) *connector.Connection {
			at := "/" + strings.TrimPrefix(filepath.ToSlash(dir), "/")
			return &connector.Connection{URL: map[string]string{"dir": "file://" + at, "db": "sqlite://" + at + "/a.db"}[name]}
		}}
		run := func(id byte, from, to job.Dataset) int64 {
			task := &job.Task{Job: "j", Run: fleet.RunID{id}, Step: job.Step{Name: "x", From: from, To: to, Mode: job.Append}}
			result, err := (&step.Runner{Task: task, Env: env, Drivers: drivers.All(), Folder: step.OpenUnder}).Run(t.Context())
			if err != nil {
				t.Fatal(err)
			}
			return result.Rows
		}
		for _, id := range []byte{1, 1, 2, 2, 2} {
			run(id, job.Dataset{Connection: "dir", Path: "in.csv"}, to)
		}
		if rows := run(3, to, job.Dataset{Connection: "dir", Path: "out.csv"}); rows != 4 {
			t.Errorf("two runs left %d rows in %+v", rows, to)
		}
	}
}
