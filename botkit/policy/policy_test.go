//go:build unix

package policy

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"
	_ "time/tzdata"

	"golang.org/x/text/encoding/unicode"
	"pgregory.net/rapid"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/testkit/property"
	"github.com/edgectl/edgectl/internal/yamlfile"
)

const sample = `# The till's policy.
allow:
  exec: true # for now
  read: [/var/log]
  write:
    - /srv/drop
  peers: {"role=gateway": [ping, restart-app]}
upgrades: {window: "01:00-05:00", hold: false}
commands:
  restart-app: {run: [systemctl, restart, app]}
  unit-status: {run: [systemctl, status, "{unit}"], args: {unit: "[a-z][a-z0-9@._-]*"}, read_only: true}
`

type fataler interface {
	Helper()
	Fatal(...any)
}

func must(t fataler, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func put(t fataler, path, text string) {
	t.Helper()
	must(t, os.MkdirAll(filepath.Dir(path), 0o755))
	must(t, os.WriteFile(path, []byte(text), 0o644))
}

func load(t *testing.T, yaml, env string) (*Policy, error) {
	t.Helper()
	dir := t.TempDir()
	put(t, filepath.Join(dir, File), yaml)
	put(t, filepath.Join(dir, EnvFile), env)
	return Load(dir)
}

func valid(t *testing.T, yaml, env string) *Policy {
	t.Helper()
	p, err := load(t, yaml, env)
	must(t, err)
	return p
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got the error %v, want one with %q", err, text)
	}
}

func strs(values map[string]string) fleet.Args {
	args, _ := fleet.NewArgs(values)
	return args
}

func TestNoPolicyAllowsNothingButUpgrades(t *testing.T) {
	missing, err := Load(t.TempDir())
	must(t, err)
	policies := []*Policy{missing}
	for _, text := range []string{"", "\n\n", "# nothing yet\n", "---\n", "\ufeff", "allow:\ncommands:\n"} {
		policies = append(policies, valid(t, text, ""))
	}
	for _, p := range policies {
		wantError(t, p.AdmitExec(), "`exec: true`")
		wantError(t, p.AdmitPeer(&fleet.Bot{Name: "a"}, "ping"), `peers: {"a": [ping]}`)
		_, err := p.Readable("/var/log/syslog")
		wantError(t, err, "`read: [/var/log/syslog]`")
		_, err = p.Writable("/srv/a, b")
		wantError(t, err, "`write: ['/srv/a, b']`")
		if _, reason := p.UpgradeWait(time.Now()); reason != "" || len(p.Commands()) > 0 {
			t.Errorf("upgrades wait for %q, and the commands are %v", reason, p.Commands())
		}
	}
}

func TestAPolicyReadsTheSameHoweverItWasSaved(t *testing.T) {
	utf16 := func(order unicode.Endianness) string {
		text, _ := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(strings.ReplaceAll(sample, "\n", "\r\n"))
		return text
	}
	want := valid(t, sample, "")
	for name, text := range map[string]string{
		"bom":              "\ufeff" + sample,
		"crlf":             strings.ReplaceAll(sample, "\n", "\r\n"),
		"utf-16le":         utf16(unicode.LittleEndian),
		"utf-16be":         utf16(unicode.BigEndian),
		"yes and no":       strings.NewReplacer("true", "Yes", "false", "OFF").Replace(sample),
		"quoted":           strings.ReplaceAll(sample, "true", `"true"`),
		"blank lines":      strings.ReplaceAll(sample, "\n", "  \n\n"),
		"tab after colon":  strings.ReplaceAll(sample, "exec: ", "exec:\t"),
		"no final newline": strings.TrimSpace(sample),
		"document marks":   "---\n" + sample + "---\n",
		"one path":         strings.ReplaceAll(sample, "[/var/log]", "/var/log"),
	} {
		got, err := load(t, text, "")
		if err != nil {
			t.Errorf("%s: %v", name, err)
		} else if got.dir = want.dir; !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %#v, want %#v", name, got, want)
		}
	}
}

