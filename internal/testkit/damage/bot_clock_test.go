//go:build unix

package damage_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/edgectl/edgectl/data/connector/file"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/testkit/testclock"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
)

func TestABotsClockThatLeapsLosesRepeatsAndFreezesNothing(t *testing.T) {
	t.Parallel()
	binary, clock, top := testclock.Binary(t), testclock.New(t), t.TempDir()
	m := &botMachine{
		Fleet: tf.Start(t, tf.Connectors(file.Kind())), dir: filepath.Join(top, "bot"),
		log: tf.Write(t, filepath.Join(top, "logs", "app.log"), ""), ran: filepath.Join(top, "ran"),
	}
	m.writePolicy()
	m.MustApply(fmt.Sprintf(`
collectors: {in: {bots: all, stream: app, file: {path: %q, format: json}}}
rules: {hot: {bots: all, from: app, key: id, when: heat > 100, cooldown: 24h, do: ring, args: {word: "{id}"}}}`, m.log))
	token, err := m.Enroll(t.Context(), fleet.TokenRequest{Name: botName})
	tf.Check(t, err)
	start := func() *tf.Process {
		bot := tf.Spawn(t, []string{clock.Env()}, binary, "bot", "run", "--dir", m.dir, "--token", token.Token)
		m.awaitAnswer()
		return bot
	}
	bot := start()
	m.AwaitCollector(botName, "in", "to run", func(c *fleet.Collector) bool { return c.State == fleet.CollectorRunning })

	// Each round ends the steady episode and begins another, which only the cooldown keeps from firing.
	round := func() {
		m.addLines(fmt.Sprintf(`{"id":%q,"heat":0}`, botSteady))
		m.ring()
	}
	for _, offset := range []time.Duration{2 * testclock.Year, -2 * testclock.Year, 0} {
		m.StopRelay()
		round()
		m.ring() // a rule sees a batch just before it is spooled, so this shows that the round has been
		clock.Set(offset)
		round()
		m.StartRelay()
		m.AwaitRecords("app", len(m.lines))
	}
	tf.Check(t, bot.Process.Signal(os.Interrupt))
	tf.Check(t, bot.Wait())
	clock.Set(2 * testclock.Year)
	start()
	round()

	records := m.AwaitRecords("app", len(m.lines))
	for _, record := range records {
		if time.Since(record.Time).Abs() > testclock.Day || len(records) != len(m.lines) {
			t.Fatalf("of %d records for %d lines, %s has the time %v", len(records), len(m.lines), record.Data, record.Time)
		}
	}
	if ran := strings.Fields(tf.Read(m.ran)); len(ran) != len(m.rung)+1 {
		t.Errorf("the rule fired for %q, want %s once, and %q", ran, botSteady, m.rung)
	}
}
