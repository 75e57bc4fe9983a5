package lake

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"regexp"
	"time"

	"github.com/edgectl/edgectl/data/objects"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/data/parquet"
)

// fileName matches the files that a relay wrote. Any others are left alone. Each has the records
// of one epoch, so that those of another fleet, or from before a restore, are not taken for the stream's.
var fileName = regexp.MustCompile(`^[^/]+/date=(\d{4}-\d\d-\d\d)/([a-z2-7]{8})-\d{20}\.parquet$`)

// day counts from 1970, in UTC.
type day int64

const microsPerDay = 24 * 60 * 60 * 1e6

func dayOf(t time.Time) day {
	micros := t.UnixMicro()
	if micros < 0 {
		micros -= microsPerDay - 1
	}
	return day(micros / microsPerDay)
}

func (d day) times() span { return span{int64(d) * microsPerDay, int64(d+1)*microsPerDay - 1} }

func (sl *streamLake) folder(d day) string {
	return sl.name + "/date=" + time.UnixMicro(d.times().least).UTC().Format(time.DateOnly)
}

// span is a range of times in microseconds, or of _seq, with both of its ends.
type span struct{ least, greatest int64 }

var everything, nothing = span{math.MinInt64, math.MaxInt64}, span{math.MaxInt64, math.MinInt64}

func (s span) holds(n int64) bool { return s.least <= n && n <= s.greatest }
func (s span) meets(o span) bool  { return max(s.least, o.least) <= min(s.greatest, o.greatest) }
func (s span) with(o span) span   { return span{min(s.least, o.least), max(s.greatest, o.greatest)} }

func (s span) within(o span) span { return span{max(s.least, o.least), min(s.greatest, o.greatest)} }

func bounds(f *parquet.File, group int, column string) span {
	least, greatest := f.Bounds(group, column)
	return span{least, greatest}
}

// file is one of a stream's files, as its name describes it.
type file struct {
	objects.Info
	day   day
	epoch string
}

// divide returns the _seq that in a file mean the stream's own records, and those that mean any others.
func (sl *streamLake) divide(f file) (own, others span) {
	for _, e := range sl.reader.Epochs() {
		if e.Name == f.epoch && e.Through == math.MaxInt64 {
			return everything, nothing
		} else if e.Name == f.epoch {
			return span{0, int64(e.Through)}, span{int64(e.Through) + 1, math.MaxInt64}
		}
	}
	return nothing, everything
}

// list returns the files under the stream's folder or a day's, by day, and each epoch's in order.
func (sl *streamLake) list(ctx context.Context, folder string) (files []file, err error) {
	all, err := sl.Files.List(ctx, folder)
	for _, info := range all {
		if parts := fileName.FindStringSubmatch(info.Name); parts != nil {
			if date, err := time.Parse(time.DateOnly, parts[1]); err == nil {
				files = append(files, file{info, dayOf(date), parts[2]})
			}
		}
	}
	return files, err
}

// opened is a file whose footer has been read.
type opened struct {
	*parquet.File
	objects.Object
	summary
}

// summary is what a footer says of its whole file.
type summary struct {
	size, rows  int64
	times, seqs span
}

func (sl *streamLake) open(ctx context.Context, name string) (*opened, error) {
	for {
		object, err := sl.Files.Open(ctx, name)
		if err != nil {
			return nil, err
		}
		f, err := parquet.Open(object, object.Size())
		if err != nil {
			_ = object.Close()
			if errors.Is(err, objects.ErrReplaced) {
				continue
			}
			return nil, fmt.Errorf("read %s: %w", sl.Files.Locate(name), err)
		}
		sum := summary{size: object.Size(), times: nothing, seqs: nothing}
		for i, group := range f.Groups {
			sum.rows += group.Rows
			sum.times, sum.seqs = sum.times.with(bounds(f, i, fleet.FieldTime)), sum.seqs.with(bounds(f, i, fleet.FieldSeq))
		}
		return &opened{f, object, sum}, nil
	}
}

// summarize remembers the summaries of files that will not change. One that has gone has no rows.
func (sl *streamLake) summarize(ctx context.Context, f file) (summary, error) {
	sl.state.Lock()
	sum, known := sl.summaries[f.Name]
	sl.state.Unlock()
	if known && sum.size == f.Size {
		return sum, nil
	}
	// Size alone cannot tell two versions of a file apart, so nothing is kept from while one may be replaced.
	quiet := false
	select {
	case sl.writing <- struct{}{}:
		quiet = true
		defer func() { <-sl.writing }()
	default:
	}
	o, err := sl.open(ctx, f.Name)
	if errors.Is(err, fs.ErrNotExist) {
		return summary{times: nothing, seqs: nothing}, nil
	} else if err != nil {
		return sum, err
	}
	if quiet || o.full() {
		sl.state.Lock()
		defer sl.state.Unlock()
		sl.summaries[f.Name] = o.summary
	}
	return o.summary, o.Close()
}

// forget drops the summary of a file that is about to change.
func (sl *streamLake) forget(name string) {
	sl.state.Lock()
	defer sl.state.Unlock()
	delete(sl.summaries, name)
}

// expire removes the files whose every record is older than cutoff.
func (sl *streamLake) expire(ctx context.Context, cutoff time.Time) error {
	files, err := sl.list(ctx, sl.name)
	if err == nil && len(files) > 0 {
		err = sl.prepare(ctx)
	}
	for i := 0; err == nil && i < len(files) && files[i].day <= dayOf(cutoff); i++ {
		if files[i].day == dayOf(cutoff) {
			if sum, err := sl.summarize(ctx, files[i]); err == nil && sum.times.greatest >= cutoff.UnixMicro() {
				continue
			}
		}
		err = sl.expireFile(ctx, files[i], cutoff)
	}
	return err
}

// expireFile judges the very version that it removes.
func (sl *streamLake) expireFile(ctx context.Context, f file, cutoff time.Time) error {
	object, err := sl.Files.Open(ctx, f.Name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	version := object.Version()
	_ = object.Close()
	if f.day == dayOf(cutoff) {
		o, err := sl.open(ctx, f.Name)
		if err != nil {
			return err
		}
		_ = o.Close()
		if o.times.greatest >= cutoff.UnixMicro() {
			return nil
		}
	}
	sl.forget(f.Name)
	return sl.remove(ctx, f.Name, version)
}
