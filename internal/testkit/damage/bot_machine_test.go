//go:build unix

package damage_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/edgectl/edgectl/botkit"
	"github.com/edgectl/edgectl/data/connector/file"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
	"github.com/edgectl/edgectl/internal/disk"
	"github.com/edgectl/edgectl/internal/testkit/released"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
)

const (
	botName = "shop"
	// botSteady is the key of an episode that never ends, and botPrice what the plugin prints.
	botSteady = "steady"
	botPrice  = `{"price":1234567890123456789}`
)

// botMachine is the built binary under its shell, with a collector, a rule, knowledge and a plugin, after one upgrade.
type botMachine struct {
	*tf.Fleet
	binary, dir string
	shell       *tf.Process
	// log is collected, secret lies beside its folder, and each action adds its word to ran.
	log, secret, ran string

	// These are what has been asked of it: lines to collect, and the words of runs and of the rule's episodes.
	lines, sent, rung []string
	// episodes is how often the steady one may have begun.
	episodes, lostAlerts int
}

func botSetUp(t *testing.T) *botMachine {
	top := t.TempDir()
	m := &botMachine{
		binary: tf.Binary(t), dir: filepath.Join(top, "bot"), episodes: 1,
		log: tf.Write(t, filepath.Join(top, "logs", "app.log"), ""), secret: tf.Write(t, filepath.Join(top, "secret"), "x"), ran: filepath.Join(top, "ran"),
	}
	next := released.TodayBinary(t)
	m.Fleet = tf.Start(t, tf.Connectors(file.Kind()))
	ctx := t.Context()
	t.Cleanup(func() {
		if t.Failed() {
			printed := m.shell.Printed()
			t.Logf("the end of what the shell printed:\n%s", printed[max(len(printed)-4000, 0):])
		}
	})

	m.writePolicy()
	token, err := m.Enroll(ctx, fleet.TokenRequest{Name: botName})
	tf.Check(t, err)
	m.start("--token", token.Token)
	m.awaitAnswer()
	_, err = m.PutKnowledge(ctx, "limits", strings.NewReader(`{"heat": 100}`), "all")
	tf.Check(t, err)
	m.MustApply(fmt.Sprintf(`
collectors: {in: {bots: all, stream: app, file: {path: %q, format: json}}}
rules: {hot: {bots: all, from: app, key: id, when: "heat > knowledge('limits').heat", do: ring, args: {word: "{id}"}, emit: alerts}}`, m.log))
	signed, _, err := m.SignPlugins(ctx, client.KeyFile{}, tf.WriteProgram(t, filepath.Join(top, "price.sh"), "#!/bin/sh\necho '"+botPrice+"'\n"))
	tf.Check(t, err)
	_, err = m.ChangePlugins(ctx, fleet.PluginChange{Target: botName, Push: signed})
	tf.Check(t, err)
	_, err = m.PublishRelease(ctx, client.Publication{Files: []string{next}})
	tf.Check(t, err)
	m.upgrade()
	m.work()
	return m
}

// writePolicy writes one in which a line that is cut short would allow more.
func (m *botMachine) writePolicy() {
	tf.Write(m.T, filepath.Join(m.dir, "bot.env"), "LOGS="+filepath.Dir(m.log)+"\n")
	tf.Write(m.T, filepath.Join(m.dir, "bot.yaml"), fmt.Sprintf(`allow:
  exec: true
  read: ${LOGS}
commands:
  ring:
    run: [sh, -c, 'echo "$1" >> "$2"', sh, "{word}", %q]
    args: {word: "[a-z0-9]+"}
`, m.ran))
}

func (m *botMachine) start(flags ...string) {
	m.shell = tf.Spawn(m.T, nil, slices.Concat([]string{m.binary, "bot", "shell", "--dir", m.dir}, flags)...)
}

func (m *botMachine) status() *botkit.Status {
	status, err := botkit.ReadStatus(m.dir)
	tf.Check(m.T, err)
	return status
}

