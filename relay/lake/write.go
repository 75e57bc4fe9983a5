package lake

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/edgectl/edgectl/data/objects"
	"github.com/edgectl/edgectl/data/table"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/relay/internal/streams"
)

const (
	// groupSize is that of the records in one row group. A last group below smallGroup is written afresh with the next records.
	groupSize, smallGroup, smallGroupRows = 8 << 20, 1 << 20, 1 << 15
	// No file goes on past maxSize or maxGroups.
	maxSize, maxGroups = 128 << 20, 128
	// A pass finishes its files when it holds maxHeld bytes of records, or has come to maxDrafts.
	maxHeld, maxDrafts = 32 << 20, 4
	// An open day takes memory for every column, however few its rows. Past maxOpenDays, the records of other days are deferred.
	maxOpenDays = 400
	// deferredOverhead is the memory that a deferred record takes besides its data.
	deferredOverhead = 128
)

// pass moves records from a stream to its files. After a failure it is dropped whole, and the next begins from the files.
type pass struct {
	*streamLake
	ctx     context.Context
	epoch   streams.Epoch
	columns *columns
	days    map[day]*daily
	// deferred has the records of days that are not open, which take deferredSize bytes. finish opens those days one at a time,
	// so each is written once, however many there are and in whatever order their records come.
	deferred     map[day][]fleet.Record
	deferredSize int
	// trial is where a deferred record is cut only to make its columns.
	trial rows
	// costly is set once it has written a file that is costly to replace again soon.
	costly bool
}

// daily is a day that a pass has records for.
type daily struct {
	rows
	day day
	// written is the last record that the day's files have, and newest the file that may grow, or "".
	written int64
	newest  string
	// peak is the most that rows has held, which is the memory that it keeps.
	peak int
	// draft has the columns of this version.
	draft   *draft
	version int
}

// write writes the records that the stream now holds.
func (sl *streamLake) write(ctx context.Context) (err error) {
	through, _ := sl.reader.Committed()
	last, _ := sl.reader.End()
	if through >= last {
		return nil
	}
	p := &pass{streamLake: sl, ctx: ctx, days: map[day]*daily{}, deferred: map[day][]fleet.Record{}}
	defer p.discard()
	if err := sl.prepare(ctx); err != nil {
		return err
	} else if p.columns, err = sl.readSettledColumns(ctx); err != nil {
		return err
	}
	if _, known := sl.catalog.unaccounted(); !known && through == 0 {
		// The catalog sees every file of a new stream written.
		if err := sl.changeFiles(ctx, func() error { return sl.catalog.putUnaccounted(sl.name, 0) }); err != nil {
			return err
		}
	}
	sl.reader.Seek(through)
	defer sl.reader.Seek(through) // which lets go of the entry that it holds
	for through < last {
		batch, err := sl.reader.Next(ctx)
		if err == nil {
			err = p.enter(sl.reader.Epochs().Of(batch.Last))
		}
		if err == nil {
			err = p.add(batch.Records)
		}
		if err != nil {
			return err
		}
		through = batch.Last
		if ctx.Err() != nil {
			return ctx.Err()
		} else if through >= last || p.large() {
			if err := p.finish(); err != nil {
				return err
			} else if err := sl.commit(through); err != nil {
				return err
			}
		}
	}
	sl.state.Lock()
	defer sl.state.Unlock()
	sl.spareUntil = time.Time{}
	if p.costly {
		sl.spareUntil = sl.now().Add(sparingWait)
	}
	return nil
}

// enter finishes the files of one epoch before the records of the next. No batch is in both.
func (p *pass) enter(epoch streams.Epoch) (err error) {
	if epoch != p.epoch {
		err = p.finish()
		p.epoch = epoch
	}
	return err
}

func (p *pass) discard() {
	for _, d := range p.days {
		if d.draft != nil {
			d.draft.Discard()
		}
	}
}

func (p *pass) large() bool {
	held, drafts := p.deferredSize, 0
	for _, d := range p.days {
		held += max(d.peak, d.size)
		if d.draft != nil {
			drafts++
			if d.draft.writer.Size() >= maxSize || d.draft.writer.Groups() >= maxGroups {
				return true
			}
		}
	}
	return held >= maxHeld || drafts >= maxDrafts
}

func (p *pass) add(records []fleet.Record) (err error) {
	var d *daily
	for i := range records {
		record := &records[i]
		if day := dayOf(record.Time); d == nil || d.day != day {
			if len(p.days) >= maxOpenDays && p.days[day] == nil {
				p.deferRecord(day, *record)
				continue
			}
			if d, err = p.daily(day); err != nil {
				return err
			}
		}
		if int64(record.Seq) <= d.written {
			continue
		}
		d.add(p.columns, record)
		if d.size >= groupSize {
			if err := p.writeGroup(d); err != nil {
				return err
			}
		}
	}
	return nil
}

// deferRecord keeps a record for finish. Its columns are made now, since their names and order follow from the order of arrival.
func (p *pass) deferRecord(day day, record fleet.Record) {
	p.trial.add(p.columns, &record)
	p.trial.Reset()
	record.Data = slices.Clone(record.Data) // or it would keep its whole batch in memory
	p.deferred[day] = append(p.deferred[day], record)
	p.deferredSize += len(record.Data) + deferredOverhead
}

