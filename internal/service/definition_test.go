//go:build linux

package service

import (
	"encoding/xml"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/edgectl/edgectl/internal/testkit/property"
	"github.com/edgectl/edgectl/internal/testkit/testnet"
)

func awkwardCommand(t *rapid.T) []string {
	word := rapid.StringOfN(rapid.RuneFrom([]rune("a-- '\"\\$%&<>;#`*{}é=+")), 1, 12, -1)
	return append([]string{"/" + word.Draw(t, "folder") + "/shell/edgectl"}, rapid.SliceOfN(word, 0, 4).Draw(t, "args")...)
}

func TestEveryDefinitionGivesBackItsCommand(t *testing.T) {
	spec, path := Spec{Name: "edgectl-bot", Description: "a bot"}, filepath.Join(t.TempDir(), "definition")
	unit, _ := newSystemd(spec)
	job, _ := newLaunchd(spec)
	property.Check(t, func(t *rapid.T) {
		command := awkwardCommand(t)
		for _, d := range []definition{unit.definition, job.definition, newSysV(spec).definition} {
			d.path = path
			text, err := d.render(command)
			if err == nil {
				err = os.WriteFile(path, []byte(text), 0o600)
			}
			if got, _ := d.defined(); err != nil || !slices.Equal(got, command) {
				t.Fatalf("%s gave %q, %v", d.template, got, err)
			}
		}
		text, _ := job.render(command)
		var plist struct {
			Arguments []string `xml:"dict>array>string"`
		}
		if err := xml.Unmarshal([]byte(text), &plist); err != nil || !slices.Equal(plist.Arguments, command) {
			t.Fatalf("launchd would run %q, %v", plist.Arguments, err)
		}
	})
}

func TestAnotherProgramsDefinitionIsLeftAlone(t *testing.T) {
	d := definition{path: filepath.Join(t.TempDir(), "edgectl-bot.service")}
	if err := os.WriteFile(d.path, []byte("[Service]\nExecStart=/usr/bin/edgectl bot run\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := d.defined(); err == nil || !strings.Contains(err.Error(), "not written by") {
		t.Fatalf("got %v", err)
	}
}

func TestSystemdAcceptsEachUnit(t *testing.T) {
	analyze, dir := testnet.Need(t, "systemd-analyze"), t.TempDir()
	for _, user := range []bool{false, true} {
		unit, err := newSystemd(Spec{Name: "edgectl-relay", Description: "a relay", User: user})
		if err != nil {
			t.Fatal(err)
		}
		unit.path = filepath.Join(dir, filepath.Base(unit.path))
		if err := unit.write([]string{"/usr/bin/true", "relay", `--tls-cert=/a "b" \c $D %e ;`}); err != nil {
			t.Fatal(err)
		}
		verify := exec.Command(analyze, "verify", "--man=no", "--recursive-errors=no", unit.path)
		verify.Env = []string{"HOME=" + dir, "XDG_RUNTIME_DIR=" + dir}
		if user {
			verify.Args = append(verify.Args, "--user")
		}
		if said, err := verify.CombinedOutput(); err != nil || strings.Contains(string(said), unit.Name) {
			t.Errorf("with user=%v: %v\n%s", user, err, said)
		}
	}
}

// With any other mode, systemd ends all that is left in the service's control group, daemons too.
func TestOnlyTheBotsUnitKeepsDaemonsAndAnOldOneIsMended(t *testing.T) {
	if systemdRuns() {
		t.Skip("this test would have the machine's own systemd reload its units")
	}
	spec := BotSpec()
	spec.KeepsDaemons = false
	old, _ := newSystemd(spec)
	present, _ := newSystemd(BotSpec())
	old.path, present.path = filepath.Join(t.TempDir(), "unit"), filepath.Join(t.TempDir(), "unit")
	command := []string{"/bot/shell/edgectl"}
	hasMode := func(unit *systemd, mode string, err error) {
		t.Helper()
		if text, _ := os.ReadFile(unit.path); err != nil || strings.Count(string(text), "KillMode=") != 1 || !strings.Contains(string(text), "\nKillMode="+mode+"\n") {
			t.Fatalf("want KillMode=%s, got %v and:\n%s", mode, err, text)
		}
	}
	hasMode(present, "process", present.write(command))
	hasMode(old, "mixed", old.write(command))
	hasMode(old, "process", old.keepDaemons())
}
