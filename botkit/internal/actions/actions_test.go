//go:build unix

package actions

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/edgectl/edgectl/botkit/internal/executor"
	"github.com/edgectl/edgectl/botkit/policy"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/testkit/property"
)

// bot is a set of actions in a folder of its own, inside the folder top.
type bot struct {
	*Set
	t        *testing.T
	top, dir string
}

// newBot writes TOP in yaml as the folder top.
func newBot(t *testing.T, yaml string, extra ...executor.Action) *bot {
	t.Helper()
	b := &bot{t: t, top: t.TempDir()}
	b.dir = b.top + "/bot"
	b.put("bot/bot.yaml", strings.ReplaceAll(yaml, "TOP", b.top), 0o600)
	source, err := policy.Open(b.dir)
	must(t, err)
	b.Set, err = New(Config{Dir: b.dir, Policy: source, Version: "1.2.3", Extra: extra})
	must(t, err)
	return b
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (b *bot) put(name, text string, mode os.FileMode) {
	b.t.Helper()
	path := filepath.Join(b.top, name)
	must(b.t, os.MkdirAll(filepath.Dir(path), 0o755))
	must(b.t, errors.Join(os.WriteFile(path, []byte(text), mode), os.Chmod(path, mode)))
}

func (b *bot) script(name, body string) { b.put("bot/"+name, "#!/bin/sh\n"+body+"\n", 0o755) }

type result struct {
	executor.Call
	output, stdout, stderr string
	err                    error
	// admitted is true if the run got as far as the journal.
	admitted bool
}

// call takes a run through the executor's steps. TOP in args stands for the folder top.
func (b *bot) call(ctx context.Context, name, args string) (r result) {
	b.t.Helper()
	var values map[string]json.RawMessage
	must(b.t, json.Unmarshal([]byte(strings.ReplaceAll(args, "TOP", b.top)), &values))
	var stdout, stderr bytes.Buffer
	r.Call = executor.Call{ID: fleet.NewRunID(), By: "ada", Stdout: &stdout, Stderr: &stderr}
	r.Args, _ = fleet.NewArgs(values)
	a, err := b.Lookup(name)
	if err == nil {
		r.Args, err = a.Check(r.Args)
	}
	if err == nil && a.Admit != nil {
		err = a.Admit(r.Args)
		if err != nil && !errors.As(err, new(*executor.RefusedError)) {
			b.t.Errorf("%v is not a refusal", err)
		}
	}
	var output json.RawMessage
	r.admitted = err == nil
	if r.admitted {
		output, err = a.Run(ctx, &r.Call)
	}
	r.output, r.stdout, r.stderr, r.err = string(output), stdout.String(), stderr.String(), err
	return r
}

func (b *bot) ok(name, args string) result {
	b.t.Helper()
	r := b.call(b.t.Context(), name, args)
	must(b.t, r.err)
	return r
}

func (b *bot) unsuccessful(admitted bool, name, args, why string) result {
	b.t.Helper()
	r := b.call(b.t.Context(), name, args)
	if r.err == nil || r.admitted != admitted || !strings.Contains(r.err.Error(), strings.ReplaceAll(why, "TOP", b.top)) {
		b.t.Errorf("%s %s: got %v (admitted: %v), want %q", name, args, r.err, r.admitted, why)
	}
	return r
}

func (b *bot) refuses(name, args, why string) { b.t.Helper(); b.unsuccessful(false, name, args, why) }

func (b *bot) fails(name, args, why string) result {
	b.t.Helper()
	return b.unsuccessful(true, name, args, why)
}

func (b *bot) warns(wants ...string) {
	b.t.Helper()
	if _, got := b.Catalog(); !slices.EqualFunc(got, wants, strings.Contains) {
		b.t.Errorf("got the warnings %q, want %q", got, wants)
	}
}

func equal[T comparable](t *testing.T, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("got %#v, want %#v", got, want)
	}
}