func (p *pass) daily(day day) (*daily, error) {
	if d := p.days[day]; d != nil {
		return d, nil
	}
	d := &daily{day: day}
	if _, err := p.reconcile(p.ctx, p.folder(day), day.times()); err != nil {
		return nil, err
	}
	if series := p.catalog.series(day, p.epoch.Name); len(series) > 0 {
		// An earlier lead may have replaced it with one of the same size.
		if err := p.examine(p.ctx, series[len(series)-1].Name, false); err != nil {
			return nil, err
		}
	}
	// A harmed file counts for all that it should hold. Only a mend writes it again.
	for _, f := range p.catalog.series(day, p.epoch.Name) {
		d.newest, d.written = f.Name, max(d.written, f.Seqs.greatest)
	}
	p.days[day] = d
	return d, nil
}

// finish puts every record that the pass has taken in its place.
func (p *pass) finish() error {
	if err := p.finishOpenDays(); err != nil {
		return err
	}
	for _, day := range slices.Sorted(maps.Keys(p.deferred)) {
		if err := p.add(p.deferred[day]); err != nil {
			return err
		}
		if err := p.finishOpenDays(); err != nil {
			return err
		}
		delete(p.deferred, day)
	}
	p.deferredSize = 0
	return nil
}

func (p *pass) finishOpenDays() error {
	for _, day := range slices.Sorted(maps.Keys(p.days)) {
		d := p.days[day]
		if err := p.writeGroup(d); err != nil {
			return err
		} else if err := p.publish(d); err != nil {
			return err
		}
		delete(p.days, day)
	}
	return nil
}

func (p *pass) writeGroup(d *daily) (err error) {
	if d.Rows == 0 {
		return nil
	}
	if d.version != p.columns.version {
		if err := p.publish(d); err != nil {
			return err
		}
	}
	group := d.whole(p.columns)
	added := contentsOfGroup(group)
	if d.draft == nil {
		if group, err = p.begin(d, group); err != nil {
			return err
		}
	}
	d.draft.contents = d.draft.contents.with(added)
	err = d.draft.writer.Write(group)
	d.Reset()
	d.peak, d.size = max(d.peak, d.size), 0
	return err
}

// begin starts a draft with what the day's newest file holds, if that may grow. It returns the group to write next.
func (p *pass) begin(d *daily, group *table.Batch) (_ *table.Batch, err error) {
	columns := p.columns.plain()
	old, err := p.openToGrow(d, columns)
	if err != nil {
		return nil, err
	}
	version := ""
	if old != nil {
		defer old.Close()
		version = old.Version()
	} else {
		d.newest = p.nameOf(position{d.day, p.epoch.Name, group.Vectors[seqColumn].Numbers[0]})
	}
	if d.draft, err = p.newDraft(p.ctx, d.newest, version, columns); err != nil {
		return nil, err
	}
	d.version = p.columns.version
	if old == nil {
		return group, nil
	}
	d.draft.contents = old.summary.contents
	d.draft.replaced = old.replaced() + old.summary.Size
	for i, g := range old.Groups {
		if i < len(old.Groups)-1 || g.Size >= smallGroup || g.Rows >= smallGroupRows {
			if err := d.draft.writer.Copy(old.File, i); err != nil {
				return nil, err
			}
			continue
		}
		merged := table.NewBatch(columns)
		for b, err := range old.Read(i, columns) {
			if err != nil {
				return nil, err
			}
			merged.Append(b)
		}
		merged.Append(group)
		group = merged
	}
	return group, nil
}

// openToGrow returns the day's newest file, or nil unless it may be replaced by a larger one.
func (p *pass) openToGrow(d *daily, columns []table.Column) (*opened, error) {
	if d.newest == "" {
		return nil, nil
	}
	old, err := p.open(p.ctx, d.newest)
	if err != nil && !errors.Is(err, errUnreadable) {
		return nil, err
	}
	f := p.catalog.get(d.newest)
	switch {
	case f == nil || f.Seqs.greatest > d.written:
		err = objects.ErrReplaced // the records that were taken for written or unwritten are not so
	case err != nil || f.Harm != "" || old.full() || !fits(old.Columns, columns):
		err = nil
	case old.summary.Seqs.greatest != d.written:
		err = objects.ErrReplaced
	default:
		// Its pages are copied unread, and any damage would then have a good checksum.
		err = old.verifyAll(f.Checksum)
		if err == nil {
			return old, nil
		} else if isDamage(err) {
			err = p.examine(p.ctx, d.newest, true)
		}
	}
	if old != nil {
		_ = old.Close()
	}
	return nil, err
}

// fits reports whether a file's columns can be copied to these. They can unless the list of columns was lost.
func fits(old, now []table.Column) bool {
	return len(old) <= len(now) && slices.EqualFunc(old, now[:len(old)], func(a, b table.Column) bool {
		return a == b || a.Name == b.Name && a.Type == table.Int && b.Type == table.Float
	})
}

func (p *pass) publish(d *daily) error {
	if d.draft == nil {
		return nil
	}
	err := p.commitDraft(p.ctx, d.draft, p.columns, func(sum summary) error { return p.catalog.putWhole(d.newest, sum) })
	if err != nil {
		return err
	}
	p.costly = p.costly || isCostly(d.draft.writer.Size(), d.draft.replaced)
	d.draft, d.written = nil, d.draft.contents.Seqs.greatest
	return nil
}
