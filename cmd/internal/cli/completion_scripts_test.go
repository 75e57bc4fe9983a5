//go:build unix

package cli_test

import (
	"flag"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/creack/pty"

	"github.com/edgectl/edgectl/cmd/internal/cli"
	"github.com/edgectl/edgectl/cmd/internal/screen"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/testkit/testfleet"
	"github.com/edgectl/edgectl/internal/testkit/testnet"
)

//go:generate go test . -run TestScriptsAreCurrent -update

// scripts is the folder of what `edgectl completion SHELL` prints, for packages to install.
const scripts = "../../../completions"

// bashCompletion is the library that the script for bash rests on. Without it, Tab does nothing.
const bashCompletion = "/usr/share/bash-completion/bash_completion"

var update = flag.Bool("update", false, "write the scripts again")

func TestScriptsAreCurrent(t *testing.T) {
	for shell, file := range map[string]string{"bash": "edgectl.bash", "zsh": "_edgectl", "fish": "edgectl.fish", "powershell": "edgectl.ps1"} {
		file = filepath.Join(scripts, file)
		var script strings.Builder
		if code := (cli.App{Screen: screen.New(nil, &script, t.Output())}).Run(t.Context(), []string{"completion", shell}); code != 0 {
			t.Fatalf("completion %s exited with %d", shell, code)
		}
		if *update {
			testfleet.Check(t, os.WriteFile(file, []byte(script.String()), 0o644))
		}
		if testfleet.Read(file) != script.String() {
			t.Errorf("%s is stale; run: go generate ./cmd/internal/cli", file)
		}
	}
}

// TestTabCompletesLiveWords presses Tab in each real shell, and reads the line that the shell then runs.
func TestTabCompletesLiveWords(t *testing.T) {
	f := testfleet.Start(t)
	f.AddBot(testfleet.BotSpec{Name: "shop-17", Labels: fleet.Labels{"region": "europe"}})
	here, err := filepath.Abs(scripts)
	testfleet.Check(t, err)
	// Only completion reaches the real program. A line that is run is written down.
	bin := t.TempDir()
	testfleet.Check(t, os.WriteFile(filepath.Join(bin, "edgectl"), []byte(`#!/bin/sh
case $1 in __complete*) exec "$REAL" "$@" ;; esac
echo "$*" >>"$HOME/ran"
`), 0o755))
	env := []string{
		"PATH=" + bin + ":" + os.Getenv("PATH"), "REAL=" + testfleet.Binary(t), "SCRIPTS=" + here,
		"EDGECTL_CONFIG=" + string(f.Config.Operator), "TERM=xterm",
	}

	for name, shell := range map[string]struct {
		flags []string
		setup string
	}{
		"bash": {[]string{"--norc"}, `. ` + bashCompletion + `; . "$SCRIPTS/edgectl.bash"`},
		"zsh":  {[]string{"-f"}, `fpath=("$SCRIPTS" $fpath); autoload compinit; compinit -u -D`},
		"fish": {[]string{"--no-config"}, `source "$SCRIPTS/edgectl.fish"`},
	} {
		t.Run(name, func(t *testing.T) {
			if name == "bash" {
				testnet.NeedFile(t, bashCompletion)
			}
			home := t.TempDir()
			cmd := exec.Command(testnet.Need(t, name), append(shell.flags, "-i")...)
			cmd.Dir, cmd.Env = home, append(env, "HOME="+home)
			terminal, err := pty.StartWithSize(cmd, &pty.Winsize{Rows: 24, Cols: 200})
			testfleet.Check(t, err)
			var shown strings.Builder
			copied := make(chan struct{})
			go func() { _, _ = io.Copy(&shown, terminal); close(copied) }()
			defer func() {
				_, _ = cmd.Process.Kill(), cmd.Wait()
				_ = terminal.Close()
				<-copied
				if t.Failed() {
					t.Logf("the terminal last showed: %q", shown.String()[max(shown.Len()-2000, 0):])
				}
			}()
			enter := func(keys string) string {
				ran := filepath.Join(home, "ran")
				_ = os.Remove(ran)
				_, err := io.WriteString(terminal, keys+"\n")
				testfleet.Check(t, err)
				testfleet.Await(t, "the line to run", func() bool { return strings.HasSuffix(testfleet.Read(ran), "\n") })
				return strings.TrimSpace(testfleet.Read(ran))
			}
			enter(shell.setup + "; edgectl ready")

			for keys, want := range map[string]string{
				"bot insta\t":                  "bot install",
				"bot install --on-f\t":         "bot install --on-first-boot",
				"bot run --transport po\t":     "bot run --transport poll",
				"send sho\t":                   "send shop-17",
				"bots region=e\t":              "bots region=europe",
				"bots status=online,region=\t": "bots status=online,region=europe",
				"send shop-17 fac\t":           "send shop-17 facts",
			} {
				// Tab waits only briefly for the relay, which a busy machine can miss.
				var got string
				for try := 0; try < 20 && got != want; try++ {
					got = enter("edgectl " + keys)
				}
				if got != want {
					t.Fatalf("%q became %q, not %q", keys, got, want)
				}
			}
		})
	}
}
