package schedules

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/edgectl/edgectl/fleet"
)

func TestAFactIsOneShortLineOfText(t *testing.T) {
	for _, c := range []struct{ stdout, stderr, output, want, fault string }{
		{stdout: "4.1\n", want: "4.1"},
		{stdout: "\ufeff\r\n 4.1 \r\nbuild 7\r\n", want: "4.1"},
		{stdout: "\x1b[1m4.1\t\u202e", want: `\x1b[1m4.1\t\u202e`},
		{stdout: "\n"},
		{output: `"4.1\n"`, want: "4.1"},
		{output: "4.10", want: "4.10"},
		{output: "{\n \"a\": true\n}", want: `{"a":true}`},
		{output: "null", stdout: "4.1", want: "4.1"},
		{stdout: strings.Repeat("x", fleet.MaxFactSize+1), fault: "limit of 512 bytes"},
		{stdout: "\xff\xfe4\x00.\x001\x00", fault: "UTF-8"},
		{stderr: "nginx version: 1.26", fault: "only to stderr"},
	} {
		got, err := valueOf(&fleet.Result{Status: fleet.OK, Stdout: c.stdout, Stderr: c.stderr, Output: json.RawMessage(c.output)})
		if got != c.want || (err == nil) != (c.fault == "") || err != nil && !strings.Contains(err.Error(), c.fault) {
			t.Errorf("%+v gave %q and %v", c, got, err)
		}
	}
}

func TestARefusedFactIsDueOnceItsOwnerOffersTheAction(t *testing.T) {
	yes, no := func() bool { return true }, func() bool { return false }
	s := &source{due: time.Now().Add(24 * time.Hour)}
	if wait := s.wait(yes); wait < time.Hour {
		t.Errorf("a fact that was not refused waits %s", wait)
	}
	s.isRefused = true
	if wait := s.wait(no); wait != admitEvery {
		t.Errorf("a fact that is still refused waits %s", wait)
	}
	if wait := s.wait(yes); wait > 0 {
		t.Errorf("a fact that is now admitted waits %s", wait)
	}
}
