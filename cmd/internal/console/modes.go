package console

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/charmbracelet/x/ansi"
	"github.com/charmbracelet/x/ansi/parser"
)

// The sequences that undo a setting. Margins are reset with the cursor saved, since that would move it.
const (
	resetStyle       = "\x1b[m"
	resetMargins     = "\x1b7\x1b[r\x1b8"
	resetOrigin      = "\x1b[?6l"
	resetInsertion   = "\x1b[4l"
	resetCursorShape = "\x1b[0 q"
	resetKeypad      = "\x1b>"
	resetCharset     = "\x1b(B"
	resetShift       = "\x0f"
	resetOtherKeys   = "\x1b[>4m"
	resetKittyKeys   = "\x1b[=0;1u"
	resetEncodedKeys = "\x1b[?9001l"
	// cancelSequence abandons a sequence that was left unfinished.
	cancelSequence = "\x18"
)

// modes follows a program's output, and knows what that has left set in the terminal.
type modes struct {
	parser *ansi.Parser
	// pending holds the sequence that undoes each setting that is in force.
	pending map[string]bool
	// alternate is the mode by which the alternate screen was entered, or zero.
	alternate int
	// pushedKeys counts the entries on the kitty keyboard stack of the main screen and of the alternate one.
	pushedKeys map[bool]int
}

func newModes() *modes {
	m := &modes{parser: ansi.NewParser(), pending: map[string]bool{}, pushedKeys: map[bool]int{}}
	m.parser.SetHandler(ansi.Handler{HandleCsi: m.followCSI, HandleEsc: m.followEscape, Execute: m.followControl})
	return m
}

// follow skips text, which is most of the output, and so never takes a byte of a character for a control.
func (m *modes) follow(output []byte) {
	for len(output) > 0 {
		if m.isBetweenSequences() {
			next := bytes.IndexAny(output, "\x1b\x0e\x0f")
			if next < 0 {
				return
			}
			output = output[next:]
		}
		if output[0] < utf8.RuneSelf {
			m.parser.Advance(output[0])
		}
		output = output[1:]
	}
}

func (m *modes) isBetweenSequences() bool { return m.parser.State() == parser.GroundState }

func (m *modes) isFullScreen() bool { return m.alternate != 0 }

func (m *modes) mark(undo string, isSet bool) {
	if isSet {
		m.pending[undo] = true
	} else {
		delete(m.pending, undo)
	}
}

func (m *modes) followControl(control byte) {
	if control == ansi.SO || control == ansi.SI {
		m.mark(resetShift, control == ansi.SO)
	}
}

// nameOf returns a sequence without its introducer and its parameters, such as "?h".
func nameOf(cmd ansi.Cmd) string {
	return string(slices.DeleteFunc([]byte{cmd.Prefix(), cmd.Intermediate(), cmd.Final()}, func(b byte) bool { return b == 0 }))
}

func (m *modes) followEscape(cmd ansi.Cmd) {
	switch name := nameOf(cmd); {
	case name == "=", name == ">":
		m.mark(resetKeypad, name == "=")
	case cmd.Intermediate() == '(':
		m.mark(resetCharset, name != "(B")
	case name == "c":
		clear(m.pending)
		clear(m.pushedKeys)
		m.alternate = 0
	}
}

func (m *modes) followCSI(cmd ansi.Cmd, params ansi.Params) {
	first, _, _ := params.Param(0, 0)
	second, _, _ := params.Param(1, 0)
	switch name := nameOf(cmd); name {
	case "m":
		m.mark(resetStyle, first != 0 || len(params) > 1)
	case "r":
		m.mark(resetMargins, first > 1 || second != 0)
	case " q":
		m.mark(resetCursorShape, first != 0)
	case "h", "l":
		if first == insertMode {
			m.mark(resetInsertion, name == "h")
		}
	case "?h", "?l":
		params.ForEach(0, func(_, mode int, _ bool) { m.followPrivateMode(mode, name == "?h") })
	case ">m":
		if first == 4 {
			m.mark(resetOtherKeys, second != 0)
		}
	case "=u":
		m.mark(resetKittyKeys, first != 0)
	case ">u":
		m.pushedKeys[m.isFullScreen()]++
	case "<u":
		m.pushedKeys[m.isFullScreen()] = max(m.pushedKeys[m.isFullScreen()]-max(first, 1), 0)
	}
}

const insertMode = 4

func (m *modes) followPrivateMode(mode int, isSet bool) {
	switch mode {
	case 47, 1047, 1049:
		m.alternate = 0
		if isSet {
			m.alternate = mode
		}
	case 6:
		m.mark(resetOrigin, isSet)
	case 7, 25: // wrapping and the cursor, which are on by default
		m.mark(fmt.Sprintf("\x1b[?%dh", mode), !isSet)
	case 1, 66, 9001, // how keys are sent
		5, 69, 2026, // reverse video, side margins, and a screen that is held still
		9, 1000, 1001, 1002, 1003, 1005, 1006, 1015, 1016, // the mouse
		1004, 2004, 2031, 2048: // reports of focus, pastes, the theme and the size
		m.mark(fmt.Sprintf("\x1b[?%dl", mode), isSet)
	}
}

// refuseEncodedKeys returns what turns off the encoding of keys that a Windows bot asks for, in which
// the escape key could not be found. The bot takes plain keys as well.
func (m *modes) refuseEncodedKeys() string {
	if !m.pending[resetEncodedKeys] || !m.isBetweenSequences() {
		return ""
	}
	delete(m.pending, resetEncodedKeys)
	return resetEncodedKeys
}

// interruption returns what must precede text of ours, so that the terminal does not take it for part of a sequence.
func (m *modes) interruption() string {
	if m.isBetweenSequences() {
		return ""
	}
	m.parser.Reset()
	return cancelSequence
}

// undo returns what puts the terminal back, which is nothing if nothing is set.
func (m *modes) undo() string {
	var undo strings.Builder
	undo.WriteString(m.interruption())
	popKeys := func(ofAlternate bool) {
		if pushed := m.pushedKeys[ofAlternate]; pushed > 0 {
			fmt.Fprintf(&undo, "\x1b[<%du", pushed)
		}
	}
	if m.isFullScreen() {
		popKeys(true)
		fmt.Fprintf(&undo, "\x1b[?%dl", m.alternate)
		// Leaving brings back the style that was saved on entering.
		m.mark(resetStyle, true)
	}
	popKeys(false)
	for _, sequence := range slices.Sorted(maps.Keys(m.pending)) {
		undo.WriteString(sequence)
	}
	return undo.String()
}
