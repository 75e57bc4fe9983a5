package registry

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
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
}

// presenceLog writes down the presence of the bots that are added to it.
type presenceLog struct {
	*commit.Group[*Bot]
	log   *store.Log
	all   func() []*Bot
	lines int
}

// openPresence also returns the latest presence of each name. Its Group is yet to be started.
func openPresence(ctx context.Context, s *store.Store, all func() []*Bot) (*presenceLog, map[string]presence, error) {
	log, err := s.Log(ctx, "presence", store.Retention{})
	if err != nil {
		return nil, nil, err
	}
	p, latest := &presenceLog{log: log, all: all}, map[string]presence{}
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
		p.lines += len(entry.Bots)
	}
	return p, latest, nil
}

func (p presence) override(record *Record) {
	if p.Store != 0 && p.Store == record.Store {
		record.Transport, record.Linked, record.LastSeen, record.JournalSeq = p.Transport, p.Linked, p.LastSeen, max(p.JournalSeq, record.JournalSeq)
	}
}

func (p *presenceLog) write(bots []*Bot) {
	all := p.all()
	afresh := p.lines > presenceLines*len(all)+presenceSlack
	if afresh {
		bots, p.lines = all, 0
	}
	var first uint64
	for some := range slices.Chunk(bots, presenceEntrySize) {
		entry := presenceEntry{Format: presenceFormat}
		for _, b := range some {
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
		p.lines += len(entry.Bots)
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
	return presence{b.Name, s.Store, b.JournalSeq(), s.Transport, s.Linked, s.LastSeen}, s.Removed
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