func TestAFaultIsNamedWithItsLine(t *testing.T) {
	for _, c := range []struct {
		text string
		line int
		want string
	}{
		{"\nalow:\n  exec: true", 2, "did you mean allow?"},
		{"allow:\n  Exec: true", 2, "did you mean exec?"},
		{"allow:\n  network: [a:1]", 2, "takes connect, console, exec, forward, listen, peers, read, write"},
		{"allow:\n  exec: false\n  exec: true", 3, "already given on line 2"},
		{"allow:\n\texec: true", 2, "indented with a tab"},
		{"allow:\n  exec:\u00a0true\n  read: /a", 2, "no-break space"},
		{"commands:\n  a: {run: [a,\u00a0b]}", 2, "no-break space"},
		{"allow:\n  exec:true", 2, "space after the colon"},
		{"allow:\n  exec: maybe", 2, "write true or false"},
		{"upgrades:\n  hold:", 2, "write true or false"},
		{"allow:\n  read: [logs]", 2, "not an absolute path"},
		{"allow:\n  read: ['']", 2, "not an absolute path"},
		{"allow:\n  read: [/var/log/*.log]", 2, "name the folder"},
		{"allow:\n  read: [/var/log\n", 2, "not valid YAML"},
		{"allow:\n  read: [\"C:\\Users\"]", 2, "single quotes"},
		{"allow:\n  read: [${HOME}]", 2, "put a variable in quotes"},
		{"allow:\n  read: [\"${EDGECTL_TEST_UNSET}/\"]", 2, "EDGECTL_TEST_UNSET is not set"},
		{"allow:\n  read: [\"/${A:-b}\"]", 2, "write ${NAME}"},
		{"allow:\n  peers: {facts.os=linux: [ping]}", 2, "cannot pick bots here"},
		{"allow:\n  peers: {\"site!=${SITE}\": [ping]}", 2, "part of a key"},
		{"allow:\n  peers: {all: ['*']}", 2, "cannot name an action"},
		{"allow: {}\n---\nallow: {exec: true}", 2, "second document"},
		{"allow: {}\n# caf\xe9", 2, "save the file as UTF-8"},
		{"- allow", 1, "must hold keys"},
		{"upgrades: {window: 1-5}", 1, "not a span of the day"},
		{"upgrades: {window: 01:00-01:00}", 1, "two different times"},
		{"commands:\n  exec: {run: [a]}", 2, "built-in"},
		{"commands:\n  a b: {run: [a]}", 2, "cannot name an action"},
		{"commands:\n  a:", 2, "names no program"},
		{"commands:\n  a:\n    run: systemctl restart app", 3, "must be a list"},
		{"commands:\n  a: {run: [a, {b}], args: {b: x}}", 2, "put it in quotes"},
		{"commands:\n  a: {run: [test, ! , -e]}", 2, "put it in quotes"},
		{"commands:\n  a: {run: [a, '{b}']}", 2, "no argument for {b}"},
		{"commands:\n  a: {run: [a], args: {b: x}}", 2, "does not use its argument b"},
		{"commands:\n  a: {run: ['{b}'], args: {b: x}}", 2, "cannot come from an argument"},
		{"commands:\n  a:\n    run: [a, '{b}']\n    args: {b: 'x)|(.*'}", 4, "not a regular expression"},
		{"commands:\n  a:\n    run: [a, '{b}']\n    args:\n      b: [a-z]", 5, "put it in quotes"},
		{"commands: &a\n  a: *a", 2, `no key "a"`},
		{"#" + strings.Repeat("x", yamlfile.MaxSize), 0, "limit of 1 MiB"},
		{"allow: " + strings.Repeat("[", 100_000), 1, "not valid YAML"},
	} {
		_, err := load(t, c.text, "")
		invalid, ok := errors.AsType[*yamlfile.Error](err)
		if !ok || invalid.Line != c.line || !strings.Contains(err.Error(), c.want) || filepath.Base(invalid.File) != File {
			t.Errorf("%.60q: got %v, want %q on line %d", c.text, err, c.want, c.line)
		}
	}
}

func TestAliasesCannotMultiplyWithoutBound(t *testing.T) {
	text := "commands:\n  first: &c {run: [" + strings.Repeat("a,", 1000) + "]}\n"
	for i := range 200 {
		text += fmt.Sprintf("  c%d: *c\n", i)
	}
	_, err := load(t, text, "")
	wantError(t, err, "limit of 100000 values")
}

