package registry

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/edgectl/edgectl/internal/commit"
	"github.com/edgectl/edgectl/internal/disk"
	"github.com/edgectl/edgectl/relay/internal/store"
)

const (
	presenceFormat = 1
	// presenceEntrySize is the most bots in one entry.
	presenceEntrySize = 5000
	// The log is written afresh once it has this many lines for each bot, and presenceSlack more.
	presenceLines, presenceSlack = 3, 1000
)

// presence is the part of a Record that changes when a link comes or goes. It is kept in a log,
// so that a crowd that does either shares one sync. It overrides a row that has the same Store.
type presence struct {
	Name       string    `json:"name"`
	Store      uint64    `json:"store"`
	JournalSeq uint64    `json:"mark,omitempty"`
	Transport  string    `json:"transport"`
	Linked     bool      `json:"linked,omitempty"`
	LastSeen   time.Time `json:"last_seen,omitzero"`
}

type presenceEntry struct {
	Format int        `json:"format"`
	Bots   []presence `json:"bots"`
	// HeardUntil is the latest that a linked bot may have been heard, if this entry is the last. It is zero after a clean stop.
	HeardUntil time.Time `json:"heard_until,omitzero"`
}

// presenceLog writes down the presence of the bots that are added to it. A nil one only renews heardUntil.
type presenceLog struct {
	*commit.Group[*Bot]
	log   *store.Log
	all   func() []*Bot
	lines int
	// heardUntil goes into each entry. Until the relay serves, it is that of the last one.
	heardUntil atomic.Pointer[time.Time]
}

// openPresence also returns the latest presence of each name. Its Group is yet to be started.
func openPresence(ctx context.Context, s *store.Store, all func() []*Bot) (*presenceLog, map[string]presence, error) {
	log, err := s.Log(ctx, "presence", store.Retention{})
	if err != nil {
		return nil, nil, err
	}
	p, latest := &presenceLog{log: log, all: all}, map[string]presence{}
	p.heardUntil.Store(&time.Time{})
	for stored, err := range log.All(ctx) {
		if err != nil {
			return nil, nil, err
		}
		var entry presenceEntry
		if err := json.Unmarshal(stored.Data, &entry); err != nil {
			return nil, nil, fmt.Errorf("entry %d of the store's presence log is damaged: %w", stored.Seq, err)
		}
		if err := disk.CheckFormat("the store's presence log", entry.Format, presenceFormat); err != nil {
			return nil, nil, err
		}
		for _, line := range entry.Bots {
			latest[line.Name] = line
		}
		p.lines += max(len(entry.Bots), 1)
		p.heardUntil.Store(&entry.HeardUntil)
	}
	return p, latest, nil
}

func (p presence) override(record *Record) {
	if p.Store != 0 && p.Store == record.Store {
		record.Transport, record.Linked, record.LastSeen, record.JournalSeq = p.Transport, p.Linked, p.LastSeen, max(p.JournalSeq, record.JournalSeq)
	}
}

// cover moves the LastSeen of a bot that was linked when the relay crashed up to about the time of the crash.
func (p *presenceLog) cover(record *Record, started time.Time) {
	crashed := *p.heardUntil.Load()
	if crashed.After(started) {
		crashed = started.UTC()
	}
	if record.Linked && crashed.After(record.LastSeen) {
		record.LastSeen = crashed
	}
}

func (p *presenceLog) write(bots []*Bot) {
	all := p.all()
	afresh := p.lines > presenceLines*len(all)+presenceSlack
	if afresh {
		bots, p.lines = append(slices.Clip(all), nil), 0
	}
	var first uint64
	for some := range slices.Chunk(bots, presenceEntrySize) {
		entry := presenceEntry{Format: presenceFormat, HeardUntil: *p.heardUntil.Load()}
		for _, b := range some {
			if b == nil {
				continue
			}
			// A line of a bot that was replaced would hide those of its successor.
			if line, removed := b.presence(); !removed {
				entry.Bots = append(entry.Bots, line)
			}
		}
		data, _ := json.Marshal(entry) // it is plain data
		seq, err := p.log.Append(data)
		if err != nil {
			return // the relay stops
		}
		p.lines += max(len(entry.Bots), 1)
		if first == 0 {
			first = seq
		}
	}
	if afresh {
		_ = p.log.Trim(context.Background(), first) // what stays is overridden, and goes the next time
	}
}

func (b *Bot) presence() (line presence, removed bool) {
	b.mu.Lock() // so that the journal sequence is of this store
	defer b.mu.Unlock()
	s := b.State()
	return presence{b.Name, s.Store, b.JournalSeq(), s.Transport, s.Linked, b.lastSeen(s)}, s.Removed
}

// SavePresence returns once the store knows whether, and by which transport, the bot is linked.
func (b *Bot) SavePresence() {
	b.registry.presence.Add(b)
	<-b.registry.presence.Flushed()
}

// Unlinked notes that the bot's link has ended. If keep is set, as when the relay
// stops, the store goes on saying that it is linked.
func (b *Bot) Unlinked(keep bool) {
	_ = b.Change(func(s *State) bool { // it fails only for a bot that has been removed
		s.Online, s.Linked, s.AwaySince, s.LastSeen = false, keep, time.Now(), time.Unix(0, b.heard.Load()).UTC()
		return false
	})
	if !keep {
		b.registry.presence.AddLazy(b)
	}
}
