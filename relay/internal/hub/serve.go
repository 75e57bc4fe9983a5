package hub

import (
	"errors"
	"io"
	"net/http"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/transport"
	"github.com/edgectl/edgectl/internal/wire"
	"github.com/edgectl/edgectl/relay/internal/gateway"
	"github.com/edgectl/edgectl/relay/internal/registry"
)

// reportInterval is the least time between two writes of one bot's reports.
const reportInterval = time.Second

func (h *Hub) botOf(r *http.Request) (*registry.Bot, error) {
	if b := h.registry.BotOf(gateway.CallerOf(r.Context())); b != nil {
		return b, nil
	}
	return nil, fleet.Problemf(http.StatusUnauthorized, "this key is no longer a bot's")
}

// serveLink takes a link from its hello to its end.
func (h *Hub) serveLink(w http.ResponseWriter, r *http.Request) error {
	bot, err := h.botOf(r)
	if err != nil {
		return err
	}
	stream, release, err := gateway.Duplex(w, r)
	if err != nil {
		return err
	}
	defer release()
	l := &Link{Bot: bot, Transport: transport.KindOf(r), stream: stream, writer: wire.NewWriter(stream), done: make(chan struct{})}
	l.writer.Cork = &h.Cork
	reader := l.newReader(stream)
	reader.Cork = &h.Cork

	// Admission needs a deep stack, which this goroutine would keep for as long as the link lasts.
	admitted := make(chan error, 1)
	go func() { admitted <- h.admit(l, reader) }()
	if err := <-admitted; err != nil {
		_ = wire.Write(stream, &wire.Problem{Problem: *fleet.AsProblem(err)})
		return nil
	}
	cause := h.readFrames(l, reader)
	if l.reportUnsaved {
		// No heartbeat will come to store it, and the facts of a bot that is away must outlast a restart.
		_ = h.records.Change(l.Bot, func(*registry.State) bool { return true }) // it fails only if the bot is removed, or the relay is stopping
	}
	h.remove(l, cause)
	return nil
}

// readFrames handles a link's frames, and returns why it can go on no longer.
func (h *Hub) readFrames(l *Link, reader *wire.Reader) error {
	for {
		frame, err := reader.Next()
		if err != nil {
			return err
		}
		switch f := frame.(type) {
		case *wire.Ping:
			err = h.receivePing(l, f)
		case *wire.Beat:
			l.setQuiet(f.Quiet)
			err = h.receivePing(l, &f.Ping)
		case *wire.Alive:
			l.Bot.Seen()
			err = h.saveReport(l)
		case *wire.Traffic:
			l.Bot.SetTraffic(&f.Traffic)
		case *wire.Pong:
			l.receivePong(f.Nonce)
		case *wire.Report:
			err = h.updateReport(l, f)
		default:
			h.deliver(l, frame)
		}
		if err != nil {
			return err
		}
	}
}

func (h *Hub) receivePing(l *Link, ping *wire.Ping) error {
	l.Bot.Heard(ping.Clock, ping.Latency)
	l.Bot.Measured(ping.Load)
	l.writer.Send(&wire.Pong{Nonce: ping.Nonce}) // not by Send, since it needs no answer
	return h.saveReport(l)
}

// saveReport stores a report that came too soon after the one before.
func (h *Hub) saveReport(l *Link) error {
	if !l.reportUnsaved {
		return nil
	}
	return h.updateReport(l, nil)
}

// updateReport takes in what the bot now says of itself, unless report is nil. It stores
// the bot's record at most once a second. What comes sooner is stored with a later heartbeat.
func (h *Hub) updateReport(l *Link, report *wire.Report) error {
	write := time.Since(l.reportSaved) > reportInterval
	l.reportUnsaved = !write
	if write {
		l.reportSaved = time.Now()
	}
	return h.records.Change(l.Bot, func(s *registry.State) bool {
		if report != nil {
			setReport(s, limitReport(*report))
		}
		return write
	})
}

func (h *Hub) deliver(l *Link, frame wire.Frame) {
	for _, listener := range h.listeners {
		listener.Frame(l, frame)
	}
}

// serveLargeResults reads the frames that a bot sends apart from its link, because they would hold that up.
func (h *Hub) serveLargeResults(w http.ResponseWriter, r *http.Request) error {
	bot, err := h.botOf(r)
	if err != nil {
		return err
	}
	l := h.Link(bot)
	if l == nil {
		return fleet.Conflict("%s has no link", bot.Name)
	}
	stream, release, err := gateway.Duplex(w, r)
	if err != nil {
		return err
	}
	defer release()
	reader := l.newReader(stream)
	for {
		frame, err := reader.Next()
		if err != nil || h.Link(bot) != l {
			return nil // the bot then makes a new link, on which it sends again what it holds
		}
		h.deliver(l, frame)
	}
}

// remove tells everyone that a link has ended, and then forgets it. cause is the error that its reader got.
func (h *Hub) remove(l *Link, cause error) {
	l.writer.Close()
	stopping := h.stopping.Err() != nil
	l.Bot.Unlinked(stopping)
	if !stopping {
		for _, listener := range h.listeners {
			listener.LinkDown(l)
		}
	}
	l.markEnded()
	reason := l.endReason(cause)
	if !stopping && reason != reasonSuperseded && !l.Bot.State().Gone() {
		h.log.Debug("bot offline", "bot", l.Bot.Name, "reason", reason, "error", cause)
		h.events.Note(fleet.Event{Type: fleet.EventBotOffline, Bot: l.Bot.Name, Detail: reason})
	}
	// Only now may a new link be admitted, so that all hear of its start after this one's end.
	h.mu.Lock()
	delete(h.links, l.Bot)
	h.mu.Unlock()
	close(l.done)
}

// endReason says for people why a link ended. It is empty if nothing useful is known.
func (l *Link) endReason(cause error) string {
	l.mu.Lock()
	hangUpReason := l.hangUpReason
	l.mu.Unlock()
	switch {
	case hangUpReason != "":
		return hangUpReason
	case errors.Is(cause, wire.ErrMalformed):
		return cause.Error()
	case errors.Is(l.writer.Err(), wire.ErrSlow):
		return "it read too slowly"
	case errors.Is(cause, io.EOF):
		return "it closed its link"
	}
	return ""
}
