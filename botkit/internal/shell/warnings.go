package shell

import (
	"maps"
	"slices"
	"sync"

	"github.com/edgectl/edgectl/fleet"
)

// subject is what a warning is about. A later warning on it replaces an earlier one.
type subject int

const (
	aboutExecutable subject = iota
	aboutRepair
	aboutState
	aboutStartup
	aboutRenewal
)

// warnings go to each bot as it starts, and to the relay with each report. They last until the next swap.
type warnings struct {
	mu       sync.Mutex
	standing map[subject]string
}

// warn sets a warning, or clears it if text is empty.
func (s *shell) warn(about subject, text string) {
	text = fleet.PrintableLine(fleet.Clip(text, 900))
	w := &s.warnings
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.standing[about] == text {
		return
	}
	if text == "" {
		delete(w.standing, about)
	} else {
		w.standing[about] = text
		s.log.Warn(text)
	}
	s.nudge()
}

func (w *warnings) list() []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Sorted(maps.Values(w.standing))
}
