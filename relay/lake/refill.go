package lake

import (
	"context"
	"errors"

	"github.com/edgectl/edgectl/fleet"
)

// refill writes a harmed file again, from its row groups that are whole and from what the stream still holds.
type refill struct {
	*streamLake
	file *file
	// version is that of the harmed file, or "" if it is missing.
	version string
	columns *columns
	// rows is how many can be had. skipped is set if the file may have had a record that neither it nor the stream has now.
	rows    int64
	skipped bool
	// erasing is set if it is written again to be rid of erased rows.
	erasing bool
}

// examined examines a file, and returns what the catalog then has of it, which may be nil, with the version that was judged.
func (sl *streamLake) examined(ctx context.Context, name string, thorough bool) (f *file, version string, err error) {
	err = sl.changeFiles(ctx, func() (err error) {
		version, err = sl.examineLocked(ctx, name, thorough)
		f = sl.catalog.get(name)
		return err
	})
	return f, version, err
}

// planRefill gathers a harmed file's rows once without writing them, to count them and to settle their columns.
func (sl *streamLake) planRefill(ctx context.Context, f *file, version string) (r *refill, err error) {
	r = &refill{streamLake: sl, file: f, version: version}
	if r.columns, err = sl.readSettledColumns(ctx); err != nil {
		return nil, err
	}
	return r, r.eachGroup(ctx, func(group *rows) error {
		r.rows += int64(group.Rows)
		return nil
	})
}

// isWhole reports whether all of the file's rows can be had.
func (r *refill) isWhole() bool {
	if r.file.Rows == 0 && r.file.found != nil && r.file.found.Rows == 0 {
		return true // all of its rows are erased
	} else if r.file.Rows == 0 {
		return !r.skipped
	}
	// The catalog counts erased rows until the file has been written again.
	return r.rows >= r.file.Rows || r.reader.Erasing() && !r.skipped
}

// onlyAdds reports whether the new file would have more rows, and replace nothing that anyone could yet salvage.
func (r *refill) onlyAdds() bool {
	if r.file.Harm == fleet.LakeIncomplete {
		return r.rows > r.file.found.Rows
	}
	return r.file.Harm == fleet.LakeMissing && r.rows > 0
}

// eachGroup gathers the rows that can be had, in order.
func (r *refill) eachGroup(ctx context.Context, each func(*rows) error) error {
	var group rows
	flush := func() (err error) {
		if group.Rows > 0 {
			err = each(&group)
		}
		group.Reset()
		group.size = 0
		return err
	}
	err := r.eachRecord(ctx, func(record *fleet.Record) error {
		group.add(r.columns, record)
		if group.size < groupSize {
			return nil
		}
		return flush()
	})
	if err != nil {
		return err
	}
	return flush()
}

func (r *refill) eachRecord(ctx context.Context, each func(*fleet.Record) error) error {
	next := r.file.Seqs.least
	own, _ := r.divide(r.file.epoch)
	erased := r.erasedIn(r.file.epoch, r.reader.Erased())
	// fromStream fills in the records from next through last.
	fromStream := func(last int64) error {
		err := r.eachHeld(ctx, own.within(span{next, last}), func(record *fleet.Record) error {
			r.skipped = r.skipped || !erased.hasAll(span{next, int64(record.Seq) - 1})
			next = int64(record.Seq) + 1
			if dayOf(record.Time) != r.file.day {
				return nil
			}
			return each(record)
		})
		r.skipped = r.skipped || !erased.hasAll(span{next, last})
		return err
	}

	old, err := r.open(ctx, r.file.Name)
	if errors.Is(err, errUnreadable) {
		return fromStream(r.file.Seqs.greatest)
	} else if err != nil {
		return err
	}
	defer old.Close()
	sc := &scan{ctx: ctx, service: r.Service, stream: r.name, lake: r.streamLake, epoch: r.file.epoch, times: everything, sees: func(string) bool { return true }}
	sc.yield = func(record *fleet.Record) error {
		next = int64(record.Seq) + 1
		return each(record)
	}
	l := sc.choose(old.Columns, r.columns)
	for group := range old.Groups {
		if err := fromStream(bounds(old.File, group, fleet.FieldSeq).least - 1); err != nil {
			return err
		}
		whole, err := sc.fromGroup(old, group, l, everything)
		if err != nil {
			return err
		} else if whole {
			next = bounds(old.File, group, fleet.FieldSeq).greatest + 1 // its last rows may be erased
		}
	}
	return fromStream(r.file.Seqs.greatest)
}

// write replaces the file with the rows that were counted. If settled, the catalog then asks no more of it than that.
func (r *refill) write(ctx context.Context, settled bool) error {
	name := r.file.Name
	if r.rows == 0 {
		return r.changeFiles(ctx, func() error { return r.removeLocked(ctx, name, r.version) })
	}
	errChanged := fleet.Conflict("the stream or the file changed meanwhile").WithHint("try again")
	version := r.columns.version
	d, err := r.newDraft(ctx, name, r.version, r.columns.plain())
	if err != nil {
		return err
	}
	defer d.Discard()
	err = r.eachGroup(ctx, func(group *rows) error {
		if r.columns.version != version {
			return errChanged
		}
		batch := group.whole(r.columns)
		d.contents = d.contents.with(contentsOfGroup(batch))
		return d.writer.Write(batch)
	})
	if err != nil {
		return err
	} else if d.contents.Rows != r.rows {
		return errChanged
	}
	d.shrinks = r.erasing
	return r.commitDraft(ctx, d, r.columns, func(sum summary) error {
		if settled {
			return r.catalog.putWhole(name, sum)
		}
		return r.noteHarmLocked(r.file, fleet.LakeIncomplete, "", &sum)
	})
}
