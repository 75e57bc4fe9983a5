package console

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"sync"

	"github.com/muesli/cancelreader"

	"github.com/edgectl/edgectl/cmd/internal/screen"
)

// terminal is the operator's terminal, while a console or a recording has it.
type terminal struct {
	display *display
	// keyboard is nil if standard input is not one.
	keyboard cancelreader.CancelReader
	reading  sync.WaitGroup
	// release gives the terminal back as it was. It may be called more than once, and from any goroutine.
	release func()
}

// takeTerminal calls onContinue when the terminal is ours again, after the process was stopped.
func takeTerminal(s *screen.Screen, onContinue func()) (*terminal, error) {
	restoreModes, err := s.MakeRaw()
	if err != nil {
		return nil, fmt.Errorf("setting the terminal up: %w", err)
	}
	t := &terminal{display: newDisplay(s)}
	if in, isKeyboard := s.In(); isKeyboard {
		if t.keyboard, err = cancelreader.NewReader(in); err != nil {
			restoreModes.All()
			return nil, fmt.Errorf("reading the keyboard: %w", err)
		}
	}
	stopKeepingRaw := keepRaw(s, onContinue)
	t.release = sync.OnceFunc(func() {
		stopKeepingRaw()
		t.stopReading()
		// The keyboard comes first, since a write to a terminal that has stalled may never return.
		restoreModes.Input()
		t.display.close()
		restoreModes.Output()
	})
	s.OnForcedExit(t.release)
	return t, nil
}

// keepRaw makes the terminal raw again after each stop of the process, since the shell has put its own modes back meanwhile.
func keepRaw(s *screen.Screen, onContinue func()) (stop func()) {
	continued := make(chan os.Signal, 1)
	notifyContinued(continued)
	var keeping sync.WaitGroup
	keeping.Go(func() {
		for range continued {
			_, _ = s.MakeRaw() // the first modes are those to restore, and the reader notices a lost terminal
			onContinue()
		}
	})
	return func() {
		signal.Stop(continued)
		close(continued)
		keeping.Wait()
	}
}

// readKeys hands what is typed to use, until that wants no more or the terminal is released. lost is called if the terminal goes away.
func (t *terminal) readKeys(use func([]byte) (more bool), lost func()) {
	t.reading.Go(func() {
		typed := make([]byte, 32<<10)
		for {
			n, err := t.keyboard.Read(typed)
			if errors.Is(err, cancelreader.ErrCanceled) {
				return
			}
			if err != nil {
				lost()
				return
			}
			if !use(typed[:n]) {
				return
			}
		}
	})
}

// stopReading leaves no read behind that could take a key from whatever runs next.
func (t *terminal) stopReading() {
	if t.keyboard == nil {
		return
	}
	if t.keyboard.Cancel() {
		t.reading.Wait()
	}
	_ = t.keyboard.Close() // it closes only what it opened itself
}
