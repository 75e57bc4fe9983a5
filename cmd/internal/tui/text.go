package tui

import (
	"fmt"
	"hash/fnv"
	"strings"

	"github.com/charmbracelet/x/ansi"

	"github.com/edgectl/edgectl/fleet"
)

// line is text that is safe to draw. A string becomes one only through a style,
// so the compiler keeps a bot's control characters from the terminal.
type line string

// style is the parameters of an SGR sequence. Colours are the terminal's own, and
// so suit its background. None is the only sign of anything.
type style string

const (
	plain    style = ""
	bold     style = "1"
	faint    style = "2"
	selected style = "7"
	red      style = "31"
	green    style = "32"
	yellow   style = "33"
	accent   style = "36"
	heading  style = "1;36"
	alarm    style = "1;7;31"
)

// maxLine is how many bytes of one line can be shown.
const maxLine = 16 << 10

func (s style) of(text string) line {
	text = fleet.PrintableLine(fleet.Clip(text, maxLine))
	if s == plain || text == "" {
		return line(text)
	}
	return line("\x1b[" + string(s) + "m" + text + "\x1b[m")
}

func (s style) f(format string, args ...any) line { return s.of(fmt.Sprintf(format, args...)) }

// wrap breaks text into lines that are indented by one column.
func (s style) wrap(text string, width int) (lines []line) {
	for part := range strings.SplitSeq(ansi.Wrap(fleet.Printable(fleet.Clip(text, maxLine)), max(width-2, 1), ""), "\n") {
		lines = append(lines, " "+s.of(untab(part)))
	}
	return lines
}

func untab(text string) string { return strings.ReplaceAll(text, "\t", "    ") }

func (l line) width() int { return ansi.StringWidth(string(l)) }

// bare returns the line without its styles.
func (l line) bare() string { return ansi.Strip(string(l)) }

func (l line) clip(width int) line { return line(ansi.Truncate(string(l), max(width, 0), "…")) }

// fit cuts or pads the line to a width.
func (l line) fit(width int) line {
	if l.width() > width {
		l = l.clip(width)
	}
	return l + spaces(width-l.width())
}

func spaces(n int) line { return line(strings.Repeat(" ", max(n, 0))) }

// join joins the parts that are not empty.
func join(separator line, parts ...line) (joined line) {
	for _, part := range parts {
		if joined != "" && part != "" {
			joined += separator
		}
		joined += part
	}
	return joined
}

// flow sets items side by side, on as many indented lines as they need.
func flow(items []line, width int) (lines []line) {
	used := width
	for _, item := range items {
		used += 2 + item.width()
		if used > width {
			lines, used = append(lines, " "+item), 1+item.width()
		} else {
			lines[len(lines)-1] += "  " + item
		}
	}
	return lines
}

// rule is a line across the screen, with a text in it.
func rule(text line, width int) line {
	text = faint.of("─ ") + text + " "
	return text + faint.of(strings.Repeat("─", max(width-text.width(), 0)))
}

// padded returns exactly height lines.
func padded(lines []line, height int) []line {
	height = max(height, 0)
	return append(lines, make([]line, max(height-len(lines), 0))...)[:height]
}

// message is what a view shows in place of its content.
func message(s style, text string, width int) []line {
	return append([]line{""}, s.wrap(text, width)...)
}

// awaited is the message of a view whose answer has not come, or is an error.
func awaited(err error, width int) []line {
	if err != nil {
		return message(red, err.Error(), width)
	}
	return message(faint, "Asking the relay…", width)
}

// nameStyle gives a bot the same colour wherever its lines are mixed with others'.
func nameStyle(name string) style {
	hash := fnv.New32a()
	_, _ = hash.Write([]byte(name))
	colours := [...]style{"32", "33", "34", "35", "36"}
	return colours[hash.Sum32()%uint32(len(colours))]
}

// sparkline draws the latest percentages, and writes the last.
func sparkline(samples []int, width int) line {
	if len(samples) == 0 {
		return ""
	}
	levels, shape := []rune("▁▂▃▄▅▆▇█"), make([]rune, 0, width)
	for _, sample := range samples[max(len(samples)-width, 0):] {
		shape = append(shape, levels[min(max(sample, 0), 99)*len(levels)/100])
	}
	last, s := samples[len(samples)-1], accent
	if last >= 90 {
		s = red
	}
	return faint.of(strings.Repeat("·", width-len(shape))) + s.of(string(shape)) + plain.f("%4d%%", last)
}

// progress is a bar of good and bad outcomes out of a total.
func progress(good, bad, total, width int) line {
	total = max(total, 1)
	done := (good + bad) * width / total
	failed := min((bad*width+total-1)/total, width) // even one shows
	done = max(done, failed)
	return green.of(strings.Repeat("█", done-failed)) + red.of(strings.Repeat("▒", failed)) + faint.of(strings.Repeat("·", max(width-done, 0)))
}
