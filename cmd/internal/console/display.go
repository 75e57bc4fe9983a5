package console

import (
	"fmt"
	"io"
	"sync"
	"sync/atomic"

	"github.com/charmbracelet/x/ansi"

	"github.com/edgectl/edgectl/cmd/internal/screen"
	"github.com/edgectl/edgectl/fleet"
)

// display shows a program's output with our own notices among it, and at its close undoes what the program has set.
type display struct {
	screen *screen.Screen
	// isCovered is set when a notice has been drawn over a full-screen program.
	isCovered atomic.Bool
	isClosed  atomic.Bool

	mu        sync.Mutex
	modes     *modes
	isMidline bool
}

func newDisplay(s *screen.Screen) *display { return &display{screen: s, modes: newModes()} }

// Write passes the exact bytes on. After close it drops them.
func (d *display) Write(output []byte) (int, error) {
	out := d.screen.Out
	if len(output) == 0 || d.isClosed.Load() {
		return len(output), nil
	}
	if !out.Terminal() {
		return out.Write(output)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.isClosed.Load() {
		return len(output), nil
	}
	d.modes.follow(output)
	d.isMidline = output[len(output)-1] != '\n'
	n, err := out.Write(output)
	if refusal := d.modes.refuseEncodedKeys(); refusal != "" && err == nil {
		_, err = io.WriteString(out, refusal)
	}
	return n, err
}

// notice shows a sentence of ours: on a line of its own or, over a full-screen program, on the top row.
func (d *display) notice(text string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	to := d.screen.Err
	text = "[edgectl: " + fleet.PrintableLine(text) + "]"
	switch {
	case d.isClosed.Load():
	case !to.Terminal():
		to.Linef("%s", text)
	case d.modes.isFullScreen():
		d.isCovered.Store(true)
		fmt.Fprint(to, d.modes.interruption(), ansi.SaveCursor, ansi.CursorHomePosition, ansi.ResetStyle, ansi.EraseEntireLine,
			reverseVideo, screen.Fit(text, to.Width()-1), ansi.RestoreCursor)
	case d.isMidline:
		fmt.Fprint(to, d.modes.interruption(), "\r\n", text, "\r\n")
	default:
		fmt.Fprint(to, d.modes.interruption(), text, "\r\n")
	}
	d.isMidline = false
}

const reverseVideo = "\x1b[7m"

func (d *display) close() {
	d.isClosed.Store(true)
	d.mu.Lock()
	defer d.mu.Unlock()
	if undo := d.modes.undo(); undo != "" {
		fmt.Fprint(d.screen.Out, undo)
	}
}
