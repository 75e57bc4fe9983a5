package deployments_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/edgectl/edgectl/fleet"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
)

func TestADryRunSaysWhatWillChangeOnTheBots(t *testing.T) {
	t.Parallel()
	w := start(t)
	w.addTill("till-1", "soho")
	file := tillApp + "    vars: {pin: one}\n"
	w.write("fleet.yaml", file)
	w.write("till.tmpl", "{{.Vars.pin}}")
	w.apply()
	plan := func(text string) *fleet.Applied {
		t.Helper()
		w.write("fleet.yaml", text)
		plan, err := w.try(fleet.ApplyRequest{DryRun: true})
		tf.Check(t, err)
		return plan
	}
	edited := func(old, replacement string) string { return strings.Replace(file, old, replacement, 1) }

	for text, varsDiffer := range map[string]bool{edited("pin: one", "pin: two"): true, edited("template:", "mode: 600, from:"): false} {
		if change := plan(text).Deployments[0]; !slices.Equal(change.Paths, []string{"~ " + conf}) || change.VarsDiffer != varsDiffer {
			t.Errorf("the change is %+v for%s", change, text)
		}
	}
	warnings := plan(edited("check: healthy\n    probation: 0s", "probation: 1m")).Warnings
	if !strings.Contains(strings.Join(warnings, "\n"), "with no `check` it has no probation") {
		t.Errorf("the warnings are %q", warnings)
	}

	// No bot has the revision that was rolled back, so what that added is still new to them.
	w.write("fleet.yaml", file)
	w.write("dist/bin/till", "bad")
	w.write("dist/extra", "new")
	w.apply()
	w.write("dist/bin/till", "one")
	if change := plan(file).Deployments[0]; !slices.Equal(change.Paths, []string{"+ /opt/till/extra"}) || change.Against != 1 {
		t.Errorf("after a rollback the change is %+v", change)
	}
}

func TestAFileMovesBetweenDeploymentsOnlyWithNoGap(t *testing.T) {
	t.Parallel()
	w := start(t)
	b := w.addTill("till-1", "soho")
	w.write("fleet.yaml", tillApp)
	w.apply()
	had := b.read(program)

	split := strings.Replace(tillApp, "      /opt/till: {from: dist}\n", "", 1) + "  bin: {bots: all, files: {/opt/till: {from: dist}}}\n"
	w.write("fleet.yaml", split)
	refusal(t, program+" would be missing on the bots from when the deployment app gives it up")(w.try(fleet.ApplyRequest{}))

	// This is the hint's way out.
	w.write("fleet.yaml", strings.Replace(split, "  app:", "  conf:", 1))
	w.apply()
	w.await("bin", "till-1", fleet.DeploymentCurrent, "")
	w.wantFile(b, program, had)
}
