//go:build linux

package shell_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/await"
	"github.com/edgectl/edgectl/internal/release"
	"github.com/edgectl/edgectl/internal/supervision"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
)

func shellFile(s *supervised) string { return filepath.Join(s.Dir, "shell", "edgectl") }

// asService installs a shell of the first version, and starts its file again whenever it ends. Only the first start gets env.
func asService(t *testing.T, s *supervised, env ...string) {
	tf.Check(t, os.MkdirAll(filepath.Dir(shellFile(s)), 0o700))
	tf.Check(t, os.Rename(tf.Executable(t, tf.FirstVersion), shellFile(s)))
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		for await.Sleep(t.Context(), 10*time.Millisecond) == nil {
			cmd := exec.CommandContext(t.Context(), shellFile(s), "bot", "shell", "--dir", s.Dir)
			cmd.Env, cmd.Cancel = append(os.Environ(), env...), func() error { return cmd.Process.Signal(os.Interrupt) }
			_ = cmd.Run() // its log says how it ended
			env = nil
		}
	}()
	t.Cleanup(func() {
		<-ended
		if t.Failed() {
			t.Log(s.ShellLog())
		}
	})
}

func awaitShell(f *tf.Fleet, version string) {
	f.T.Helper()
	f.AwaitBot(name, "to have the shell "+version, func(b *fleet.Bot) bool { return b.Status == fleet.BotOnline && b.Facts["shell"] == version })
}

func TestACommittedReleaseReplacesTheShellWhereverThePowerIsCut(t *testing.T) {
	t.Parallel()
	for _, cut := range []string{"", "msg=upgraded", "giving way to the renewed shell", "msg=started from=shell version=1.1.0", "msg=renewed"} {
		t.Run(cut, func(t *testing.T) {
			f, s := start(t)
			asService(t, s, "TRIALBOT_DIE_AT="+cut)
			awaitShell(f, tf.FirstVersion)
			f.Publish("1.1.0")
			f.AwaitUpgrade(f.Roll(to("1.1.0")), name, fleet.UpgradeDone, "")
			awaitShell(f, "1.1.0")
			if release.DigestOf(shellFile(s)) != release.DigestOf(supervision.Executable(s.Dir)) {
				t.Error("the shell's file is not the release")
			}
			awaitWarning(f, "")
		})
	}
}

func TestAShellThatWillNotStartLeavesTheOldOneAndTheNextReleaseRenewsIt(t *testing.T) {
	t.Parallel()
	for fault, warning := range map[string]string{"dying-shell": "its shell was not renewed to 1.1.0: it kept ending", "no-shell": ""} {
		t.Run(fault, func(t *testing.T) {
			f, s := start(t)
			asService(t, s)
			awaitShell(f, tf.FirstVersion)
			f.Publish("1.1.0 " + fault)
			f.Publish("1.2.0")
			f.AwaitUpgrade(f.Roll(to("1.1.0")), name, fleet.UpgradeDone, "")
			if fault == "no-shell" {
				tf.Await(t, "the bot to find no shell", func() bool { return strings.Contains(s.Logged(), "contains no shell") })
			}
			awaitWarning(f, warning)
			awaitShell(f, tf.FirstVersion)
			f.AwaitUpgrade(f.Roll(to("1.2.0")), name, fleet.UpgradeDone, "")
			awaitShell(f, "1.2.0")
			awaitWarning(f, "")
		})
	}
}

func TestAShellIsRenewedOnlyWhenTheOwnerAllowsAndFromThenOnAtEachStart(t *testing.T) {
	f, s := start(t)
	s.Config.Log = at("probation passed", func() { s.SetPolicy("upgrades: {hold: true}") })
	s.Start()
	f.Publish("1.1.0")
	upgradeTo(f, "1.1.0")
	s.Stop()

	// This shell is no service, and its file is the owner's.
	owners := tf.Executable(t, tf.FirstVersion)
	process := tf.Spawn(t, nil, owners, "bot", "shell", "--dir", s.Dir)
	awaitShell(f, tf.FirstVersion)
	f.PublishScript("1.2.0")
	held := f.Roll(to("1.2.0"))
	f.AwaitUpgrade(held, name, fleet.UpgradeWaiting, "on hold")
	_, err := f.AbortRollout(t.Context(), held)
	tf.Check(t, err)
	if strings.Contains(s.Logged(), "renewing") {
		t.Fatal("the shell was renewed under a hold")
	}
	s.SetPolicy("")
	awaitShell(f, "1.1.0")

	cutShort := func(path string) {
		tf.Await(t, "the killed processes to let go of "+path, func() bool { return os.Truncate(path, 1<<20) == nil })
	}
	again := func(meanwhile func()) {
		process.Kill()
		f.AwaitStatus(name, fleet.BotOffline)
		meanwhile()
		process = tf.Spawn(t, nil, owners, "bot", "shell", "--dir", s.Dir)
		awaitShell(f, "1.1.0")
	}
	again(func() { cutShort(supervision.Executable(s.Dir)) })
	awaitWarning(f, "has been restored from the shell's own copy")
	f.AwaitVersion(name, "1.1.0")
	again(func() { cutShort(shellFile(s)) })
}
