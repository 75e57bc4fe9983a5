package console

import (
	"regexp"
	"testing"
)

// onlyDraws matches output in which every control is one that is allowed.
var onlyDraws = regexp.MustCompile(`^(\PC|[\p{Cf}\p{Co}\p{Cn}\x08-\x0f]|\x1b([78DEM]|[()][0B]|\[([0-9;:]*[@A-MPSTXZ` + "`" + `abdefmr]|[su]|4[hl]|\?(7|25|47|1047|1049)[hl])))*$`)

var filtered = map[string]string{
	"a\x1b[1;38:2::1:2:3mé\x1b[m\x1b[;5H\r\n":     "a\x1b[1;38:2::1:2:3mé\x1b[m\x1b[;5H\r\n",
	"a\x1b]52;c;eA==\ab\x1b]0;tïtle\x1b\\c":       "abc",
	"a\x1bP$qm\x1b\\b\x1b_Gé=1\x1b\\c":            "abc",
	"\x1b[6n\x1b[c\x1b[>c\x1b[?u\x1b[?2004$p\x05": "",
	"\x1bZ\x1b[21t\x1b[8;1;1t\x1b[5i\x1b[3J\x1bc": "",
	"\u009b6n\u009d0;x\a":                         "6n0;x",
	"\x1b[?1000;25;1004h\x1b[>4;2m":               "\x1b[?25h",
	"x\x1b[99999999b\x1b[1;2;3;4;5T":              "x\x1b[9999b\x1b[1T",
}

// passByRunes gives each character to the filter as an event of its own.
func passByRunes(output string) (kept string) {
	f := newFilter()
	for _, r := range output {
		kept += string(f.pass(string(r)))
	}
	return kept
}

func TestPlayingKeepsOnlyWhatDraws(t *testing.T) {
	for output, want := range filtered {
		if got := passByRunes(output); got != want {
			t.Errorf("%q gave %q, not %q", output, got, want)
		}
	}
}

func FuzzFilter(f *testing.F) {
	for output := range filtered {
		f.Add(output)
	}
	f.Fuzz(func(t *testing.T, output string) {
		kept := string(newFilter().pass(output))
		if !onlyDraws.MatchString(kept) || kept != passByRunes(output) {
			t.Errorf("%q gave %q", output, kept)
		}
	})
}

func TestOnlyWhatIsStillSetIsUndone(t *testing.T) {
	for output, want := range map[string]string{
		"plain ě\u009b\r\n": "",
		"\x1b[?1049h\x1b[?1h\x1b=\x1b[1m\x1b[m\x1b[?1l\x1b>\x1b[?1049l": "",
		"\x1b[?25l\x1b[?7l\x1b[?7h":                                     "\x1b[?25h",
		"\x1b[2;20r\x1b(0\x0e":                                          resetShift + resetCharset + resetMargins,
		"\x1b[>1u\x1b[?1049h\x1b[>1u":                                   "\x1b[<1u\x1b[?1049l\x1b[<1u\x1b[m",
		"\x1b]0;unfinished":                                             cancelSequence,
	} {
		m := newModes()
		for _, b := range []byte(output) {
			m.follow([]byte{b})
		}
		if got := m.undo(); got != want {
			t.Errorf("%q is undone by %q, not %q", output, got, want)
		}
	}
}

func FuzzEscapeKeysDoNotDependOnReads(f *testing.F) {
	f.Add([]byte("~~a~.\r~?~x\n~d."))
	f.Fuzz(func(t *testing.T, typed []byte) {
		whole, byKey := escapeScanner{escape: DefaultEscape}, escapeScanner{escape: DefaultEscape}
		want, _, wantHow := whole.scan(typed)
		var got []byte
		how := stay
		for i := 0; i < len(typed) && how == stay; i++ {
			var keys []byte
			keys, _, how = byKey.scan(typed[i : i+1])
			got = append(got, keys...)
		}
		if string(got) != string(want) || how != wantHow {
			t.Errorf("%q gave %q and %v, not %q and %v", typed, got, how, want, wantHow)
		}
	})
}
