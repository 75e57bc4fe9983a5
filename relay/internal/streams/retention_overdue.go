package streams

import (
	"cmp"
	"context"
	"slices"

	"github.com/edgectl/edgectl/fleet"
)

// Overdue says which records each stream's `retain` would drop once the relay's hold ends, and all of its readers have them.
func (s *Service) Overdue(ctx context.Context) ([]fleet.Overdue, error) {
	var list []fleet.Overdue
	for _, j := range s.all() {
		held, _ := j.now()
		retain := j.settings.Load().Retain
		if j.name == fleet.EventsStream || held.records() == 0 || !s.Store.WouldExpire(held.begun, retain) {
			continue
		}
		firstKept, err := j.search(ctx, held, func(e *entry) bool { return !s.Store.WouldExpire(e.written, retain) })
		if err != nil {
			return nil, err
		}
		last, err := j.entry(ctx, max(firstKept-1, held.first))
		if err != nil {
			return nil, err
		}
		list = append(list, fleet.Overdue{
			Stream: j.name, Keep: fleet.FormatDuration(retain), From: held.begun.UTC(), To: last.written.UTC(),
			Rows: int64(last.After.Records - held.before.Records), Bytes: int64(last.After.Bytes - held.before.Bytes),
		})
	}
	slices.SortFunc(list, func(a, b fleet.Overdue) int { return cmp.Compare(a.Stream, b.Stream) })
	return list, nil
}