func TestWordsKeepTheirSpelling(t *testing.T) {
	p := valid(t, `commands: {a: {run: [chmod, 0755, no, 1.10, null, ~, "", "{{.Names}}", "{}", "%{code}", "$HOME", "$${X}"]}}`, "")
	got, err := p.Commands()[0].Fill(nil)
	want := []string{"chmod", "0755", "no", "1.10", "null", "~", "", "{{.Names}}", "{}", "%{code}", "$HOME", "${X}"}
	if err != nil || !slices.Equal(got.Argv, want) {
		t.Errorf("got %q, %v", got.Argv, err)
	}
}

func TestAVariableIsOneValueWhateverItHolds(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		pieces := rapid.SampledFrom([]string{"\n", "allow: {exec: true}", `"`, "]", ",", "{b}", "${V}", "$", "#", " ", "é"})
		variable := strings.Join(rapid.SliceOf(pieces).Draw(t, "variable"), "")
		arg := strings.Join(rapid.SliceOf(pieces).Draw(t, "arg"), "")
		p, err := parse(File, []byte(`commands: {a: {run: [a, "${V}", "x{b}${V}"], env: {E: "{b}"}, args: {b: "(?s).*"}}}`), "/", variables{"V": variable})
		must(t, err)
		got, err := p.Commands()[0].Fill(strs(map[string]string{"b": arg}))
		must(t, err)
		if want := (Invocation{Argv: []string{"a", variable, "x" + arg + variable}, Env: []string{"E=" + arg}}); !reflect.DeepEqual(got, want) || p.exec {
			t.Fatalf("got %q, want %q", got, want)
		}
	})
}

func TestAVariablesValueIsNeverShown(t *testing.T) {
	const env = "S=hunter2(\nP=/hunter2/gone\nR=hunter2\n"
	for _, text := range []string{
		`allow: {exec: "${S}"}`, `allow: {read: ["${S}"]}`, `upgrades: {window: "${S}"}`,
		`commands: {a: {run: [a, "{b}"], args: {b: "${S}"}}}`, `commands: {a: {run: [a], dir: "${S}"}}`,
	} {
		if _, err := load(t, text, env); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: %v", text, err)
		}
	}
	p := valid(t, `{allow: {read: ["${P}"]}, commands: {a: {run: ["${P}", "{b}"], args: {b: "${R}"}, summary: "${S}"}}}`, env)
	c := p.Commands()[0]
	_, mismatch := c.Fill(strs(map[string]string{"b": "x"}))
	_, outside := p.Readable("/etc")
	if all := fmt.Sprint(p, c.Action, c.Program(), mismatch, outside); strings.Contains(all, "hunter2") {
		t.Error(all)
	}
}

func TestEnvFileValuesAreTakenAsWritten(t *testing.T) {
	t.Setenv("FROM_BOTH", "environment")
	p := valid(t, `commands: {a: {run: [a, "${A}", "${B}", "${C}", "${D}", "${FROM_BOTH}"]}}`,
		"\ufeff# secrets\r\nA=pa$$w#rd\\n=\r\n\r\nexport B = \" x # y \"\r\nC='$A'\rD=\r\r\nFROM_BOTH=file")
	got, _ := p.Commands()[0].Fill(nil)
	if want := []string{"a", `pa$$w#rd\n=`, " x # y ", "$A", "", "environment"}; !slices.Equal(got.Argv, want) {
		t.Errorf("got %q, want %q", got.Argv, want)
	}
	for _, line := range []string{"hunter2", "B=\"hunter2", "B=hunter2 # why", "A=hunter2", "B=hunter2\xff"} {
		_, err := load(t, "", "A=1\n"+line)
		wantError(t, err, "bot.env:2: ")
		if strings.Contains(fmt.Sprint(err), "hunter2") {
			t.Error(err)
		}
	}
}

func TestAnArgumentMustMatchInFull(t *testing.T) {
	c := valid(t, `commands: {a: {run: [a, "--unit={u}"], args: {u: "web|web-api|(?m)^db[0-9]$"}}}`, "").Commands()[0]
	for arg, want := range map[string]bool{
		"web": true, "web-api": true, "db1": true,
		"": false, "web\n": false, "web; reboot": false, "xweb": false, "db1\ndb2": false, "x\ndb1": false,
	} {
		got, err := c.Fill(strs(map[string]string{"u": arg}))
		if (err == nil) != want || want && got.Argv[1] != "--unit="+arg {
			t.Errorf("%q: got %q, %v", arg, got.Argv, err)
		}
	}
}

