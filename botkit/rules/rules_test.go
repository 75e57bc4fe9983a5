package rules_test

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/edgectl/edgectl/botkit"
	"github.com/edgectl/edgectl/botkit/host"
	"github.com/edgectl/edgectl/botkit/internal/spool"
	"github.com/edgectl/edgectl/botkit/rules"
	"github.com/edgectl/edgectl/data/connector/file"
	"github.com/edgectl/edgectl/fleet"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
	"github.com/edgectl/edgectl/internal/testkit/testnet"
)

// ward is a bot that collects a file, and has an alarm.
type ward struct {
	*tf.Fleet
	bot  *tf.Bot
	path string

	mu    sync.Mutex
	rings []string
}

func open(t *testing.T) *ward {
	t.Parallel()
	w := &ward{Fleet: tf.Start(t, tf.Connectors(file.Kind())), path: tf.Write(t, filepath.Join(t.TempDir(), "vitals.log"), "")}
	type bed struct {
		Bed  string `json:"bed"`
		Hang bool   `json:"hang,omitempty"`
	}
	alarm := botkit.NewAction(botkit.Spec{Name: "alarm"}, func(ctx context.Context, _ *botkit.Call, b bed) (string, error) {
		w.mu.Lock()
		w.rings = append(w.rings, b.Bed)
		w.mu.Unlock()
		if b.Hang {
			<-ctx.Done()
		}
		return "rang", ctx.Err()
	})
	w.bot = w.AddBot(tf.BotSpec{
		Name: "ward", Policy: fmt.Sprintf("allow: {read: [%q]}", filepath.Dir(w.path)), Actions: []botkit.Action{alarm}, Parts: []host.Part{rules.Part(file.Kind())},
	})
	return w
}

func (w *ward) file(rest string) string {
	return fmt.Sprintf("streams: {vitals: {time: at}}\ncollectors: {in: {bots: all, stream: vitals, file: {path: %q, format: json}}}\n%s", w.path, rest)
}

func (w *ward) rule(text string) {
	w.MustApply(w.file("rules: {r: {bots: all, from: vitals, key: p, emit: alerts, " + text + "}}"))
	w.await("to start", func(r fleet.Rule) bool { return r.State == "running" || r.State == "waiting" })
}

func (w *ward) await(what string, done func(fleet.Rule) bool) {
	w.T.Helper()
	tf.Await(w.T, "the rule "+what, func() bool {
		all, _ := w.Rules(w.T.Context(), "")
		return slices.ContainsFunc(all, done)
	})
}

func (w *ward) read(lines ...string) {
	f, err := os.OpenFile(w.path, os.O_APPEND|os.O_WRONLY, 0)
	tf.Check(w.T, err)
	defer f.Close()
	_, err = f.WriteString(strings.Join(lines, "\n") + "\n")
	tf.Check(w.T, err)
}

func (w *ward) rang(want ...string) {
	w.T.Helper()
	var got []string
	tf.Await(w.T, fmt.Sprint("the alarms ", want), func() bool {
		w.mu.Lock()
		defer w.mu.Unlock()
		got = slices.Sorted(slices.Values(w.rings))
		return len(got) >= len(want) && slices.Contains(got, want[len(want)-1])
	})
	if !slices.Equal(got, want) {
		w.T.Fatalf("the alarms were %v, and should be %v", got, want)
	}
}

// field returns it from each record of a stream, once there are that many.
func (w *ward) field(stream string, count int, name string) string {
	var values []string
	for _, record := range w.AwaitRecords(stream, count) {
		var fields map[string]json.RawMessage
		tf.Check(w.T, json.Unmarshal(record.Data, &fields))
		values = append(values, strings.Trim(string(fields[name]), `"`))
	}
	return strings.Join(values, " ")
}

const alarm = `do: alarm, args: {bed: "{p}"}, `

