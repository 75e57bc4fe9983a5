//go:build unix

package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/edgectl/edgectl/fleet"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
)

// edgectl's own shell is moved to a custom bot and back, so that each real executable is on both sides of an upgrade.
func TestTheCommandLineUpgradesABotAndGoesBack(t *testing.T) {
	t.Parallel()
	binary, dir := tf.Binary(t), t.TempDir()
	config := filepath.Join(dir, "config")
	env := []string{"EDGECTL_CONFIG=" + config}
	tf.Spawn(t, env, binary, "relay", "serve", "--data", filepath.Join(dir, "relay"), "--listen", tf.FreeAddress(t))
	admin := tf.AwaitAdmin(t, config)
	edgectl := func(code int, want, line string) string {
		t.Helper()
		cmd := exec.Command(binary, strings.Fields(line)...)
		cmd.Env = append(os.Environ(), env...)
		said, _ := cmd.CombinedOutput()
		match := regexp.MustCompile("(?m)" + want).FindSubmatch(said)
		if match == nil || cmd.ProcessState.ExitCode() != code {
			t.Fatalf("edgectl %s: want %d and %#q, got %d:\n%s", line, code, want, cmd.ProcessState.ExitCode(), said)
		}
		return string(match[len(match)-1])
	}
	shell := tf.Spawn(t, nil, binary, "bot", "shell", "--dir", filepath.Join(dir, "bot"), "--token", edgectl(0, `\A\S+`, "enroll till"))
	defer func() { _, _ = shell.Process.Signal(syscall.SIGTERM), shell.Wait() }()
	runs := func(version string) {
		t.Helper()
		tf.Await(t, "the bot to run "+version, func() bool {
			b, err := admin.Bot(t.Context(), "till")
			return err == nil && b.Status == fleet.BotOnline && b.Version == version
		})
	}
	runs("dev")
	edgectl(0, "Published dev", "release publish --version dev "+binary)
	edgectl(0, "Published 1.1.0", "release publish --version 1.1.0 "+tf.Executable(t, "1.1.0"))
	edgectl(0, "Published 1.2.0", "release publish --version 1.2.0 "+tf.Executable(t, "1.2.0 crash"))

	edgectl(1, `is halted: 1 rolled-back\nReason: till: .*broken on purpose`, "upgrade till --to 1.2.0")
	runs("dev")

	// Ctrl-C leaves the rollout running.
	waiting := tf.Spawn(t, env, binary, "upgrade", "till", "--to", "1.1.0", "--probation", "2s", "--check", "health")
	tf.Await(t, "the rollout to start", func() bool { return strings.Contains(waiting.Printed(), "moves 1 bot") })
	_, _ = waiting.Process.Signal(os.Interrupt), waiting.Wait()
	id := regexp.MustCompile(`Rollout (\w+) moves`).FindStringSubmatch(waiting.Printed())[1]
	if waiting.ProcessState.ExitCode() == 130 && !strings.Contains(waiting.Printed(), "rollouts wait "+id) {
		t.Fatal(waiting.Printed())
	}
	edgectl(0, `^till +1 +dev +upgraded`, "rollouts wait "+id)
	runs("1.1.0")
	edgectl(0, `^Check +health`, "rollouts show "+id)
	edgectl(0, `(?s)1\.2\.0 +halted.*`+id+` .* 1\.1\.0 +done`, "rollouts")
	edgectl(1, "nothing to pause", "rollouts pause "+id)

	edgectl(0, `"state": "upgraded"`, "rollouts wait -o json "+edgectl(0, `\A\w+`, "upgrade till --to dev --probation 1s --detach"))
	runs("dev")
}
