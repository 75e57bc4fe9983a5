package lake

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/await"
	"github.com/edgectl/edgectl/relay/internal/streams"
)

const (
	// The lake is listed each surveyEvery, or so that this takes no more than one part of the time in surveyShare, but at least hourly.
	surveyEvery, surveyShare = 30 * time.Second, 100
	// surveyWait is how long a request waits for the first survey after a start.
	surveyWait = 5 * time.Second
)

// keepSurveying notices files that have gone or changed their size, though nobody asks for them.
func (s *Service) keepSurveying(ctx context.Context) {
	for failure := ""; ; {
		began := time.Now()
		err := s.survey(ctx)
		s.markSurveyed()
		if err == nil {
			failure = ""
		} else if ctx.Err() == nil && err.Error() != failure {
			failure = err.Error()
			s.Log.Error("open the lake", "error", err)
		}
		pause := surveyEvery
		if err == nil {
			pause = min(max(surveyEvery, surveyShare*time.Since(began)), time.Hour)
		}
		if await.Sleep(ctx, pause) != nil {
			return
		}
	}
}

// awaitSurvey keeps the first requests after a start from missing a stream that only the lake has, or a fault.
func (s *Service) awaitSurvey(ctx context.Context) {
	select {
	case <-s.surveyed:
	case <-time.After(surveyWait):
	case <-ctx.Done():
	}
}

// AwaitFound fails if the fleet has a lake and it is out of reach. Otherwise the streams now know which numbers it has.
func (s *Service) AwaitFound(ctx context.Context) error {
	s.awaitSurvey(ctx)
	_, err := s.readable(ctx)
	return err
}

func (s *Service) survey(ctx context.Context) error {
	if _, err := s.readable(ctx); err != nil {
		return err
	}
	failure := s.makeLostStreams(ctx)
	names, _ := s.Streams.Names()
	for _, name := range names {
		sl, err := s.streamLake(name)
		if err == nil {
			err = sl.survey(ctx)
		}
		if !s.isDeleted(name) {
			failure = cmp.Or(failure, err)
		}
	}
	return failure
}

// makeLostStreams makes each stream that has files and that the store does not know, as after a restore.
// It begins an epoch of its own, so that its new records are never taken for those in the files.
func (s *Service) makeLostStreams(ctx context.Context) error {
	s.folders.Lock()
	defer s.folders.Unlock()
	folders, failure := s.Files.Folders(ctx)
	known, _ := s.Streams.Names()
	known = append(known, s.Streams.Deleting()...)
	for _, name := range folders {
		if slices.Contains(known, name) || fleet.CheckStreamName(name) != nil {
			continue
		}
		listed, err := s.Files.List(ctx, name)
		if hasParquet(listed) {
			_, err = s.Streams.Reader(name, ReaderName)
		}
		failure = cmp.Or(failure, err)
	}
	return failure
}

func (sl *streamLake) survey(ctx context.Context) error {
	through, _ := sl.reader.Committed()
	files, err := sl.reconcile(ctx, sl.name, everything)
	if err != nil {
		return err
	}
	if _, known := sl.catalog.unaccounted(); !known {
		if err := sl.account(ctx, files, int64(through)); err != nil {
			return err
		}
	}
	if len(files) == 0 {
		return nil
	}
	if err := sl.numberAbove(files); err != nil {
		return err
	}
	return sl.checkSchema(ctx)
}

// numberAbove has a stream that has never had a record go on above the numbers in its files.
func (sl *streamLake) numberAbove(files []*file) error {
	if last, _ := sl.reader.End(); last > 0 {
		return nil
	}
	var highest int64
	for _, f := range files {
		highest = max(highest, f.first)
		if f.Rows > 0 {
			highest = max(highest, f.Seqs.greatest)
		}
	}
	return sl.reader.SkipTo(uint64(highest))
}

