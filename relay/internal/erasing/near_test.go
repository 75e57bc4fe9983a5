package erasing_test

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/edgectl/edgectl/fleet"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
)

func TestRecordsThatStayThoughTheyHaveTheValueAreWarnedOf(t *testing.T) {
	w := start(t)
	w.publish(`{"who":"ann@x.org"}`, `{"who":"Ann@X.org"}`, `{"who":"bob@x.org"}`, `{"who":" bob@x.org"}`, `{"who":"eve@x.org"}`,
		`{"who":"joeve@x.org"}`, `{"who":"kim@x.org"}`, `{"who":"lou@x.org","note":{"text":"ask Kim@x.org"}}`)
	for where, want := range map[string]string{
		`who == "ann@x.org"`: "another letter case", `who in ["eve@x.org", "bob@x.org"]`: "spaces around it", `who == "kim@x.org"`: "that text in note;",
		`lower(who) == "ann@x.org"`: "", `who == "eve@x.org"`: "", `who == "eve@x.org" && _seq > 99`: "",
	} {
		plan := must[*fleet.Erased](t)(w.Erase(t.Context(), "app", fleet.EraseRequest{Where: where, DryRun: true}))
		if got := strings.Join(plan.Warnings, "\n"); !strings.Contains(got, want) || (want == "") != (got == "") {
			t.Errorf("%s warns %q, want %q", where, got, want)
		}
	}
}

func TestTheConditionSaysWhetherLetterCaseCountsInABrokenLine(t *testing.T) {
	w := start(t)
	log := tf.Write(t, filepath.Join(t.TempDir(), "app.log"), sale("ann", 1, 1)+"\n"+sale("bob", 1, 1)+"\n"+`{"İ":1,"who":"Ann@Example.com", `+"\n")
	w.MustApply(fmt.Sprintf("collectors: {app: {file: {path: %q, format: json}, stream: app}}", log))
	tf.Await(t, "the lines", func() bool { return w.stream().Dead == 1 && w.stream().Records == 2 })
	if got := w.erase(ann); got.DeadLetters != 0 || !strings.Contains(fmt.Sprint(got.Warnings), "letter case") {
		t.Errorf("the result is %+v", got)
	}
	if got := w.erase(`lower(who) == "ann@example.com"`); got.DeadLetters != 1 {
		t.Errorf("the result is %+v", got)
	}
}
