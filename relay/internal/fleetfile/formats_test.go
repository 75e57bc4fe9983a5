package fleetfile_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/edgectl/edgectl/fleet"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
)

func TestAStoredFileThatDoesNotSuitItsFormatsLoadsAndLosesNothing(t *testing.T) {
	t.Parallel()
	const first = "status\n500\n"
	u := startUsers(t, first)
	text := fmt.Sprintf(`collectors:
  errors: {bots: all, stream: errors, file: {path: %[1]q, format: csv}, where: "int(status) == 500"}
  lines: {bots: all, stream: lines, file: {path: %[1]q}, drop: [_email]}`, u.log)
	u.MustApply(text)
	u.AwaitRecords("errors", 1)
	u.StopRelay()
	u.storeAsOld(strings.NewReplacer("int(status)", "status", "_email", "email"))
	u.StartRelay()

	const says = "types: {status: number}"
	u.AwaitCollector("web", "errors", "to be refused", func(c *fleet.Collector) bool {
		return c.State == fleet.CollectorRefused && strings.Contains(c.Error, says)
	})
	tf.Write(t, u.log, first+"200\n500\n")
	u.AwaitRecords("lines", 4)
	u.MustApply(text)
	u.AwaitRecords("errors", 2)

	back, err := u.Apply(t.Context(), fleet.ApplyRequest{Rollback: new(1)})
	tf.Check(t, err)
	if warnings := strings.Join(back.Warnings, "\n"); !strings.Contains(warnings, says) || !strings.Contains(warnings, "lines runs, but drop cannot remove email") {
		t.Errorf("going back warned of %q", warnings)
	}
}
