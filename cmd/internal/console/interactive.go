package console

import (
	"context"
	"fmt"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
	"github.com/edgectl/edgectl/internal/await"
)

// redrawPause is how long a program is left with the wrong size. One that saw only the second change would see none.
const redrawPause = 200 * time.Millisecond

// joinTerminal takes the terminal over, for a console that has one.
func (s *session) joinTerminal(ctx context.Context) (_ client.Attachment, release func(), _ error) {
	sizes, redraws := make(chan fleet.TerminalSize), make(chan struct{}, 1)
	redraw := func() { offer(redraws, struct{}{}) }
	t, err := takeTerminal(s.Screen, redraw)
	if err != nil {
		return client.Attachment{}, nil, err
	}
	if s.isReturn {
		redraw()
	}
	go s.sendSizes(ctx, sizes, redraws)

	in, isKeyboard := s.Screen.In()
	greeting := fmt.Sprintf("%s on %s. This console is recorded.", s.console.User, s.console.Bot)
	if isKeyboard {
		s.typed = newKeyQueue(ctx)
		in = s.typed
		greeting += s.Escape.hint()
	}
	if s.console.Ended == nil {
		t.display.notice(greeting)
	}
	if isKeyboard {
		t.readKeys(s.keyHandler(t.display, redraw), func() { s.depart(detach) })
	}
	return client.Attachment{
		In: in, Out: t.display, Err: t.display, Sizes: sizes, OnNotice: t.display.notice,
		OnLink: func(cause error) {
			t.display.notice(s.noteLink(cause))
			if cause == nil {
				redraw()
			}
		},
	}, t.release, nil
}

// keyHandler never waits, for the link or for the display, so that the escape key is always heard.
func (s *session) keyHandler(d *display, redraw func()) func([]byte) (more bool) {
	scanner := escapeScanner{escape: s.Escape}
	wasFull := false
	return func(typed []byte) bool {
		if d.isCovered.Swap(false) {
			redraw()
		}
		keys, wantsHelp, how := scanner.scan(typed)
		if wantsHelp {
			go d.notice(s.Escape.help())
		}
		isFull := !s.typed.add(keys)
		if isFull && !wasFull {
			go d.notice(fmt.Sprintf("%d MiB of input is waiting, so what you type now is dropped", maxTyped>>20))
		}
		wasFull = isFull
		if how != stay {
			s.depart(how)
		}
		return how == stay
	}
}

// sendSizes follows the terminal's size until ctx ends. It has the program draw itself again by giving it another size for a moment.
func (s *session) sendSizes(ctx context.Context, sizes chan<- fleet.TerminalSize, redraws <-chan struct{}) {
	resized := watchSize(ctx)
	sent := s.startSize
	send := func(size fleet.TerminalSize) {
		select {
		case sizes <- size:
			sent = size
		case <-ctx.Done():
		}
	}
	for ctx.Err() == nil {
		size := sizeOf(s.Screen)
		if size != sent {
			send(size)
		}
		select {
		case <-resized:
		case <-redraws:
			size.Columns--
			send(size)
			_ = await.Sleep(ctx, redrawPause) // the loop sees the end of ctx
		case <-ctx.Done():
		}
	}
}
