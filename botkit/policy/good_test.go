//go:build unix

package policy

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/edgectl/edgectl/fleet"
)

// start does what a bot does at its start, and returns the policy in force.
func start(t *testing.T, dir string) (*Policy, error) {
	t.Helper()
	source, err := Open(dir)
	must(t, err)
	must(t, source.Keep())
	return source.Current()
}

// startedOn returns the folder of a bot that has run on a policy.
func startedOn(t *testing.T, yaml, env string) (dir, file string) {
	t.Helper()
	dir = t.TempDir()
	file = filepath.Join(dir, File)
	put(t, file, yaml)
	put(t, filepath.Join(dir, EnvFile), env)
	must(t, os.Chtimes(file, time.Time{}, time.Now().Add(-time.Hour)))
	_, err := start(t, dir)
	must(t, err)
	return dir, file
}

func isHeld(p *Policy) bool {
	_, reason := p.UpgradeWait(time.Now())
	return reason != ""
}

const repeatedKey = "allow: {exec: true}\nallow: {read: [/]}\n"

func TestABotStartsOnTheLastGoodPolicy(t *testing.T) {
	dir, file := startedOn(t, `allow: {exec: "${EDGECTL_TEST_EXEC}"}`, "EDGECTL_TEST_EXEC=yes")
	put(t, file, repeatedKey)
	put(t, filepath.Join(dir, EnvFile), "a typo")
	for range 2 {
		p, err := start(t, dir)
		wantError(t, err, "the last good one is in force")
		must(t, p.AdmitExec())
		wantError(t, p.AdmitReading(), "must mend it first")
	}
	must(t, AllowExec(dir, true))
	wantError(t, AllowExec(dir, false), EnvFile)
}

func TestWithNoGoodPolicyTheDefaultsHoldUpgrades(t *testing.T) {
	for name, lose := range map[string]func(dir, file string){
		"the file was removed": func(dir, file string) { must(t, os.Remove(file)); _, _ = start(t, dir) },
		"the file was emptied": func(dir, file string) { put(t, file, "\n"); _, _ = start(t, dir) },
		"the copy is damaged": func(dir, _ string) {
			copied, err := os.ReadFile(filepath.Join(dir, GoodFile))
			must(t, err)
			put(t, filepath.Join(dir, GoodFile), strings.Replace(string(copied), `"modified": "2`, `"modified": "3`, 1))
		},
	} {
		dir, file := startedOn(t, "allow: {exec: true}", "")
		lose(dir, file)
		put(t, file, repeatedKey)
		p, err := start(t, dir)
		wantError(t, err, "the defaults are in force")
		if p.exec || !isHeld(p) {
			t.Errorf("%s: exec is %v, and the hold %v", name, p.exec, isHeld(p))
		}
	}
}

func TestNoPolicyReachesTheGoodCopy(t *testing.T) {
	top := t.TempDir()
	dir := filepath.Join(top, "bot")
	put(t, filepath.Join(dir, File), "allow: {write: ['"+top+"'], read: ['"+top+"']}")
	p, err := start(t, dir)
	must(t, err)
	must(t, os.Link(filepath.Join(dir, GoodFile), filepath.Join(top, "link")))
	for _, path := range []string{filepath.Join(dir, GoodFile), filepath.Join(top, "link")} {
		_, err = p.Writable(path)
		wantError(t, err, "private to the bot")
		_, err = p.Readable(path)
		wantError(t, err, "private to the bot")
	}
}

func TestSecretsThatAreKeptElsewhereAreNotCopied(t *testing.T) {
	dir, secrets := t.TempDir(), filepath.Join(t.TempDir(), "secrets")
	put(t, filepath.Join(dir, File), "allow: {exec: true}")
	put(t, secrets, "PASSWORD=secret")
	if err := os.Symlink(secrets, filepath.Join(dir, EnvFile)); err != nil {
		t.Skip("this user cannot make links")
	}
	_, err := start(t, dir)
	must(t, err)
	if g := readGood(dir); g.Env != nil {
		t.Errorf("the copy holds %s", g.Env.Text)
	}
}

const limited = `allow:
  read: /var/log/app
commands:
  clean:
    run:
      - rm
      - -r
      - /srv/cache
upgrades:
  hold: true
`

