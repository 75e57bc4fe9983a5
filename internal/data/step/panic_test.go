package step_test

import (
	"context"
	"strings"
	"testing"

	"github.com/edgectl/edgectl/data/connector"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/job"
	"github.com/edgectl/edgectl/internal/data/step"
)

type panickingDatabase struct{ job.Database }

func (panickingDatabase) Read(_ context.Context, _ connector.Env, c *connector.Connection, _ *job.Dataset) (job.Source, error) {
	panic("no such type at " + c.URL)
}

func TestADriversPanicFailsOnlyTheStep(t *testing.T) {
	env := connector.Machine{Connections: func(string) *connector.Connection {
		return &connector.Connection{URL: "postgres://edge:hunter2@db.invalid/erp"}
	}}
	copyTable := job.Step{Name: "x", From: job.Dataset{Connection: "db", Table: "a"}, To: job.Dataset{Connection: "db", Table: "b"}, Mode: job.Append}
	runner := &step.Runner{Task: &job.Task{Job: "j", Run: fleet.RunID{1}, Step: copyTable}, Env: env, Drivers: job.Drivers{Database: panickingDatabase{}}}
	_, err := runner.Run(t.Context())
	if err == nil || !strings.Contains(err.Error(), "panic: no such type at postgres://edge:***@") {
		t.Errorf("it gave %v", err)
	}
}
