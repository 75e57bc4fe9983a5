package lake

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/edgectl/edgectl/data/objects"
	"github.com/edgectl/edgectl/data/table"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/data/parquet"
	"github.com/edgectl/edgectl/relay/internal/streams"
)

const (
	// groupSize is that of the records in one row group. A last group below smallGroup is written afresh with the next records.
	groupSize, smallGroup, smallGroupRows = 8 << 20, 1 << 20, 1 << 15
	// A day's newest file is replaced by a larger one until it has fullSize or maxGroups. None goes on past maxSize.
	fullSize, maxSize, maxGroups = 16 << 20, 128 << 20, 128
	// A pass finishes its files when it holds maxHeld bytes of records, or has come to maxDays or maxDrafts.
	maxHeld, maxDays, maxDrafts = 32 << 20, 400, 4
)

func (o *opened) full() bool { return o.size >= fullSize || len(o.Groups) >= maxGroups }

func (o *opened) last() uint64 { return uint64(max(o.seqs.greatest, 0)) }

// pass moves records from a stream to its files. After a failure it is dropped whole, and the next begins from the files.
type pass struct {
	*streamLake
	ctx     context.Context
	epoch   streams.Epoch
	columns *columns
	days    map[day]*daily
}

// daily is a day that a pass has records for.
type daily struct {
	rows
	day day
	// written is the last record that the day's files have, drafted the last in the draft, and newest the file that may grow, or "".
	written, drafted uint64
	newest           string
	// peak is the most that rows has held, which is the memory that it keeps.
	peak int

	draft   objects.Draft
	writer  *parquet.Writer
	version int
}

// write writes the records that the stream now holds.
func (sl *streamLake) write(ctx context.Context) (err error) {
	through, _ := sl.reader.Committed()
	last, _ := sl.reader.End()
	if through >= last {
		return nil
	}
	p := &pass{streamLake: sl, ctx: ctx, days: map[day]*daily{}}
	defer p.discard()
	if err := sl.prepare(ctx); err != nil {
		return err
	} else if p.columns, err = sl.readColumns(ctx); err != nil {
		return err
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
	held, drafts := 0, 0
	for _, d := range p.days {
		held += max(d.peak, d.size)
		if d.draft != nil {
			drafts++
			if d.writer.Size() >= maxSize || d.writer.Groups() >= maxGroups {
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
			if d, err = p.daily(day); err != nil {
				return err
			}
		}
		if record.Seq <= d.written {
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

func (p *pass) daily(day day) (*daily, error) {
	if d := p.days[day]; d != nil {
		return d, nil
	} else if len(p.days) >= maxDays {
		if err := p.finish(); err != nil {
			return nil, err
		}
	}
	d := &daily{day: day}
	files, err := p.list(p.ctx, p.folder(day))
	if err != nil {
		return nil, err
	}
	files = slices.DeleteFunc(files, func(f file) bool { return f.epoch != p.epoch.Name })
	if len(files) > 0 {
		d.newest = files[len(files)-1].Name
		p.forget(d.newest) // an earlier lead may have replaced it since it was summarized
		o, err := p.open(p.ctx, d.newest)
		if err != nil {
			return nil, err
		}
		d.written = o.last()
		_ = o.Close()
	}
	p.days[day] = d
	return d, nil
}

// finish puts every record that the pass has taken in its place.
func (p *pass) finish() error {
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
	if d.draft == nil {
		if group, err = p.begin(d, group); err != nil {
			return err
		}
	}
	seqs := group.Vectors[seqColumn].Numbers
	d.drafted, err = uint64(seqs[len(seqs)-1]), d.writer.Write(group)
	d.Reset()
	d.peak, d.size = max(d.peak, d.size), 0
	return err
}

// begin starts a draft with what the day's newest file holds, if that may grow. It returns the group to write next.
func (p *pass) begin(d *daily, group *table.Batch) (_ *table.Batch, err error) {
	var old *opened
	if d.newest != "" {
		if old, err = p.open(p.ctx, d.newest); err != nil {
			return nil, err
		}
		defer old.Close()
		if old.last() != d.written {
			return nil, objects.ErrReplaced // it has some of the records that were taken for unwritten
		}
	}
	columns := p.columns.plain()
	grows := old != nil && !old.full() && fits(old.Columns, columns)
	version := ""
	if grows {
		version = old.Version()
	} else {
		d.newest = fmt.Sprintf("%s/%s-%020d.parquet", p.folder(d.day), p.epoch.Name, group.Vectors[seqColumn].Numbers[0])
	}
	if d.draft, err = p.create(p.ctx, d.newest, version); err != nil {
		return nil, err
	}
	d.writer, d.version = parquet.NewWriter(d.draft, columns), p.columns.version
	if !grows {
		return group, nil
	}
	for i, g := range old.Groups {
		if i < len(old.Groups)-1 || g.Size >= smallGroup || g.Rows >= smallGroupRows {
			if err := d.writer.Copy(old.File, i); err != nil {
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
	if err := d.writer.Close(); err != nil {
		return err
	} else if err := p.saveColumns(p.ctx, p.columns); err != nil {
		return err
	}
	p.forget(d.newest)
	if err := d.draft.Commit(); err != nil {
		return err
	}
	d.draft, d.writer, d.written = nil, nil, d.drafted
	return nil
}
