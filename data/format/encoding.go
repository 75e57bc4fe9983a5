package format

import (
	"bytes"
	"errors"
	"io"
	"strings"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/htmlindex"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/edgectl/edgectl/fleet"
)

// Encoding says how bytes become text, by a name from the WHATWG Encoding Standard, such as
// windows-1252 or shift_jis. The zero value is UTF-8. A byte order mark overrules it.
type Encoding string

const (
	bom = "\ufeff"
	// replacement is what a decoder gives for bytes that mean nothing in its encoding.
	replacement = "\ufffd"
)

var (
	errNotUTF8    = errors.New("this is not UTF-8 text; set encoding to what it is, such as windows-1252")
	errNotEncoded = errors.New("this has bytes that are not text in the given encoding; set encoding to what it is")
	errZeros      = errors.New("this has zero bytes between its characters; if it is UTF-16, set encoding to utf-16le or utf-16be")
)

// spellings are those of Python and of common speech, which the standard lacks.
var spellings = strings.NewReplacer("latin-", "latin", "utf16", "utf-16", "utf-16-", "utf-16", "utf-8-sig", "utf-8")

func (e Encoding) find() (encoding.Encoding, error) {
	return htmlindex.Get(spellings.Replace(strings.ToLower(string(e))))
}

func (e Encoding) check() error {
	if e == "" {
		return nil
	}
	// The standard gives some names an encoding that turns all input into one U+FFFD.
	if found, err := e.find(); err != nil || found == encoding.Replacement {
		return fleet.Invalid("there is no encoding %q", fleet.Clip(string(e), 80)).
			WithHint("use a name such as utf-8, utf-16le, windows-1252, latin1, iso-8859-15, shift_jis or gbk")
	}
	return nil
}

// name returns the standard's own name for e, or "" for UTF-8.
func (e Encoding) name() string {
	if e == "" {
		return ""
	}
	found, _ := e.find()
	if name, _ := htmlindex.Name(found); name != "utf-8" {
		return name
	}
	return ""
}

// decoder passes UTF-8 on unchecked, so that a bad byte reaches its dead letter as it is.
func (e Encoding) decoder() transform.Transformer {
	found, err := htmlindex.Get(e.name())
	if err != nil {
		return transform.Nop
	}
	return found.NewDecoder()
}

// Of returns the encoding of input that begins with head, and the length of its byte order mark.
func (e Encoding) Of(head []byte) (_ Encoding, bomSize int) {
	switch {
	case bytes.HasPrefix(head, []byte(bom)):
		return "", len(bom)
	case bytes.HasPrefix(head, []byte("\xff\xfe")):
		return "utf-16le", 2
	case bytes.HasPrefix(head, []byte("\xfe\xff")):
		return "utf-16be", 2
	}
	return Encoding(e.name()), 0
}

// Newline returns the bytes of an LF.
func (e Encoding) Newline() string {
	switch e.name() {
	case "utf-16le":
		return "\n\x00"
	case "utf-16be":
		return "\x00\n"
	}
	return "\n"
}

// marksFaults reports whether a U+FFFD in decoded text means that bytes were lost. Unicode can hold one of its own.
func (e Encoding) marksFaults() bool { return e.name() != "" && e.Newline() == "\n" }

// AppendText appends raw as UTF-8. If it is not text in this encoding it is appended as it is, so that no byte is lost.
func (e Encoding) AppendText(dst, raw []byte) []byte {
	text, _, err := transform.Append(e.decoder(), dst, raw)
	if err != nil || bytes.Contains(text[len(dst):], []byte(replacement)) && e.marksFaults() {
		return append(dst, raw...)
	}
	return text
}

// Text is AppendText for a whole input, which may have a byte order mark. UTF-8 is not copied.
func (e Encoding) Text(raw []byte) []byte {
	actual, bomSize := e.Of(raw)
	if actual == "" {
		return raw[bomSize:]
	}
	return actual.AppendText(nil, raw[bomSize:])
}

// Reader returns r as UTF-8.
func (e Encoding) Reader(r io.Reader) io.Reader {
	return transform.NewReader(r, unicode.BOMOverride(e.decoder()))
}

// zeroLaced reports whether text has a zero byte beside most of its characters, as UTF-16 does when it is read
// as UTF-8. A run of zeros from a crash, or the one that ends a string in C, is not that.
func zeroLaced(text []byte) bool {
	if bytes.IndexByte(text, 0) < 0 {
		return false
	}
	return 3*bytes.Count(text, []byte{0}) > len(text) && !bytes.Contains(text, []byte{0, 0})
}

// Message returns the record of the format text for a whole message, whatever its lines.
func Message(text []byte) ([]byte, error) {
	if zeroLaced(text) {
		return text, errZeros
	}
	return append(AppendText([]byte(`{"message":`), bytes.TrimRight(text, "\r\n")), '}'), nil
}
