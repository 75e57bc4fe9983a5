//go:build unix

package policy

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/edgectl/edgectl/fleet"
)

func TestConsolesAndForwardsAreOffUntilTheyAreListed(t *testing.T) {
	for _, text := range []string{"", "allow: {exec: true, connect: ['a:1'], listen: ['a:1']}", "allow: {console: [], forward: }"} {
		p := valid(t, text, "")
		_, first := p.ConsoleAccount("")
		_, named := p.ConsoleAccount("root")
		_, forward := p.ForwardAddress("a:1")
		for _, err := range []error{first, named, forward} {
			if err == nil || fleet.AsProblem(err).Status != http.StatusForbidden {
				t.Errorf("under %q, got %v", text, err)
			}
		}
	}
}

func TestAConsoleRunsOnlyAsAListedAccount(t *testing.T) {
	p := valid(t, `allow: {console: [till, root, 'CORP\ada', "${WHO}"]}`, "WHO=www-data")
	for asked, want := range map[string]string{
		"": "till", "root": "root", `CORP\ada`: `CORP\ada`, "www-data": "www-data",
		"ROOT": "", "0": "", "root ": "", "roo": "", "${WHO}": "", "*": "",
	} {
		if got, err := p.ConsoleAccount(asked); got != want || (err == nil) != (want != "") {
			t.Errorf("%q gave %q, %v", asked, got, err)
		}
	}
}

func TestARefusalNamesTheEditAndHoldsNoControlCharacter(t *testing.T) {
	none, some := valid(t, "", ""), valid(t, "allow:\n  console: [till]\n  forward: [a:1]\n", "")
	_, err := none.ConsoleAccount("")
	wantError(t, err, "add `console: [ACCOUNT]` under a new line `allow:`")
	_, err = some.ConsoleAccount("root")
	wantError(t, err, "add `root` to the list `console: [...]`")
	_, err = none.ForwardAddress("[0:0::1]:022")
	wantError(t, err, "add `forward: [\"[::1]:22\"]`")

	_, console := some.ConsoleAccount("a\x1b[2J\n")
	_, forward := some.ForwardAddress("a\x1b[2J\n:1")
	for _, err := range []error{console, forward} {
		if problem := fleet.AsProblem(err); strings.ContainsAny(problem.Detail+problem.Hint, "\x1b\n") {
			t.Errorf("got %q", err)
		}
	}
}

const forwards = `allow: {forward: [127.0.0.1:8080, "Printer.LAN:631", "[2001:DB8::1]:22", localhost:5432, db.lan.:http,
  192.168.1.10:80, "[fe80::1%eth0]:80", "[::1]:9000", 127.0.0.1:9000]}`

func TestAForwardReachesOnlyAListedAddressHoweverItIsSpelled(t *testing.T) {
	p := valid(t, forwards, "")
	for want, spellings := range map[string][]string{
		"127.0.0.1:8080": {
			"127.0.0.1:8080", "127.0.0.1:08080", "127.000.000.001:8080", "[::ffff:127.0.0.1]:8080", "[::FFFF:7f00:1]:8080",
			"localhost:8080", "LocalHost.:8080",
		},
		"Printer.LAN:631":   {"printer.lan:631", "PRINTER.lan.:631"},
		"[2001:DB8::1]:22":  {"[2001:db8:0:0:0:0:0:1]:22", "[2001:0db8::0001]:ssh"},
		"localhost:5432":    {"localhost:5432", "127.0.0.1:5432", "[::1]:5432"},
		"db.lan.:http":      {"db.lan:80", "db.lan:HTTP"},
		"192.168.1.10:80":   {"192.168.001.010:80"},
		"[fe80::1%eth0]:80": {"[FE80::1%eth0]:80"},
		"[::1]:9000":        {"[::1]:9000", "localhost:9000"},
		"127.0.0.1:9000":    {"127.0.0.1:9000"},
		"": {
			"", ":8080", "8080", "127.0.0.1", "127.0.0.1:", "127.0.0.1:8081", "127.0.0.2:8080", "127.0.0.2:5432", "[::1]:8080", "0.0.0.0:8080", "[::]:8080",
			"127.1:8080", "2130706433:8080", "0x7f.0.0.1:8080", "0177.0.0.1:8080", "127.0.0.1:73616", "127.0.0.1:+8080", "127.0.0.1:8080 ",
			"127.0.0.1:8080/x", "a@127.0.0.1:8080", "a.localhost:8080", "printer:631", "printer.lan..:631", "a.printer.lan:631", "printer.lan.example:631",
			"*:631", "printer.lan:*", "prİnter.lan:631", "printer.lan\x00:631", "[fe80::1]:80", "[fe80::1%eth1]:80", "[::127.0.0.1]:8080", "db.lan:no-such",
		},
	} {
		for _, asked := range spellings {
			if got, err := p.ForwardAddress(asked); got != want || (err == nil) != (want != "") {
				t.Errorf("%q gave %q, %v", asked, got, err)
			}
		}
	}
}