func TestByDefaultABotOffersFourActionsAndSaysHowToAllowTheRest(t *testing.T) {
	b := newBot(t, "")
	restarted := false
	set, err := New(Config{Dir: b.dir, Policy: b.config.Policy, Restart: func() { restarted = true }})
	must(t, err)
	b.refuses("restart", `{}`, "without a way to restart")
	b.Set = set
	actions, _ := b.Catalog()
	var got []string
	for _, a := range actions {
		got = append(got, fmt.Sprint(a.Name, ":", a.Refusal == "", a.ReadOnly, a.Idempotent))
		if !policy.IsBuiltIn(a.Name) {
			t.Errorf("a command could be called %s", a.Name)
		}
	}
	equal(t, strings.Join(got, ", "), "exec:false false false, facts:true true false, file.list:false true false, file.read:false true false, "+
		"file.write:false false true, logs:true true false, ping:true true false, restart:true false false")
	b.warns()
	b.refuses("exec", `{"argv": ["true"]}`, "`exec: true`")
	b.refuses("file.read", `{"path": "TOP/a"}`, "`read: [TOP/a]`")
	b.refuses("file.list", `{"path": "TOP"}`, "`read: [TOP]`")
	b.refuses("file.write", `{"path": "TOP/a", "content": ""}`, "`write: [TOP/a]`")
	b.refuses("pong", `{}`, "did you mean ping?")
	r := b.ok("restart", `{}`)
	equal(t, restarted, false)
	r.Afterwards()
	equal(t, restarted, true)
}

func TestPingEchoesAnyJSONWithOneAllocation(t *testing.T) {
	b := newBot(t, "")
	for _, data := range []string{`9007199254740993`, `1.10`, `"é\n"`, `"12"`, `null`, `[true,{"b":1,"a":1e400}]`} {
		equal(t, b.ok("ping", `{"data":`+data+`}`).output, `{"data":`+data+`}`)
	}
	equal(t, b.ok("ping", `{}`).output, `{"data":null}`)
	ctx, call := t.Context(), &executor.Call{Args: fleet.Args{{Name: "data", Value: json.RawMessage(`"x"`)}}}
	equal(t, testing.AllocsPerRun(100, func() {
		a, _ := b.Lookup("ping")
		_, _ = a.Run(ctx, call)
	}), 1)
}

func TestFactsDescribeThisMachine(t *testing.T) {
	hostname, _ := os.Hostname()
	stable := Facts(t.Context())
	equal(t, stable["hostname"], hostname)
	equal(t, stable["os"], runtime.GOOS)
	var live struct {
		Version, Kernel string
		Memory, Disk    uint64
		Used            uint64 `json:"memory_used"`
		Load            []float64
	}
	must(t, json.Unmarshal([]byte(newBot(t, "").ok("facts", `{}`).output), &live))
	if live.Version != "1.2.3" || live.Kernel != stable["kernel"] || live.Used == 0 || live.Used > live.Memory || live.Disk == 0 || len(live.Load) != 3 {
		t.Errorf("got %+v", live)
	}
}

func TestLogsGivesTheLastLinesAcrossRotations(t *testing.T) {
	b := newBot(t, "")
	equal(t, b.ok("logs", `{}`).stdout, "")
	b.refuses("logs", `{"lines": -1}`, "between 0 and")
	b.refuses("logs", `{"lines": 18446744073709551615}`, "out of range")
	property.Check(t, func(t *rapid.T) {
		var all []string
		for _, name := range []string{"bot-2026-01-01T00-00-00.000.log", "bot-2026-02-01T00-00-00.000.log", LogFile} {
			var lines []string
			for _, size := range rapid.SliceOfN(rapid.SampledFrom([]int{0, 1, 32<<10 - 1, 32 << 10}), 0, 4).Draw(t, name) {
				lines = append(lines, strings.Repeat(string(rune('a'+len(all)+len(lines))), size)+"\n")
			}
			b.put("bot/"+name, strings.Join(lines, ""), 0o600)
			all = append(all, lines...)
		}
		n := rapid.IntRange(0, 13).Draw(t, "lines")
		if got, want := b.ok("logs", fmt.Sprintf(`{"lines": %d}`, n)).stdout, strings.Join(all[max(len(all)-n, 0):], ""); got != want {
			t.Fatalf("got %d bytes, want %d", len(got), len(want))
		}
	})
}

func TestExecRunsACommandLine(t *testing.T) {
	t.Setenv("EDGECTL_TOKEN", "secret")
	b := newBot(t, "allow: {exec: true}")
	r := b.fails("exec", `{"argv": ["sh", "-c", "cat; echo $PWD $A $EDGECTL_TOKEN $EDGECTL_BY $EDGECTL_DIR $EDGECTL_RUN_ID >&2; exit 3"],
		"stdin": "in", "dir": "TOP", "env": {"A": "a", "EDGECTL_BY": "root"}}`, "exit status 3")
	equal(t, r.stdout, "in")
	equal(t, r.stderr, fmt.Sprintln(b.top, "a", "ada", b.dir, r.ID))
	equal(t, *r.ExitCode, 3)
	for _, env := range []string{`"A=b=c"`, `["A=b=c"]`, `"{\"A\": \"b=c\"}"`} {
		r = b.ok("exec", `{"argv": ["printenv", "A"], "env": `+env+`}`)
		equal(t, r.stdout, "b=c\n")
		equal(t, *r.ExitCode, 0)
	}
	equal(t, b.fails("exec", `{"argv": ["no such"]}`, `"no such" cannot be started`).ExitCode, nil)
	b.refuses("exec", `{"argv": []}`, "needs a program")
	b.refuses("exec", `{"argv": ["true"], "env": {"A": 1}}`, "as strings")
	b.refuses("exec", `{"argv": ["true"], "env": "A"}`, "as strings")
	b.refuses("exec", `{"argv": ["true"], "dir": "here"}`, "absolute")
}

