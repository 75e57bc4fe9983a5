package entities

import (
	"context"
	"errors"
	"iter"
	"slices"
	"time"

	"github.com/klauspost/compress/s2"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/data/flow"
	"github.com/edgectl/edgectl/internal/wire"
	"github.com/edgectl/edgectl/relay/internal/store"
)

// History is where records that entities have already taken are read again.
type History interface {
	// EachErased calls each with the records of a stream's unfinished erasure.
	EachErased(ctx context.Context, stream string, each func(*fleet.Record) error) error
	// Remaining yields a stream's other records through a number, the oldest first. Each is good until the next.
	Remaining(ctx context.Context, stream string, through uint64) iter.Seq2[*fleet.Record, error]
}

// Erase removes or rebuilds the entities that the records of a stream's unfinished erasure fed, and takes their changes out of the
// feeds. It can be done again after a crash. No sink of those entities runs meanwhile.
func (s *Service) Erase(ctx context.Context, stream string, history History) (removed, rebuilt int, err error) {
	s.applying.Lock()
	defer s.applying.Unlock()
	if s.closed {
		return 0, 0, context.Canceled
	}
	for _, f := range s.families {
		if !slices.Contains(f.engine.Streams(), stream) {
			continue
		}
		f.stop()
		gone, again, err := f.erase(ctx, stream, history)
		f.start(f.tapped, s.feeds)
		removed, rebuilt = removed+gone, rebuilt+again
		if err != nil {
			return removed, rebuilt, err
		}
	}
	return removed, rebuilt, nil
}

// erase is for a family that has stopped.
func (f *family) erase(ctx context.Context, stream string, history History) (removed, rebuilt int, err error) {
	rebuild, err := flow.NewRebuild(f.specs, time.Now())
	if err != nil {
		return 0, 0, err
	}
	taken := f.sources[slices.IndexFunc(f.sources, func(src *source) bool { return src.Stream == stream })].at
	err = history.EachErased(ctx, stream, func(record *fleet.Record) error {
		if record.Seq <= taken {
			rebuild.NoteErased(stream, record)
		}
		return nil
	})
	if err != nil || rebuild.IsEmpty() {
		return 0, 0, err
	}
	if err := f.replay(ctx, history, rebuild); err != nil {
		return 0, 0, err
	}

	removed, rebuilt = f.adopt(rebuild)
	outdated := func(uri string) bool { return rebuild.Outdates(f.engine, uri) }
	for _, o := range f.outlets {
		err = errors.Join(err, o.feed.blank(ctx, outdated))
	}
	// A whole checkpoint drops the earlier ones, and after the filler their file goes too.
	filler := wire.WriteState([]byte{storeFormat})
	(&item{kind: itemFiller, content: f.service.Store.Filler()}).fields(filler)
	_, _ = f.log.Append(filler.Data()) // a failure is the store's, which is returned below
	f.saved = time.Time{}
	f.checkpoint()
	f.writing.Wait()
	return removed, rebuilt, errors.Join(err, context.Cause(f.service.Store.Failed()))
}

// adopt changes the engine. Sinks are told nothing of what was removed, since even its URI may name a person.
func (f *family) adopt(rebuild *flow.Rebuild) (removed, rebuilt int) {
	f.service.mu.Lock()
	defer f.service.mu.Unlock()
	var events []flow.Event
	f.deferred = &events
	removed, rebuilt = f.engine.Adopt(rebuild)
	f.deferred = nil
	for _, v := range events {
		if !v.Entity.Gone() && !f.rebuilding {
			f.letOut(v)
		}
	}
	return removed, rebuilt
}

// replay gives a rebuild the records that the family has taken, the oldest of its streams' first, as it took them.
func (f *family) replay(ctx context.Context, history History, rebuild *flow.Rebuild) error {
	type head struct {
		stream string
		record *fleet.Record
		next   func() (*fleet.Record, error, bool)
	}
	var heads []*head
	advance := func(h *head) (err error) {
		h.record, err, _ = h.next()
		if h.record == nil {
			heads = slices.DeleteFunc(heads, func(other *head) bool { return other == h })
		}
		return err
	}
	for _, src := range f.sources {
		next, stop := iter.Pull2(history.Remaining(ctx, src.Stream, src.at))
		defer stop()
		h := &head{stream: src.Stream, next: next}
		heads = append(heads, h)
		if err := advance(h); err != nil {
			return err
		}
	}
	for len(heads) > 0 {
		oldest := slices.MinFunc(heads, func(a, b *head) int { return a.record.Time.Compare(b.record.Time) })
		rebuild.Replay(oldest.stream, oldest.record)
		if err := advance(oldest); err != nil {
			return err
		}
	}
	return nil
}

// blank erases the changes of some entities that wait in the feed, which nobody reads or writes meanwhile. A log changes only
// at its ends, so all that waits is added again, and the old entries are dropped. A crash between repeats changes, with their IDs.
func (f *Feed) blank(ctx context.Context, picks func(uri string) bool) error {
	first, last, err := f.log.Bounds(ctx)
	if err != nil {
		return err
	}
	found := false
	err = f.eachBlanked(ctx, first, last, picks, func(_ *entry, changed bool) error {
		found = found || changed
		return nil
	})
	if err != nil || !found {
		return err
	}
	_, done := f.end()
	err = f.eachBlanked(ctx, first, last, picks, func(e *entry, _ bool) error {
		_, e.before = f.end()
		return f.append(e.encode())
	})
	if err != nil {
		return err
	}
	f.mu.Lock()
	f.ends[last] = done
	f.mu.Unlock()
	return f.Commit(last)
}

// eachBlanked calls each with some of the feed's entries, as they are without the changes of the entities that are picked.
func (f *Feed) eachBlanked(ctx context.Context, first, last uint64, picks func(uri string) bool, each func(e *entry, changed bool) error) error {
	for seq := first; seq <= last; seq++ {
		old, err := f.entry(ctx, seq)
		if errors.Is(err, store.ErrNotFound) {
			continue
		} else if err != nil {
			return err
		}
		changes, err := s2.Decode(nil, old.changes)
		if err != nil {
			return err
		}
		d, blanked, changed := wire.ReadState(changes), &entry{id: old.id}, false
		for range old.count {
			var stored storedChange
			stored.fields(d)
			if picks(stored.uri) {
				stored, changed = storedChange{}, true
			}
			blanked.add(stored.uri, time.UnixMicro(stored.micros), stored.data)
		}
		if err := d.Err(); err != nil {
			return err
		}
		if err := each(blanked, changed); err != nil {
			return err
		}
	}
	return nil
}
