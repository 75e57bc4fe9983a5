package runs

import (
	"github.com/edgectl/edgectl/internal/wire"
	"github.com/edgectl/edgectl/relay/internal/hub"
	"github.com/edgectl/edgectl/relay/internal/registry"
)

// LinkUp implements hub.Listener.
func (s *Service) LinkUp(l *hub.Link) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.setLinkLocked(s.botStateLocked(l.Bot), l)
	s.settleLocked()
	l.Send(&wire.Synced{})
}

// LinkDown implements hub.Listener.
func (s *Service) LinkDown(l *hub.Link) {
	s.mu.Lock()
	defer s.settleAndUnlock()
	if b := s.bots[l.Bot]; b != nil {
		s.setLinkLocked(b, nil)
	}
}

func (s *Service) setLinkLocked(b *botState, l *hub.Link) {
	b.link = l
	b.argBytesSent = 0
	for _, t := range b.tasks {
		t.argBytesSent = 0
	}
	s.scheduleWaitingToSendLocked(b)
	s.scheduleBotLocked(b)
}

// botChanged is called when a bot is labelled, revoked, removed or found to be a clone.
func (s *Service) botChanged(bot *registry.Bot) {
	s.mu.Lock()
	defer s.settleAndUnlock()
	if bot.State().Gone() {
		s.cancelAllOfLocked(botSender+bot.Name, revokedSender)
	}
	b := s.bots[bot]
	if b == nil {
		return
	}
	s.scheduleBotLocked(b)
	if bot.State().Removed {
		delete(s.bots, bot)
	}
}

// Frame implements hub.Listener.
func (s *Service) Frame(l *hub.Link, frame wire.Frame) {
	switch f := frame.(type) {
	case *wire.Result:
		s.receiveResult(l, f)
	case *wire.Journalled:
		s.receiveJournalSeq(l, f.JournalSeq)
	}
}

func (s *Service) receiveResult(l *hub.Link, result *wire.Result) {
	sanitize(&result.Result)
	s.mu.Lock()
	defer s.settleAndUnlock()
	// Waiting here holds back only this bot's link.
	for s.backlog > maxBacklog && result.Size() > minBotOutput && !s.stopped {
		s.backlogFell.Wait()
	}
	l.Bot.RaiseJournalSeq(l.Store, result.JournalSeq)
	s.applyResultLocked(l, result)
}

// receiveJournalSeq writes down how far a bot's journal has come, so that
// the relay can recognise a reverted store even after a crash of its own.
func (s *Service) receiveJournalSeq(l *hub.Link, journalSeq uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !l.Bot.RaiseJournalSeq(l.Store, journalSeq) {
		return
	}
	// A bot with no task has no run that could be sent twice, and must not be able to fill the log.
	b := s.bots[l.Bot]
	if b == nil || len(b.tasks) == 0 || s.backlog >= maxBacklog {
		return
	}
	frame := &journalledEntry{Bot: l.Bot.Name, Store: l.Store, JournalSeq: journalSeq}
	s.recordLocked(entry{frame: frame}, writeSoon)
}
