package sinks_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/edgectl/edgectl/fleet"
)

func TestASinkWhoseExpressionsFailOnEveryRecordStopsBeforeThem(t *testing.T) {
	for mistake, says := range map[string]string{
		`where: "code > 1"`:         "text > a number",
		`where: "code == 500"`:      "takes code for a number",
		`where: "tmep > 50"`:        "the records have temp",
		`select: {n: "code * 2"}`:   "select failed for n",
		`select: {temp: tmep}`:      "select names tmep, and the records have temp",
		`select: {f: "tempp * 2"}`:  "select names tempp, and the records have temp",
		`where: "temp > 1", key: x`: "it has no key",
	} {
		t.Run(mistake, func(t *testing.T) {
			t.Parallel()
			r := start(t)
			records := func(count int) []string { return slices.Repeat([]string{`{"temp":60,"code":"500"}`}, count) }
			r.apply("sinks: {s: {from: in, stream: out, %s}}", mistake)
			r.publish("in", records(30)...)
			r.await("s", "to try the first", func(s fleet.Sink) bool { return s.Dead+s.Dropped == 30 })
			r.publish("in", records(90)...)
			if s := r.failing("s"); !strings.Contains(s.Error, says) {
				t.Errorf("it says %q", s.Error)
			}
			r.RestartRelay()
			r.failing("s")

			r.apply(`sinks: {s: {from: in, stream: out, where: "temp > 50"}}`)
			if got := len(r.AwaitRecords("out", 120)); got != 120 {
				t.Errorf("%d records arrived", got)
			}
		})
	}
}

func TestASinkThatHasWorkedGoesOnPastBadRecords(t *testing.T) {
	t.Parallel()
	r := start(t)
	r.apply(`sinks: {s: {from: in, stream: out, where: "n > 0"}}`)
	r.publish("in", `{"n":1}`)
	r.AwaitRecords("out", 1)
	r.RestartRelay()
	r.publish("in", append(slices.Repeat([]string{`{"n":"a"}`}, 150), `{"n":2}`)...)
	if got := string(r.AwaitRecords("out", 2)[1].Data); got != `{"n":2}` {
		t.Errorf("the second record is %s", got)
	}
}

func TestANewSinkSelectsNullForAFieldThatIsOnlyMissing(t *testing.T) {
	t.Parallel()
	r := start(t)
	r.apply(`sinks: {s: {from: in, stream: out, select: {a: heat, b: "Temp ?? temp", c: '$env["tmep"]', d: ch11}}}`)
	r.publish("in", `{"temp":1,"ch1":2}`)
	equal(t, []string{string(r.AwaitRecords("out", 1)[0].Data)}, `{"a":null,"b":1,"c":null,"d":null}`)
}
