package lake

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"slices"

	"golang.org/x/sync/semaphore"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/relay/internal/streams"
)

// erasedRows tells which rows in the files of one epoch are erased. A nil one has none.
type erasedRows struct {
	// own are the numbers that mean the stream's own records.
	own              span
	records, foreign streams.SeqSet
}

func (sl *streamLake) erasedIn(epoch string, erased *streams.Erased) *erasedRows {
	if erased == nil {
		return nil
	}
	own, _ := sl.divide(epoch)
	return &erasedRows{own, erased.Records, erased.Foreign[epoch]}
}

func (e *erasedRows) has(seq int64) bool { return e.count(span{seq, seq}) > 0 }

func (e *erasedRows) hasAll(seqs span) bool {
	return seqs.greatest < seqs.least || e.count(seqs) > uint64(seqs.greatest-seqs.least)
}

func (e *erasedRows) count(seqs span) uint64 {
	if e == nil {
		return 0
	}
	in := func(set streams.SeqSet, s span) uint64 {
		return set.Count(uint64(max(s.least, 1)-1), uint64(max(s.greatest, 0)))
	}
	return in(e.records, e.own.within(seqs)) + in(e.foreign, seqs)
}

// countRevived counts the rows in a file that a finished erasure has removed. They come back with a copy of the file from before it.
func (sl *streamLake) countRevived(epoch string, o *opened) (count int64, err error) {
	erased := sl.erasedIn(epoch, sl.reader.Erased())
	if erased.count(o.summary.Seqs) == 0 {
		return 0, nil
	}
	var unfinished *erasedRows
	if erasure := sl.Streams.Erasure(sl.name); erasure != nil {
		unfinished = sl.erasedIn(epoch, &erasure.Erased)
	}
	for group := range o.Groups {
		revived, err := o.countErased(group, erased, unfinished)
		if err != nil {
			return 0, err
		}
		count += revived
	}
	return count, nil
}

// noteRevivedLocked has a file with such rows count as damaged, so that nobody is sent it and a mend writes it again. The mend is not to miss them.
func (sl *streamLake) noteRevivedLocked(f *file, o *opened, revived int64) error {
	if f.Harm == "" {
		sl.Log.Warn("a file of the lake has erased records again, as a copy from before the erasure would", "file", sl.Files.Locate(f.Name), "rows", revived)
	}
	expected, found := *f, o.summary
	found.Rows -= revived
	if o.is(&f.summary) {
		expected.Rows = found.Rows
	}
	return sl.noteHarmLocked(&expected, fleet.LakeDamaged, o.Version(), &found)
}

// beginScan returns a scan of a stream's files alone, or nil if the fleet has no lake.
func (s *Service) beginScan(ctx context.Context, stream string) (*scan, error) {
	sc, err := s.newScan(ctx, s.self, stream, Selection{})
	if err != nil {
		return nil, err
	}
	if has, err := s.readable(ctx); err != nil || !has {
		return nil, err
	}
	sc.lake, err = s.streamLake(stream)
	return sc, err
}

// EachRow calls each with the rows in a stream's files, day by day: its own records through a number, and all that it never had or
// that a restore took from it. For those, foreign names their epoch. A harmed file gives what it does in Scan.
func (s *Service) EachRow(ctx context.Context, stream string, through uint64, each func(row *fleet.Record, foreign string) error) error {
	sc, err := s.beginScan(ctx, stream)
	if err != nil || sc == nil {
		return err
	}
	sc.yield = func(row *fleet.Record) error {
		if own, _ := sc.lake.divide(sc.epoch); own.holds(int64(row.Seq)) {
			return each(row, "")
		}
		return each(row, sc.epoch)
	}
	if err := sc.fromLake(span{0, int64(min(through, math.MaxInt64))}, true); err != nil {
		return err
	}
	return sc.partial()
}

// EachErased calls each with the rows of a stream's unfinished erasure that can still be read in its files.
func (s *Service) EachErased(ctx context.Context, stream string, each func(*fleet.Record) error) error {
	sc, err := s.beginScan(ctx, stream)
	erasure := s.Streams.Erasure(stream)
	if err != nil || sc == nil || erasure == nil {
		return err
	}
	sc.yield, sc.only = each, &erasure.Erased
	return sc.fromLake(everything, true)
}

