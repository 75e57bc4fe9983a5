package report

import (
	"fmt"
	"strings"
	"testing"

	"github.com/edgectl/edgectl/cmd/internal/screen"
	"github.com/edgectl/edgectl/fleet"
)

func stored(results ...fleet.Result) string {
	run := &fleet.Run{Results: results, Counts: fleet.Counts{}}
	for _, r := range results {
		run.Counts[r.Status]++
	}
	var text strings.Builder
	Stored(screen.New(nil, &text, &text).Out, run)
	return text.String()
}

func TestIdenticalOutputIsShownOnceAndCutOutputSaysSo(t *testing.T) {
	got := stored(
		fleet.Result{Bot: "a", Status: fleet.OK, Stdout: "one\ntwo\n", DurationMS: 2},
		fleet.Result{Bot: "b", Status: fleet.OK, Stdout: "one\ntwo\n", DurationMS: 3},
		fleet.Result{Bot: "c", Status: fleet.OK, Stdout: "one\ntwo\n", StdoutCut: 7},
		fleet.Result{Bot: "d", Status: fleet.Failed, Stderr: "\x1b[2Jno\n", ExitCode: new(3)},
		fleet.Result{Bot: "e", Status: fleet.OK, Output: []byte(`{"n":9007199254740993}`)},
	)
	want := `BOT  STATUS     TIME    OUTPUT
a    ok         2ms     see below
b    ok         3ms     same as a
c    ok                 see below
d    failed             exit code 3; stderr: \x1b[2Jno
e    ok                 {"n":9007199254740993}

a, b (2 bots): ok
  one
  two

c: ok
  one
  two
  [output cut: 7 more bytes were not kept]

5 bots: 4 ok, 1 failed
`
	if got != want {
		t.Errorf("got\n%swant\n%s", got, want)
	}
}

func TestTwentyThousandBotsFitOnAScreenWithNoneLeftOut(t *testing.T) {
	results := make([]fleet.Result, 20_000)
	for i := range results {
		results[i] = fleet.Result{Bot: fmt.Sprintf("shop-%d", i+1), Status: fleet.OK, Stdout: "6.1\n"}
	}
	results[99] = fleet.Result{Bot: "shop-100", Status: fleet.Offline}
	results[100] = fleet.Result{Bot: "shop-101", Status: fleet.Offline}
	want := `BOT         STATUS     TIME    OUTPUT
shop-1      ok                 6.1
shop-100    offline

shop-1..shop-99, shop-102..shop-20000 (19998 bots): ok
  6.1

shop-100, shop-101 (2 bots): offline

20000 bots: 19998 ok, 2 offline
`
	if got := stored(results...); got != want {
		t.Errorf("got\n%.2000s\nwant\n%s", got, want)
	}
}

func TestDeeplyNestedOutputIsNotBlownUpByIndenting(t *testing.T) {
	deep := strings.Repeat("[", 5000) + strings.Repeat("]", 5000)
	if got := readable([]byte(deep)); got != deep {
		t.Errorf("%d bytes became %d", len(deep), len(got))
	}
}

func TestNoFailureIsPassedOnAsSuccess(t *testing.T) {
	for _, c := range []struct {
		result fleet.Result
		want   int
	}{
		{fleet.Result{Status: fleet.Failed, ExitCode: new(256)}, 254},
		{fleet.Result{Status: fleet.Failed, ExitCode: new(-1073741819)}, 254},
		{fleet.Result{Status: fleet.Failed, ExitCode: new(0)}, 255},
		{fleet.Result{Status: fleet.Timeout, ExitCode: new(143)}, 255},
		{fleet.Result{Status: fleet.Unknown}, 255},
	} {
		if got := ExitCode(&c.result); got != c.want {
			t.Errorf("%+v gives %d, want %d", c.result, got, c.want)
		}
	}
}
