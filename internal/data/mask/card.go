package mask

import (
	"bytes"
	"unicode"
	"unicode/utf8"
)

const (
	minCard, usualCard, maxCard = 13, 16, 19
	// minGroup is the fewest digits before a space or a dash. It keeps dates and lists of small numbers from being cards.
	minGroup = 4
	// maxSeparator allows for " - ".
	maxSeparator = 3
	// maxJoinedGroup is the most digits beside a dot or an underscore. With more, 4111.111111111111 would be a card.
	maxJoinedGroup = 6
)

// appendCards finds the numbers that pass Luhn's check. One starts and ends with a group of digits, so it is
// found beside other numbers, and never inside a longer one.
func appendCards(spans []span, text []byte) []span {
	for i := 0; i <= len(text)-minCard; i++ {
		if !isDigit(text[i]) {
			continue
		}
		groupEnd := digitsEnd(text, i)
		if groupEnd-i >= minGroup {
			if end := cardEnd(text, i); end > 0 && !isFraction(text, i, groupEnd) && !inIdentifier(text, i) {
				spans = append(spans, span{i, end, cardLabel})
			}
		}
		i = groupEnd
	}
	return spans
}

// cardEnd returns the end of the longest card at start, or zero.
func cardEnd(text []byte, start int) (end int) {
	var room [maxCard]byte
	digits := room[:0]
	// A dot or an underscore counts only if it stands between all the groups, so that two fractions are no card.
	first := digitsEnd(text, start) - start
	joiner := byteAt(text, start+first)
	isJoined := joiner == '.' || joiner == '_'
	for i := start; ; {
		group := text[i:digitsEnd(text, i)]
		if len(group) == 0 || len(digits)+len(group) > maxCard || isJoined && len(digits) > 0 && max(len(group), first) > maxJoinedGroup {
			return end
		}
		digits = append(digits, group...)
		i += len(group)
		if isCard(digits) {
			end = i
		}
		switch {
		case len(group) < minGroup || isJoined && byteAt(text, i) != joiner:
			return end
		case isJoined:
			i++
		default:
			i = separatorEnd(text, i)
		}
	}
}

// separatorEnd passes over what may stand between two groups. In a URL's query, + is a space, and text that is wrapped has a line's end for one.
func separatorEnd(text []byte, i int) int {
	for range maxSeparator {
		r, size := utf8.DecodeRune(text[i:])
		isWide := r >= utf8.RuneSelf && unicode.In(r, unicode.Zs, unicode.Pd)
		if r != ' ' && r != '-' && r != '+' && r != '\t' && r != '\n' && r != '\r' && !isWide {
			break
		}
		i += size
	}
	return i
}

// isCard rules out the beginnings that no payment card has, since times in milliseconds, and 20270104…, have them.
func isCard(digits []byte) bool {
	switch {
	case len(digits) < minCard || digits[0] < '2' || digits[0] == '2' && digits[1] == '0':
		return false
	case digits[0] > '6' && len(digits) != usualCard:
		return false
	}
	sum := 0
	for i, c := range digits {
		d := int(c - '0')
		if (len(digits)-i)%2 == 0 {
			d = 2*d - 9*(d/5)
		}
		sum += d
	}
	return sum%10 == 0
}

// isFraction reports whether a long group follows a decimal point, as in 0.4111111111111111. One in ten of those would pass.
func isFraction(text []byte, start, end int) bool {
	if end-start < minCard || byteAt(text, start-1) != '.' || !isDigit(byteAt(text, start-2)) {
		return false
	}
	whole := start - 1
	for isDigit(byteAt(text, whole-1)) {
		whole--
	}
	before := byteAt(text, whole-1)
	return start-1-whole < minGroup && before != '.' && !isLetter(before)
}

// inIdentifier reports whether the digits at i are part of a UUID, a trace's id or a digest.
func inIdentifier(text []byte, i int) bool {
	const longest = 64
	inWord := func(c byte) bool { return isDigit(c) || isLetter(c) || c == '-' }
	start, end := i, i
	for i-start <= longest && inWord(byteAt(text, start-1)) {
		start--
	}
	for end-i <= longest && inWord(byteAt(text, end)) {
		end++
	}
	word := text[start:end]
	isUUID := len(word) == 36
	if !isUUID && len(word) != 32 && len(word) != 40 && len(word) != longest {
		return false
	}
	for at, c := range word {
		wantsDash := isUUID && (at == 8 || at == 13 || at == 18 || at == 23)
		if wantsDash && c != '-' || !wantsDash && !isHex(c) {
			return false
		}
	}
	return bytes.ContainsAny(word, "abcdefABCDEF")
}
