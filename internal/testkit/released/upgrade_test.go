//go:build unix

package released

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/await"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
)

// The check at the end of a probation waits for the test's verdict, so that the new version has done work before it is judged.
const upgradePolicy = `
allow: {exec: true, read: ["WORK"]}
commands:
  healthy:
    dir: "WORK"
    run: [sh, -c, 'while [ -e ran ] && [ ! -s verdict ]; do sleep 0.05; done; exit $(cat verdict)']
`

func TestTheReleasedShellUpgradesAndGoesBackWithNothingLost(t *testing.T) {
	t.Parallel()
	released, today := Binary(t), TodayBinary(t)
	s := newSite(t, released)
	relay := s.startRelay(released)
	s.appendTo("ran")
	s.setPolicy("shop", upgradePolicy)
	shell := s.startBot(released, "shell", "shop", "--token", s.run("enroll", "shop"))
	epoch := s.field("epoch", "bots", "show", "shop")
	s.run("release", "publish", released, "--version", Version)
	s.run("release", "publish", today, "--version", TodayVersion)
	s.apply(`collectors: {app: {bots: shop, stream: app, file: {path: "WORK/app.log", format: json}}}`)
	flow := startFlow(s)
	flow.awaitProgressOn(Version)

	t.Log("the relay goes first, as an operator would have it")
	relay.stop()
	s.startRelay(today)
	flow.awaitProgressOn(Version)

	t.Log("today's bot fails its probation")
	flow.upgrade(TodayVersion, "1", fleet.UpgradeRolledBack)
	flow.awaitProgressOn(Version)

	t.Log("today's bot passes it")
	flow.upgrade(TodayVersion, "0", fleet.UpgradeDone)
	flow.awaitProgressOn(TodayVersion)

	t.Log("the operator goes back to the released bot")
	flow.upgrade(Version, "0", fleet.UpgradeDone)
	flow.awaitProgressOn(Version)

	flow.stopAndCheck()
	s.is("the epoch of the bot's store", s.field("epoch", "bots", "show", "shop"), epoch)

	t.Log("today's shell takes over the folder, and runs the released bot that it finds there")
	shell.stop()
	s.awaitField("status", "offline", "bots", "show", "shop")
	s.startBot(today, "shell", "shop")
	s.is("the bot's version", s.field("version", "bots", "show", "shop"), Version)
	s.run("send", "shop", "ping")
}

// flow sends numbered commands to the bot "shop", one after another, and adds numbered lines to a log that it collects.
type flow struct {
	*site
	// commands counts those that have had their result, and lines those that have been written.
	commands, lines atomic.Int64
	// stop returns once the command that is under way has its result.
	stop func()
}

func startFlow(s *site) *flow {
	log, err := os.Create(s.work("app.log"))
	tf.Check(s.t, err)
	ctx, cancel := context.WithCancel(s.t.Context())
	var running sync.WaitGroup
	f := &flow{site: s, stop: func() {
		cancel()
		running.Wait()
	}}
	s.t.Cleanup(f.stop)
	// repeat takes numbered steps at a pace that leaves the processor to the upgrade.
	repeat := func(done *atomic.Int64, pause time.Duration, step func(n int64) error) {
		for await.Sleep(ctx, pause) == nil {
			if err := step(done.Load() + 1); err != nil {
				s.t.Error(err)
				return
			}
			done.Add(1)
		}
	}
	running.Go(func() { repeat(&f.commands, 50*time.Millisecond, f.send) })
	running.Go(func() {
		defer log.Close()
		repeat(&f.lines, 10*time.Millisecond, func(n int64) error {
			_, err := fmt.Fprintf(log, `{"n":%d}`+"\n", n)
			return err
		})
	})
	return f
}

// send runs command n. It tries again with the same --id only while the relay has given it no run.
func (f *flow) send(n int64) error {
	number := strconv.FormatInt(n, 10)
	args := f.script("shop", "echo "+number+" | tee -a ran", "--id", number, "--queue", "1h", "-o", "json")
	deadline := time.Now().Add(tf.Patience)
	printed, err := f.try("", args...)
	for printed == "" && f.t.Context().Err() == nil && time.Now().Before(deadline) {
		printed, err = f.try("", args...)
	}
	if f.t.Context().Err() != nil {
		return nil // the test has ended for another reason
	}
	if err != nil {
		return fmt.Errorf("command %d failed: %w", n, err)
	}
	var run fleet.Run
	if err := json.Unmarshal([]byte(printed), &run); err != nil || run.Results[0].Stdout != number+"\n" {
		return fmt.Errorf("command %d has the wrong result: %s", n, printed)
	}
	return nil
}

// awaitProgressOn waits until the bot runs a version, and has as that version run a command and delivered a new line.
func (f *flow) awaitProgressOn(version string) {
	f.t.Helper()
	f.awaitField("version", version, "bots", "show", "shop")
	commands, lines := f.commands.Load(), f.lines.Load()
	// The next command to end may have run before the version changed, so this waits for the one after.
	tf.Await(f.t, "a command to run on "+version, func() bool { return f.t.Failed() || f.commands.Load() >= commands+2 })
	tf.Await(f.t, "a line to be collected by "+version, func() bool { return f.t.Failed() || int64(f.stream("app").Records) > lines })
	if f.t.Failed() {
		f.t.FailNow()
	}
}

