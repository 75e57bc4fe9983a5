package lake

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math"
	"slices"
	"syscall"

	"github.com/edgectl/edgectl/data/objects"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/data/parquet"
)

// errUnreadable is the failure to open a file that is missing, or whose footer is damaged. The catalog then says which, unless it has dropped the file.
var errUnreadable = errors.New("the file is damaged or missing")

// isDamage tells what is wrong with a file from a failure to reach it. A disk answers EIO for a bad block.
func isDamage(err error) bool {
	return errors.Is(err, parquet.ErrDamaged) || errors.Is(err, syscall.EIO)
}

// opened is a file whose footer has been read.
type opened struct {
	*parquet.File
	objects.Object
	summary summary
}

func openObject(object objects.Object) (*opened, error) {
	f, err := parquet.OpenOwn(object, object.Size())
	if err != nil {
		return nil, err
	}
	return &opened{f, object, summary{contents: contentsOfFile(f), Size: object.Size(), Footer: f.FooterChecksum()}}, nil
}

// is reports whether the file has the footer that a summary was made of.
func (o *opened) is(sum *summary) bool {
	return sum != nil && sum.Size == o.summary.Size && sum.Footer == o.summary.Footer
}

// verifyFooter proves the summary of a file whose checksums are not known.
func (o *opened) verifyFooter() error {
	if len(o.Columns) < fixedColumns || o.summary.Rows == 0 {
		return parquet.ErrDamaged
	}
	if err := o.VerifyFooter(); err != nil {
		return err
	}
	return o.VerifyColumns(o.Columns[timeColumn:fixedColumns])
}

// verifyAll reads all of the file, and gives its summary a checksum. With none to compare that with, it decodes every page.
func (o *opened) verifyAll(checksum uint32) (err error) {
	if o.summary.Checksum, err = parquet.Checksum(o.Object, o.Size()); err != nil {
		return err
	}
	switch checksum {
	case o.summary.Checksum:
		return nil
	case 0:
		return errors.Join(o.VerifyStart(), o.VerifyColumns(o.Columns))
	}
	return parquet.ErrDamaged
}

// changeFiles runs change while no other can change the stream's files or its catalog.
func (sl *streamLake) changeFiles(ctx context.Context, change func() error) error {
	if err := sl.changing.Acquire(ctx, 1); err != nil {
		return err
	}
	defer sl.changing.Release(1)
	if err := sl.checkExists(); err != nil {
		return err
	}
	return change()
}

// reconcile brings the catalog up to date with a listing of the stream's folder or a day's, for the days that meet these times.
// It returns their files, with those that are harmed, in order of arrival.
func (sl *streamLake) reconcile(ctx context.Context, folder string, times span) ([]*file, error) {
	listed, err := sl.Files.List(ctx, folder)
	if err != nil {
		return nil, err
	}
	sizes := map[string]int64{}
	for _, info := range listed {
		if at, ok := parseName(info.Name); ok && at.day.times().meets(times) {
			sizes[info.Name] = info.Size
		}
	}
	var doubted []string
	for _, f := range sl.catalog.during(times) {
		size, present := sizes[f.Name]
		delete(sizes, f.Name)
		whole := present && f.Harm == "" && size == f.Size
		stillMissing := !present && f.Harm == fleet.LakeMissing
		if !whole && !stillMissing {
			doubted = append(doubted, f.Name)
		}
	}
	doubted = slices.AppendSeq(doubted, maps.Keys(sizes))
	if len(doubted) > 0 {
		// The catalog is that of one place, and a disk that is not mounted has not lost its files.
		if err := sl.findPlace(ctx, false); err != nil {
			return nil, err
		}
	}
	// What a file should hold can depend on the one after it.
	slices.Sort(doubted)
	for _, name := range slices.Backward(doubted) {
		if err := sl.examine(ctx, name, false); err != nil {
			return nil, err
		}
	}
	files := sl.catalog.during(times)
	sl.sortByArrival(files)
	return files, nil
}

// examine makes the catalog say what is true of a file. With thorough it reads all of it, and otherwise no more than it must.
func (sl *streamLake) examine(ctx context.Context, name string, thorough bool) error {
	return sl.changeFiles(ctx, func() error {
		_, err := sl.examineLocked(ctx, name, thorough)
		return err
	})
}

// examineLocked returns the version that it examined, which is "" if there is none.
func (sl *streamLake) examineLocked(ctx context.Context, name string, thorough bool) (version string, err error) {
	for err = objects.ErrReplaced; errors.Is(err, objects.ErrReplaced); {
		var object objects.Object
		object, err = sl.Files.Open(ctx, name)
		if errors.Is(err, fs.ErrNotExist) {
			return "", sl.noteMissingLocked(name)
		} else if err != nil {
			return "", err
		}
		version = object.Version()
		err = sl.judgeLocked(name, object, thorough)
		_ = object.Close()
	}
	if err != nil {
		return "", fmt.Errorf("read %s: %w", sl.Files.Locate(name), err)
	}
	return version, nil
}

