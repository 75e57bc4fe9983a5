package config_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
	"pgregory.net/rapid"

	"github.com/edgectl/edgectl/data/connector/all"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/data/config"
	"github.com/edgectl/edgectl/internal/testkit/property"
	"github.com/edgectl/edgectl/internal/yamlfile"
)

const sample = `# The whole fleet. The old password was hunter1.
connections:
  broker: {url: "kafka://kafka.internal:9092"}
  pager: {url: "https://pager.example.com/${HOOK}", headers: {Authorization: "Bearer ${PAGER}"}, bots: role=ward}
  shop: {url: "postgres://reader:${PASSWORD}@db.internal/shop"}
  erp: {private: true}

streams:
  vitals:
    time: measured_at
    retain: 7d
    schema: {type: object, required: [patient, bpm], properties: {bpm: {type: integer, minimum: 0}}}

collectors:
  app-log:  {bots: role=web, stream: app, file: {path: /var/log/app/*.log, format: json}}
  old-app:  {bots: role=web, stream: old, file: {path: /var/log/old.log, start: end, multiline: '^\d{4}-'}}
  journal:  {bots: all, stream: journal, journald: {units: [app, 007]}}
  health:   {bots: all, stream: host, metrics: {every: 10s}}
  vehicles: {stream: vehicles, kafka: {connection: broker, topics: [vehicle-topic]}}
  orders:   {bots: depot-1, stream: orders, sql: {connection: erp, table: 2024, cursor: updated_at, key: id, every: 1m}}
  sales:    {bots: depot-1, stream: orders, sql: {connection: shop, table: sales, cursor: id, key: id}}
  ward:     {bots: role=ward, stream: vitals, http: {listen: "127.0.0.1:8125"}, where: "bpm != nil", drop: [name]}
`

func vars(name string) (string, error) {
	if value, set := map[string]string{"PASSWORD": "p@ss/w#rd", "PAGER": "pager-token", "HOOK": "hook-secret"}[name]; set {
		return value, nil
	}
	return "", fleet.Invalid("the variable %s is not set", name)
}

func parse(text string) (*config.File, error) {
	return config.Parse("fleet.yaml", text, all.Kinds(), vars)
}

func must(t interface{ Fatal(...any) }, text string) *config.File {
	f, err := parse(text)
	if err != nil {
		t.Fatal(err)
	}
	return f
}

func TestABotGetsOnlyItsCollectorsAndTheSecretsThatTheyUse(t *testing.T) {
	plan := must(t, sample).Plan(1, vars)
	for _, c := range []struct {
		bot                     *fleet.Bot
		collectors, connections string
	}{
		{nil, "vehicles", "broker"},
		{&fleet.Bot{Name: "web-1", Labels: fleet.Labels{"role": "web"}}, "app-log health journal old-app", ""},
		{&fleet.Bot{Name: "depot-1"}, "health journal orders sales", "shop"},
		{&fleet.Bot{Name: "bed-1", Labels: fleet.Labels{"role": "ward"}}, "health journal ward", "pager"},
	} {
		slice, err := config.DecodeSlice(plan.Slice(c.bot).Encode())
		if got := strings.Join(slice.Names(), " ") + "|" + strings.Join(slices.Sorted(maps.Keys(slice.Connections)), " "); err != nil || got != c.collectors+"|"+c.connections {
			t.Errorf("%v gets %s (%v)", c.bot, got, err)
		}
	}
	slice := plan.Slice(&fleet.Bot{Name: "depot-1"})
	shop, _ := slice.Connection("shop")
	if _, password := shop.Login(); password != "p@ss/w#rd" {
		t.Errorf("the password became %q", password)
	}
	if text := string(slice.Encode()); !strings.Contains(text, `"table":"2024"`) || !strings.Contains(text, `"007"`) {
		t.Errorf("a value was changed by guessing its type: %s", text)
	}
}

func TestAFileAsPeopleSaveItMeansTheSame(t *testing.T) {
	clean := must(t, sample)
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(sample)
	for name, text := range map[string]string{
		"BOM": "\ufeff" + sample, "CRLF": strings.ReplaceAll(sample, "\n", "\r\n"), "UTF-16": utf16, "markers": "---\n" + sample + "...\n",
		"empty lines": strings.ReplaceAll(sample, "\n", "  \n\n"), "what config shows": clean.Text(),
		"a merge": strings.Replace(sample, "health:   {bots: all,", "health: {<<: {bots: all, stream: other},", 1),
	} {
		if changes := clean.Diff(must(t, text)); len(changes) > 0 {
			t.Errorf("%s: %v", name, changes)
		}
	}
	var stored config.File
	if data, err := json.Marshal(clean); err != nil || json.Unmarshal(data, &stored) != nil || len(stored.Diff(clean)) > 0 || strings.Contains(string(data), "pager-token") {
		t.Errorf("stored, it differs or holds a variable's value: %s", data)
	}
}

