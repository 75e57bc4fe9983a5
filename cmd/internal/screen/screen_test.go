package screen

import (
	"encoding/json"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/testkit/property"
)

func TestOutputReadsTheSameHoweverItIsSplit(t *testing.T) {
	piece := rapid.SampledFrom([]string{"a", "é", "日", "🙂", "\r", "\n", "\r\n", "\x1b[2J", "\u009b", "\u202e", "\xff", "\xe6\x97", "\t"})
	property.Check(t, func(t *rapid.T) {
		text := strings.Join(rapid.SliceOf(piece).Draw(t, "pieces"), "")
		var shown strings.Builder
		w := &visible{w: &shown}
		for rest := text; rest != ""; {
			n := rapid.IntRange(1, len(rest)).Draw(t, "write")
			if wrote, err := w.Write([]byte(rest[:n])); wrote != n || err != nil {
				t.Fatalf("wrote %d of %d: %v", wrote, n, err)
			}
			rest = rest[n:]
		}
		if err := w.Close(); err != nil || shown.String() != fleet.Printable(text) {
			t.Fatalf("shown %q, want %q (%v)", shown.String(), fleet.Printable(text), err)
		}
	})
}

func TestJSONOnATerminalIsHarmlessAndKeepsItsValue(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		value := rapid.String().Draw(t, "value") + "\x1b\x7f\u009b\u202e"
		var shown strings.Builder
		s := New(nil, &shown, &shown)
		s.Out.terminal = true
		var back string
		if err := s.Out.JSON(value); err != nil || json.Unmarshal([]byte(shown.String()), &back) != nil || back != value {
			t.Fatalf("%q came back as %q (%v)", value, back, err)
		}
		if fleet.Printable(shown.String()) != shown.String() {
			t.Fatalf("%q holds a control character", shown.String())
		}
	})
}

func TestATableLinesUpAndKeepsEachRowOnOneLine(t *testing.T) {
	var shown strings.Builder
	New(nil, &shown, &shown).Out.Table(
		[]Column{{Title: "NAME"}, {Title: "UNUSED", Optional: true}, {Title: "CITY"}, {Title: "NOTE"}},
		[][]string{{"shop-1", "", "東京都", "one\ntwo\x1b[2J"}, {"s", "", "", "x"}},
	)
	want := "NAME    CITY    NOTE\nshop-1  東京都  one\\ntwo\\x1b[2J\ns               x\n"
	if shown.String() != want {
		t.Errorf("got\n%swant\n%s", shown.String(), want)
	}
}

func TestWrappedTextFitsAndLosesNothing(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		text, width := rapid.StringMatching(`[ab日é ]{0,80}`).Draw(t, "text"), rapid.IntRange(minFlexible, 30).Draw(t, "width")
		wrapped := wrap(text, width)
		for line := range strings.SplitSeq(wrapped, "\n") {
			if Width(line) > width {
				t.Fatalf("%q is wider than %d", line, width)
			}
		}
		if strings.Join(strings.Fields(wrapped), "") != strings.ReplaceAll(text, " ", "") {
			t.Fatalf("%q became %q", text, wrapped)
		}
	})
}
