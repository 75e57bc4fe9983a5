package schedules_test

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/edgectl/edgectl/botkit/policy"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/testkit/testclock"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
	"github.com/edgectl/edgectl/internal/testkit/testnet"
)

func TestARealBotRunsEachDueTimeOnceThroughKillsAndJumpsOfItsClock(t *testing.T) {
	testnet.Slow(t)
	t.Parallel()
	program, clock := testclock.Binary(t), testclock.New(t)
	f := tf.Start(t)
	token, err := f.Enroll(t.Context(), fleet.TokenRequest{Name: "till", Labels: fleet.Labels{"shop": "17"}})
	tf.Check(t, err)
	dir, noted := t.TempDir(), filepath.Join(t.TempDir(), "noted")
	tf.Write(t, filepath.Join(dir, policy.File), tf.AllowExec)
	start := func(flags ...string) *tf.Process {
		return tf.Spawn(t, []string{clock.Env()}, append([]string{program, "bot", "run", "--dir", dir}, flags...)...)
	}
	bot := start("--token", token.Token)
	f.AwaitStatus("till", fleet.BotOnline)
	f.MustApply(fmt.Sprintf(`schedules: {tick: {bots: all, cron: "@every 1s", do: exec,
  args: {argv: [sh, -c, 'echo $EDGECTL_DUE/$EDGECTL_BOT/$EDGECTL_LABEL_SHOP >> %s']}}}`, noted))

	// awaitRun waits for a run that is due after what the clock now shows.
	awaitRun := func() {
		t.Helper()
		from := clock.Now()
		tf.Await(t, "a run after "+from.String(), func() bool {
			return slices.ContainsFunc(strings.Fields(tf.Read(noted)), func(line string) bool {
				due, err := time.Parse(time.RFC3339+"/till/", strings.TrimSuffix(line, "17"))
				return err == nil && strings.HasSuffix(line, "17") && due.After(from) && due.Sub(from) < time.Hour
			})
		})
	}
	awaitRun()
	f.StopRelay()
	clock.Set(-2 * time.Second)
	awaitRun()
	bot.Kill()
	clock.Set(10 * testclock.Year)
	bot = start()
	awaitRun()
	clock.Set(0)
	awaitRun()
	bot.Kill()
	clock.Set(-2 * time.Second)
	f.StartRelay()
	start()
	clock.Set(0)
	awaitRun()

	lines := strings.Fields(tf.Read(noted))
	if len(slices.Compact(slices.Sorted(slices.Values(lines)))) != len(lines) {
		t.Errorf("a due time has two runs: %q", lines)
	}
	tf.Await(t, "the runs to reach the relay", func() bool {
		runs, _ := f.Runs(t.Context(), fleet.Filter{Limit: 1000, Until: time.Now().Add(time.Minute)})
		return len(runs) >= len(lines)
	})
}
