package screen

import (
	"time"

	"golang.org/x/term"
)

// forcedExitWait is how long a process that must end now waits for its terminal, which may have stalled.
const forcedExitWait = time.Second

// Size returns the size of the terminal, or zeros if no stream is one.
func (s *Screen) Size() (columns, rows int) {
	in, isKeyboard := terminal(s.in)
	for _, stream := range []*Stream{s.Out, {fd: in, terminal: isKeyboard}, s.Err} {
		if !stream.terminal {
			continue
		}
		if columns, rows, err := term.GetSize(stream.fd); err == nil {
			return columns, rows
		}
	}
	return 0, 0
}

// Restore holds what undoes each half of MakeRaw. They cannot fail, except on a terminal that is gone.
type Restore struct{ Input, Output func() }

// All undoes both halves.
func (r Restore) All() {
	r.Input()
	r.Output()
}

// MakeRaw has the keyboard, if there is one, give each key as it is typed, and the terminal obey escape sequences.
func (s *Screen) MakeRaw() (Restore, error) {
	restoreOutput, err := s.Out.enableSequences()
	if err != nil {
		return Restore{}, err
	}
	restore := Restore{Input: func() {}, Output: restoreOutput}
	if in, isKeyboard := terminal(s.in); isKeyboard {
		before, err := term.MakeRaw(in)
		if err != nil {
			restoreOutput()
			return Restore{}, err
		}
		restore.Input = func() { _ = term.Restore(in, before) }
	}
	return restore, nil
}

// OnForcedExit sets what PrepareForcedExit calls, in place of what was set before.
func (s *Screen) OnForcedExit(restore func()) { s.beforeExit.Store(&restore) }

// PrepareForcedExit gives the terminal back, for a process that is about to end without waiting for its command.
func (s *Screen) PrepareForcedExit() {
	restore := s.beforeExit.Load()
	if restore == nil {
		return
	}
	restored := make(chan struct{})
	go func() {
		defer close(restored)
		(*restore)()
	}()
	select {
	case <-restored:
	case <-time.After(forcedExitWait):
	}
}
