package policy

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func sourceOf(t *testing.T, text string) (*Source, Written) {
	t.Helper()
	dir := t.TempDir()
	for name, content := range map[string]string{File: text, EnvFile: "FROZEN=yes\nSECRET=hunter2\n"} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	s, err := Open(dir)
	if err != nil {
		t.Fatal(err)
	}
	p, err := s.Written()
	if err != nil {
		t.Fatal(err)
	}
	return s, p
}

func TestNoPushChangesManagedOrTheHold(t *testing.T) {
	holds := []string{"", "upgrades: {hold: true}\n", "upgrades:\n  hold: off\n", "upgrades:\n  hold: ${FROZEN}\n"}
	for _, own := range holds {
		s, p := sourceOf(t, "managed: tills\n"+own)
		for _, pushed := range append(holds, "managed: kiosks\n", "managed:\n", "upgrades:\n", "upgrades: {window: 01:00-02:00, hold: yes}\r\n") {
			next, err := s.Successor(p, "pushed", []byte("# a note\nallow: {exec: true}\n"+pushed))
			if err != nil {
				t.Fatalf("%q over %q: %v", pushed, own, err)
			}
			_, after := sourceOf(t, string(next))
			if after.managed != "tills" || after.hold != p.hold || !after.exec || !strings.Contains(string(next), "# a note") {
				t.Errorf("%q over %q gave:\n%s", pushed, own, next)
			}
		}
	}
}

func TestKeepingTheHoldWidensNothingThroughAnAlias(t *testing.T) {
	s, p := sourceOf(t, "managed: tills\nupgrades: {hold: true}\n")
	next, err := s.Successor(p, "pushed", []byte("upgrades: {hold: &no false}\nallow: {exec: *no}\n"))
	if err != nil {
		t.Fatal(err)
	}
	if _, after := sourceOf(t, string(next)); after.exec || !after.hold {
		t.Fatalf("got:\n%s", next)
	}
}

func TestReplaceLeavesAnEditAlone(t *testing.T) {
	s, _ := sourceOf(t, "managed: tills\n")
	if err := s.Replace([]byte("managed: kiosks\n"), []byte("allow: {}\n")); err == nil {
		t.Fatal("it replaced a file that had changed")
	}
}

func TestTheFlagSetsAndRemovesManaged(t *testing.T) {
	s, _ := sourceOf(t, "# ours\nallow: {exec: true}\n")
	for _, name := range []string{"tills", "no", "2024", "", "kiosks", ""} {
		if err := SetManaged(s.dir, name); err != nil {
			t.Fatal(err)
		}
		p, err := s.Written()
		if err != nil || p.managed != name || !p.exec || !strings.Contains(string(p.text), "# ours") {
			t.Fatalf("%q gave %v:\n%s", name, err, p.text)
		}
	}
}

func TestACheckForAnotherMachineJudgesAllButVariables(t *testing.T) {
	checked, err := CheckText("f", []byte(`
managed: tills
allow: {exec: "${EXEC}", read: ["${LOGS}/app", 'C:\logs', /var/log], forward: ["${PRINTER}"]}
connections: {db: {url: "${DB}"}}
`))
	if err != nil || checked.Managed != "tills" || !slices.Equal(checked.Variables, []string{"DB", "EXEC", "LOGS", "PRINTER"}) {
		t.Fatalf("got %+v and %v", checked, err)
	}
	for text, want := range map[string]string{
		`allow: {read: ["${A}", logs]}`: "not an absolute path",
		`allow: {read: ["${A}${"]}`:     "not followed by",
		`managed: ${GROUP}`:             "cannot be the name",
		`managed: Tills`:                "lower-case",
		`managed: true`:                 "name of a policy",
		`managed: [a, b]`:               "single value",
	} {
		if _, err := CheckText("f", []byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}
}

func TestShowLeavesOutEverySecret(t *testing.T) {
	_, p := sourceOf(t, `
allow: {read: [/var/log]} # hunter2
commands:
  dump: {run: [dump, &word hunter2, "--password=hunter2", "${SECRET}"], env: {A: hunter2, B: "${SECRET}"}}
  call: {run: [sh, -c, 'curl -H "Authorization: Bearer hunter2" --proxy-password hunter2', --token, hunter2]}
connections:
  erp: {url: "postgres://app:hunter2@db.internal/erp", write: true, headers: {X-Thing: *word}}
`)
	for withCommands, wants := range map[bool][]string{true: {"/var/log", "erp", "write: true", "[dump", "${SECRET}"}, false: {"/var/log", "erp", "dump:"}} {
		shown, err := p.Show(withCommands)
		if err != nil || strings.Contains(shown, "hunter2") || strings.Contains(shown, "db.internal") || !withCommands && strings.Contains(shown, "[dump") {
			t.Errorf("got %v:\n%s", err, shown)
		}
		for _, want := range wants {
			if !strings.Contains(shown, want) {
				t.Errorf("%q is missing from:\n%s", want, shown)
			}
		}
	}
}
