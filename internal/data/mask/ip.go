package mask

import (
	"bytes"
	"slices"
)

// browsers give versions that look like addresses, as in Chrome/120.0.0.0.
var browsers = []string{"Chrome/", "Chromium/", "CriOS/", "Edg/", "EdgA/", "EdgiOS/", "OPR/", "Browser/"}

// appendIPv4s finds four numbers up to 255 with dots between. A fifth may stand before or after
// them, as a port does in tcpdump's 10.0.0.1.443. With more than that it is an OID.
func appendIPv4s(spans []span, text []byte) []span {
	for i := 0; i < len(text); i++ {
		if !isDigit(text[i]) {
			continue
		}
		start, parts := i, 1
		for i = digitsEnd(text, i); byteAt(text, i) == '.' && isDigit(byteAt(text, i+1)); i = digitsEnd(text, i+1) {
			parts++
		}
		if parts != 4 && parts != 5 || followsBrowser(text[:start]) {
			continue
		}
		for range parts - 3 {
			if end := ipv4End(text, start); end > 0 {
				spans = append(spans, span{start, end, ipLabel})
			}
			start = digitsEnd(text, start) + 1
		}
	}
	return spans
}

func followsBrowser(before []byte) bool {
	isBrowser := func(name string) bool { return bytes.HasSuffix(before, []byte(name)) }
	return byteAt(before, len(before)-1) == '/' && slices.ContainsFunc(browsers, isBrowser)
}

// ipv4End returns the end of the address at i, or zero.
func ipv4End(text []byte, i int) int {
	for part := 1; ; part++ {
		end := digitsEnd(text, i)
		if size := end - i; size == 0 || size > 3 || size == 3 && string(text[i:end]) > "255" {
			return 0
		}
		if part == 4 {
			return end
		}
		if byteAt(text, end) != '.' {
			return 0
		}
		i = end + 1
	}
}

// appendIPv6s finds groups of up to four hexadecimal digits with colons between: eight of them, or fewer with a "::".
func appendIPv6s(spans []span, text []byte) []span {
	for i := 0; i < len(text); {
		if !isHex(text[i]) && !bytes.HasPrefix(text[i:], []byte("::")) {
			i++
			continue
		}
		run := readGroups(text, i)
		if run.isAddress(text) {
			spans = append(spans, span{run.start, run.end, ipLabel})
		}
		i = max(run.end, hexEnd(text, i))
	}
	return spans
}

// groups are those that follow one another, with one or two colons between.
type groups struct {
	start, end int
	count      int
	// shortened is set by a "::". allPairs is set if each group has two digits, as in a key's fingerprint.
	shortened, allPairs bool
}

func readGroups(text []byte, start int) groups {
	g := groups{start: start, end: start, allPairs: true}
	for i := start; ; {
		if bytes.HasPrefix(text[i:], []byte("::")) {
			i += 2
			g.shortened, g.end = true, i
		} else if i > start && byteAt(text, i) == ':' {
			i++
		} else if i > start {
			return g
		}
		if end := ipv4End(text, i); end > 0 {
			g.count, g.end, g.allPairs = g.count+2, end, false
			return g
		}
		end := hexEnd(text, i)
		group := text[i:end]
		// The "ce" of source:2001:db8::1 and the "ba" of Foo::bar belong to words.
		inWord := (isLetter(byteAt(text, i-1)) || isLetter(byteAt(text, end))) && !hasDigit(group)
		if len(group) == 0 || len(group) > 4 || inWord {
			return g
		}
		g.count, g.end, g.allPairs = g.count+1, end, g.allPairs && len(group) == 2
		i = end
	}
}

func (g groups) isAddress(text []byte) bool {
	if !g.shortened {
		return g.count >= 8 && !g.allPairs
	}
	// One group that touches a word is a name in a program, as in Base64::encode or Stage::1.
	touchesWord := isLetter(byteAt(text, g.start-1)) || isLetter(byteAt(text, g.end))
	return g.count > 2 || hasDigit(text[g.start:g.end]) && (g.count == 2 || !touchesWord)
}

func hasDigit(text []byte) bool { return slices.ContainsFunc(text, isDigit) }

func hexEnd(text []byte, i int) int {
	for i < len(text) && isHex(text[i]) {
		i++
	}
	return i
}