func TestCommandsFollowThePolicyAsItIsEdited(t *testing.T) {
	b := newBot(t, `commands: {say: {run: [echo, "<{what}>"], args: {what: "[^!]+"}}}`)
	equal(t, b.ok("say", `{"what": "$(id); *"}`).stdout, "<$(id); *>\n")
	b.refuses("say", `{"what": "hi!"}`, "must match [^!]+")
	b.put("bot/bot.yaml", "comands:", 0o600)
	b.warns("last good one is in force: " + b.dir + "/bot.yaml:1: ")
	equal(t, b.ok("say", `{"what": 7}`).stdout, "<7>\n")
	b.put("bot/bot.env", "P=/hunter2", 0o600)
	b.put("bot/bot.yaml", `commands: {hidden: {run: ["${P}"]}}`, 0o600)
	b.warns()
	b.refuses("say", `{}`, "there is no action")
	equal(t, b.fails("hidden", `{}`, "").err.Error(), `"${P}" cannot be started: no such file or directory`)
}

func TestFilesAreWrittenAndReadWithinThePolicy(t *testing.T) {
	b := newBot(t, "allow: {read: [TOP], write: [TOP/drop, TOP/bot, TOP/gone/deep]}")
	equal(t, b.ok("file.write", `{"path": "TOP/drop/a/b", "content": "abc", "mode": 640}`).output,
		`{"size":3,"sha256":"ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"}`)
	b.ok("file.write", `{"path": "TOP/drop/a/b", "content": "AP8xMjM=", "base64": true}`)
	for args, want := range map[string]string{``: "\x00\xff123", `, "offset": 2, "limit": 2`: "12", `, "offset": -1`: "3", `, "offset": -9, "limit": 1`: "\x00", `, "offset": 9`: ""} {
		equal(t, b.ok("file.read", `{"path": "TOP/drop/a/b"`+args+`}`).stdout, want)
	}
	for path, want := range map[string]string{"TOP/drop/a/b": `"name":"b","type":"file","size":5,"mode":"0640"`, "TOP": `[{"name":"drop","type":"folder"`} {
		if got := b.ok("file.list", `{"path": "`+path+`"}`).output; !strings.Contains(got, want) {
			t.Errorf("got %s, want %s", got, want)
		}
	}
	b.fails("file.read", `{"path": "TOP/none/x"}`, "TOP/none/x: no such file")
	b.fails("file.read", `{"path": "TOP/drop"}`, "it is a folder")
	b.fails("file.write", `{"path": "TOP/drop/a", "content": ""}`, "it is a folder")
	b.fails("file.write", `{"path": "TOP/gone/deep/x", "content": ""}`, "no such file")
	b.refuses("file.read", `{"path": "TOP/bot/bot.yaml"}`, "private")
	b.refuses("file.write", `{"path": "TOP/bot/plugins/x", "content": ""}`, "private")
	b.refuses("file.write", `{"path": "TOP/drop/../x", "content": ""}`, "add `TOP/x` to the list `write:")
	b.refuses("file.write", `{"path": "TOP/drop/x", "content": "", "mode": "4755"}`, "at most 0777")
	b.refuses("file.write", `{"path": "TOP/drop/x", "content": "!", "base64": true}`, "not base64")
}

func TestALargeFolderIsListedInPages(t *testing.T) {
	b := newBot(t, "allow: {read: [TOP]}")
	b.put("file", "", 0o600)
	must(t, os.Mkdir(b.top+"/many", 0o700))
	var want, got []string
	for i := range 2*maxListed + 10 {
		want = append(want, fmt.Sprintf("%0*d", 5+120*(i/maxListed), i))
		must(t, os.Link(b.top+"/file", b.top+"/many/"+want[i]))
	}
	for after, more := "", true; more; {
		var l listing
		output := b.ok("file.list", `{"path": "TOP/many", "after": "`+after+`"}`).output
		must(t, json.Unmarshal([]byte(output), &l))
		equal(t, len(output) <= fleet.MaxOutput, true)
		for _, e := range l.Entries {
			got = append(got, e.Name)
		}
		after, more = l.Next, l.Next != ""
	}
	equal(t, slices.Equal(got, slices.Sorted(slices.Values(want))), true)
}

