package mask

import (
	"bytes"
	"slices"
	"unicode"
	"unicode/utf8"
)

// maxQuotedName is the length of the longest "john doe" before an @.
const maxQuotedName = 64

// fileEndings are no top-level domains. They end logo@2x.png and getty@tty1.service.
var fileEndings = []string{"png", "jpg", "jpeg", "gif", "svg", "webp", "avif", "service", "socket", "timer"}

// appendEmails finds each name@domain whose domain has a dot.
func appendEmails(spans []span, text []byte) []span {
	for at := 0; ; at++ {
		next := bytes.IndexByte(text[at:], '@')
		if next < 0 {
			return spans
		}
		at += next
		start, end := nameStart(text, at), domainEnd(text, at+1)
		if start < at && end > 0 {
			spans = append(spans, span{start, end, emailLabel})
		}
	}
}

// nameStart returns the start of the name that ends at an @. It stops at / = & and ?, which divide a URL.
func nameStart(text []byte, at int) int {
	if byteAt(text, at-1) == '"' {
		from := max(0, at-1-maxQuotedName)
		if quote := bytes.LastIndexByte(text[from:at-1], '"'); quote >= 0 {
			return from + quote
		}
	}
	start := at
	for start > 0 {
		r, size := utf8.DecodeLastRune(text[:start])
		if !isWordRune(r) && r != '.' && r != '_' && r != '+' && r != '\'' {
			break
		}
		start -= size
	}
	for start < at-1 && text[start] == '\'' {
		start++
	}
	return start
}

// domainEnd returns the end of the last label, after the first, that could be a top-level domain, or zero.
func domainEnd(text []byte, start int) (end int) {
	for i := start; ; i++ {
		from := i
		for i < len(text) {
			r, size := utf8.DecodeRune(text[i:])
			if !isWordRune(r) && r != '_' {
				break
			}
			i += size
		}
		label := text[from:i]
		if len(label) == 0 {
			return end
		}
		if from > start && len(label) >= 2 && !isDigit(label[0]) && !slices.Contains(fileEndings, string(label)) {
			end = i
		}
		if byteAt(text, i) != '.' {
			return end
		}
	}
}

// isWordRune takes a byte that is not UTF-8 for a letter, which in an older encoding it most often is.
func isWordRune(r rune) bool {
	if r < utf8.RuneSelf {
		return isLetter(byte(r)) || isDigit(byte(r)) || r == '-'
	}
	return r == utf8.RuneError || unicode.In(r, unicode.L, unicode.M, unicode.N)
}