func TestABadFileIsRefusedWithItsLineAndWhatToDo(t *testing.T) {
	collector := func(keys ...string) string { return "collectors:\n  a:\n    " + strings.Join(keys, "\n    ") + "\n" }
	bomb := "a0: &a0 [x, x, x, x, x, x, x, x, x, x]\n"
	for i := 1; i < 9; i++ {
		bomb += fmt.Sprintf("a%d: &a%d [%s]\n", i, i, strings.Repeat(fmt.Sprintf("*a%d,", i-1), 10))
	}
	for _, c := range []struct {
		text string
		line int
		says string
	}{
		{"", 0, "collectors: {}"},
		{"colectors: {}", 1, "did you mean collectors?"},
		{"collectors:\n\ta: {}", 2, "tab"},
		{"collectors:\n  App Log: {}", 2, "lower-case"},
		{"collectors:\n  ../a: {}", 2, "cannot be the name"},
		{collector("stream: s", "metrics: {}") + "  a: {}", 5, "already given on line 2"},
		{collector("stream: s", "fiel: {path: /a}"), 4, "did you mean file?"},
		{collector("stream: s", "file:", "  path: /a", "  fromat: json"), 6, "did you mean format?"},
		{collector("stream: s", "file:", "  path: logs/a"), 5, "absolute"},
		{collector("stream: s", "file: {path: '${DIR}/a'}"), 4, "only under `connections:`"},
		{collector("stream: s", "metrics: {every: 10}"), 4, "30s"},
		{collector("stream: s", "metrics:", "file: {path: /a}"), 5, "two sources"},
		{collector("stream: s"), 2, "no source"},
		{collector("metrics:"), 2, "stream: a"},
		{collector("stream: _events", "metrics:"), 3, "only the relay"},
		{collector("stream: s", "metrics:", "where: a >"), 5, "expression"},
		{collector("stream: s", "metrics:", "where: _time > now()"), 5, "cannot use _time"},
		{collector("stream: s", "metrics:", "where:"), 5, "empty"},
		{collector("stream: s", "metrics:", "drop: name, ssn"), 5, "write a list"},
		{collector("stream: s", "metrics:", "bots:"), 5, "empty"},
		{collector("stream: s", "metrics:", "bots: facts.os=linux"), 5, "a bot can choose its own"},
		{collector("stream: s", "metrics:", "bots: [role=a, role=b]"), 5, "all of them or any"},
		{"collectors:\n  a: {bots: role=a,tier=b, stream: s, metrics: {}}", 2, "in quotes"},
		{"connections:\n  broker: {url: 'kafka://k'}\n" + collector("stream: s", "kafka:", "  topics: t", "  connection: brokr"), 8, "did you mean broker?"},
		{"connections:\n  b: {url: 'mqtt://k'}\n" + collector("stream: s", "kafka: {topics: t, connection: b}"), 6, "scheme is mqtt"},
		{"connections:\n  b: {private: true}\n" + collector("stream: s", "kafka: {topics: t, connection: b}"), 6, "runs on the relay"},
		{"connections:\n  b: {private: true, url: 'kafka://k'}", 2, "private"},
		{"connections:\n  b:\n    write: no\n    url: 'postgres://u:${NOPE}@h'", 4, "NOPE is not set"},
		{"connections:\n  b: {url: 'postgres://u:***@h'}", 2, "put the secret back"},
		{"connections:\n  b: {url: 'postgress://u:hunter2@h'}", 2, "did you mean postgres"},
		{"connections:\n  b: {url: 'kafka://k', bots: status=online}", 2, "cannot pick bots here"},
		{"streams:\n  s:\n    time: t\n    retain: week", 4, "7d"},
		{"streams:\n  s:\n    time: t\n    zone: Berlin", 4, "IANA"},
		{"streams:\n  s:\n    time: t\n    time_format: yyyy-MM-dd", 4, "strftime"},
		{"connections: {d: {url: 'file:///d'}}\ndatasets:\n  a:\n    connection: d\n    path: a.csv\n    columns: [a, b]\n    decimal: ','\n    encoding: ansi", 8, "no encoding"},
		{"streams:\n  s:\n    schema: {type: objet}", 3, "did you mean object?"},
		{"streams:\n  s:\n    schema: {enum: [007]}", 3, "number or text"},
		{"streams: &s {a: *s}", 1, "limit"},
		{bomb, 1, "limit"},
		{strings.Repeat("#", yamlfile.MaxSize+1), 0, "1 MiB"},
	} {
		_, err := parse(c.text)
		e, ok := errors.AsType[*yamlfile.Error](err)
		if !ok || e.Line != c.line && c.text != bomb || !strings.Contains(err.Error(), c.says) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%.200s\ngot %v, want line %d and %q", c.text, err, c.line, c.says)
		}
	}
}