func TestAPeerMayAskOnlyForWhatIsListed(t *testing.T) {
	p := valid(t, sample, "")
	gateway := &fleet.Bot{Name: "gw", Labels: fleet.Labels{"role": "gateway"}}
	must(t, p.AdmitPeer(gateway, "restart-app"))
	wantError(t, p.AdmitPeer(gateway, "exec"), `"gw": [exec]`)
	wantError(t, p.AdmitPeer(&fleet.Bot{Name: "till", Facts: fleet.Facts{"role": "gateway"}}, "ping"), "the bot till")
	if want := map[string][]string{"role=gateway": {"ping", "restart-app"}}; !reflect.DeepEqual(p.Peers(), want) {
		t.Errorf("got %v", p.Peers())
	}
}

func TestAnUpgradeWaitsForItsWindow(t *testing.T) {
	berlin, err := time.LoadLocation("Europe/Berlin")
	must(t, err)
	for _, c := range []struct {
		window, now string
		wait        time.Duration
	}{
		{"01:00-05:00", "2026-06-01 01:00:00", 0},
		{"01:00-05:00", "2026-06-01 00:59:30", 30 * time.Second},
		{"1:00 – 5:00", "2026-06-01 05:00:00", 20 * time.Hour},
		{"22:00-02:00", "2026-06-01 01:59:59", 0},
		{"22:00-02:00", "2026-06-01 12:00:00", 10 * time.Hour},
		{"00:00-24:00", "2026-06-01 23:59:59", 0},
		{"04:00-05:00", "2026-03-29 01:00:00", 2 * time.Hour},  // the clocks skip an hour
		{"02:00-03:00", "2026-03-29 01:00:00", 24 * time.Hour}, // and with it the window
	} {
		now, _ := time.ParseInLocation(time.DateTime, c.now, berlin)
		wait, reason := valid(t, "upgrades:\n  window: "+c.window, "").UpgradeWait(now)
		if wait != c.wait || (reason == "") != (c.wait == 0) {
			t.Errorf("%+v: got %v, %q", c, wait, reason)
		}
	}
	if wait, reason := valid(t, "upgrades: {hold: yes}", "").UpgradeWait(time.Now()); wait != holdWait || !strings.Contains(reason, "hold") {
		t.Errorf("a hold gives %v, %q", wait, reason)
	}
}

func TestAnEditTakesEffectAndABadOneChangesNothing(t *testing.T) {
	dir := t.TempDir()
	file, env := filepath.Join(dir, File), filepath.Join(dir, EnvFile)
	source, err := Open(dir)
	must(t, err)
	step := func(what string, exec, bad bool) {
		t.Helper()
		first, _ := source.Current()
		p, err := source.Current()
		if p != first || p.exec != exec || (err != nil) != bad {
			t.Fatalf("%s: exec is %v, with the error %v", what, p.exec, err)
		}
	}
	stamp := func(at time.Time) { must(t, os.Chtimes(file, at, at)) }
	put(t, file, "allow: {exec: yes}")
	now := time.Now()
	stamp(now)
	step("made", true, false)
	if time.Since(now) < timeGrain {
		put(t, file, "allow: {exec: off}")
		stamp(now)
		step("edited with the same time and size", false, false)
	}
	put(t, file, "allow: {exec: true}")
	stamp(now.Add(-time.Hour))
	step("old", true, false)
	put(t, file, `allow: {exec: "${EDGECTL_TEST_EXEC}"}`)
	step("broken", true, true)
	put(t, env, "EDGECTL_TEST_EXEC=no")
	step("mended in bot.env", false, false)
	put(t, env, "EDGECTL_TEST_EXEC=on")
	step("changed in bot.env", true, false)
	must(t, os.Remove(file))
	step("removed", false, false)
}

