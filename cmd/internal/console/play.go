package console

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/charmbracelet/x/ansi"

	"github.com/edgectl/edgectl/cmd/internal/screen"
	"github.com/edgectl/edgectl/internal/await"
)

// maxEvent is the longest line of a recording. The relay's longest is a piece of 128 KiB in which every byte is escaped.
const maxEvent = 2 << 20

// Pace is how fast a recording is played.
type Pace struct {
	Speed float64
	// IdleLimit is the longest pause, before Speed applies.
	IdleLimit time.Duration
}

var errStopped = errors.New("stopped by a key")

// Play shows an asciicast v2 recording, until it is over, q or Ctrl-C is pressed, or ctx ends.
// Only what draws on the screen is passed on. The terminal is as it was when Play returns.
func Play(ctx context.Context, s *screen.Screen, recording io.Reader, pace Pace) error {
	lines := bufio.NewScanner(recording)
	lines.Buffer(nil, maxEvent)
	var header struct{ Version, Width, Height int }
	if !lines.Scan() || json.Unmarshal(lines.Bytes(), &header) != nil || header.Version != 2 {
		return errors.New("the recording is not asciicast v2")
	}
	if columns, rows := s.Size(); s.Out.Terminal() && columns > 0 && (columns < header.Width || rows < header.Height) {
		s.Notef("It was recorded at %dx%d, and this terminal is only %dx%d.", header.Width, header.Height, columns, rows)
	}

	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	show := io.Writer(s.Out)
	// Otherwise the keyboard may be a pager's.
	if s.Out.Terminal() {
		defer stopOnSignal(ctx, stop)()
		t, err := takeTerminal(s, func() {})
		if err != nil {
			return err
		}
		defer t.release()
		show = t.display
		stopOnKey(t, stop)
	}
	err := playEvents(ctx, lines, show, pace)
	if errors.Is(context.Cause(ctx), errStopped) {
		return nil
	}
	return err
}

func stopOnSignal(ctx context.Context, stop context.CancelCauseFunc) (unwatch func()) {
	signals := watchSignals()
	go func() {
		select {
		case <-signals.hangUp:
		case <-signals.quit:
		case <-ctx.Done():
		}
		stop(nil)
	}()
	return signals.stop
}

func stopOnKey(t *terminal, stop context.CancelCauseFunc) {
	if t.keyboard == nil {
		return
	}
	t.readKeys(func(typed []byte) bool {
		switch {
		case bytes.IndexByte(typed, ansi.ETX) >= 0:
			stop(nil)
		case bytes.ContainsAny(typed, "qQ"):
			stop(errStopped)
		default:
			return true
		}
		return false
	}, func() { stop(nil) })
}

func playEvents(ctx context.Context, lines *bufio.Scanner, show io.Writer, pace Pace) error {
	safe := newFilter()
	// Each event is due at a time reckoned from the start, so that the delays of many small ones do not add up.
	due := time.Now()
	last := 0.0
	for number := 2; lines.Scan(); number++ {
		var at float64
		var code, data string
		if err := json.Unmarshal(lines.Bytes(), &[]any{&at, &code, &data}); err != nil {
			return fmt.Errorf("line %d of the recording: %w", number, err)
		}
		if code != "o" {
			continue
		}
		pause := min(max(at-last, 0), pace.IdleLimit.Seconds()) / pace.Speed
		last = at
		due = due.Add(time.Duration(pause * float64(time.Second)))
		_ = await.Sleep(ctx, time.Until(due)) // ctx is asked even when there is no pause
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if _, err := show.Write(safe.pass(data)); err != nil {
			return err
		}
	}
	return lines.Err()
}
