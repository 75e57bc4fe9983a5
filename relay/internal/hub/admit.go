package hub

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"net/http"
	"reflect"
	"slices"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/wire"
	"github.com/edgectl/edgectl/relay/internal/registry"
)

const (
	helloTime = 15 * time.Second
	// How long an open link has to answer when another arrives with its key. One
	// that continues the same store is nearly always the same bot, back over a
	// half-open link, so it is not kept waiting long.
	probeSame, probeOther = 500 * time.Millisecond, 3 * time.Second
	// maxReport bounds what the relay holds for each bot.
	maxReport = 512 << 10
	// superseded is why a link ends when the same bot has made another.
	superseded = "it made a new link"
)

// admit reads the hello and, unless it refuses, makes l the bot's link.
func (h *Hub) admit(l *Link, reader *wire.Reader) error {
	late := time.AfterFunc(helloTime, func() { _ = l.stream.Close() })
	frame, err := reader.Next()
	late.Stop()
	hello, ok := frame.(*wire.Hello)
	switch {
	case err != nil || !ok || len(hello.Lineage) == 0:
		return fleet.Invalid("a link must begin with a hello")
	case hello.Protocol > wire.Version:
		return fleet.Problemf(http.StatusUpgradeRequired, "the bot speaks protocol %d, and the relay only up to %d", hello.Protocol, wire.Version).
			WithHint("upgrade the relay")
	}
	doubted := needsLivenessProof(l.Bot, hello, h.Link(l.Bot))
	if doubted && !l.answers(reader, hello) {
		return fleet.Problemf(http.StatusServiceUnavailable, "the bot did not answer the relay's ping")
	}
	l.Bot.Heard(hello.Clock, 0)

	h.mu.Lock()
	busy, old := h.arriving[l.Bot], h.links[l.Bot]
	h.arriving[l.Bot] = true
	h.mu.Unlock()
	const racing = "another link with this key is being made"
	if busy {
		return fleet.Problemf(http.StatusServiceUnavailable, racing)
	}
	defer func() {
		h.mu.Lock()
		delete(h.arriving, l.Bot)
		h.mu.Unlock()
	}()
	if !doubted && needsLivenessProof(l.Bot, hello, old) {
		return fleet.Problemf(http.StatusServiceUnavailable, racing)
	}

	if old != nil {
		if err := h.supersede(old, continues(l.Bot, hello)); err != nil {
			return err
		}
	}
	if err := h.record(l, hello); err != nil {
		return err
	}
	h.welcome(l)
	h.mu.Lock()
	h.links[l.Bot] = l
	h.mu.Unlock()
	for _, listener := range h.listeners {
		listener.LinkUp(l)
	}
	h.events.Note(fleet.Event{Type: fleet.EventBotOnline, Bot: l.Bot.Name, Detail: string(l.Transport)})
	return nil
}

// needsLivenessProof reports whether a hello would start an epoch or contest a link. Its sender must then show that it is
// still there: another relay can hold a hello while there is no lead, and pass it on after a later one.
func needsLivenessProof(bot *registry.Bot, hello *wire.Hello, old *Link) bool {
	return old != nil || bot.State().Session != "" && !continues(bot, hello)
}

// answers pings a link that has yet to be admitted.
func (l *Link) answers(reader *wire.Reader, hello *wire.Hello) bool {
	defer time.AfterFunc(helloTime, func() { _ = l.stream.Close() }).Stop()
	for err := wire.Write(l.stream, &wire.Ping{}); err == nil; {
		var frame wire.Frame
		frame, err = reader.Next()
		switch f := frame.(type) {
		case *wire.Pong:
			return err == nil
		case *wire.Report:
			hello.Report = *f
		}
	}
	return false
}

func (h *Hub) welcome(l *Link) {
	l.Send(&wire.Welcome{Name: l.Bot.Name, Epoch: l.Bot.State().Epoch, Relay: h.registry.Relay(l.Bot.Name)})
}

// Readdress tells every linked bot where the relays now are.
func (h *Hub) Readdress() {
	for _, l := range h.Links() {
		h.welcome(l)
	}
}

// continues reports whether the store that says hello is the one that the relay last saw, and no older.
func continues(bot *registry.Bot, hello *wire.Hello) bool {
	return slices.Contains(hello.Lineage, bot.State().Session) && hello.JournalSeq >= bot.JournalSeq()
}

// supersede ends the old link, unless it still answers. A bot holds one link at a
// time, so an answer comes from another machine.
func (h *Hub) supersede(old *Link, sameStore bool) error {
	wait := probeOther
	if sameStore {
		wait = probeSame
	}
	answer := make(chan bool, 1)
	old.Confirm(func(alive bool) { answer <- alive })
	select {
	case alive := <-answer:
		if alive {
			return h.flagClone(old.Bot)
		}
	case <-time.After(wait):
	}
	old.hangUp(superseded)
	<-old.done
	return nil
}

func (h *Hub) flagClone(bot *registry.Bot) error {
	news := false
	err := h.records.Change(bot, func(s *registry.State) bool {
		news, s.Clone = !s.Clone, true
		return news
	})
	if err != nil {
		return err
	}
	if news {
		h.log.Warn("two machines are live with one key", "bot", bot.Name)
		h.events.Note(fleet.Event{Type: fleet.EventBotClone, Bot: bot.Name, Detail: registry.CloneWarning(bot.Name)})
	}
	return fleet.Conflict("another machine is linked as %s with the same key, so one is a copy of the other", bot.Name).
		WithHint("run this one with a new token and its own name")
}

// record stores what is new in the hello. A bot that comes back unchanged costs no write.
func (h *Hub) record(l *Link, hello *wire.Hello) error {
	session := fleet.Clip(hello.Lineage[len(hello.Lineage)-1], 64)
	newEpoch, moved := false, false
	err := h.records.Change(l.Bot, func(s *registry.State) bool {
		write := s.Session != session
		moved = !s.Linked || s.Transport != string(l.Transport)
		if !continues(l.Bot, hello) {
			write, newEpoch, moved = true, s.Session != "", false
			s.Epoch, s.Store, s.JournalSeq = s.Epoch+1, rand.Uint64()|1, hello.JournalSeq
		}
		if !reflect.DeepEqual(hello.Report, s.Report) {
			if report := bounded(hello.Report); !bytes.Equal(wire.Marshal(&report), wire.Marshal(&s.Report)) {
				write, s.Report, s.Catalog = true, report, nil
			}
		}
		s.Session, s.Transport, s.Linked, s.Online = session, string(l.Transport), true, true
		l.Store = s.Store
		return write
	})
	if err == nil && moved {
		h.records.SavePresence(l.Bot)
	}
	if err == nil && newEpoch {
		h.events.Note(fleet.Event{Type: fleet.EventBotEpoch, Bot: l.Bot.Name, Detail: "its store does not continue the last one: it was reverted, copied or lost"})
	}
	return err
}

// bounded keeps a bot with too much to say linked, and says so.
func bounded(report wire.Report) wire.Report {
	report.Version = fleet.Clip(report.Version, 128)
	if size := len(wire.Marshal(&report)); size > maxReport {
		warning := fmt.Sprintf("its facts and actions take %d bytes, and the limit is %d, so they are not listed", size, maxReport)
		return wire.Report{Version: report.Version, Warnings: []string{warning}}
	}
	return report
}
