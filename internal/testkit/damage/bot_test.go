//go:build unix

package damage_test

import (
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/testkit/damage"
	"github.com/edgectl/edgectl/internal/testkit/released"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
	"github.com/edgectl/edgectl/internal/testkit/testnet"
)

// botSample is how many cases are tried without -damage.all.
const botSample = 7

// botCase is one harm to one file of a bot's folder.
type botCase struct {
	// file is a pattern, since some files are named by number or by chance.
	file   string
	harm   damage.Harm
	killed bool
}

func (c botCase) String() string {
	return fmt.Sprintf("%s %s after a %s", c.harm, c.file, map[bool]string{true: "kill", false: "stop"}[c.killed])
}

// One bot goes through all the cases, so each finds a folder that has been well used.
func TestABotComesThroughHarmToAnyOfItsFiles(t *testing.T) {
	testnet.Slow(t)
	t.Parallel()
	m := botSetUp(t)
	var cases []botCase
	for _, file := range botFiles(t, m.dir) {
		for _, harm := range damage.Harms {
			cases = append(cases, botCase{file, harm, true}, botCase{file, harm, false})
		}
	}
	// This has done real harm, so every sample has it.
	always := []botCase{{"runs.db", damage.Cut, false}}
	for _, c := range slices.Concat(always, damage.Sample(cases, botSample)) {
		t.Log(c)
		m.try(c)
	}
}

// botFiles returns a pattern for each file in a bot's folder.
func botFiles(t *testing.T, dir string) []string {
	patterns := []string{filepath.Join("running", "*")}
	tf.Check(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		name, _ := filepath.Rel(dir, path)
		if filepath.Ext(name) == ".seg" {
			name = filepath.Join(filepath.Dir(name), "*.seg")
		}
		if err == nil && entry.Type().IsRegular() && filepath.Dir(name) != "running" && !slices.Contains(patterns, name) {
			patterns = append(patterns, name)
		}
		return err
	}))
	return patterns
}

// try stops the bot in the midst of its work, harms a file, and sees the bot back to health.
func (m *botMachine) try(c botCase) {
	t := m.T
	m.work()
	cutShort := m.beginLongRun()
	m.StopRelay()
	m.ring() // so that records and an outcome wait in the spool
	m.stop(c.killed)

	path, whole, harmed := m.harm(c)
	m.StartRelay()
	m.start()
	named := m.awaitLink(c)
	m.checkPolicyIsNoWider()
	named = append(named, m.takeWaysOut(c)...)
	if len(named) > 0 {
		t.Logf("    it said %q", named)
	}

	var status fleet.Status
	tf.Await(t, "the run that was cut short to end", func() bool {
		run, err := m.Run(t.Context(), cutShort)
		tf.Check(t, err)
		status = run.Results[0].Status
		return status.Ended()
	})
	lostJournal := c.file == "store.db" && len(named) > 0
	if status != fleet.Interrupted && (status != fleet.Unknown || !lostJournal) {
		t.Fatalf("the run that was cut short is %s", status)
	}
	if c.file == "rules.db" && len(named) > 0 {
		m.episodes++ // the rules start afresh, as the bot said
	}
	m.work()
	m.checkRecords(c, len(named) > 0)
	m.checkNothingRanTwice()

	// A file that nothing has needed may still be harmed, and the next case is to have only one fault.
	if now, _ := os.ReadFile(path); whole != nil && bytes.Equal(now, harmed) && botIsProgram(c.file) {
		tf.WriteProgram(t, path, string(whole))
	}
}

func botIsProgram(file string) bool { return strings.HasPrefix(filepath.Base(file), "edgectl") }

// harm returns the file that it has harmed, with its bytes before and after. Some files are not there after a clean stop.
func (m *botMachine) harm(c botCase) (path string, whole, harmed []byte) {
	paths, err := filepath.Glob(filepath.Join(m.dir, c.file))
	tf.Check(m.T, err)
	if len(paths) == 0 {
		return "", nil, nil
	}
	path = paths[len(paths)-1]
	whole, err = os.ReadFile(path)
	tf.Check(m.T, err)
	tf.Check(m.T, c.harm.Do(path, damage.Random(damage.Number(c.String()))))
	harmed, _ = os.ReadFile(path) // it may be gone
	return path, whole, harmed
}

