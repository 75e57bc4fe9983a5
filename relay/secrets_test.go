//go:build unix

package relay_test

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/edgectl/edgectl/botkit/host"
	"github.com/edgectl/edgectl/botkit/rules"
	"github.com/edgectl/edgectl/data/connector/metrics"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
	"github.com/edgectl/edgectl/internal/testkit/testnet"
)

// The planted words. None has a name or a place that masking would know.
const (
	argument    = "zq-argument"  // of an exec on both bots
	output      = "zq-output"    // of that exec
	ruleArg     = "zq-rule"      // of a rule's exec
	copiedPath  = "zq-path"      // that a file was copied to
	fileText    = "zq-file"      // in a file that the bots let be read
	otherRecord = "zq-record"    // in the stream "other"
	knownValue  = "zq-knowledge" // put for all bots
	consoleArg  = "zq-command"   // of the admin's console on nearBot
	consoleText = "zq-screen"    // that the console printed
	nearBot     = "zq-near"      // in region=eu
	farBot      = "zq-far"
)

// plantedFleet has every planted word somewhere.
type plantedFleet struct {
	*tf.Fleet
	dir     string
	run     fleet.RunID
	console string
}

func plant(t *testing.T) *plantedFleet {
	f, ctx := &plantedFleet{Fleet: tf.Start(t, tf.Connectors(metrics.Kind())), dir: t.TempDir()}, t.Context()
	policy := fmt.Sprintf("allow: {exec: true, read: [%q], write: [%[1]q], console: [%q]}\n", f.dir, tf.OwnAccount(t))
	for name, region := range map[string]string{nearBot: "eu", farBot: "us"} {
		f.AddBot(tf.BotSpec{Name: name, Labels: fleet.Labels{"region": region}, Policy: policy, Parts: []host.Part{rules.Part(metrics.Kind())}})
	}
	f.MustApply(`
streams: {other: {}, open: {}}
collectors: {health: {bots: region=eu, stream: host, metrics: {every: 1s}}}
entities:
  /asked/:action: {from: _events, where: "type == 'run.sent'"}
  /other/:word: {from: other}
rules: {once: {bots: region=eu, from: host, when: "true", do: exec, args: {argv: [echo, ` + ruleArg + `]}}}`)
	f.run = f.Must(tf.Shell("all", "echo zq-out''put", "-H", "Authorization: Bearer "+argument)).ID
	source := tf.Write(t, filepath.Join(f.dir, "readable"), fileText+"\n")
	got(f.CopyTo(ctx, client.CopyRequest{Target: nearBot, Local: source, Remote: filepath.Join(f.dir, copiedPath)}))
	got(f.Client.Publish(ctx, "other", []byte(`{"word": "`+otherRecord+`"}`), ""))
	got(f.Client.Publish(ctx, "open", []byte(`{"word": "plain"}`), ""))
	got(f.PutKnowledge(ctx, "limits", strings.NewReader(`"`+knownValue+`"`), "all"))
	got(f.Label(ctx, fleet.LabelChange{Target: "all", Set: fleet.Labels{"ring": "1"}}))
	f.console = tf.StartConsole(t, f.Client, nearBot, tf.ConsoleScript("echo zq-scr''een", consoleArg))
	f.AwaitExit(f.console)
	f.AwaitRecords(fleet.OutcomesStream, 1)
	f.Must(client.Request{Target: "all", Action: "logs"})
	return f
}