// account looks, once for each stream, for files that went before there was a catalog to miss them.
// The files were listed after the records through this number had been written.
func (sl *streamLake) account(ctx context.Context, files []*file, through int64) error {
	var written int64
	var ranges []span
	for _, f := range files {
		if own, _ := sl.divide(f.epoch); own.meets(f.Seqs) {
			written += f.Rows
			ranges = append(ranges, own.within(f.Seqs))
		}
	}
	if erased := sl.reader.Erased(); erased != nil {
		for first, last := range erased.Records.Runs() {
			ranges = append(ranges, span{int64(first), int64(last)})
		}
	}
	var missing []entry
	var unaccounted int64
	if written < through {
		var oldestHeld int64
		var err error
		if missing, oldestHeld, err = sl.findUnwritten(ctx, through); err != nil {
			return err
		}
		if sl.retention() == 0 {
			// Later epochs may begin with a gap.
			unaccounted = uncovered(span{1, min(oldestHeld-1, int64(sl.reader.Epochs()[0].Through))}, ranges)
		}
	}
	return sl.changeFiles(ctx, func() error {
		if _, known := sl.catalog.unaccounted(); known {
			return nil
		}
		for _, e := range missing {
			if sl.catalog.get(e.Name) != nil || sl.isExcused(e.contents) {
				continue
			}
			if err := sl.noteHarmLocked(&file{entry: e}, fleet.LakeMissing, "", nil); err != nil {
				return err
			}
		}
		if unaccounted > 0 {
			sl.announce(sl.name, fleet.LakeIncomplete)
		}
		return sl.catalog.putUnaccounted(sl.name, unaccounted)
	})
}

// findUnwritten returns the files that the stream's records through this number should be in and are not, and the oldest record that it holds.
func (sl *streamLake) findUnwritten(ctx context.Context, through int64) (missing []entry, oldestHeld int64, err error) {
	// open has the file that each day's next such record belongs to. A record that is in a file ends it.
	open := map[position]*entry{}
	oldestHeld = through + 1
	err = sl.eachHeld(ctx, span{1, through}, func(record *fleet.Record) error {
		oldestHeld = min(oldestHeld, int64(record.Seq))
		series := position{day: dayOf(record.Time), epoch: sl.reader.Epochs().Of(record.Seq).Name}
		e := open[series]
		switch covered := sl.catalog.covers(series.epoch, record); {
		case covered && e != nil:
			missing = append(missing, *e)
			delete(open, series)
		case covered:
		case e != nil:
			e.contents = e.with(contentsOfRecord(record))
		default:
			name := sl.nameOf(position{series.day, series.epoch, int64(record.Seq)})
			open[series] = &entry{Name: name, summary: summary{contents: contentsOfRecord(record)}}
		}
		return nil
	})
	for _, e := range open {
		missing = append(missing, *e)
	}
	return missing, oldestHeld, err
}

// eachHeld calls each with the records that the stream still holds of these.
func (sl *streamLake) eachHeld(ctx context.Context, seqs span, each func(*fleet.Record) error) error {
	last, _ := sl.reader.End()
	seqs = seqs.within(span{1, int64(last)})
	if !seqs.meets(everything) {
		return nil
	}
	for record, err := range sl.Streams.Scan(ctx, sl.self, sl.name, streams.Query{After: uint64(seqs.least - 1)}) {
		if err != nil || !seqs.holds(int64(record.Seq)) {
			return err
		}
		if err := cmp.Or(ctx.Err(), each(&record)); err != nil {
			return err
		}
	}
	return nil
}

// uncovered counts the numbers of whole that are in none of the ranges.
func uncovered(whole span, ranges []span) (count int64) {
	slices.SortFunc(ranges, func(a, b span) int { return cmp.Compare(a.least, b.least) })
	next := whole.least
	for _, r := range ranges {
		if part := r.within(whole); part.meets(everything) {
			count += max(part.least-next, 0)
			next = max(next, part.greatest+1)
		}
	}
	return count + max(whole.greatest+1-next, 0)
}