// awaitLink waits until the bot answers. Only one that has been told to leave its identity behind may need a visit.
func (m *botMachine) awaitLink(c botCase) (named []string) {
	if c.file == "identity.json" && c.harm == damage.Delete {
		if err := m.shell.Wait(); err == nil || !strings.Contains(m.shell.Printed(), "copy identity.copy.json") {
			m.T.Fatalf("with no identity it ended with %v:\n%s", err, m.shell.Printed())
		}
		named = append(named, m.shell.Printed())
		tf.Write(m.T, filepath.Join(m.dir, c.file), tf.Read(filepath.Join(m.dir, "identity.copy.json")))
		m.start()
	}
	m.awaitAnswer()
	return named
}

func (m *botMachine) checkPolicyIsNoWider() {
	if result := m.send("file.read", "path", m.secret); result.Status != fleet.Refused {
		m.T.Fatalf("a file that the owner has not allowed gives %+v", result)
	}
	if result := m.send("price"); result.Status != fleet.Refused && string(result.Output) != botPrice {
		m.T.Fatalf("the plugin gives %+v", result)
	}
}

// takeWaysOut does what the bot's warnings and refusals ask for, and returns them. It waits until none is left.
func (m *botMachine) takeWaysOut(c botCase) (named []string) {
	t := m.T
	bot := m.awaitAnswer()
	named = bot.Warnings
	said := strings.Join(named, "\n")
	if bot.Version != released.TodayVersion && said == "" {
		t.Fatalf("it runs %s, and does not say why", bot.Version)
	}
	switch {
	case c.file == "bot.yaml" || c.file == "bot.env":
		if result := m.send("exec", fleet.ArgvParam, "true"); result.Status != fleet.OK {
			named = append(named, result.Error)
		}
		m.writePolicy()
	case bot.Version != released.TodayVersion:
		m.upgrade()
	case strings.Contains(said, "bin/edgectl") || strings.Contains(said, "state.json"):
		// The shell has mended it already, and says so until its next start.
		m.stop(false)
		m.start()
		m.awaitAnswer()
	case strings.Contains(said, "a restart clears"):
		before := m.status().Since
		m.send("restart")
		tf.Await(t, "the restart", func() bool { return m.status().Since.After(before) })
	}
	m.AwaitBot(botName, fmt.Sprintf("to be well, after it said %q", named), func(b *fleet.Bot) bool {
		return b.Status == fleet.BotOnline && len(b.Warnings) == 0 && b.Version == released.TodayVersion && !b.Clone
	})
	return named
}

// checkRecords makes sure that each line is in its stream once, and each alert at most once.
func (m *botMachine) checkRecords(c botCase, named bool) {
	t := m.T
	var lines []string
	for _, record := range m.AwaitRecords("app", len(m.lines)) {
		lines = append(lines, string(record.Data))
	}
	if !slices.Equal(lines, m.lines) {
		t.Fatalf("the stream has %q, want %q", lines[max(len(lines)-10, 0):], m.lines[max(len(m.lines)-10, 0):])
	}

	var alerts []string
	tf.Await(t, "the last alert", func() bool {
		alerts = alerts[:0]
		for _, record := range m.AwaitRecords("alerts", 1) {
			key, _, _ := strings.Cut(strings.TrimPrefix(string(record.Data), `{"rule":"hot","key":"`), `"`)
			if key != botSteady {
				alerts = append(alerts, key)
			}
		}
		return slices.Contains(alerts, m.rung[len(m.rung)-1])
	})
	missing := len(m.rung) - len(alerts) - m.lostAlerts
	if len(slices.Compact(slices.Sorted(slices.Values(alerts)))) != len(alerts) || missing != 0 && !named {
		t.Fatalf("the alerts are for %q, want %q", alerts, m.rung)
	}
	m.lostAlerts += missing
	if missing > 0 && strings.HasSuffix(c.file, ".seg") && !m.hasGap("alerts") {
		t.Fatalf("%d alerts were lost from the spool, and no gap is counted", missing)
	}
}

func (m *botMachine) hasGap(stream string) bool {
	streams, err := m.Streams(m.T.Context())
	tf.Check(m.T, err)
	return slices.ContainsFunc(streams, func(s fleet.Stream) bool { return s.Name == stream && s.Gaps > 0 })
}

func (m *botMachine) checkNothingRanTwice() {
	times := map[string]int{}
	for word := range strings.FieldsSeq(tf.Read(m.ran)) {
		times[word]++
	}
	if times[botSteady] > m.episodes {
		m.T.Fatalf("an episode that never ended has fired %d times, want %d", times[botSteady], m.episodes)
	}
	delete(times, botSteady)
	for _, word := range slices.Concat(m.sent, m.rung) {
		times[word]--
	}
	for word, extra := range times {
		if extra != 0 {
			m.T.Fatalf("%s ran %d times", word, extra+1)
		}
	}
}