// everyList returns the answers of every route that lists or shows, for each thing that its path could name.
func (f *plantedFleet) everyList(call caller) map[string]string {
	names := map[string][]string{
		"{bot}": {nearBot}, "{stream}": {"other", "open", "host", fleet.EventsStream, fleet.OutcomesStream}, "{name}": {"limits"},
	}
	for _, run := range got(f.Runs(f.T.Context(), fleet.Filter{Limit: 3})) {
		names["{id}"] = append(names["{id}"], run.ID.String())
	}
	names["{id}"] = append(names["{id}"], f.run.String(), f.console)
	answers := map[string]string{}
	for _, route := range f.Relay.Routes() {
		pattern, isGet := strings.CutPrefix(route.Pattern, "GET ")
		if !isGet || slices.Equal(route.Media, []string{"text/event-stream"}) {
			continue
		}
		values := names[parameter.FindString(pattern)]
		if values == nil {
			values = []string{"x"}
		}
		for _, value := range values {
			path := parameter.ReplaceAllString(pattern, value)
			_, text := call.text(http.MethodGet, path, "")
			if value == nearBot {
				text = strings.ReplaceAll(text, fmt.Sprintf("%q", nearBot), "") // a refusal may quote what was asked
			}
			answers[path] = text
		}
	}
	return answers
}

// everyLook returns what comes of asking the bots themselves.
func (f *plantedFleet) everyLook(c *client.Client) map[string]string {
	ctx, cancel := context.WithTimeout(f.T.Context(), tf.Patience)
	defer cancel()
	answers, file := map[string]string{}, filepath.Join(f.dir, "readable")
	for _, request := range []client.Request{{Action: "logs"}, {Action: "file.read", Args: got(fleet.NewArgs(map[string]string{"path": file}))}} {
		request.Target = "all"
		if run, _ := c.Send(ctx, request); run != nil {
			answers[request.Action] = fmt.Sprint(run.Results)
		}
	}
	for _, request := range []fleet.TailRequest{{}, {Path: file}, {Grep: "Bearer zq"}} {
		request.Target, request.Last, request.NoFollow = "all", -1, true
		for line, err := range c.Tail(ctx, request) {
			if request.Grep != "" && err == nil && !line.Notice {
				line.Line = argument // a match gives it away, whatever is shown
			}
			answers["tail "+request.Path+request.Grep] += line.Line + "\n"
		}
	}
	local := filepath.Join(f.T.TempDir(), "copy")
	_, _ = c.CopyFrom(ctx, client.CopyRequest{Target: nearBot, Remote: file, Local: local})
	answers["cp"] = tf.Read(local)
	for pulse := range c.Pulse(ctx) {
		answers["pulse"] = fmt.Sprint(pulse)
		break
	}
	return answers
}

func TestEveryGrantSeesJustWhatItCouldHaveAskedFor(t *testing.T) {
	testnet.Slow(t)
	t.Parallel()
	f := plant(t)
	for _, role := range []fleet.Role{fleet.RoleViewer, fleet.RoleOperator, fleet.RoleAdmin, fleet.RoleDevice} {
		for i, grant := range narrowings() {
			grant.Role, grant.Name = role, fmt.Sprint(role, "-", i)
			answers := f.everyLook(f.Login(grant))
			grant.Name += "-key"
			for path, text := range f.everyList(withKey(t, f.Fleet, grant)) {
				answers[path] = text
			}
			for word, due := range dueTo(grant) {
				var shownBy []string
				for where, text := range answers {
					if strings.Contains(text, word) {
						shownBy = append(shownBy, where)
					}
				}
				if due != nil && *due != (len(shownBy) > 0) {
					t.Errorf("%+v: %s is shown by %q, and whether it should be is %v", grant, word, shownBy, *due)
				}
			}
		}
	}
}

func narrowings() (grants []fleet.Grant) {
	for _, bots := range []string{"", "region=eu"} {
		for _, actions := range [][]string{nil, {"ping", "logs"}, {"exec"}} {
			for _, streams := range [][]string{nil, {"open", fleet.EventsStream}} {
				grants = append(grants, fleet.Grant{Bots: bots, Actions: actions, Streams: streams})
			}
		}
	}
	return append(grants, fleet.Grant{Streams: []string{"open"}}, fleet.Grant{Streams: []string{"*"}})
}

