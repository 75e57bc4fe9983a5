//go:build linux

package shell_test

import (
	"context"
	"flag"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/edgectl/edgectl/botkit"
	"github.com/edgectl/edgectl/botkit/internal/shell"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/supervision"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
)

// These tests mostly wait for timers, so more of them than there are cores can run at once.
func TestMain(m *testing.M) {
	testing.Init()
	_ = flag.Set("test.parallel", "8")
	m.Run()
}

// impatient is the patience of a shell whose test must wait for it to run out.
const impatient = 21 * time.Second

const name = "till"

func start(t *testing.T) (*tf.Fleet, *supervised) {
	t.Helper()
	t.Parallel()
	f := tf.Start(t)
	return f, newSupervised(f, name)
}

// supervised is a bot whose shell's Config may be changed before Start.
type supervised struct {
	*tf.Supervised
	Config shell.Config
}

func newSupervised(f *tf.Fleet, name string) *supervised {
	s := &supervised{Supervised: f.NewSupervised(tf.BotSpec{Name: name})}
	s.Config.Dir = s.Dir
	s.Supervise = func(ctx context.Context) error { return shell.Run(ctx, s.Config) }
	return s
}

func to(version string) fleet.RolloutRequest {
	return fleet.RolloutRequest{Target: name, Version: version}
}

func TestABotThatExitsOrFreezesIsStartedAgain(t *testing.T) {
	f, s := start(t)
	s.Config.Patience = impatient
	s.Start()
	for signal, reason := range map[syscall.Signal]string{syscall.SIGKILL: "signal: killed", syscall.SIGSTOP: "it hung"} {
		pid := s.AwaitState(botkit.StateLinked).PID
		tf.Check(t, syscall.Kill(pid, signal))
		tf.Await(t, "another process", func() bool { return s.AwaitState(botkit.StateLinked).PID != pid })
		f.AwaitVersion(name, tf.FirstVersion)
		if !strings.Contains(s.ShellLog(), reason) {
			t.Errorf("the log does not say %q", reason)
		}
	}
	pid := s.AwaitState(botkit.StateLinked).PID
	s.Stop()
	if syscall.Kill(pid, 0) == nil {
		t.Error("the bot has outlived its shell")
	}
}

func TestAFolderHasOneShell(t *testing.T) {
	_, s := start(t)
	s.Start()
	if err := shell.Run(t.Context(), s.Config); err == nil || !strings.Contains(err.Error(), s.Dir) {
		t.Fatalf("a second shell got %v", err)
	}
}

func TestABotThatCannotStartIsRepairedFromAfar(t *testing.T) {
	f, s := start(t)
	s.Start()
	s.Stop()
	tf.WriteProgram(t, supervision.Executable(s.Dir), tf.Launcher(t, "1.0.0 stillborn"))
	s.Launch()
	f.PublishScript("1.1.0")
	f.AwaitStatus(name, fleet.BotOffline)
	f.AwaitUpgrade(f.Roll(to("1.1.0")), name, fleet.UpgradeDone, "")
	f.AwaitVersion(name, "1.1.0")
}

func TestADamagedStateFileDoesNotKeepTheBotDown(t *testing.T) {
	f, s := start(t)
	tf.Write(t, s.Dir+"/shell/state.json", `{"format": 1, "step": "prob`)
	s.Start()
	f.PublishScript("1.1.0")
	f.AwaitUpgrade(f.Roll(to("1.1.0")), name, fleet.UpgradeDone, "")
	if _, err := os.Stat(supervision.Executable(s.Dir) + ".old"); err != nil {
		t.Error(err)
	}
}
