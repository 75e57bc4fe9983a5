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
	moved := edited("      /opt/till: {from: dist}\n", "") + "  bin: {bots: all, files: {/opt/till: {from: dist}}}\n"
	for text, want := range map[string]string{
		moved: program + " will be missing from when app gives it up",
		edited("check: healthy\n    probation: 0s", "probation: 1m"): "with no `check` it has no probation",
	} {
		if warnings := plan(text).Warnings; !strings.Contains(strings.Join(warnings, "\n"), want) {
			t.Errorf("the warnings are %q; want %q", warnings, want)
		}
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
