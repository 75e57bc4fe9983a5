package tui

import (
	"slices"
	"strings"
	"unicode"

	tea "charm.land/bubbletea/v2"
	"github.com/charmbracelet/x/ansi"
)

// maxInput is how many characters an input holds.
const maxInput = 4096

// input edits one line. The Bubbles one would link Lip Gloss, which probes the
// terminal as the program starts, and so would slow every other command.
type input struct {
	text []rune
	at   int
}

func newInput(text string) input { return input{[]rune(text), len([]rune(text))} }

func (in *input) String() string { return string(in.text) }

func (in *input) typed(msg tea.Msg) {
	switch msg := msg.(type) {
	case tea.PasteMsg:
		in.insert(strings.Trim(msg.Content, "\r\n"))
	case tea.KeyPressMsg:
		switch msg.String() {
		case "left", "ctrl+b":
			in.at = max(in.at-1, 0)
		case "right", "ctrl+f":
			in.at = min(in.at+1, len(in.text))
		case "home", "ctrl+a":
			in.at = 0
		case "end", "ctrl+e":
			in.at = len(in.text)
		case "backspace", "ctrl+h":
			in.cut(in.at-1, in.at)
		case "delete", "ctrl+d":
			in.cut(in.at, in.at+1)
		case "ctrl+u":
			in.cut(0, in.at)
		case "ctrl+k":
			in.cut(in.at, len(in.text))
		case "ctrl+w":
			before := strings.TrimRight(string(in.text[:in.at]), " ")
			in.cut(len([]rune(before[:strings.LastIndex(before, " ")+1])), in.at)
		default:
			in.insert(msg.Text)
		}
	}
}

// insert takes all of text or none, since half a command could do harm.
func (in *input) insert(text string) {
	if runes := []rune(text); len(in.text)+len(runes) <= maxInput {
		in.text, in.at = slices.Insert(in.text, in.at, runes...), in.at+len(runes)
	}
}

func (in *input) cut(from, to int) {
	in.at = max(from, 0)
	in.text = slices.Delete(in.text, in.at, min(to, len(in.text)))
}

// draw keeps the cursor in sight.
func (in *input) draw(width int, focused bool) line {
	if !focused {
		return plain.of(in.String()).clip(width)
	}
	rest := append(slices.Clone(in.text[in.at:]), ' ')
	under := 1
	for under < len(rest) && unicode.IsMark(rest[under]) {
		under++
	}
	before := plain.of(string(in.text[:in.at]))
	if over := before.width() - width + 4; over > 0 {
		before = line(ansi.TruncateLeft(string(before), over, "…"))
	}
	return (before + selected.of(string(rest[:under])) + plain.of(string(rest[under:]))).clip(width)
}

// prompt is an input at the foot of the screen.
type prompt struct {
	input
	sign string
	// change, if set, is given the text as it is typed, and "" if it is abandoned.
	change, accept func(string)
}

func (p *prompt) typed(msg tea.Msg) {
	p.input.typed(msg)
	if p.change != nil {
		p.change(p.String())
	}
}

func (p *prompt) keys(u *ui) []binding {
	end := func(then func(string), text string) func() {
		return func() {
			u.prompt = nil
			if then != nil {
				then(text)
			}
		}
	}
	return []binding{{"enter", "done", "", end(p.accept, p.String())}, {"esc", "cancel", "", end(p.change, "")}}
}

// filterKeys lets `/` edit a filter, and esc clear it.
func (u *ui) filterKeys(label, help, text string, set func(string)) []binding {
	keys := []binding{{"/", label, help, func() { u.prompt = &prompt{input: newInput(text), sign: "/", change: set} }}}
	if text != "" {
		keys = append(keys, binding{"esc", "show all", "clear the " + label, func() { set("") }})
	}
	return keys
}

func filterNote(text string) line {
	if text == "" {
		return ""
	}
	return accent.of("/" + text)
}