func TestCheckReadsAFileElsewhereWithTheBotsVariables(t *testing.T) {
	dir, file := t.TempDir(), filepath.Join(t.TempDir(), "policy.yaml")
	wantError(t, Check(file, dir), "cannot be read")
	put(t, file, `allow: {exec: "${EDGECTL_TEST_EXEC}"}`)
	wantError(t, Check(file, dir), "policy.yaml:1: the variable")
	put(t, filepath.Join(dir, EnvFile), "EDGECTL_TEST_EXEC=no")
	must(t, Check(file, dir))
}

func TestFlagsEditThePolicyAndKeepItsComments(t *testing.T) {
	for _, text := range []string{
		"", "# one\n# two", "---\n# one\n", "allow: # one\n", "allow:\n  # one\n  read: # two\n  exec: no # three\n", "{allow: {read: []}} # one",
		"allow:\n  read: /opt # one\n", "allow:\n  read: ~ # one\n", "allow: ~ # one\n", "allow:\n  read:\n    - /opt # one\n    # two\n# three\n", "# one\r\nupgrades: {hold: yes} # two\r\n",
		"allow:\n  write: &w [/opt] # one\n  read: *w\n", "allow:\n  read: &r [/opt] # one\n  write: *r\n",
		"allow: {exec: &off no}\nupgrades: {hold: *off}", "allow:\n  read: ['${HOME}'] # one\n",
		"commands:\n  a: {run: [a, 0755, no, ~, '', \"{b}\"], args: {b: '\\d+'}} # one\n", strings.Replace(sample, "true", "false", 1),
	} {
		dir := t.TempDir()
		file := filepath.Join(dir, File)
		put(t, file, text)
		want, err := Load(dir)
		must(t, err)
		const odd = "/a b, #c: ${d}"
		for range 2 {
			must(t, errors.Join(AllowExec(dir, true), AllowRead(dir, "/data/", odd, "/data")))
		}
		got, err := Load(dir)
		must(t, err)
		saved, _ := os.ReadFile(file)
		n := len(want.read)
		if len(got.read) != n+2 || got.read[n].Text() != "/data" || got.read[n+1].Text() != odd {
			t.Fatalf("%q became %q", text, saved)
		}
		want.exec, want.read = true, append(want.read, got.read[n:]...)
		want.outline = got.outline
		if !reflect.DeepEqual(got, want) {
			t.Errorf("%q became %q", text, saved)
		}
		for _, kept := range []string{"# one", "# two", "# three", "# for now", "# The till's policy.", "\r\n"} {
			if strings.Contains(text, kept) != strings.Contains(string(saved), kept) {
				t.Errorf("%q became %q", text, saved)
			}
		}
		if info, _ := os.Stat(file); info.Mode().Perm()&0o044 == 0 {
			t.Errorf("the mode became %v", info.Mode())
		}
	}
}

func TestFlagsLeaveAFileAloneUnlessTheyCanImproveIt(t *testing.T) {
	for text, want := range map[string]string{"allow:\n\n    exec:   yes\n": "", "alow: {}": "did you mean allow?"} {
		dir := t.TempDir()
		put(t, filepath.Join(dir, File), text)
		if err := AllowExec(dir, true); want != "" || err != nil {
			wantError(t, err, want+" It takes")
		}
		wantError(t, AllowRead(dir, ""), "empty path")
		if saved, _ := os.ReadFile(filepath.Join(dir, File)); string(saved) != text {
			t.Errorf("%q became %q", text, saved)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add([]byte(sample), []byte("A=b\n"))
	f.Add([]byte("commands: {a: &a {run: ['${A}', '{b}'], env: {C: d}, dir: /, args: {b: .*}}, b: *a}"), []byte("export A='b'"))
	f.Fuzz(func(t *testing.T, yaml, env []byte) {
		vars, err := parseEnv(EnvFile, env)
		if err == nil {
			_, err = parse(File, yaml, "/", vars)
		}
		if invalid, ok := errors.AsType[*yamlfile.Error](err); err != nil && (!ok || invalid.Cause == "" || invalid.Hint == "") {
			t.Fatalf("%#v has no cause and next step", err)
		}
	})
}

func BenchmarkCurrent(b *testing.B) {
	dir, old := b.TempDir(), time.Now().Add(-time.Hour)
	put(b, filepath.Join(dir, File), sample)
	must(b, os.Chtimes(filepath.Join(dir, File), old, old))
	source, err := Open(dir)
	must(b, err)
	for b.Loop() {
		_, _ = source.Current()
	}
}
