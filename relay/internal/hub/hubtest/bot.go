package hubtest

import (
	"sync/atomic"
	"testing/synctest"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/wire"
)

// Bot is a bot's end of a link. By itself it only sends heartbeats and answers pings.
type Bot struct {
	*Stream
	frozen atomic.Bool
}

// Hello returns the hello of a store with this lineage. The bot offers "change",
// and the read-only "look" and "ping".
func Hello(journalSeq uint64, lineage ...string) *wire.Hello {
	actions := []fleet.Action{{Name: "change", Open: true}, {Name: "look", ReadOnly: true, Open: true}, {Name: "ping", ReadOnly: true}}
	return &wire.Hello{Protocol: wire.Version, Lineage: lineage, JournalSeq: journalSeq, Report: wire.Report{Actions: actions}}
}

// Connect opens a link as the named bot, and sends nothing but heartbeats.
func (r *Relay) Connect(name string) *Bot {
	b := &Bot{Stream: newStream(r.Dial(name, wire.LinkPath))}
	r.running.Go(func() { b.read(wire.ToBot, b.handle) })
	r.running.Go(b.beat)
	return b
}

// Link opens a link as the named bot, and says hello.
func (r *Relay) Link(name string, hello *wire.Hello) *Bot {
	b := r.Connect(name)
	b.Send(hello)
	return b
}

// Freeze makes the link half open: it stays up, but the bot neither answers pings nor sends heartbeats.
func (b *Bot) Freeze() {
	synctest.Wait()
	b.frozen.Store(true)
}

func (b *Bot) handle(frame wire.Frame) {
	ping, isPing := frame.(*wire.Ping)
	if isPing && !b.frozen.Load() {
		_ = wire.Write(b.Conn, &wire.Pong{Nonce: ping.Nonce}) // the reader learns of a failure
		return
	}
	b.keep(frame)
}

func (b *Bot) beat() {
	ticker := time.NewTicker(wire.Heartbeat)
	defer ticker.Stop()
	for {
		select {
		case <-b.ended:
			return
		case <-ticker.C:
		}
		if !b.frozen.Load() {
			_ = wire.Write(b.Conn, &wire.Ping{}) // the reader learns of a failure
		}
	}
}