func TestAnExecutableBecomesAnActionWithNoRestart(t *testing.T) {
	b := newBot(t, "")
	b.refuses("echo", `{}`, "there is no action")
	b.script("pushed/echo", "echo pushed")
	r := b.ok("echo", `{}`)
	equal(t, r.stdout+r.output, "pushed\n")
	b.script("plugins/echo.sh", "cat; echo note >&2")
	r = b.ok("echo", `{"n": "9007199254740993"}`)
	equal(t, r.stdout+r.output+r.stderr, `{"n":"9007199254740993"}note`+"\n")
	b.put("bot/plugins/echo.yaml", "summary: Echo\nread_only: yes\nargs:\n  n: {type: int, required: true}\n  tags: strings\n", 0o644)
	equal(t, b.ok("echo", `{"n": "9007199254740993", "tags": "a"}`).output, `{"n":9007199254740993,"tags":["a"]}`)
	b.refuses("echo", `{}`, "needs the argument n")
	b.refuses("echo", `{"n": 1, "other": 1}`, "no argument")
	a, _ := b.Lookup("echo")
	equal(t, a.ReadOnly && a.Summary == "Echo", true)
	b.refuses("../pushed/echo", `{}`, "there is no action")
	b.warns()
}

func TestABadPluginFailsOnlyItsOwnRun(t *testing.T) {
	b := newBot(t, "")
	for body, why := range map[string]string{
		"kill -SEGV $$": "signal 11", "yes": "more than the limit", `printf '\377\0'`: "neither JSON nor", `echo '{"a":'`: "broken JSON",
	} {
		b.script("plugins/bad", body)
		equal(t, b.fails("bad", `{}`, why).output, "")
	}
	b.script("plugins/bad", `printf '\357\273\277{"why": 1}\r\n'; exit 2`)
	equal(t, b.fails("bad", `{}`, "exit status 2").output, `{"why":1}`)
	b.script("plugins/bad", "sleep 600")
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	equal(t, b.call(ctx, "bad", `{}`).err, context.DeadlineExceeded)
	b.script("plugins/bad", "echo '[info] mended'")
	equal(t, b.ok("bad", `{}`).stdout, "[info] mended\n")
}

func TestAnUnusablePluginIsExplained(t *testing.T) {
	b := newBot(t, "commands: {mine: {run: [echo, command]}}")
	for _, name := range []string{"a b", "exec", "mine", "side", "twin.py", "twin.sh", "side~", ".hidden"} {
		b.script("plugins/"+name, "echo plugin")
	}
	b.script("pushed/forgot", "echo pushed")
	b.put("bot/plugins/forgot", "", 0o644)
	b.put("bot/plugins/open", "", 0o777)
	b.put("bot/plugins/side.yaml", "args: {n: integer}", 0o644)
	b.put("bot/plugins/data.csv", "", 0o644)
	b.warns("cannot name an action", "has that name", "chmod +x", "has that name", "chmod o-w", "side.yaml:1: ", "twin.sh beside it")
	b.refuses("forgot", `{}`, "chmod +x")
	b.refuses("exec", `{"argv": ["true"]}`, "`exec: true`")
	equal(t, b.ok("mine", `{}`).stdout, "command\n")
}

func TestACustomBotAddsActionsButReplacesNone(t *testing.T) {
	custom := func(name string) executor.Action {
		return executor.Action{Action: fleet.Action{Name: name}, Run: func(context.Context, *executor.Call) (json.RawMessage, error) {
			return json.RawMessage("42"), nil
		}}
	}
	b := newBot(t, "commands: {answer: {run: [echo]}}", custom("answer"))
	equal(t, b.ok("answer", `{}`).output, "42")
	b.warns("the command answer is unusable")
	for _, extra := range [][]executor.Action{{custom("exec")}, {custom("a"), custom("a")}, {custom("a b")}, {{Action: fleet.Action{Name: "a"}}}} {
		if _, err := New(Config{Dir: b.dir, Policy: b.config.Policy, Extra: extra}); err == nil {
			t.Errorf("%s was accepted", extra[0].Name)
		}
	}
}
