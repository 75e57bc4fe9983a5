package console

import (
	"slices"
	"strconv"
	"unicode"
	"unicode/utf8"

	"github.com/charmbracelet/x/ansi"
	"github.com/charmbracelet/x/ansi/parser"
)

// maxParam is more than any screen has columns. A larger count could keep a terminal busy for long.
const maxParam = 9999

// filter keeps, of a bot's output, what only draws on the screen. It writes each sequence that it
// knows afresh, and copies none, so a terminal that parses differently finds nothing else in it.
type filter struct {
	parser *ansi.Parser
	kept   []byte
}

func newFilter() *filter {
	f := &filter{parser: ansi.NewParser()}
	f.parser.SetHandler(ansi.Handler{Print: f.keepRune, Execute: f.keepControl, HandleCsi: f.keepCSI, HandleEsc: f.keepEscape})
	return f
}

// pass returns what may be shown of the next piece of output. It is good until the next call.
func (f *filter) pass(output string) []byte {
	f.kept = f.kept[:0]
	for _, r := range output {
		if r < utf8.RuneSelf {
			f.parser.Advance(byte(r))
		} else if f.parser.State() == parser.GroundState && !unicode.IsControl(r) {
			f.keepRune(r)
		}
	}
	return f.kept
}

func (f *filter) keepRune(r rune) { f.kept = utf8.AppendRune(f.kept, r) }

func (f *filter) keepControl(control byte) {
	switch control {
	case '\b', '\t', '\n', '\v', '\f', '\r', ansi.SO, ansi.SI:
		f.kept = append(f.kept, control)
	}
}

func (f *filter) keepEscape(cmd ansi.Cmd) {
	switch name := nameOf(cmd); name {
	case "7", "8", "D", "E", "M", "(0", "(B", ")0", ")B":
		f.kept = append(append(f.kept, ansi.ESC), name...)
	}
}

func (f *filter) keepCSI(cmd ansi.Cmd, params ansi.Params) {
	first, _, _ := params.Param(0, 0)
	switch name := nameOf(cmd); name {
	case "m", "H", "f", "r":
		f.writeCSI(cmd, params)
	case "@", "A", "B", "C", "D", "E", "F", "G", "I", "K", "L", "M", "P", "S", "T", "X", "Z", "`", "a", "b", "d", "e":
		// With more parameters, some of these mean something else.
		f.writeCSI(cmd, params[:min(len(params), 1)])
	case "s", "u":
		f.writeCSI(cmd, nil)
	case "J":
		if first <= 2 { // 3 erases the scrollback
			f.writeCSI(cmd, params[:min(len(params), 1)])
		}
	case "h", "l":
		f.keepModes(cmd, params, insertMode)
	case "?h", "?l":
		// These are wrapping, the cursor and the alternate screen.
		f.keepModes(cmd, params, 7, 25, 47, 1047, 1049)
	}
}

func (f *filter) keepModes(cmd ansi.Cmd, params ansi.Params, allowed ...int) {
	for _, param := range params {
		if mode := param.Param(0); slices.Contains(allowed, mode) {
			f.writeCSI(cmd, ansi.Params{ansi.Param(mode)})
		}
	}
}

func (f *filter) writeCSI(cmd ansi.Cmd, params ansi.Params) {
	f.kept = append(f.kept, ansi.ESC, '[')
	if cmd.Prefix() != 0 {
		f.kept = append(f.kept, cmd.Prefix())
	}
	for i, param := range params {
		if value := param.Param(-1); value >= 0 {
			f.kept = strconv.AppendInt(f.kept, int64(min(value, maxParam)), 10)
		}
		switch {
		case i == len(params)-1:
		case param.HasMore():
			f.kept = append(f.kept, ':')
		default:
			f.kept = append(f.kept, ';')
		}
	}
	f.kept = append(f.kept, cmd.Final())
}
