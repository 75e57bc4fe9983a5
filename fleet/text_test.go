package fleet

import (
	"strings"
	"testing"
	"time"
	"unicode"
	"unicode/utf8"

	"pgregory.net/rapid"

	"github.com/edgectl/edgectl/internal/testkit/property"
)

func TestPrintableShowsWhatATerminalWouldObey(t *testing.T) {
	for text, want := range map[string]string{
		"plain é 日本 👩‍🔧 \ufffd": "plain é 日本 👩‍🔧 \ufffd",
		"a\tb\r\nc\n":           "a\tb\nc\n",
		"\x1b[2Jx\a":            `\x1b[2Jx\a`,
		"ok\rfailed":            `ok\rfailed`,
		"\u009b\x7f\x00":        `\u009b\x7f\x00`,
		"a\u202eb\u2028":        `a\u202eb\u2028`,
		"\xff\xc3":              `\xff\xc3`,
	} {
		if got := Printable(text); got != want {
			t.Errorf("%q: got %q, want %q", text, got, want)
		}
	}
	if got := PrintableLine("a\tb\r\n"); got != `a\tb\r\n` {
		t.Errorf("got %q", got)
	}
}

func FuzzPrintable(f *testing.F) {
	for _, seed := range []string{"plain\n", "\x1b]0;title\a", "\r\r\n", "\xc2\r\n\x9b", "\u2066"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		obeyed := func(r rune) bool { return unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r) }
		got, line := Printable(text), PrintableLine(text)
		if !utf8.ValidString(got+line) || strings.ContainsFunc(strings.NewReplacer("\n", "", "\t", "").Replace(got)+line, obeyed) {
			t.Fatalf("%q or %q is not safe", got, line)
		}
		if Printable(got) != got {
			t.Fatalf("%q changes again", got)
		}
	})
}

func TestClipKeepsToItsLimitAndToWholeCharacters(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		text, limit := rapid.String().Draw(t, "text"), rapid.IntRange(0, 20).Draw(t, "limit")
		got := Clip(text, limit)
		if len(got) > limit || !utf8.ValidString(got) || (got == text) != (len(text) <= limit) || !strings.HasPrefix(text, strings.TrimSuffix(got, "…")) {
			t.Fatalf("got %q", got)
		}
	})
}

func TestNearestSuggestsOnlyWhatIsNear(t *testing.T) {
	candidates := []string{"restart", "ping", "logs", "shop-2", "shop-1"}
	for word, want := range map[string]string{"pnig": "ping", "RESTART": "restart", "log": "logs", "shop-3": "shop-1", "upgrade": "", "nope": "", "": ""} {
		if got := Nearest(word, candidates); got != want {
			t.Errorf("%q: got %q, want %q", word, got, want)
		}
	}
}

func TestDurationsTakeDays(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"0": 0, "30s": 30 * time.Second, "1h30m": 90 * time.Minute, "7d": 7 * day, "1d12h": 36 * time.Hour,
		"1.5d": 36 * time.Hour, "0.7d": 1008 * time.Minute, "1.1d": 1584 * time.Minute, "106751d": 106751 * day, "36500d1ns": 36500*day + 1,
	} {
		if got, err := ParseDuration(text); err != nil || got != want {
			t.Errorf("%q: got %v, %v", text, got, err)
		}
	}
	for _, text := range []string{"", "5", "d", "-1s", "-1d", "1d-1h", "1d-0s", "1h1d", "1d1d", "1dh", "1e3d", "1 d", "106752d", "106751d24h"} {
		_, err := ParseDuration(text)
		wantProblem(t, text, err, "not a duration")
	}
}

func TestADurationIsWrittenInItsTwoLargestUnits(t *testing.T) {
	for d, want := range map[time.Duration]string{
		0: "0s", 450 * time.Millisecond: "450ms", 1240 * time.Millisecond: "1.2s", 90 * time.Second: "1m30s", time.Hour: "1h", 76 * time.Hour: "3d4h",
		time.Minute - time.Millisecond: "1m", time.Hour - time.Millisecond: "1h", day - time.Second: "1d",
	} {
		if got := FormatDuration(d); got != want {
			t.Errorf("%v: got %q, want %q", d, got, want)
		}
	}
}

func FuzzParseDuration(f *testing.F) {
	for _, seed := range []string{"30s", "1d12h", ".5d", "106751d23h", "-0"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		d, err := ParseDuration(text)
		if plain, plainErr := time.ParseDuration(text); plainErr == nil && text[0] != '-' && (err != nil || d != plain) {
			t.Fatalf("got %v, %v; the standard library gives %v", d, err, plain)
		}
		if d < 0 {
			t.Fatalf("got %v", d)
		}
		if err == nil && d <= MaxWait {
			if again, err := ParseDuration(FormatDuration(d)); err != nil || (again-d).Abs() > d/20+time.Microsecond {
				t.Fatalf("%v reads back as %v, %v", d, again, err)
			}
		}
	})
}
