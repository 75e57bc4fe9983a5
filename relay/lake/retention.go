package lake

import (
	"context"
	"slices"
	"time"

	"github.com/edgectl/edgectl/fleet"
)

// A file is judged by the time of its newest row, and never by the day in its name: the store
// knows what its clock said when that row was written. A file that has never been read has no such time, and stays.

func (sl *streamLake) retention() time.Duration { return sl.Streams.Settings(sl.name).LakeRetain }

// pastRetention reports whether a file is past the stream's retention, by the word of Store.Expired or Store.WouldExpire.
func (sl *streamLake) pastRetention(c contents, expired func(time.Time, time.Duration) bool) bool {
	keep := sl.retention()
	return keep > 0 && c.Rows > 0 && expired(timeAt(c.Times.greatest), keep)
}

// isExcused reports whether retention accounts for rows that are in no file. On hold it may have removed them since the backup.
func (sl *streamLake) isExcused(c contents) bool {
	if sl.Store.OnHold() {
		return sl.pastRetention(c, sl.Store.WouldExpire)
	}
	return sl.pastRetention(c, sl.Store.Expired)
}

// isFaulty reports whether a file is harmed in a way that retention does not account for.
func (sl *streamLake) isFaulty(f *file) bool {
	return f.Harm != "" && (f.Harm != fleet.LakeMissing || !sl.isExcused(f.contents))
}

// expire removes the files whose every row is past the retention, the oldest first.
func (sl *streamLake) expire(ctx context.Context) error {
	files, err := sl.reconcile(ctx, sl.name, everything)
	if err != nil {
		return err
	}
	files = slices.DeleteFunc(files, func(f *file) bool { return !sl.pastRetention(f.contents, sl.Store.Expired) })
	if len(files) == 0 {
		return nil
	}
	if err := sl.prepare(ctx); err != nil {
		return err
	}
	for _, f := range files {
		if err := sl.changeFiles(ctx, func() error { return sl.expireLocked(ctx, f.Name) }); err != nil {
			return err
		}
	}
	return nil
}

// expireLocked judges the very version that it removes.
func (sl *streamLake) expireLocked(ctx context.Context, name string) error {
	version, err := sl.examineLocked(ctx, name, false)
	if f := sl.catalog.get(name); err != nil || f == nil || !sl.pastRetention(f.contents, sl.Store.Expired) {
		return err
	}
	return sl.removeLocked(ctx, name, version)
}

// removeLocked takes a file out of the catalog first, so that no crash leaves it to be called missing.
func (sl *streamLake) removeLocked(ctx context.Context, name, version string) error {
	if err := sl.catalog.drop(name); err != nil || version == "" {
		return err
	}
	return sl.remove(ctx, name, version)
}

// Overdue returns what the retention in force would delete of each stream now, were the relay not held.
// It fails if the lake is out of reach, since its files would be deleted unannounced once it was back.
func (s *Service) Overdue(ctx context.Context) ([]fleet.Overdue, error) {
	list := []fleet.Overdue{}
	if has, err := s.readable(ctx); err != nil || !has {
		return list, err
	}
	names, _ := s.Streams.Names()
	for _, name := range names {
		if s.Streams.Settings(name).LakeRetain == 0 || s.isDeleted(name) {
			continue
		}
		sl, err := s.streamLake(name)
		if err != nil {
			return nil, err
		}
		overdue, err := sl.overdue(ctx)
		if err != nil {
			return nil, err
		}
		if overdue.Files > 0 {
			list = append(list, overdue)
		}
	}
	return list, nil
}

func (sl *streamLake) overdue(ctx context.Context) (fleet.Overdue, error) {
	files, err := sl.reconcile(ctx, sl.name, everything)
	overdue, all := fleet.Overdue{Stream: sl.name, Keep: fleet.FormatDuration(sl.retention())}, noContents
	for _, f := range files {
		if f.Harm != fleet.LakeMissing && sl.pastRetention(f.contents, sl.Store.WouldExpire) {
			overdue.Files++
			overdue.Bytes += f.Size
			all = all.with(f.contents)
		}
	}
	overdue.Rows, overdue.From, overdue.To = all.Rows, timeAt(all.Times.least), timeAt(all.Times.greatest)
	return overdue, err
}