func TestARuleFiresOncePerEpisodeWithNoRelayAndAcrossAReboot(t *testing.T) {
	w := open(t)
	w.rule(alarm + `when: "bpm > knowledge('limits').bpm"`)
	w.await("to say what it lacks", func(r fleet.Rule) bool { return r.State == "waiting" && strings.Contains(r.Error, "limits") })
	_, err := w.PutKnowledge(t.Context(), "limits", strings.NewReader(`{"bpm": 100}`), "")
	tf.Check(t, err)
	w.await("to have its limits", func(r fleet.Rule) bool { return r.State == "running" })

	w.StopRelay()
	w.read(`{"p":"a","bpm":90}`, `{"p":"a","bpm":120}`, `{"p":"a","bpm":130}`, `{"bpm":130}`)
	w.rang("a")
	w.bot.Stop()
	w.bot.Launch()
	w.read(`{"p":"a","bpm":140}`, `{"p":"b","bpm":150}`)
	w.rang("a", "b")
	w.read(`{"p":"a","bpm":60}`, `{"p":"a","bpm":160,"rule":"mine"}`, `{"p":"z","bpm":170}`)
	w.rang("a", "a", "b", "z")

	w.StartRelay()
	if got := w.field("alerts", 4, "bpm") + " " + w.field("alerts", 4, "rule"); got != "120 150 160 170 r r r r" {
		t.Errorf("the alerts have %s", got)
	}
	outcomes := strings.Fields(w.field(fleet.OutcomesStream, 4, "run"))
	if alerts := strings.Fields(w.field("alerts", 4, "run")); !slices.Equal(slices.Sorted(slices.Values(alerts)), slices.Compact(slices.Sorted(slices.Values(outcomes)))) {
		t.Errorf("the alerts are of the runs %v, and the outcomes of %v", alerts, outcomes)
	}
}

func TestRecordsThatACrashHasTheSourceGiveAgainFireNothingAgain(t *testing.T) {
	w := open(t)
	w.rule(alarm + `when: "bpm > 100"`)
	w.read(`{"p":"a","bpm":120}`)
	w.AwaitRecords(fleet.OutcomesStream, 1)
	w.AwaitRecords("vitals", 1)
	w.StopRelay()
	w.bot.Stop()
	lane, kept := filepath.Join(w.bot.Dir, spool.Folder, "in@vitals"), filepath.Join(t.TempDir(), "lane")
	tf.Check(t, os.CopyFS(kept, os.DirFS(lane)))
	w.read(`{"p":"a","bpm":125}`, `{"p":"a","bpm":70}`, `{"p":"b","bpm":120}`, `{"p":"b","bpm":70}`)
	w.bot.Launch()
	w.rang("a", "b")
	w.bot.Stop()

	// It is as if the power had failed after the rule's write, and before the spool's.
	tf.Check(t, os.RemoveAll(lane))
	tf.Check(t, os.CopyFS(lane, os.DirFS(kept)))
	w.read(`{"p":"z","bpm":120}`)
	w.bot.Launch()
	w.rang("a", "b", "z")
	w.StartRelay()
	if w.field("alerts", 3, "key") != "a b z" {
		t.Errorf("the alerts are for %s", w.field("alerts", 3, "key"))
	}
}

func TestForCooldownAndAbsenceGoByTheRecordsTimes(t *testing.T) {
	testnet.Slow(t)
	w := open(t)
	w.rule(`when: "bpm > 100", for: 1h, cooldown: 1d`)
	at := func(hour, bpm int) string {
		return fmt.Sprintf(`{"p":"a","hour":%d,"bpm":%d,"at":%d}`, hour, bpm, 1e9+hour*1800)
	}
	// The times are in half hours: too short, long enough, within the cooldown, and after it.
	w.read(at(0, 120), at(1, 70), at(2, 120), at(3, 120), at(4, 120), at(5, 70), at(6, 120), at(10, 120), at(11, 70), at(60, 120), at(62, 120))
	if got := w.field("alerts", 2, "hour"); got != "4 62" {
		t.Errorf("it fired at %s", got)
	}
	w.rule(alarm + "absent: 20ms")
	w.read(`{"p":"quiet"}`)
	w.rang("quiet")
}