func TestASlipInConsoleOrForwardIsNamed(t *testing.T) {
	for entry, want := range map[string]string{
		"consoles: [root]":             "did you mean console?",
		"forwards: [a:1]":              "did you mean forward?",
		"console: true":                "list the accounts",
		"console: off":                 "`console: []` for none",
		"console: root, till":          `"root, till" in allow.console is not the name of an account`,
		"console: root till":           "is not the name of an account",
		"console: ['*']":               "is not the name of an account",
		"console: ['']":                "is not the name of an account",
		"console: [-f]":                "is not the name of an account",
		"console: [0]":                 "not its number",
		"console: {root: true}":        "must be a single value",
		`console: ["${SECRET}"]`:       `"${SECRET}" in allow.console`,
		"forward: true":                "is not one host and one port",
		"forward: [8080]":              "is not one host and one port",
		"forward: [':8080']":           "is not one host and one port",
		"forward: [0.0.0.0:8080]":      "no wildcard",
		"forward: ['*.lan:80']":        "no wildcard",
		"forward: [10.0.0.0/8:80]":     "no wildcard",
		"forward: [a:80-90]":           "or range",
		"forward: [a:0]":               "is not one host and one port",
		"forward: [8080:localhost:80]": "is not one host and one port",
		"forward: ['http://a:80']":     "is not one host and one port",
		"forward: [192.168.001.10:80]": "leading zeros",
		"forward: [localhost: 80]":     "must be a single value",
		`forward: ["${SECRET}"]`:       `"${SECRET}" in allow.forward`,

		"console: [" + strings.Repeat("a,", maxAccounts+1) + "]":   "limit of 100 accounts",
		"forward: [" + strings.Repeat("a:1,", maxForwards+1) + "]": "limit of 1000 addresses",
	} {
		_, err := load(t, "allow:\n  "+entry+"\n", "SECRET=a/b")
		wantError(t, err, want)
		wantError(t, err, "bot.yaml:2: ")
	}
}

func TestAdditionsAreSavedOnceAndAllOrNone(t *testing.T) {
	dir := t.TempDir()
	file := filepath.Join(dir, File)
	put(t, file, "allow:\n  console: till # first\n  forward: [Printer.lan:631]\n")
	const want = `allow:
  console:
    - till # first
    - root
  forward: ['Printer.lan:631', '[::1]:22']
  write:
    - /srv/drop
`
	good := Additions{Write: []string{"/srv/drop/"}, Console: []string{"root", "till", "root"}, Forward: []string{"printer.lan:631", "[::1]:22"}}
	must(t, good.Save(dir))
	must(t, good.Save(dir))
	wantError(t, Additions{Read: []string{"/a"}, Console: []string{"a,b"}}.Save(dir), "one name at a time")
	wantError(t, Additions{Read: []string{"/a"}, Forward: []string{"8080"}}.Save(dir), "not one host and one port")
	wantError(t, Additions{Read: []string{"/a"}, Write: []string{"/*"}}.Save(dir), "not the pattern")
	if saved, _ := os.ReadFile(file); string(saved) != want {
		t.Errorf("the file is\n%s", saved)
	}
}

func FuzzForwardAddress(f *testing.F) {
	p, err := parse(File, []byte(forwards), "/", nil)
	must(f, err)
	for _, listed := range p.forward {
		f.Add(listed.dial)
	}
	f.Fuzz(func(t *testing.T, asked string) {
		dial, err := p.ForwardAddress(asked)
		if err == nil && !slices.ContainsFunc(p.forward, func(listed forward) bool { return listed.dial == dial }) {
			t.Fatalf("%q would dial %q", asked, dial)
		}
		// What a hint tells the owner to add must allow what was asked.
		if wanted, ok := parseEndpoint(withoutLeadingZeros(asked)); ok && len(wanted.String()) <= fleet.MaxForwardAddress {
			mended, err := parse(File, fmt.Appendf(nil, "allow: {forward: [%q]}", wanted), "/", nil)
			must(t, err)
			_, err = mended.ForwardAddress(asked)
			must(t, err)
		}
	})
}
