package pipe

import (
	"context"
	"strings"
	"unicode/utf8"

	"github.com/edgectl/edgectl/data/format"
)

// clippedTail is how much is taken off a text that was cut short, since it may end in a part of a secret, which no mask would know.
const clippedTail = 1 << 10

// MaskText returns any text less what mask hides.
func (t *Transform) MaskText(text string) string {
	if t == nil || t.masker == nil {
		return text
	}
	return t.masker.Text(text)
}

type transformKey struct{}

// Hides reports whether the pipe that has opened a source with ctx masks a part of text. A position is stored
// as it is, so a source asks before it puts its input there. It may ask only in Open and Read.
func Hides(ctx context.Context, text string) bool {
	t, _ := ctx.Value(transformKey{}).(*Transform)
	return t.MaskText(text) != text
}

// MaskError returns an error whose text lacks what mask hides.
func (t *Transform) MaskError(err error) error {
	if err == nil {
		return nil
	}
	if text := t.MaskText(err.Error()); text != err.Error() {
		return &maskedError{err, text}
	}
	return err
}

type maskedError struct {
	cause error
	text  string
}

func (e *maskedError) Error() string { return e.text }
func (e *maskedError) Unwrap() error { return e.cause }

// hideRest deals with all that a source has put in a batch besides its records.
func (t *Transform) hideRest(b *Batch) {
	for i, dead := range b.Dead {
		b.Dead[i] = Dead{t.MaskText(dead.Reason), t.deadText(dead.Text)}
	}
	for i, gap := range b.Gaps {
		b.Gaps[i] = t.MaskText(gap)
	}
	b.Warning = t.MaskText(b.Warning)
}

// withholds reports whether where, set, drop or a mask for whole values may be there to keep something on the machine.
// They cannot do their work on what they could not read, so its text must not leave either.
func (t *Transform) withholds() bool {
	return t.where != nil || len(t.drop) > 0 || t.set != nil && t.set.mayHide || t.masker != nil && t.masker.NeedsFields()
}

// onlyWithholds reports whether the transform reads no text, so that a line's outline would help nobody.
func (t *Transform) onlyWithholds() bool {
	return len(t.parsers) == 0 && t.set == nil && t.masker == nil
}

// deadText returns what a dead letter may keep of a text that is no record.
func (t *Transform) deadText(text string) string {
	switch {
	case t.onlyWithholds():
		return ""
	case t.withholds():
		return outline(text)
	case t.masker == nil:
		return text
	}
	masked := t.masker.Text(text)
	if len(text) > MaxDeadText-utf8.UTFMax {
		masked = strings.ToValidUTF8(masked[:max(0, len(masked)-clippedTail)], "?") + "…"
	}
	return ClipDeadText(masked)
}

// deadRecord returns what a dead letter may keep of a checked record.
func (t *Transform) deadRecord(record []byte) string {
	if t.onlyWithholds() {
		return ""
	}
	if t.withholds() {
		record = appendOutline(nil, record)
	}
	masked, _ := t.Mask(record) // one that has grown too large keeps no text
	return string(masked)
}

// appendOutline appends a record with the outline of each value in its place.
func appendOutline(dst, record []byte) []byte {
	dst = append(dst, '{')
	for key, value := range format.Fields(record) {
		if value[0] == '"' {
			value = format.Unquote(value)
		}
		dst = appendField(dst, key, format.AppendText(nil, []byte(outline(string(value)))))
	}
	return append(dst, '}')
}

// outline shows how a text is laid out, and nothing that it says: each number becomes 9, and each word a.
// Only the signs that divide a line stay, and the others count as letters.
func outline(text string) string {
	const dividers = " \t\n\"'()[]{}<>,;:=/|.-"
	var out []byte
	inWord := false
	for _, c := range []byte(text) {
		isDigit := c >= '0' && c <= '9'
		switch {
		case strings.IndexByte(dividers, c) >= 0:
			out, inWord = append(out, c), false
		case !inWord && isDigit:
			out, inWord = append(out, '9'), true
		case !inWord:
			out, inWord = append(out, 'a'), true
		case !isDigit:
			out[len(out)-1] = 'a'
		}
	}
	return string(out)
}
