package testfleet

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"aead.dev/minisign"

	"github.com/edgectl/edgectl/botkit"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
	"github.com/edgectl/edgectl/internal/supervision"
)

// FirstVersion is what a supervised bot runs before any upgrade.
const FirstVersion = "1.0.0"

// TrialBot returns the executable of ./trialbot, which has no version yet.
func TrialBot(t testing.TB) string {
	t.Helper()
	return Build(t, "./internal/testkit/trialbot", "-ldflags=-s -w")
}

// Executable returns a real executable of the trial bot. Its label is a version, and may go on with a space and a fault.
func Executable(t testing.TB, label string) string {
	t.Helper()
	return WriteProgram(t, filepath.Join(t.TempDir(), "bot"), Read(TrialBot(t))+"\n"+label)
}

// Launcher returns the text of a script that runs the trial bot with a label. It costs nothing to publish.
func Launcher(t testing.TB, label string) string {
	t.Helper()
	return fmt.Sprintf("#!/bin/sh\nTRIALBOT='%s' exec '%s' \"$@\"\n", label, TrialBot(t))
}

// WriteProgram is Write for a file that is to be run.
func WriteProgram(t testing.TB, path, text string) string {
	t.Helper()
	// A child that was forked meanwhile would keep the file open for a while, and it would be too busy to run.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	Check(t, os.Chmod(Write(t, path, text), 0o755))
	return path
}

// Publish publishes a real executable of the trial bot.
func (f *Fleet) Publish(label string) {
	f.T.Helper()
	version, _, _ := strings.Cut(label, " ")
	_, err := f.PublishRelease(f.T.Context(), client.Publication{Files: []string{Executable(f.T, label)}, Version: version})
	Check(f.T, err)
}

// PublishScript publishes a Launcher.
func (f *Fleet) PublishScript(label string) {
	f.T.Helper()
	version, _, _ := strings.Cut(label, " ")
	_, err := f.PublishLauncher(f.T.Context(), version, Write(f.T, filepath.Join(f.T.TempDir(), "bot"), Launcher(f.T, label)))
	Check(f.T, err)
}

// Supervised is a bot process, under a shell that runs inside the test.
type Supervised struct {
	*Bot
	// Supervise runs the shell. It may be changed before Start.
	Supervise func(context.Context) error
}

// NewSupervised enrols a bot whose executable is a Launcher of FirstVersion, and does not start it.
func (f *Fleet) NewSupervised(spec BotSpec) *Supervised {
	f.T.Helper()
	b := f.NewBot(spec)
	_, err := b.Enroll(f.T.Context())
	Check(f.T, err)
	WriteProgram(f.T, supervision.Executable(b.Dir), Launcher(f.T, FirstVersion))
	return b.UnderShell()
}

// UnderShell returns an enrolled bot under a shell, which has not been started.
func (b *Bot) UnderShell() *Supervised {
	enrolled := &botkit.Bot{Dir: b.Dir}
	return &Supervised{Bot: b, Supervise: enrolled.Shell}
}

// AddSupervised starts a bot under a shell, and waits until it is online.
func (f *Fleet) AddSupervised(spec BotSpec) *Supervised {
	f.T.Helper()
	s := f.NewSupervised(spec)
	s.Start()
	return s
}

// Launch starts the shell, and does not wait for its bot.
func (s *Supervised) Launch() {
	t := s.fleet.T
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error, 1)
	go func() { done <- s.Supervise(ctx) }()
	s.stop = sync.OnceFunc(func() {
		cancel()
		if err := <-done; err != nil {
			t.Errorf("%s's shell stopped with: %v", s.Name, err)
		}
		if log := s.ShellLog(); t.Failed() {
			t.Logf("the end of %s's shell's log:\n%s", s.Name, log[max(len(log)-5000, 0):])
		}
	})
	t.Cleanup(s.stop)
}

// Start starts the shell, and waits until its bot is online.
func (s *Supervised) Start() {
	s.fleet.T.Helper()
	s.Launch()
	s.fleet.AwaitStatus(s.Name, fleet.BotOnline)
}

// ShellLog returns the shell's log.
func (s *Supervised) ShellLog() string { return Read(filepath.Join(s.Dir, supervision.LogFile)) }

// Roll starts a rollout, with a brief probation unless it has another, and returns its id.
func (f *Fleet) Roll(request fleet.RolloutRequest) string {
	f.T.Helper()
	request.Yes = true
	if request.Probation == "" {
		request.Probation = "1ms"
	}
	r, err := f.Upgrade(f.T.Context(), request)
	Check(f.T, err)
	return r.ID
}

// AwaitRollout waits until a rollout passes a test.
func (f *Fleet) AwaitRollout(id, what string, done func(*fleet.Rollout) bool) (r *fleet.Rollout) {
	f.T.Helper()
	passed := false
	defer func() {
		if !passed {
			f.T.Logf("the rollout is %+v", r)
		}
	}()
	Await(f.T, "the rollout "+what, func() bool {
		r, _ = f.Rollout(f.T.Context(), id)
		passed = r != nil && done(r)
		return passed
	})
	return r
}

// AwaitUpgrade waits until a bot of a rollout is in a state, with a detail that holds some text.
// It ends the test at once if the bot has ended otherwise.
func (f *Fleet) AwaitUpgrade(id, bot string, state fleet.UpgradeState, detail string) (found fleet.Upgrade) {
	f.T.Helper()
	f.AwaitRollout(id, fmt.Sprintf("to have %s %s, with %q", bot, state, detail), func(r *fleet.Rollout) bool {
		for _, found = range r.Bots {
			if found.Bot != bot {
				continue
			} else if found.State == state && strings.Contains(found.Detail, detail) {
				return true
			} else if found.State.Ended() {
				f.T.Fatalf("%s is %s (%s), not %s (%s)", bot, found.State, found.Detail, state, detail)
			}
		}
		return false
	})
	return found
}

// AwaitVersion waits until a bot is online as a version, and answers.
func (f *Fleet) AwaitVersion(name, version string) {
	f.T.Helper()
	f.AwaitBot(name, "to run "+version, func(b *fleet.Bot) bool { return b.Status == fleet.BotOnline && b.Version == version })
	if run := f.Must(Ping(name)); !run.OK() {
		f.T.Fatalf("%s does not answer: %+v", name, run.Results)
	}
}

// SecretKey returns the fleet's release key.
func (f *Fleet) SecretKey() (secret minisign.PrivateKey) {
	f.T.Helper()
	key, err := f.MakeReleaseKey(f.T.Context(), client.KeyFile{}, false)
	Check(f.T, err)
	Check(f.T, secret.UnmarshalText([]byte(strings.TrimSpace(Read(key.File)))))
	return secret
}
