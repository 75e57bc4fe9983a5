package hub

import (
	"maps"
	"net/http"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/wire"
	"github.com/edgectl/edgectl/relay/internal/registry"
)

const (
	// helloTime is how long a new link has to say hello, and then again to answer a ping.
	helloTime = 15 * time.Second
	// These are how long an open link has to answer a ping when another arrives with its key. A newcomer with
	// the same store is nearly always the same bot, whose old link is half open, so it is not kept waiting long.
	sameStoreWait  = 500 * time.Millisecond
	otherStoreWait = 3 * time.Second

	// reasonSuperseded is why a link ends when the same bot has made another.
	reasonSuperseded = "it made a new link"
)

// admit reads the hello and, unless it refuses, makes l the bot's link.
func (h *Hub) admit(l *Link, reader *wire.Reader) error {
	hello, err := l.readHello(reader)
	if err != nil {
		return err
	}
	proved := false
	if needsLivenessProof(l.Bot, hello, h.Link(l.Bot)) {
		if err := l.proveLiveness(reader, hello); err != nil {
			return err
		}
		proved = true
	}
	l.Bot.Heard(hello.Clock, 0)

	old, ok := h.beginAdmission(l.Bot)
	if !ok {
		return anotherLinkIsBeingMade()
	}
	defer h.endAdmission(l.Bot)
	if !proved && needsLivenessProof(l.Bot, hello, old) { // another link was admitted since the first look
		return anotherLinkIsBeingMade()
	}
	if old != nil {
		if err := h.supersede(old, continuesStore(l.Bot, hello)); err != nil {
			return err
		}
	}
	if err := h.recordHello(l, hello); err != nil {
		return err
	}

	h.welcome(l)
	h.mu.Lock()
	h.links[l.Bot] = l
	h.mu.Unlock()
	h.tellLabels(l.Bot) // they may have changed since the welcome
	for _, listener := range h.listeners {
		listener.LinkUp(l)
	}
	h.linkMade.Raise()
	h.events.Note(fleet.Event{Type: fleet.EventBotOnline, Bot: l.Bot.Name, Detail: string(l.Transport)})
	return nil
}

// closeAfter closes the stream after d, unless the timer is stopped first.
func (l *Link) closeAfter(d time.Duration) *time.Timer {
	return time.AfterFunc(d, func() { _ = l.stream.Close() })
}

func (l *Link) readHello(reader *wire.Reader) (*wire.Hello, error) {
	deadline := l.closeAfter(helloTime)
	defer deadline.Stop()
	frame, err := reader.Next()
	hello, ok := frame.(*wire.Hello)
	if err != nil || !ok || len(hello.Lineage) == 0 {
		return nil, fleet.Invalid("a link must begin with a hello")
	}
	if hello.Protocol > wire.Version {
		return nil, fleet.Problemf(http.StatusUpgradeRequired, "the bot speaks protocol %d, and the relay only up to %d", hello.Protocol, wire.Version).
			WithHint("upgrade the relay")
	}
	return hello, nil
}

// needsLivenessProof reports whether a hello would start an epoch, or contest the bot's open link. Its
// sender must then show that it is still there, because a hello can be stale: a relay of a cluster may
// hold one while there is no lead, and pass it on after the same bot has sent a later one.
func needsLivenessProof(bot *registry.Bot, hello *wire.Hello, open *Link) bool {
	linkedBefore := bot.State().Session != ""
	return open != nil || linkedBefore && !continuesStore(bot, hello)
}

// proveLiveness pings a link that has yet to be admitted, and waits for the answer.
// A report that comes before the answer replaces the one in the hello.
func (l *Link) proveLiveness(reader *wire.Reader, hello *wire.Hello) error {
	deadline := l.closeAfter(helloTime)
	defer deadline.Stop()
	unanswered := fleet.Problemf(http.StatusServiceUnavailable, "the bot did not answer the relay's ping")
	if err := wire.Write(l.stream, &wire.Ping{}); err != nil {
		return unanswered
	}
	for {
		frame, err := reader.Next()
		if err != nil {
			return unanswered
		}
		switch f := frame.(type) {
		case *wire.Pong:
			return nil
		case *wire.Report:
			hello.Report = *f
		}
	}
}

// beginAdmission returns the bot's open link, if it has one. ok is false if another link of the bot is being admitted.
func (h *Hub) beginAdmission(bot *registry.Bot) (open *Link, ok bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.admitting[bot] {
		return nil, false
	}
	h.admitting[bot] = true
	return h.links[bot], true
}

func (h *Hub) endAdmission(bot *registry.Bot) {
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.admitting, bot)
}

func anotherLinkIsBeingMade() error {
	return fleet.Problemf(http.StatusServiceUnavailable, "another link with this key is being made")
}

func (h *Hub) welcome(l *Link) {
	l.welcoming.Lock()
	defer l.welcoming.Unlock()
	h.welcomeLocked(l)
}

func (h *Hub) welcomeLocked(l *Link) {
	state := l.Bot.State()
	l.toldLabels = state.Labels
	l.Send(&wire.Welcome{Name: l.Bot.Name, Epoch: state.Epoch, Relay: h.registry.Relay(l.Bot.Name), Labels: state.Labels, TakesBeats: true})
}

// tellLabels welcomes a linked bot again if its labels have changed. It has them before any run that is sent after the change.
func (h *Hub) tellLabels(bot *registry.Bot) {
	l := h.Link(bot)
	if l == nil {
		return
	}
	l.welcoming.Lock()
	defer l.welcoming.Unlock()
	if !maps.Equal(l.toldLabels, bot.State().Labels) {
		h.welcomeLocked(l)
	}
}

// supersede ends the old link to make way for a new one, unless it still answers.
// A bot holds one link at a time, so an answer means that there are two machines.
func (h *Hub) supersede(old *Link, sameStore bool) error {
	wait := otherStoreWait
	if sameStore {
		wait = sameStoreWait
	}
	answer := make(chan bool, 1)
	old.Confirm(func(alive bool) { answer <- alive })
	select {
	case alive := <-answer:
		if alive {
			return h.refuseClone(old.Bot)
		}
	case <-time.After(wait):
	}
	old.hangUp(reasonSuperseded)
	<-old.done
	return nil
}

// refuseClone flags the bot as a clone, and returns the refusal for its second machine.
func (h *Hub) refuseClone(bot *registry.Bot) error {
	newlyFlagged := false
	err := h.records.Change(bot, func(s *registry.State) bool {
		newlyFlagged = !s.Clone
		s.Clone = true
		return newlyFlagged
	})
	if err != nil {
		return err
	}
	if newlyFlagged {
		h.log.Warn("two machines are live with one key", "bot", bot.Name)
		h.events.Note(fleet.Event{Type: fleet.EventBotClone, Bot: bot.Name, Detail: registry.CloneWarning(bot.Name)})
	}
	return fleet.Conflict("another machine is linked as %s with the same key, so one is a copy of the other", bot.Name).
		WithHint("run this one with a new token and its own name")
}
