package streams

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/relay/internal/store"
)

// A stream is deleted by one write: that of a tombstone, which is a row with its name and this suffix, and its epochs.
// What a crash leaves of the stream goes at the next start. The tombstone stays until the lake has none of its files.
// A new stream can have the name meanwhile, and has other epochs.
const tombstoneSuffix = ".deleted"

func (row *streamRow) isTombstone() bool { return strings.HasSuffix(row.Name, tombstoneSuffix) }

func noStream(name string) *fleet.Problem {
	return fleet.NotFound("there is no stream %q", fleet.Clip(name, 80)).WithHint("`edgectl streams` lists them")
}

// Delete removes a stream with its dead letters and its readers. The name has no tombstone.
func (s *Service) Delete(ctx context.Context, name string, audit fleet.Event) error {
	s.creating.Lock()
	defer s.creating.Unlock()
	j := s.journal(name)
	if j == nil {
		return noStream(name)
	}
	// The marks are kept now in case of a crash, and again once the last batch is in.
	if err := j.do(func() error { return s.keepMarks(j) }); err != nil {
		return err
	}
	tombstone := &streamRow{Format: removalFormat, Name: name + tombstoneSuffix, Epochs: j.epochs, Audit: &audit}
	revision, err := s.streamTable.Put(tombstone.Name, tombstone, 0)
	if err != nil {
		return err
	}
	s.mu.Lock()
	dead := s.journals[name+deadSuffix]
	delete(s.journals, name)
	delete(s.journals, name+deadSuffix)
	s.tombstones[name] = store.Row[streamRow]{Value: tombstone, Revision: revision}
	s.mu.Unlock()

	var rows []store.Row[streamRow]
	for _, ending := range []*journal{dead, j} {
		if ending == nil {
			continue
		}
		row, err := ending.end()
		if err != nil {
			return err
		}
		rows = append(rows, row)
	}
	if err := s.keepMarks(j); err != nil {
		return err
	}
	return s.discard(context.WithoutCancel(ctx), name, rows)
}

// end stops the journal for good, and deletes its readers. It returns its row, which no longer changes.
func (j *journal) end() (store.Row[streamRow], error) {
	j.deleted.Store(true)
	j.close()
	j.mu.Lock()
	readers := slices.Collect(maps.Values(j.readers))
	j.grown.Raise()
	j.mu.Unlock()
	for _, r := range readers {
		if err := r.Delete(); err != nil {
			return store.Row[streamRow]{}, err
		}
	}
	j.rowMu.Lock()
	defer j.rowMu.Unlock()
	return j.row, nil
}

// discard removes the logs and rows of a deleted stream, and audits that. The stream's own row is the last, as a start goes by it.
func (s *Service) discard(ctx context.Context, name string, rows []store.Row[streamRow]) error {
	for _, row := range rows {
		if err := s.Store.DiscardLog(ctx, logOfStream(row.Value.Name)); err != nil {
			s.Store.Fail(err) // the name cannot be used until a start has finished this
			return err
		}
		if err := s.streamTable.Delete(row.Revision); err != nil {
			return err
		}
	}
	tombstone, _ := s.tombstone(name)
	if tombstone.Value.Audit == nil {
		return nil
	}
	if err := s.Events.Record(*tombstone.Value.Audit); err != nil {
		return err
	}
	audited := *tombstone.Value
	audited.Audit = nil
	revision, err := s.streamTable.Put(audited.Name, &audited, tombstone.Revision)
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.tombstones[name] = store.Row[streamRow]{Value: &audited, Revision: revision}
	return nil
}

// sortRows parts the table's rows into those in use, and by name the tombstones and what a crash has left of their streams.
func sortRows(rows []store.Row[streamRow]) (live []store.Row[streamRow], tombstones map[string]store.Row[streamRow], left map[string][]store.Row[streamRow]) {
	tombstones, left = map[string]store.Row[streamRow]{}, map[string][]store.Row[streamRow]{}
	byName := map[string]store.Row[streamRow]{}
	for _, row := range rows {
		byName[row.Value.Name] = row
		if row.Value.isTombstone() {
			tombstones[strings.TrimSuffix(row.Value.Name, tombstoneSuffix)] = row
		}
	}
	for name, tombstone := range tombstones {
		row, found := byName[name]
		if !found || row.Value.Epochs[0].Name != tombstone.Value.Epochs[0].Name {
			continue
		}
		if dead, found := byName[name+deadSuffix]; found {
			left[name] = append(left[name], dead)
		}
		left[name] = append(left[name], row)
	}
	for _, row := range rows {
		if !row.Value.isTombstone() && left[strings.TrimSuffix(row.Value.Name, deadSuffix)] == nil {
			live = append(live, row)
		}
	}
	return live, tombstones, left
}

func (s *Service) tombstone(name string) (store.Row[streamRow], bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	row, found := s.tombstones[name]
	return row, found
}

// IsDeleting reports whether the lake may still have files of a deleted stream of this name.
func (s *Service) IsDeleting(name string) bool {
	_, found := s.tombstone(name)
	return found
}

// Deleting returns each name for which IsDeleting holds.
func (s *Service) Deleting() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Sorted(maps.Keys(s.tombstones))
}

// FinishDeletion is called once the lake has no file of a deleted stream.
func (s *Service) FinishDeletion(name string) error {
	tombstone, _ := s.tombstone(name)
	if err := s.streamTable.Delete(tombstone.Revision); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.tombstones, name)
	return nil
}

// IsDeleted reports whether the reader's stream has been deleted.
func (r *Reader) IsDeleted() bool { return r.journal.deleted.Load() }
