//go:build linux

package shell_test

import (
	"os"
	"strings"
	"testing"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/release"
	"github.com/edgectl/edgectl/internal/supervision"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
)

// cutAt runs a bot's shell as a process, which is killed, with its bot, as it logs a message. The function waits for that.
func cutAt(t *testing.T, program string, s *supervised, message string) (await func()) {
	p := tf.Spawn(t, []string{"TRIALBOT_DIE_AT=" + message}, program, "bot", "shell", "--dir", s.Dir)
	return func() {
		t.Helper()
		ended := make(chan error, 1)
		go func() { ended <- p.Wait() }()
		tf.Await(t, "the shell to reach "+message, func() bool { return len(ended) > 0 })
		if err := <-ended; err == nil || err.Error() != "signal: killed" {
			t.Fatalf("the shell ended with %v:\n%s", err, p.Printed())
		}
	}
}

func TestAfterAKillAtAnyStepOneWholeVersionComesBack(t *testing.T) {
	t.Parallel()
	f, first := tf.Start(t), tf.Executable(t, tf.FirstVersion)
	f.SecretKey()
	const good, bad = "1.1.0", "1.2.0"
	labels := map[string]string{tf.FirstVersion: tf.FirstVersion, good: good, bad: bad + " crash"}
	for _, label := range labels {
		f.Publish(label)
	}
	for _, step := range []struct {
		name, version, message string
		// betweenRenames does what the swap does first, since it logs nothing there.
		betweenRenames bool
	}{
		{"download", good, "msg=downloading", false},
		{"quiesce", good, "waiting for running actions", false},
		{"swap", good, "msg=swapping", false},
		{"between-renames", good, "msg=swapping", true},
		{"swapped", good, "msg=swapped", false},
		{"probation", good, "on probation", false},
		{"passed", good, "probation passed", false},
		{"committed", good, "msg=upgraded", false},
		{"bad-between-renames", bad, "msg=swapping", true},
		{"bad-swapped", bad, "msg=swapped", false},
		{"failed", bad, "probation failed", false},
		{"revert", bad, "rolling back", false},
		{"reverted", bad, "rolled back", false},
	} {
		t.Run(step.name, func(t *testing.T) {
			t.Parallel()
			own := *f
			own.T = t
			s := newSupervised(&own, step.name)
			executable := supervision.Executable(s.Dir)
			tf.Check(t, os.Remove(executable)) // so that the shell makes it of itself
			await := cutAt(t, first, s, step.message)
			own.AwaitStatus(s.Name, fleet.BotOnline)
			id := own.Roll(fleet.RolloutRequest{Target: s.Name, Version: step.version})
			await()
			if step.betweenRenames {
				tf.Check(t, os.Rename(executable, executable+".old"))
			}

			s.Launch()
			state, version := fleet.UpgradeDone, good
			if step.version == bad {
				state, version = fleet.UpgradeRolledBack, tf.FirstVersion
			}
			own.AwaitUpgrade(id, s.Name, state, "")
			own.AwaitVersion(s.Name, version)
			if release.DigestOf(executable) != release.DigestOf(tf.Executable(t, version)) {
				t.Errorf("the executable is not %s", version)
			}
		})
	}
}

func TestAVersionUnderWhichTheMachineKeepsGoingDownIsRolledBack(t *testing.T) {
	f, s := start(t)
	f.PublishScript("1.1.0")
	program := tf.Executable(t, tf.FirstVersion)
	await := cutAt(t, program, s, "on probation")
	f.AwaitStatus(name, fleet.BotOnline)
	id := f.Roll(to("1.1.0"))
	await()
	for range 2 {
		cutAt(t, program, s, "on probation")()
	}
	s.Launch()
	f.AwaitUpgrade(id, name, fleet.UpgradeRolledBack, "went down 3 times")
	f.AwaitVersion(name, tf.FirstVersion)
	if strings.Count(s.ShellLog(), "on probation") != 3 {
		t.Error("it was tried a fourth time")
	}
}