// upgrade moves the bot to a version, lets that work, and then has its check exit with verdict.
func (f *flow) upgrade(version, verdict string, want fleet.UpgradeState) {
	f.t.Helper()
	tf.Write(f.t, f.work("verdict"), "")
	id := f.run("upgrade", "shop", "--to", version, "--probation", "1ms", "--check", "healthy", "--detach")
	var bot fleet.Upgrade
	awaitState := func(want fleet.UpgradeState) {
		f.t.Helper()
		state := func() string {
			bot = show[fleet.Rollout](f.site, "rollouts", "show", id).Bots[0]
			if bot.State == want {
				return string(want)
			}
			return fmt.Sprintf("%s (%s)", bot.State, bot.Detail)
		}
		f.awaitSettled("the upgrade to "+version, string(want), state, func(string) bool { return bot.State == want || bot.State.Ended() })
		if f.t.Failed() {
			f.t.FailNow()
		}
	}
	awaitState(fleet.UpgradeChecking)
	f.awaitProgressOn(version)
	tf.Write(f.t, f.work("verdict"), verdict)
	awaitState(want)
	f.t.Logf("%s, having fetched %d bytes (as a delta: %t)", bot.State, bot.Fetched, bot.Delta)
}

// stopAndCheck checks that each command ran once and is in the history, and that each line is once in the stream and the lake.
func (f *flow) stopAndCheck() {
	f.t.Helper()
	f.stop()
	commands, lines := int(f.commands.Load()), int(f.lines.Load())
	f.is("the commands that ran", misnumbered(tf.Read(f.work("ran")), commands), "")
	succeeded := 0
	for _, run := range show[[]fleet.Run](f.site, "runs", "--limit", "100000") {
		if run.Action == "exec" {
			succeeded += run.Counts[fleet.OK]
		}
	}
	f.is("the commands that the history has as ok", strconv.Itoa(succeeded), strconv.Itoa(commands))

	var collected string
	tf.Await(f.t, "the last line", func() bool {
		collected = f.field("n", "streams", "read", "app")
		return strings.HasSuffix(collected, " "+strconv.Itoa(lines))
	})
	f.is("the lines in the stream", misnumbered(collected, lines), "")
	f.is("the lines in the lake", f.field("rows", "lake", "flush", "app"), strconv.Itoa(lines))
	f.t.Logf("%d commands and %d lines", commands, lines)
}

// misnumbered says where some words first differ from the numbers 1 to last. It returns "" if they do not.
func misnumbered(text string, last int) string {
	words := strings.Fields(text)
	for i, word := range words {
		if word != strconv.Itoa(i+1) {
			return fmt.Sprintf("%s comes where %d should, in %d words for %d numbers", word, i+1, len(words), last)
		}
	}
	if len(words) != last {
		return fmt.Sprintf("the numbers end at %d, not at %d", len(words), last)
	}
	return ""
}

func TestNeitherShellSwapsInAVersionThatCouldNotReadThePolicy(t *testing.T) {
	t.Parallel()
	released, today := Binary(t), TodayBinary(t)
	s := newSite(t, today)
	s.startRelay(today)
	const good, repeatedKey = `allow: {write: ["WORK"]}`, "allow: {exec: true}\nallow: {exec: false}\n"
	const laterKeys = `allow: {console: [root], forward: ["127.0.0.1:8080"]}`
	s.setPolicy("shop", good)
	shell := s.startBot(released, "shell", "shop", "--token", s.run("enroll", "shop"))
	s.run("release", "publish", released, "--version", Version)
	s.run("release", "publish", today, "--version", TodayVersion)
	upgrade := func(version string, want fleet.UpgradeState, detail string) {
		t.Helper()
		id := s.run("upgrade", "shop", "--to", version, "--probation", "1ms", "--detach")
		var bot fleet.Upgrade
		tf.Await(t, "the upgrade to "+version+" to be "+string(want), func() bool {
			bot = show[fleet.Rollout](s, "rollouts", "show", id).Bots[0]
			return bot.State.Ended() || bot.State == want && strings.Contains(bot.Detail, detail)
		})
		if bot.State != want || !strings.Contains(bot.Detail, detail) {
			t.Fatalf("the upgrade to %s is %s: %s", version, bot.State, bot.Detail)
		}
		if !want.Ended() {
			s.run("rollouts", "abort", id)
		}
	}
	objection := " could not read the bot's policy: " + filepath.Join(s.botDir("shop"), "bot.yaml")

	t.Log("under the released shell, today's executable speaks for itself")
	s.setPolicy("shop", repeatedKey)
	upgrade(TodayVersion, fleet.UpgradeRefused, objection)
	s.setPolicy("shop", laterKeys) // the released bot keeps its last good policy, and its shell takes the bot's word
	upgrade(TodayVersion, fleet.UpgradeDone, "")
	s.is("the shell's version", show[fleet.Bot](s, "bots", "show", "shop").Facts["shell"], Version)

	t.Log("and today's bot for the released one")
	upgrade(Version, fleet.UpgradeWaiting, Version+objection)

	t.Log("today's shell asks the released executable itself")
	shell.stop()
	s.awaitField("status", "offline", "bots", "show", "shop")
	s.startBot(today, "shell", "shop")
	upgrade(Version, fleet.UpgradeRefused, Version+objection)
	s.setPolicy("shop", good)
	upgrade(Version, fleet.UpgradeDone, "")
}

func TestTodaysShellStandsInForAReleasedBotThatCannotReadWhatItsFlagsAllow(t *testing.T) {
	t.Parallel()
	released, today := Binary(t), TodayBinary(t)
	s := newSite(t, today)
	s.startRelay(today)
	s.startBot(released, "shell", "shop", "--token", s.run("enroll", "shop")).stop()
	s.awaitField("status", "offline", "bots", "show", "shop")

	s.startBot(today, "shell", "shop", "--allow-console", "root")
	s.is("the bot's version", s.field("version", "bots", "show", "shop"), TodayVersion)
	tf.Await(t, "a warning", func() bool {
		return strings.Contains(s.field("warnings", "bots", "show", "shop"), "version "+Version+" does not start")
	})
}