func (sl *streamLake) judgeLocked(name string, object objects.Object, thorough bool) error {
	f := sl.catalog.get(name)
	if f == nil {
		f = sl.unknownFile(name)
	}
	if f.Harm != "" && f.judged == object.Version() && !thorough {
		return nil
	}
	var found *summary
	o, err := openObject(object)
	switch {
	case err != nil:
	case o.is(&f.summary) && f.Harm == "" && !thorough:
		return nil
	case o.is(&f.summary):
		found = &o.summary
		err = o.verifyAll(f.Checksum)
	case o.summary.Size == f.Size && o.summary.Rows == f.Rows:
		err = parquet.ErrDamaged // it is no other version, so its footer has changed
	default:
		err = o.verifyFooter()
		if err == nil {
			found = &o.summary
		}
		if err == nil && (thorough || f.Harm != "") {
			err = o.verifyAll(0)
		}
	}
	var revived int64
	if err == nil {
		revived, err = sl.countRevived(f.epoch, o)
	}
	switch {
	case isDamage(err):
		return sl.noteHarmLocked(f, fleet.LakeDamaged, object.Version(), found)
	case err != nil:
		return err
	case revived > 0:
		return sl.noteRevivedLocked(f, o, revived)
	case found.Rows < f.Rows && !sl.willBeWritten(f, found.Seqs.greatest+1):
		return sl.noteHarmLocked(f, fleet.LakeIncomplete, object.Version(), found)
	}
	return sl.catalog.putWhole(name, *found)
}

// unknownFile returns what a file that is not in the catalog may hold, to judge by its name and those of the others.
func (sl *streamLake) unknownFile(name string) *file {
	at, _ := parseName(name)
	f := &file{entry: entry{Name: name}, position: at}
	f.Times, f.Seqs = at.day.times(), span{at.first, math.MaxInt64}
	if own, _ := sl.divide(at.epoch); own == everything {
		through, _ := sl.reader.Committed()
		f.Seqs.greatest = max(at.first, int64(through))
	}
	for _, other := range sl.catalog.series(at.day, at.epoch) {
		if other.first > at.first {
			f.Seqs.greatest = min(f.Seqs.greatest, other.first-1)
		}
	}
	return f
}

// willBeWritten reports whether the next pass writes a file's rows from this one on. It does after a restore, to a lake that is older than the backup.
func (sl *streamLake) willBeWritten(f *file, from int64) bool {
	through, _ := sl.reader.Committed()
	last, _ := sl.reader.End()
	own, _ := sl.divide(f.epoch)
	unwritten := own.within(span{int64(through) + 1, int64(last)})
	series := sl.catalog.series(f.day, f.epoch)
	isNewest := len(series) > 0 && series[len(series)-1].Name == f.Name
	return isNewest && from <= f.Seqs.greatest && unwritten.holds(from) && unwritten.holds(f.Seqs.greatest)
}

func (sl *streamLake) noteMissingLocked(name string) error {
	f := sl.catalog.get(name)
	if f == nil || sl.willBeWritten(f, f.Seqs.least) {
		return sl.catalog.drop(name)
	}
	return sl.noteHarmLocked(f, fleet.LakeMissing, "", nil)
}

func (sl *streamLake) noteHarmLocked(f *file, harm fleet.LakeHarm, version string, found *summary) error {
	harmed := *f
	harmed.Harm, harmed.judged, harmed.found = harm, version, found
	if found != nil && found.Rows > harmed.Rows {
		harmed.summary = *found
		harmed.Checksum = 0 // it is that of the damage
	}
	if err := sl.catalog.put(harmed); err != nil {
		return err
	}
	if f.Harm == "" && sl.isFaulty(&harmed) {
		sl.announce(f.Name, harm)
	}
	return nil
}

// announce tells of a fault that has just been found.
func (s *Service) announce(name string, harm fleet.LakeHarm) {
	s.Log.Error("a file of the lake is "+string(harm), "file", s.Files.Locate(name), "hint", mendHint)
	s.Events.Note(fleet.Event{Type: fleet.EventLakeDamaged, Detail: fmt.Sprintf("%s is %s; %s", name, harm, mendHint)})
}

// open returns a file whose footer can be believed, or errUnreadable. The pages of one that is harmed may yet be damaged.
func (sl *streamLake) open(ctx context.Context, name string) (*opened, error) {
	o, err := sl.openKnown(ctx, name)
	if !errors.Is(err, errUnreadable) {
		return o, err
	}
	err = sl.changeFiles(ctx, func() (err error) {
		if _, err := sl.examineLocked(ctx, name, false); err != nil {
			return err
		}
		o, err = sl.openKnown(ctx, name)
		if f := sl.catalog.get(name); errors.Is(err, errUnreadable) && f != nil && f.Harm == "" {
			return objects.ErrReplaced // by an earlier lead, in this very moment
		}
		return err
	})
	return o, err
}

// openKnown returns errUnreadable unless the file is a version that the catalog knows.
func (sl *streamLake) openKnown(ctx context.Context, name string) (*opened, error) {
	object, err := sl.Files.Open(ctx, name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, errUnreadable
	} else if err != nil {
		return nil, err
	}
	o, err := openObject(object)
	if f := sl.catalog.get(name); err == nil && f != nil && (o.is(&f.summary) || o.is(f.found)) {
		return o, nil
	}
	_ = object.Close()
	if err == nil || isDamage(err) || errors.Is(err, objects.ErrReplaced) {
		return nil, errUnreadable
	}
	return nil, fmt.Errorf("read %s: %w", sl.Files.Locate(name), err)
}