// stop ends the shell and its bot.
func (m *botMachine) stop(kill bool) {
	t := m.T
	if kill {
		pid := m.status().PID
		if pid <= 0 {
			t.Fatal("the bot's status has no process")
		}
		tf.Check(t, m.shell.Process.Signal(syscall.SIGSTOP)) // or it would start another
		tf.Check(t, syscall.Kill(pid, syscall.SIGKILL))
		m.shell.Kill()
	} else {
		tf.Check(t, m.shell.Process.Signal(syscall.SIGTERM))
		tf.Check(t, m.shell.Wait())
	}
	tf.Await(t, "the bot to be gone", func() bool {
		held, err := disk.Held(m.dir)
		return err == nil && !held
	})
}

// awaitAnswer returns the bot as the relay has it, once it is linked and has answered.
func (m *botMachine) awaitAnswer() *fleet.Bot {
	tf.Await(m.T, "the bot to answer", func() bool {
		run, err := m.Send(m.T.Context(), tf.Ping(botName))
		return err == nil && run.OK()
	})
	return m.AwaitStatus(botName, fleet.BotOnline)
}

// upgrade returns once the bot and its shell run the release.
func (m *botMachine) upgrade() {
	id := m.Roll(fleet.RolloutRequest{Target: botName, Version: released.TodayVersion})
	m.AwaitUpgrade(id, botName, fleet.UpgradeDone, "")
	m.AwaitBot(botName, "to be upgraded", func(b *fleet.Bot) bool {
		return b.Status == fleet.BotOnline && b.Version == released.TodayVersion && b.Facts["shell"] == released.TodayVersion
	})
}

// send runs an action, with no argument or with the name and value of one.
func (m *botMachine) send(action string, argument ...string) fleet.Result {
	request := client.Request{Target: botName, Action: action}
	if len(argument) > 0 {
		request.Args, _ = fleet.NewArgs(map[string]string{argument[0]: argument[1]}) // strings always encode
	}
	run, err := m.Send(m.T.Context(), request)
	if err != nil { // the relay itself refuses an action that the bot does not offer
		return fleet.Result{Status: fleet.Refused, Error: err.Error()}
	}
	return run.Results[0]
}

func (m *botMachine) awaitRan(word string) {
	tf.Await(m.T, word+" to run", func() bool { return slices.Contains(strings.Fields(tf.Read(m.ran)), word) })
}

// request returns a run that adds a new word to ran, and then does more.
func (m *botMachine) request(more string) (request client.Request, word string) {
	word = fmt.Sprint("run", len(m.sent))
	m.sent = append(m.sent, word)
	return tf.Shell(botName, `echo "$1" >> "$2"; `+more, word, m.ran), word
}

// work uses each ability of the bot once, and waits until all of that has reached the relay.
func (m *botMachine) work() {
	t := m.T
	request, _ := m.request("true")
	if run := m.Must(request); !run.OK() {
		t.Fatalf("a command gives %+v", run.Results)
	}
	tf.Await(t, "the plugin to work", func() bool { return string(m.send("price").Output) == botPrice })
	tf.Await(t, "the rule to have its knowledge", func() bool {
		rules, _ := m.Rules(t.Context(), botName)
		return len(rules) == 1 && rules[0].State == "running"
	})
	m.ring()
	m.AwaitRecords("app", len(m.lines))
}

// beginLongRun returns once a command is running that does not end by itself while the test lasts.
func (m *botMachine) beginLongRun() fleet.RunID {
	request, word := m.request(`while [ -e "$2" ]; do sleep 1; done`)
	run, err := m.Start(m.T.Context(), request)
	tf.Check(m.T, err)
	m.awaitRan(word)
	return run.ID
}

// ring logs lines on which the rule must fire once, and waits until it has.
func (m *botMachine) ring() {
	word := fmt.Sprint("key", len(m.rung))
	m.rung = append(m.rung, word)
	m.addLines(
		fmt.Sprintf(`{"id":%q,"heat":101,"n":%d}`, botSteady, len(m.rung)),
		fmt.Sprintf(`{"id":"cool","heat":100,"n":%d}`, len(m.rung)),
		fmt.Sprintf(`{"id":%q,"heat":101}`, word),
	)
	m.awaitRan(word)
}

func (m *botMachine) addLines(lines ...string) {
	m.lines = append(m.lines, lines...)
	log, err := os.OpenFile(m.log, os.O_APPEND|os.O_WRONLY, 0)
	tf.Check(m.T, err)
	defer log.Close()
	_, err = log.WriteString(strings.Join(lines, "\n") + "\n")
	tf.Check(m.T, err)
}
