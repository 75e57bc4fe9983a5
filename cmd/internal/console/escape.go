package console

import (
	"fmt"

	"github.com/edgectl/edgectl/fleet"
)

// Escape is the key that, at the start of a line, makes the next key a command.
type Escape byte

// The escape keys that have names.
const (
	NoEscape      Escape = 0
	DefaultEscape Escape = '~'
)

// controlOffset is the distance from a control character to the letter that names it.
const controlOffset = '@'

// ParseEscape reads "none", a character, or a control character such as ^].
func ParseEscape(text string) (Escape, error) {
	var key byte
	switch {
	case text == "none":
		return NoEscape, nil
	case len(text) == 1 && text[0] > ' ' && text[0] <= '~':
		key = text[0]
	case len(text) == 2 && text[0] == '^' && (text[1] >= 'A' && text[1] <= '_' || text[1] >= 'a' && text[1] <= 'z'):
		key = text[1] & 0x1f
	}
	switch key {
	case 0, '\r', '\n', '\x1b', '.', 'd', '?':
		return NoEscape, fleet.Invalid("%q cannot be the escape key", fleet.Clip(text, 40)).
			WithHint("give none, a control key such as ^], or one ASCII character other than . d and ?")
	}
	return Escape(key), nil
}

func (e Escape) String() string {
	if e < ' ' {
		return "^" + string(rune(e+controlOffset))
	}
	return string(rune(e))
}

// hint is a sentence to follow another.
func (e Escape) hint() string {
	if e == NoEscape {
		return ""
	}
	return fmt.Sprintf(" For help: Enter %s?", e)
}

func (e Escape) help() string {
	return fmt.Sprintf("after Enter, %[1]s. ends the console, %[1]sd detaches, %[1]s%[1]s types %[1]s", e)
}

// escapeScanner finds the commands among the keys, however reads divide them.
type escapeScanner struct {
	escape Escape
	// isMidline is false at the start and after Enter. isEscaped is true while the escape key is held back.
	isMidline, isEscaped bool
}

// scan returns the keys that are for the bot. It stops at a command to leave.
func (s *escapeScanner) scan(typed []byte) (keys []byte, wantsHelp bool, how departure) {
	if s.escape == NoEscape {
		return typed, false, stay
	}
	for _, key := range typed {
		wasEscaped := s.isEscaped
		s.isEscaped = !wasEscaped && !s.isMidline && key == byte(s.escape)
		switch {
		case s.isEscaped:
			continue
		case wasEscaped && key == '.':
			return keys, wantsHelp, endConsole
		case wasEscaped && key == 'd':
			return keys, wantsHelp, detach
		case wasEscaped && key == '?':
			wantsHelp = true
			continue
		case wasEscaped && key != byte(s.escape):
			keys = append(keys, byte(s.escape))
		}
		keys = append(keys, key)
		s.isMidline = key != '\r' && key != '\n'
	}
	return keys, wantsHelp, stay
}
