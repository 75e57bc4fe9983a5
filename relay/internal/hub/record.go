package hub

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/wire"
	"github.com/edgectl/edgectl/relay/internal/registry"
)

// maxReport bounds what the relay holds for each bot.
const maxReport = 512 << 10

// continuesStore reports whether the store that says hello is the one that the relay last saw, and is no older.
func continuesStore(bot *registry.Bot, hello *wire.Hello) bool {
	return slices.Contains(hello.Lineage, bot.State().Session) && hello.JournalSeq >= bot.JournalSeq()
}

// recordHello puts the bot online, and stores what is new in its hello. A bot that comes back unchanged costs no write.
func (h *Hub) recordHello(l *Link, hello *wire.Hello) error {
	session := fleet.Clip(hello.Lineage[len(hello.Lineage)-1], 64)
	var storeReplaced, presenceChanged bool
	err := h.records.Change(l.Bot, func(s *registry.State) (write bool) {
		write = s.Session != session
		if continuesStore(l.Bot, hello) {
			presenceChanged = !s.Linked || s.Transport != string(l.Transport)
		} else {
			// Saved presence counts only for the store that it names, so for a new one the record is enough.
			storeReplaced = s.Session != ""
			beginEpoch(s, hello)
			write = true
		}
		if report, changed := changedReport(s.Report, hello.Report); changed {
			setReport(s, report)
			write = true
		}
		s.Session = session
		s.Transport = string(l.Transport)
		s.Linked = true
		s.Online = true
		l.Store = s.Store
		return write
	})
	if err != nil {
		return err
	}
	if presenceChanged {
		h.records.SavePresence(l.Bot)
	}
	if storeReplaced {
		h.events.Note(fleet.Event{Type: fleet.EventBotEpoch, Bot: l.Bot.Name, Detail: "its store does not continue the last one: it was reverted, copied or lost"})
	}
	return nil
}

// beginEpoch gives the bot's store a new number. That is odd, which leaves the even ones to stand for no real store.
func beginEpoch(s *registry.State, hello *wire.Hello) {
	s.Epoch++
	s.Store = rand.Uint64() | 1
	s.JournalSeq = hello.JournalSeq
}

// changedReport returns the report to keep, if that would be stored differently from the old one.
func changedReport(old, sent wire.Report) (report wire.Report, changed bool) {
	if reflect.DeepEqual(old, sent) {
		return old, false // the usual case, and cheaper than encoding both
	}
	report = limitReport(sent)
	return report, !bytes.Equal(wire.Marshal(&report), wire.Marshal(&old))
}

func setReport(s *registry.State, report wire.Report) {
	s.Report = report
	s.Catalog = nil // the registry makes it anew from the report
}

// limitReport replaces a report that is too large with a warning, so that the bot can stay linked.
func limitReport(report wire.Report) wire.Report {
	report.Version = fleet.Clip(report.Version, 128)
	if size := len(wire.Marshal(&report)); size > maxReport {
		warning := fmt.Sprintf("its facts and actions take %d bytes, and the limit is %d, so they are not listed", size, maxReport)
		return wire.Report{Version: report.Version, Network: report.Network, Warnings: []string{warning}}
	}
	report.Facts = report.Facts.Clean()
	return report
}
