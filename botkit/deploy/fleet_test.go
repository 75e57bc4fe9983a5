//go:build linux || darwin

package deploy_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/edgectl/edgectl/fleet"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
)

func TestABotThatIsKilledDuringActivateRollsBackAloneAndTellsTheRelayLater(t *testing.T) {
	t.Parallel()
	binary, f := tf.Binary(t), tf.Start(t)
	source, machine := t.TempDir(), t.TempDir()
	app, running, gate := filepath.Join(machine, "app"), filepath.Join(machine, "running"), filepath.Join(machine, "gate")
	// The restart waits for as long as there is a gate, after it has written to that.
	restart := fmt.Sprintf(`while [ -e %[1]s ]; do echo waiting > %[1]s.reached; sleep 0.05; done; cat %[2]s/a %[2]s/b > %[3]s`, gate, app, running)
	bot := f.NewBot(tf.BotSpec{Name: "till", Policy: fmt.Sprintf(
		"allow: {write: [%q]}\ncommands:\n  restart-app: {run: [sh, -c, %q]}\n  healthy: {run: [grep, -qv, %s, %q], read_only: true}\n", app, restart, broken, running)})
	launch := func() *tf.Process {
		return tf.Spawn(t, []string{"EDGECTL_TOKEN=" + bot.Token}, binary, "bot", "run", "--dir", bot.Dir)
	}
	apply := func(a, b string) {
		tf.Write(t, filepath.Join(source, "dist/a"), a)
		tf.Write(t, filepath.Join(source, "dist/b"), b)
		text := fmt.Sprintf("deployments:\n  app: {bots: till, files: {%q: {from: dist}}, activate: restart-app, check: healthy, probation: 0s}\n", app)
		_, err := f.ApplyFile(t.Context(), tf.Write(t, filepath.Join(source, "fleet.yaml"), text), fleet.ApplyRequest{})
		tf.Check(t, err)
	}
	awaitState := func(want fleet.DeploymentState) {
		tf.Await(t, "the bot to be "+string(want), func() bool {
			d, err := f.Deployment(t.Context(), "app")
			return err == nil && len(d.Bots) == 1 && d.Bots[0].State == want
		})
	}

	process := launch()
	f.AwaitStatus("till", fleet.BotOnline)
	apply("a1 ", "b1")
	awaitState(fleet.DeploymentCurrent)

	tf.Write(t, gate, "")
	apply("a2 ", broken)
	tf.Await(t, "the restart", func() bool { return tf.Read(gate+".reached") != "" })
	process.Kill()
	f.StopRelay()
	tf.Check(t, os.Remove(running))
	tf.Check(t, os.Remove(gate))
	launch()
	tf.Await(t, "the old files to run", func() bool { return tf.Read(running) == "a1 b1" })

	f.StartRelay()
	awaitState(fleet.DeploymentRolledBack)
	if left, _ := os.ReadDir(app); len(left) != 2 {
		t.Errorf("the folder has %v", left)
	}
}

func TestTheRunThatFailedCanBeReadUnlessItCouldQuoteVars(t *testing.T) {
	t.Parallel()
	f, source, machine := tf.Start(t), t.TempDir(), t.TempDir()
	conf := filepath.Join(machine, "app.conf")
	f.AddBot(tf.BotSpec{Name: "till", Policy: fmt.Sprintf(
		"allow: {write: [%q]}\ncommands:\n  healthy: {run: [sh, -c, %q], read_only: true}\n", machine, "cat "+conf+" >&2; exit 4")})
	seen := ""
	for template, wantStderr := range map[string]string{"shop {{.Name}}": "shop till", "key {{.Vars.key}}": ""} {
		tf.Write(t, filepath.Join(source, "conf"), template)
		text := fmt.Sprintf("deployments:\n  app: {bots: till, files: {%q: {template: conf}}, vars: {key: hunter2}, check: healthy, probation: 0s}\n", conf)
		_, err := f.ApplyFile(t.Context(), tf.Write(t, filepath.Join(source, "fleet.yaml"), text), fleet.ApplyRequest{})
		tf.Check(t, err)
		var run *fleet.Run
		tf.Await(t, "the run that failed", func() bool {
			d, err := f.Deployment(t.Context(), "app")
			tf.Check(t, err)
			text, _ := strings.CutPrefix(d.Bots[0].Error, "check (healthy) failed with exit code 4; see: edgectl runs show ")
			var id fleet.RunID
			if text == seen || id.UnmarshalText([]byte(text)) != nil {
				return false
			}
			run, err = f.Run(t.Context(), id)
			return err == nil
		})
		seen = run.ID.String()
		if result := run.Results[0]; run.By != "deploy:app" || result.Stderr != wantStderr || strings.Contains(result.Error, "hunter2") {
			t.Errorf("with the template %q the run is %+v", template, run)
		}
	}
}