func TestAnActionThatIsRefusedOrCutShortSaysSoAndIsNotRunAgain(t *testing.T) {
	w := open(t)
	w.rule(`when: "bpm > 100", do: exec, args: {argv: [echo, "{p}"]}`)
	w.read(`{"p":"a","bpm":120}`)
	if got := w.field(fleet.OutcomesStream, 1, "status") + w.field(fleet.OutcomesStream, 1, "error"); !strings.HasPrefix(got, "refused") || !strings.Contains(got, "exec") {
		t.Errorf("the outcome is %s", got)
	}
	w.rule(`when: "bpm > 101", do: alarm, args: {bed: "{p}", hang: "{p == 'b'}"}`)
	w.read(`{"p":"b","bpm":120}`)
	w.rang("b")
	w.bot.Stop()
	w.bot.Start()
	w.read(`{"p":"c","bpm":120}`)
	if got := w.field(fleet.OutcomesStream, 3, "status"); got != "refused interrupted ok" {
		t.Errorf("the outcomes are %s", got)
	}
	w.rang("b", "c")
}

func TestABotWhoseRulesStoreIsDamagedGoesOn(t *testing.T) {
	w := open(t)
	w.rule(alarm + `when: "bpm > 100"`)
	w.read(`{"p":"a","bpm":120}`)
	w.AwaitRecords(fleet.OutcomesStream, 1)
	w.bot.Stop()
	tf.Write(t, filepath.Join(w.bot.Dir, rules.StoreFile), strings.Repeat("x", 50_000))
	w.bot.Start()
	w.read(`{"p":"b","bpm":120}`)
	w.rang("a", "b")
	if w.field("alerts", 2, "key") != "a b" {
		t.Errorf("the alerts are for %s", w.field("alerts", 2, "key"))
	}
}

func TestAWrongRuleOrModelIsRefused(t *testing.T) {
	w := open(t)
	const rule, model = "rules: {r: {bots: all, from: vitals, emit: alerts, %s}}", "models: {m: {from: vitals, %s}}\n"
	for text, want := range map[string]string{
		fmt.Sprintf(rule, `when: "score('pulse') > 4"`):                                                      `there is no model "pulse"`,
		fmt.Sprintf(rule, `when: "score(p) > 4"`):                                                            "one name, in quotes",
		fmt.Sprintf(rule, `when: "a", do: alarm, args: {bed: "{p +}"}`):                                      "not valid",
		fmt.Sprintf(rule, `when: "a", do: alarm, args: {bed: {p}}`):                                          "in braces and quotes",
		fmt.Sprintf(rule, `for: 1m`):                                                                         "needs either `when`",
		"rules: {r: {bots: all, from: vital, when: a, emit: alerts}}":                                        "did you mean vitals",
		"rules: {r: {from: vitals, when: a, emit: alerts}}":                                                  "no bots",
		"rules: {r: {bots: all, from: vitals, when: a}}":                                                     "leads to nothing",
		fmt.Sprintf(model, "baseline: {by: p}"):                                                              "needs `of`",
		fmt.Sprintf(model, "baseline: {of: x, per: month}"):                                                  "hour_of_day",
		fmt.Sprintf(model, "linear: {of: x}"):                                                                "inputs",
		fmt.Sprintf(model, "logistic: {of: x, on: y}") + fmt.Sprintf(rule, `when: "score('m') > 4"`):         "gives no score",
		fmt.Sprintf(model, "baseline: {of: x, per: hour_of_day, zone: Mars}") + fmt.Sprintf(rule, `when: a`): "time zone",
	} {
		if _, err := w.Apply(t.Context(), fleet.ApplyRequest{Text: w.file(text)}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gave %v", text, err)
		}
	}
}

func TestARulesErrorNamesTheKeyThatFailed(t *testing.T) {
	testnet.Slow(t)
	w := open(t)
	w.rule(`when: "bpm > 100"`)
	w.read(`{"p":"a","bpm":"fast"}`)
	w.await("to blame its when", func(r fleet.Rule) bool { return strings.HasPrefix(r.Error, "its `when` failed: ") })
	w.read(`{"bpm":60}`)
	w.await("to blame its key", func(r fleet.Rule) bool { return strings.HasPrefix(r.Error, "its `key` has no value") })
}