func TestNoSecretIsShownInTheFileOrItsDifference(t *testing.T) {
	for written, shown := range map[string]string{
		`url: "postgres://u:hunter2@h/db?sslmode=require"`:         `postgres://u:***@h/db?sslmode=require`,
		`url: "postgres://u:hun@ter2@h/db"`:                        `postgres://u:***@h/db`,
		`url: "postgres://u:hunter2${PAGER}@h/db"`:                 `postgres://u:***@h/db`,
		`url: "sqlserver://h?user=u&Password=hunter2"`:             `sqlserver://h?user=u&Password=***`,
		`url: "https://hunter2@h/services/hunter2?hunter2&k=hunt"`: `https://***@h/***?***&k=***`,
		`url: "https://h", headers: {X-Key: hunter2}`:              `X-Key: "***"`,
		`url: "https://h", headers: {A: "Bearer ${PAGER}"}`:        `Bearer ${PAGER}`,
	} {
		f := must(t, "connections:\n  c: {"+written+"} # was hunter1\n")
		if text := f.Text() + fmt.Sprint(new(config.File).Diff(f), f.Diff(&config.File{})); strings.Contains(text, "hun") || !strings.Contains(text, shown) {
			t.Errorf("%s is shown as\n%s", written, text)
		}
	}
}

func TestTheDifferenceNamesEachEntryAndKey(t *testing.T) {
	next := strings.NewReplacer("every: 10s", "every: 1m", ", drop: [name]", "", "  erp: {", "  new: {private: true}\n  erp: {", "  app-log: ", "  #").Replace(sample)
	got := fmt.Sprintf("%q", must(t, sample).Diff(must(t, next)))
	for _, want := range []string{
		`{"added" "connection" "new" ["+ private: true"]}`, `{"removed" "collector" "app-log" ["- bots: role=web"`, `"- drop: [name]"]}]`,
		`{"changed" "collector" "health" ["  bots: all" "  stream: host" "- metrics: {every: 10s}" "+ metrics: {every: 1m}"]}`,
	} {
		if !strings.Contains(got, want) {
			t.Errorf("%s lacks %s", got, want)
		}
	}
	changes := must(t, "connections: {c: {url: 'mqtt://u:a@h'}}").Diff(must(t, "connections: {c: {url: 'mqtt://u:b@h'}}"))
	if len(changes) != 1 || len(changes[0].Lines) != 0 {
		t.Errorf("a new password gives %v", changes)
	}
}

func TestWhatIsShownCanBeAppliedAgain(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		name := rapid.OneOf(rapid.String(), rapid.StringMatching(`[-a-z0-9:#'"\\ .*&!~]{1,5}`), rapid.SampledFrom([]string{"null", "true", "1e3", "0x1F", "2024-01-01", "<<"})).Draw(t, "name")
		f, err := parse("streams: {s: {time: " + strconv.Quote(name) + ", schema: {const: " + strconv.Quote(name) + "}}}")
		if err == nil && len(f.Diff(must(t, f.Text()))) > 0 {
			t.Fatalf("%q is shown as\n%s", name, f.Text())
		}
	})
}

func TestAnEntryWithAnythingUnknownIsNotRun(t *testing.T) {
	slice, err := config.DecodeSlice([]byte(`{"revision": 1, "connections": {"c": {"url": "mqtt://h", "pin": "secret"}}, "collectors": {
		"good": {"stream": "s", "kind": "metrics"}, "newer": {"stream": "s", "kind": "metrics", "hash": ["name"]},
		"uses": {"stream": "s", "kind": "mqtt", "connections": ["c"]}, "../up": {"stream": "s", "kind": "metrics"}}}`))
	if err != nil {
		t.Fatal(err)
	}
	for name, says := range map[string]string{"good": "<nil>", "newer": `"hash"`, "uses": `"pin"`, "../up": "cannot be the name"} {
		if _, err := slice.Collector(name); !strings.Contains(fmt.Sprint(err), says) || strings.Contains(fmt.Sprint(err), "secret") {
			t.Errorf("%s: got %v, want %s", name, err, says)
		}
	}
	if slice, err := config.DecodeSlice([]byte(`{"redact": [], "collectors": {"a": {}}}`)); err == nil || len(slice.Names()) != 1 {
		t.Errorf("an unknown section gives %v, and the collectors %v", err, slice.Names())
	}
}

func FuzzAFileIsRefusedOrUnderstood(f *testing.F) {
	f.Add(sample)
	f.Add("collectors: {a: &a {stream: s, metrics: }, b: {<<: [*a], bots: [x, y]}}")
	f.Fuzz(func(t *testing.T, text string) {
		file, err := parse(text)
		if _, ok := errors.AsType[*yamlfile.Error](err); ok {
			return
		} else if err != nil {
			t.Fatalf("%T has no line: %v", err, err)
		}
		if _, err := file.StreamSpecs(); err != nil {
			t.Fatal(err)
		}
		if shown := file.Text(); !strings.Contains(shown, "***") && len(file.Diff(must(t, shown))) > 0 {
			t.Fatalf("it is shown as another file:\n%s", shown)
		}
	})
}
