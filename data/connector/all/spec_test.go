package all_test

import (
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"testing"

	"github.com/edgectl/edgectl/data/connector"
	"github.com/edgectl/edgectl/data/connector/all"
)

func wantKeyError(t *testing.T, err error, key, text string) {
	t.Helper()
	if e, ok := errors.AsType[*connector.KeyError](err); !ok || e.Key != key || !strings.Contains(e.Error(), text) {
		t.Errorf("got %v, want %q in the key %s", err, text, key)
	}
}

func TestABadSpecIsRefusedWithItsKey(t *testing.T) {
	for _, try := range [][4]string{
		{"file", `{"pth":"/a"}`, "pth", "did you mean path?"},
		{"file", `null`, "path", "missing"},
		{"file", `{"path":"logs/a"}`, "path", "not an absolute"},
		{"file", `{"path":"/a/**/b"}`, "path", "each depth"},
		{"file", `{"path":7}`, "path", "a list of texts"},
		{"file", `{"path":"C:\\logs\\*.log","format":"JSON"}`, "format", "did you mean json?"},
		{"file", `{"path":"/a","multiline":"("}`, "multiline", "not a valid pattern"},
		{"file", `{"path":"/a","start":"now"}`, "start", "beginning or end"},
		{"file", `{"path":"/a","format":"csv","types":{"a":"int"}}`, "types", "integer"},
		{"metrics", `{"every":10}`, "every", "like 30s"},
		{"metrics", `{"every":"1ms"}`, "every", "shorter than"},
		{"http", `{"listen":"8125"}`, "listen", "address and port"},
		{"journald", `{"priority":"error"}`, "priority", "did you mean err?"},
		{"mqtt", `{"connection":"c","topics":"a/#/b"}`, "topics", "not a topic filter"},
		{"amqp", `{"queue":"q"}`, "connection", "missing"},
		{"kafka", `{"connection":"c","topics":["a*"]}`, "topics", "letters"},
		{"sql", `{"connection":"c","table":"t"}`, "cursor", "missing"},
		{"sql", `{"connection":"c","table":"t","cursor":"c","overlap":"5m"}`, "overlap", "whole number"},
	} {
		kind, _ := all.Kinds().Find(try[0])
		_, err := kind.Check([]byte(try[1]))
		wantKeyError(t, err, try[2], try[3])
	}
}

func TestAConnectionNeverShowsItsPassword(t *testing.T) {
	for url, text := range map[string]string{
		"postgres://me:hun/ter2@db/erp": "not valid", "postgres://me:12/hunter2@db/erp": "not valid", "postgres://me:hunter2%zz@db": "not valid",
		"me:hunter2@db": "not valid", "postgre://me:hunter2@db": "did you mean postgres?", "mysql://me:hunter2@/erp": "no host", "sqlite://app.db": "three slashes",
		"postgres://me:hunter2@a:5432,b:5432/erp": "several hosts",
	} {
		err := (&connector.Connection{URL: url}).Check()
		wantKeyError(t, err, "url", text)
		if strings.Contains(err.Error(), "ter2") {
			t.Errorf("%v shows it", err)
		}
	}
	c := &connector.Connection{URL: "https://me:hunter2@example.com/hunter2?key=hunter2", Headers: map[string]string{"A": "hunter2"}}
	var log strings.Builder
	slog.New(slog.NewJSONHandler(&log, nil)).Info("", "c", c)
	if shown := fmt.Sprintf("%v %+v %#v %s", c, *c, c, &log); strings.Contains(shown, "hunter2") {
		t.Error(shown)
	}
}

func TestAPositionOfAnotherFormatIsRefused(t *testing.T) {
	c := &collector{t: t, kind: "file", spec: object{"path": "/a"}, env: connector.Machine{}}
	_, err := c.open(t.Context(), []byte(`{"format":2,"at":{}}`))
	wantError(t, err, "not in format 1")
}
