package lake

import (
	"context"

	"github.com/edgectl/edgectl/data/objects"
	"github.com/edgectl/edgectl/data/table"
	"github.com/edgectl/edgectl/fleet"
)

// purge replaces a version of a file, which has been found whole, with one that lacks the erased rows.
// Only the row groups that have any are decoded, and their values go from column to column.
func (sl *streamLake) purge(ctx context.Context, f *file, version string) error {
	old, err := sl.open(ctx, f.Name)
	if err != nil {
		return err
	}
	defer old.Close()
	if old.Version() != version {
		return objects.ErrReplaced
	}
	erased := sl.erasedIn(f.epoch, sl.reader.Erased())
	counts := make([]int64, len(old.Groups))
	var total int64
	for group := range counts {
		if counts[group], err = old.countErased(group, erased, nil); err != nil {
			return err
		}
		total += counts[group]
	}
	switch total {
	case 0:
		return nil // the erased numbers in its range are other days' rows
	case f.Rows:
		return sl.changeFiles(ctx, func() error { return sl.removeLocked(ctx, f.Name, version) })
	}

	known, err := sl.readSettledColumns(ctx)
	if err != nil {
		return err
	}
	d, err := sl.newDraft(ctx, f.Name, version, old.Columns)
	if err != nil {
		return err
	}
	defer d.Discard()
	for group, count := range counts {
		switch {
		case ctx.Err() != nil:
			err = ctx.Err()
		case count == 0:
			d.contents = d.contents.with(contentsOfStoredGroup(old.File, group))
			err = d.writer.Copy(old.File, group)
		case count < old.Groups[group].Rows:
			err = d.writeUnerased(old, group, erased)
		}
		if err != nil {
			return err
		}
	}
	d.shrinks = true
	return sl.commitDraft(ctx, d, known, func(sum summary) error { return sl.catalog.putWhole(f.Name, sum) })
}

// countErased counts the rows of a row group that are in erased, and not in except.
func (o *opened) countErased(group int, erased, except *erasedRows) (count int64, err error) {
	if erased.count(bounds(o.File, group, fleet.FieldSeq)) == 0 {
		return 0, nil
	}
	for b, err := range o.Read(group, o.Columns[seqColumn:seqColumn+1]) {
		if err != nil {
			return 0, err
		}
		for _, seq := range b.Vectors[0].Numbers {
			if erased.has(seq) && !except.has(seq) {
				count++
			}
		}
	}
	return count, nil
}

// writeUnerased adds what is left of a row group, which is one row or more.
func (d *draft) writeUnerased(old *opened, group int, erased *erasedRows) error {
	kept := table.NewBatch(old.Columns)
	for b, err := range old.Read(group, old.Columns) {
		if err != nil {
			return err
		}
		for _, row := range b.All() {
			if erased.has(row[seqColumn].Number) {
				continue
			}
			for i, value := range row {
				kept.Vectors[i].Add(value)
			}
			kept.Rows++
		}
	}
	d.contents = d.contents.with(contentsOfGroup(kept))
	return d.writer.Write(kept)
}
