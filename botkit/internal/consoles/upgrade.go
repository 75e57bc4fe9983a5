package consoles

import (
	"context"
	"fmt"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/wire"
)

// upgradeWait is what the consoles know of an upgrade. The shell waits for a while, and asks again later.
type upgradeWait struct {
	// deadline is when consoles are ended for it, and lastAsked when the shell last began or stopped waiting.
	deadline, lastAsked time.Time
	// warned are the consoles whose operators have been told.
	warned map[sessionKey]bool
	// holders counts the waits that have succeeded, and so keep new consoles from starting.
	holders int
}

// quiesce waits until no console is running, and lets none start until resume is called.
// New ones may start while it waits, since an upgrade must not lock an operator out, but they do not move its deadline.
func (s *service) quiesce(ctx context.Context) (resume func(), err error) {
	deadline := s.beginUpgradeWait()
	defer s.endUpgradeWait()
	overdue := time.After(time.Until(deadline))
	for {
		running, changed := s.holdUnlessRunning()
		if len(running) == 0 {
			return s.releaseHold, nil
		}
		for _, one := range running {
			if time.Now().Before(deadline) {
				s.warn(one, deadline)
			} else {
				s.stop(one, "the bot is being upgraded, and had waited for "+fleet.FormatDuration(s.upgradeWait))
			}
		}
		select {
		case <-changed:
		case <-overdue:
		case <-ctx.Done():
			return func() {}, ctx.Err()
		}
	}
}

// beginUpgradeWait starts the clock afresh if the shell has not asked for so long that this must be another upgrade.
func (s *service) beginUpgradeWait() (deadline time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.upgrade.deadline.IsZero() || time.Since(s.upgrade.lastAsked) > s.upgradeWait {
		s.upgrade.deadline = time.Now().Add(s.upgradeWait)
		s.upgrade.warned = map[sessionKey]bool{}
	}
	s.upgrade.lastAsked = time.Now()
	return s.upgrade.deadline
}

func (s *service) endUpgradeWait() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.upgrade.lastAsked = time.Now()
}

func (s *service) holdUnlessRunning() (running []*session, changed <-chan struct{}) {
	s.mu.Lock()
	defer s.mu.Unlock()
	running = s.runningLocked(wire.ConsoleService)
	if len(running) == 0 {
		s.upgrade.holders++
		s.upgrade.deadline = time.Time{} // if the upgrade is put off for another reason, a later console gets the whole wait
	}
	return running, s.changed.Next()
}

func (s *service) releaseHold() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.upgrade.holders--
}

// warn tells a console's operator of the deadline, once.
func (s *service) warn(one *session, deadline time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.upgrade.warned[one.key] {
		return
	}
	s.upgrade.warned[one.key] = true
	left := fleet.FormatDuration(time.Until(deadline).Round(time.Second))
	notice := fmt.Sprintf("an upgrade of %s is waiting for this console, and will end it in %s", s.Name, left)
	go func() { _ = one.end.Send(wire.Piece{Type: wire.PieceNotice, Data: []byte(notice)}) }() // its window may be full
}
