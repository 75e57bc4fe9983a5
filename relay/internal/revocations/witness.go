package revocations

import (
	"github.com/edgectl/edgectl/internal/revocation"
	"github.com/edgectl/edgectl/internal/wire"
	"github.com/edgectl/edgectl/relay/internal/hub"
)

// stage is how far the exchange on one link has come.
type stage uint8

const (
	// handingBack is the stage of a bot whose summary differs from the relay's, so that it may have more.
	handingBack stage = iota
	// storing is that of one that has yet to answer the last page.
	storing
	// idle is that of one that can be sent the next.
	idle
)

// witness is a linked bot that keeps revocations. Those of version 0.1.0 never become one.
type witness struct {
	link    *hub.Link
	stage   stage
	summary wire.Witness
	// through is the last serial that has been sent. handed counts what has come back.
	through uint64
	handed  int
}

// LinkUp implements hub.Listener. The bot speaks first.
func (*Service) LinkUp(*hub.Link) {}

// LinkDown implements hub.Listener.
func (s *Service) LinkDown(l *hub.Link) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.witnesses, l)
}

// Frame implements hub.Listener.
func (s *Service) Frame(l *hub.Link, frame wire.Frame) {
	switch f := frame.(type) {
	case *wire.Witness:
		s.heardSummary(l, f)
	case *wire.Revocations:
		s.heardPage(l, f.Items)
	}
}

func (s *Service) heardSummary(l *hub.Link, summary *wire.Witness) {
	s.mu.Lock()
	defer s.mu.Unlock()
	w := s.witnesses[l]
	switch {
	case w == nil && s.Hub.Link(l.Bot) == l:
		w = &witness{link: l, summary: *summary}
		s.witnesses[l] = w
		s.askLocked(w, 0, true)
	case w != nil && w.stage == storing:
		w.stage = idle
		s.sendLocked(w)
	}
}

func (s *Service) heardPage(l *hub.Link, items []wire.Revocation) {
	s.mu.Lock()
	w := s.witnesses[l]
	asked := w != nil && w.stage == handingBack
	s.mu.Unlock()
	if !asked {
		return
	}
	if err := s.learn(items); err != nil {
		s.Log.Error("apply the revocations that a bot handed back", "bot", l.Bot.Name, "error", err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	w.handed += len(items)
	if len(items) == 0 || w.handed > 2*revocation.Window {
		s.askLocked(w, 0, false)
		return
	}
	s.askLocked(w, items[len(items)-1].Serial, true)
}

// askLocked asks for the page after a serial, for as long as the bot has more and its summary differs.
func (s *Service) askLocked(w *witness, after uint64, hasMore bool) {
	agrees := s.list.Summary(w.summary.Last) == w.summary
	if !agrees && hasMore {
		w.link.Send(&wire.AskRevocations{After: after})
		return
	}
	// One that still differs lacks some, and is sent them all.
	if agrees {
		w.through = w.summary.Last
	}
	w.stage = idle
	s.sendLocked(w)
}

func (s *Service) sendLocked(w *witness) {
	if w.stage != idle {
		return
	}
	page := s.list.Page(w.through)
	if len(page) == 0 || s.Store.OnHold() {
		return
	}
	w.stage = storing
	w.through = page[len(page)-1].Serial
	w.link.Send(&wire.Revocations{Items: page})
}

// SendAll sends each bot what it lacks, unless the relay is held.
func (s *Service) SendAll() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, w := range s.witnesses {
		s.sendLocked(w)
	}
}

// Witnesses counts the linked bots that have no revocation which the relay lacks, and those that may still have.
func (s *Service) Witnesses() (heard, pending int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, w := range s.witnesses {
		if w.stage == handingBack {
			pending++
		}
	}
	return len(s.witnesses) - pending, pending
}