// dueTo says of each word whether the grant must be shown it, or must not. With nil, either will do.
func dueTo(g fleet.Grant) map[string]*bool {
	looks := g.Role != fleet.RoleDevice
	changes := looks && g.Role != fleet.RoleViewer
	onlyStreams := len(g.Streams) > 0 && len(g.Actions) == 0
	anyAction := len(g.Actions) == 0 && !onlyStreams
	execs := changes && (anyAction || slices.Contains(g.Actions, "exec"))
	allStreams := len(g.Streams) == 0 || g.Streams[0] == "*"
	// onlyIf is for a word that some who have the right to it have no route to.
	onlyIf := func(right bool) *bool {
		if right {
			return nil
		}
		return new(false)
	}
	seesBots := looks && (!onlyStreams || len(g.Streams) > 1 || allStreams) // records and events name their bots
	return map[string]*bool{
		argument:    new(execs),
		output:      new(execs),
		ruleArg:     onlyIf(execs),
		copiedPath:  new(changes && anyAction),
		fileText:    new(looks && anyAction),
		otherRecord: new(looks && allStreams && g.Bots == ""),
		knownValue:  new(looks && !onlyStreams),
		consoleArg:  new(g.Role == fleet.RoleAdmin && anyAction),
		consoleText: new(g.Role == fleet.RoleAdmin && anyAction),
		nearBot:     onlyIf(seesBots),
		farBot:      onlyIf(seesBots && g.Bots == ""),
	}
}

func TestAGrantOfOnlyStreamsChangesNothingElse(t *testing.T) {
	t.Parallel()
	f := tf.Start(t)
	addBots(f, 1)
	f.MustApply("streams: {host: {}}")
	for _, bots := range []string{"", "b0"} {
		call := withKey(t, f, fleet.Grant{Name: "streams" + bots, Role: fleet.RoleAdmin, Bots: bots, Streams: []string{"host"}})
		for _, route := range f.Relay.Routes() {
			method, path, _ := strings.Cut(parameter.ReplaceAllString(route.Pattern, "b0"), " ")
			if method == http.MethodGet || admitted[route.Pattern] == anyone || path == "/v1/lake/flush" || path == "/v1/lake/mend" {
				continue // those of the lake keep to the caller's streams
			}
			if status, text := call.text(method, path, cmp.Or(validBodies[route.Pattern], "{}")); status != http.StatusForbidden {
				t.Errorf("%s gave %d: %s", route.Pattern, status, text)
			}
		}
		if status, text := call.text(http.MethodPost, "/v1/streams/host", `{"n": 1}`); status != http.StatusOK {
			t.Errorf("publishing gave %d: %s", status, text)
		}
	}
}

func TestATailWithoutArgumentsStillFollowsGrepsAndResumes(t *testing.T) {
	testnet.Slow(t)
	t.Parallel()
	f := tf.Start(t)
	bot := f.AddBot(tf.BotSpec{Name: "a", Policy: tf.AllowExec})
	ctx, cancel := context.WithTimeout(t.Context(), tf.Patience)
	defer cancel()
	runs := []fleet.RunID{f.Must(tf.Shell("a", "true", argument)).ID}
	seen := 0
	for line, err := range f.Login(fleet.Grant{Name: "vera", Role: fleet.RoleViewer}).Tail(ctx, fleet.TailRequest{Target: "a", Last: -1, Grep: "run started"}) {
		if err != nil || line.Notice {
			continue
		}
		if want := fmt.Sprintf("run=%s action=exec by=admin args=(hidden)", runs[seen]); !strings.HasSuffix(line.Line, want) {
			t.Fatalf("got %q, want %q", line.Line, want)
		}
		seen++
		if seen == 2 {
			break
		}
		f.RestartRelay()
		f.AwaitStatus("a", fleet.BotOnline)
		runs = append(runs, f.Must(tf.Shell("a", "true", argument)).ID)
	}
	if seen != 2 || !strings.Contains(bot.Logged(), argument) {
		t.Errorf("the viewer saw %d runs, and the owner's log is:\n%s", seen, bot.Logged())
	}
}