func TestACutPolicyAllowsNoMoreThanTheWholeOne(t *testing.T) {
	whole := valid(t, limited, "")
	for size := 1; size < len(limited)-1; size++ {
		dir, file := startedOn(t, limited, "")
		put(t, file, limited[:size])
		for range 2 {
			p, err := start(t, dir)
			wider := len(p.read) > 0 && !reflect.DeepEqual(p.read, whole.read) || len(p.commands) > 0 && len(p.commands[0].run) != 3
			if err == nil || wider || !isHeld(p) {
				t.Fatalf("cut to %q, it reads %v, the hold is %v, and the warning %v", limited[:size], p.read, isHeld(p), err)
			}
		}
	}
}

func TestAnOwnerCanStillDeleteTheLastLines(t *testing.T) {
	shorter, _, _ := strings.Cut(limited, "upgrades:")
	dir, file := startedOn(t, limited, "")
	running, err := Open(dir)
	must(t, err)
	put(t, file, shorter)
	if p, err := running.Current(); err != nil || isHeld(p) {
		t.Errorf("while the bot runs, the hold is %v, and the warning %v", isHeld(p), err)
	}
	_, err = start(t, dir)
	wantError(t, err, "add any line")
	put(t, file, shorter+"# no hold\n")
	if p, err := start(t, dir); err != nil || isHeld(p) {
		t.Errorf("after a comment, the hold is %v, and the warning %v", isHeld(p), err)
	}
}

func TestABitThatTheDiskFlipsChangesNoPolicy(t *testing.T) {
	whole, random := valid(t, limited, ""), rand.New(rand.NewPCG(1, 1))
	dir, file := startedOn(t, limited, "")
	info, err := os.Stat(file)
	must(t, err)
	for i := range limited {
		flipped := []byte(limited)
		flipped[i] ^= 1 << random.IntN(8)
		put(t, file, string(flipped))
		must(t, os.Chtimes(file, time.Time{}, info.ModTime()))
		p, err := start(t, dir)
		if err == nil || !reflect.DeepEqual(p.read, whole.read) || !reflect.DeepEqual(p.commands, whole.commands) || !p.hold {
			t.Fatalf("with %q, the warning is %v", flipped, err)
		}
	}
}

func TestAHintFitsTheFile(t *testing.T) {
	exec := (*Policy).AdmitExec
	connect := func(p *Policy) error { return p.AdmitConnect("db:1") }
	peer := func(p *Policy) error { return p.AdmitPeer(&fleet.Bot{Name: "a"}, "ping") }
	for _, c := range []struct {
		file string
		ask  func(*Policy) error
		hint string
	}{
		{"", exec, "add `exec: true` under a new line `allow:` in"},
		{"allow:\n  read: [/a]", exec, "add `exec: true` under `allow:` in"},
		{"allow: {read: [/a]}", exec, "add `exec: true` inside the braces of `allow:` in"},
		{"allow:\n  exec: false", exec, "change the value of `exec`"},
		{"allow:\n  connect: [web:2]", connect, "add `\"db:1\"` to the list `connect: [...]` that is already in"},
		{"allow:\n  read: []", (*Policy).AdmitReading, "add `FOLDER` to the list `read: [...]`"},
		{"allow:\n  peers: {b: [ping]}", peer, "add `\"a\": [ping]` inside the braces of `peers:`"},
		{"allow:\n  peers: {a: [facts]}", peer, "add `ping` to the list that a already has"},
	} {
		wantError(t, c.ask(valid(t, c.file, "")), c.hint)
	}
}

func TestAMistypedValueIsNotQuotedInItsError(t *testing.T) {
	for _, env := range []string{"{PASSWORD:SEKRET}", "{PASSWORD: *SEKRET}", "{PASSWORD: !SEKRET}", "PASSWORD=SEKRET", "{PASSWORD=SEKRET}"} {
		dir := t.TempDir()
		put(t, filepath.Join(dir, File), "commands: {dump: {run: [pg_dump], env: "+env+"}}")
		if _, err := start(t, dir); err == nil || strings.Contains(fmt.Sprintf("%+v", err), "SEKRET") {
			t.Errorf("%s gives %v", env, err)
		}
	}
}
