package config_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/edgectl/edgectl/data/connector/all"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/data/config"
)

func shaped(format, keys string) string {
	return fmt.Sprintf("collectors: {a: {bots: all, stream: s, file: {path: /a, format: %s}, %s}}\n", format, keys)
}

func TestAShapeThatCannotWorkIsRefused(t *testing.T) {
	sink := func(keys string) string { return "sinks: {s: {stream: out, " + keys + "}}" }
	const groups = `parse: {pattern: '(?P<user>\w+) (?P<ms>\d+)'}, `
	for text, says := range map[string]string{
		shaped("text", "parse: json"):                                      "format: json",
		shaped("text", "parse: {field: message}"):                          "either a pattern or a format",
		shaped("text", "parse: {format: jsno}"):                            "did you mean json?",
		shaped("text", "parse: {format: csv}"):                             "columns",
		shaped("text", "parse: {pattern: '(a)'}"):                          "no named group",
		shaped("text", "parse: {pattern: '(?P<_bot>a)'}"):                  "set by the relay",
		shaped("text", "parse: {pattern: '(?P<n>a)', types: {m: number}}"): `no group "m"`,
		shaped("text", "parse: {pattern: '(?P<n>a)', types: {n: int}}"):    "use string, integer",
		shaped("text", groups+"where: ms > 5"):                             "types: {ms: number}",
		shaped("text", groups+"set: {u: usre}"):                            "did you mean user?",
		shaped("text", groups+"drop: user"):                                "still holds it",
		shaped("text", groups+"drop: [user, message]"):                     "",
		shaped("text", "parse: {format: json}, where: a > 1, drop: b"):     "",
		shaped("text", "parse: {format: combined}, where: staus > 1"):      "did you mean status?",
		shaped("text", "set: {a: '1', b: a + 1}, drop: a"):                 "",
		shaped("combined", "parse: {field: ptah, pattern: '(?P<n>a)'}"):    "did you mean path?",
		shaped("combined", `where: "status == '500'"`):                     "gives it as",
		shaped("combined", "drop: agent"):                                  "does not give",
		shaped("json", "set: {_time: t}"):                                  "stream's `time`",
		shaped("json", "set: {b: _bot}"):                                   "adds only later",
		shaped("json", "set: {a.b: c}"):                                    "into an object",
		shaped("json", "set: {a: hash(a)}"):                                "hash has no key",
		shaped("json", "set: {a: hash(a)}, hash_key: short"):               "could be guessed",
		shaped("json", "set: {a: hash(a)}, hash_key: '${NONE}'"):           "NONE is not set",
		shaped("json", `set: {a: "regexReplace(a, b, '')"}`):               "pattern in quotes",
		shaped("json", "mask: []"):                                         "mask is empty",
		shaped("json", "mask: 'card, email'"):                              "write a list",
		shaped("json", "mask: [{pattern: 'a*'}]"):                          "matches empty text",
		shaped("json", "mask: [{pattern: '('}]"):                           "not valid",
		shaped("json", "mask: Card"):                                       "",
		sink("from: in, set: {a: _labels.a}"):                              "has no _labels",
		sink("from: in, drop: _bot"):                                       "cannot drop",
		sink("from: in, select: {a: hash(a)}"):                             "hash has no key",
		sink("from: in, key: hash(a), hash_key: '0123456789abcdef'"):       "",
	} {
		_, err := parse(text)
		if said := fmt.Sprintf("%v %s", err, hintOf(err)); (err == nil) != (says == "") || !strings.Contains(said, says) {
			t.Errorf("%s gave %s", text, said)
		}
	}
}

func hintOf(err error) string {
	if err == nil {
		return ""
	}
	return fleet.AsProblem(err).Hint
}

func TestAHashKeyIsGivenOnlyToThoseThatRunTheEntry(t *testing.T) {
	const key = "0123456789abcdef"
	vars := func(string) (string, error) { return key, nil }
	text := shaped("json", "set: {a: hash(a)}, hash_key: '${KEY}'") + "sinks: {s: {from: s, stream: out, set: {b: hash(b)}, hash_key: '${KEY}'}}"
	f, err := config.Parse("fleet.yaml", text, all.Kinds(), vars)
	if err != nil {
		t.Fatal(err)
	}
	plan := f.Plan(1, vars)
	stored, _ := json.Marshal(plan.File)
	if strings.Contains(string(stored)+f.Text(), key) {
		t.Errorf("the key is in %s", stored)
	}
	c, err := plan.Slice(&fleet.Bot{Name: "shop"}).Collector("a")
	if err != nil || c.HashKey != key || plan.Sinks["s"].Spec.HashKey != key {
		t.Errorf("the collector has %q, %v", c.HashKey, err)
	}
	if shown := must(t, shaped("json", "hash_key: '"+key+"'")).Text(); strings.Contains(shown, key) {
		t.Errorf("it shows %s", shown)
	}
}

func TestOnlyAnEntryThatCallsANewFunctionIsKeptFromReleasedBots(t *testing.T) {
	const file = `
connections: {d: {url: 'file:///d'}}
datasets: {in: {connection: d, path: in.json}, out: {stream: out}}
jobs: {j: {steps: {x: {from: in, to: out, select: {a: "%[1]s(a)"}}}}}
collectors: {a: {bots: all, stream: s, file: {path: /a, format: json}, where: "%[1]s(a) != nil"}}
rules: {r: {bots: all, from: s, emit: alerts, when: "%[1]s (a) != nil"}}`
	for function, want := range map[string]int{"urlDecode": 3, "lower": 0} {
		stored, _ := json.Marshal(must(t, fmt.Sprintf(file, function)))
		if got := strings.Count(string(stored), "needs_functions"); got != want {
			t.Errorf("with %s, %d entries are marked", function, got)
		}
	}
}
