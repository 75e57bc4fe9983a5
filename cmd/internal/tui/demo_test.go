//go:build unix

package tui_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/shirou/gopsutil/v4/process"

	"github.com/edgectl/edgectl/botkit/policy"
	"github.com/edgectl/edgectl/internal/identity"
	"github.com/edgectl/edgectl/internal/testkit/testfleet"
)

// upgradeTo starts a rollout, to the version that many rows down, of the bots that are marked.
func (x *terminal) upgradeTo(row int, plan ...string) {
	x.t.Helper()
	x.Press("1", "u")
	x.See("pick a version", `1\.0\.0`)
	x.Press(strings.Repeat("j", row), enter, strings.Join(plan, ""), enter)
	x.See("Confirm")
	x.Press("y")
}

func TestAllFourJobsWorkInTheDemoAndItLeavesNothing(t *testing.T) {
	t.Parallel()
	temp := t.TempDir()
	x := start(t, []string{"TMPDIR=" + temp, "EDGECTL_CONFIG=" + temp}, "demo", "--bots", "2")
	x.See("2 bots · 2 online", "These are real bots", `shop-1 +online +1\.0\.0`)

	x.Press("e", "shop-2", enter)
	x.See("d run it on a demo machine")
	x.Press("d")
	x.See("shop-2 has joined, and is online")

	x.Press("1", "a", "s")
	x.See(`count-stock +reads +3/3`)
	x.Press("/stock", enter, enter, enter)
	x.See("3 ok", `"apples": \d+`)

	x.Press("1", "t")
	x.See(`shop-1 .* sold item=`, `shop-2 .* sold item=`)

	x.Press("6")
	x.See(`till +1 .* 1 current`, "b bad version")
	x.Press(enter)
	x.See(`shop-1 +1 +current`)
	x.Press("b")
	x.See(`shop-1 +1 +rolled-back`, "till-healthy", "r retry")
	x.Press("d")
	x.See(`till on shop-1`, `\+tea,2,50`)
	x.Press(esc)
	x.See("n new version")
	x.Press("n")
	x.See(`shop-1 +3 +current`)

	x.upgradeTo(1)
	x.See(`Rollout of 1\.1\.0-faulty +halted`, "rolled-back", "broken on purpose")
	x.Press("x", "y")
	x.See(`faulty +aborted`)

	release := hold(t, temp) // or a slow test could find the rollout over
	x.upgradeTo(0)
	x.See(`Rollout of 1\.1\.0 +running`)
	x.Press("p")
	x.See(`1\.1\.0 +paused`, "r resume")
	release()
	x.Press("r")
	x.See(`1\.1\.0 +done`)
	x.Press("3")
	x.See(`1\.1\.0 +done .*3 upgraded`, `faulty +aborted`)
	x.Press("1")
	x.See(`(?s)(online[ !]+1\.1\.0 .*){3}`)

	x.Press("q")
	x.Exits(0)
	left, err := os.ReadDir(temp)
	testfleet.Check(t, err)
	if len(left) > 0 {
		t.Errorf("it left %v", left)
	}
	if running := processesNaming(t, temp); len(running) > 0 {
		t.Errorf("it left running: %v", running)
	}
}

// hold has the owner of each bot under dir put upgrades on hold, until release is called.
func hold(t *testing.T, dir string) (release func()) {
	policies := map[string]string{}
	_ = filepath.WalkDir(dir, func(path string, _ fs.DirEntry, _ error) error { // files come and go meanwhile
		if filepath.Base(path) == identity.BotFile {
			path = filepath.Join(filepath.Dir(path), policy.File)
			policies[path] = testfleet.Read(path)
		}
		return nil
	})
	set := func(more string) {
		for path, text := range policies {
			testfleet.Check(t, os.Rename(testfleet.Write(t, path+".next", text+more), path))
		}
	}
	set("\nupgrades: {hold: true}\n")
	return func() { set("") }
}

func processesNaming(t *testing.T, text string) (found []string) {
	all, err := process.Processes()
	testfleet.Check(t, err)
	for _, p := range all {
		if command, _ := p.Cmdline(); strings.Contains(command, text) {
			found = append(found, command)
		}
	}
	return found
}