// Erase writes each file that has rows of a stream's unfinished erasure again, without them. It can be done again after a crash.
func (s *Service) Erase(ctx context.Context, stream string) error {
	erasure := s.Streams.Erasure(stream)
	if has, err := s.readable(ctx); err != nil || !has || erasure == nil {
		return err
	}
	sl, err := s.streamLake(stream)
	if err != nil {
		return err
	}
	// A pass that read the records before they were hidden ends first. This one also lets the stream drop those that it passes over.
	if err := sl.flush(ctx); err != nil {
		return err
	}
	files, err := sl.reconcile(ctx, sl.name, everything)
	if err != nil {
		return err
	}
	for _, f := range files {
		if sl.erasedIn(f.epoch, &erasure.Erased).count(f.Seqs) == 0 {
			continue
		}
		// One file that is harmed does not keep the rows in the others.
		if failure := sl.rewrite(ctx, f.Name); failure != nil && err == nil {
			err = fmt.Errorf("write %s again: %w", sl.Files.Locate(f.Name), failure)
		}
	}
	return err
}

func (sl *streamLake) rewrite(ctx context.Context, name string) error {
	end, err := sl.beginWriting(ctx)
	if err != nil {
		return err
	}
	defer end()
	if err := sl.prepare(ctx); err != nil {
		return err
	}
	// All of it is read first, so that no damage passes for erased rows, or is copied under a good checksum.
	f, version, err := sl.examined(ctx, name, true)
	switch {
	case err != nil || f == nil:
		return err
	case f.Harm == "":
		return sl.purge(ctx, f, version)
	case !sl.isFaulty(f):
		return nil
	}
	r, err := sl.planRefill(ctx, f, version)
	if err != nil {
		return err
	}
	if !r.isWhole() {
		return fleet.Conflict("it is %s", f.Harm).WithHint(mendHint)
	}
	r.erasing = true
	return r.write(ctx, true)
}

// isDeleted reports whether a stream that was listed has gone since, or waits for the files of an earlier one of its name to go.
func (s *Service) isDeleted(name string) bool {
	_, err := s.Streams.View(s.self, name, "")
	return err != nil || s.Streams.IsDeleting(name)
}

// checkExists comes before each change, so that nobody who still has a deleted stream's part of the lake changes its successor's.
func (sl *streamLake) checkExists() error {
	if sl.reader.IsDeleted() {
		return fleet.NotFound("the stream %s has been deleted", sl.name)
	}
	return nil
}

// Rows returns how many rows a stream's files should have. It fails if the fleet has a lake, and that is out of reach.
func (s *Service) Rows(ctx context.Context, stream string) (rows uint64, err error) {
	sc, err := s.beginScan(ctx, stream)
	if err != nil || sc == nil {
		return 0, err
	}
	files, err := sc.lake.reconcile(ctx, stream, everything)
	for _, f := range files {
		rows += uint64(f.Rows)
	}
	return rows, err
}

// RemoveDeleted removes all that a relay wrote in the folder of a stream that has been deleted. It can be done again after a crash.
func (s *Service) RemoveDeleted(ctx context.Context, stream string) error {
	s.folders.Lock()
	defer s.folders.Unlock()
	if err := s.forget(ctx, stream); err != nil {
		return err
	}
	if has, err := s.readable(ctx); err != nil || !has {
		return err
	}
	if err := s.Files.Tidy(ctx, stream+"/"); err != nil {
		return err
	}
	listed, err := s.Files.List(ctx, stream)
	if err != nil {
		return err
	}
	// The list of columns goes last, and the empty folder with it.
	for _, info := range slices.Backward(listed) {
		if !fileName.MatchString(info.Name) && info.Name != stream+"/"+columnsFile && info.Name != stream+"/"+schemaFile {
			continue
		}
		_, version, err := readSmall(ctx, s.Files, info.Name, 0)
		if err == nil {
			err = s.remove(ctx, info.Name, version)
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("remove %s: %w", s.Files.Locate(info.Name), err)
		}
	}
	return nil
}

// forget waits for the work on a deleted stream's files to end, and removes its catalog.
func (s *Service) forget(ctx context.Context, stream string) error {
	s.mu.Lock()
	sl, known := s.lakes[stream], s.stored[stream]
	s.mu.Unlock()
	if sl != nil {
		for _, lock := range []*semaphore.Weighted{sl.writing, sl.changing} {
			if err := lock.Acquire(ctx, 1); err != nil {
				return err
			}
			lock.Release(1)
		}
		known = sl.catalog
	}
	if known != nil {
		if err := known.clear(); err != nil {
			return err
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.lakes, stream)
	delete(s.stored, stream)
	return nil
}
