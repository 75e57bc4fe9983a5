package lake

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/edgectl/edgectl/data/format"
	"github.com/edgectl/edgectl/data/objects"
	"github.com/edgectl/edgectl/data/table"
	"github.com/edgectl/edgectl/fleet"
)

// fromLake yields the relay's own records with these numbers and, with others, all that the stream never had or a restore took from it.
func (sc *scan) fromLake(seqs span, others bool) error {
	files, err := sc.lake.reconcile(sc.ctx, sc.stream, sc.times)
	if err != nil {
		return err
	}
	if sc.newestFirst {
		slices.Reverse(files)
	}
	if sc.expectFaults != nil {
		sc.expectFaults(slices.DeleteFunc(slices.Clone(files), func(f *file) bool { return !sc.lake.isFaulty(f) || !f.Times.meets(sc.times) }))
	}
	var known *columns
	for _, f := range files {
		if sc.only != nil && sc.lake.erasedIn(f.epoch, sc.only).count(f.Seqs) == 0 {
			continue
		}
		own, foreign := sc.lake.divide(f.epoch)
		if !others {
			foreign = nothing
		}
		parts := []span{own.within(seqs), foreign}
		if sc.newestFirst {
			slices.Reverse(parts)
		}
		for _, wanted := range parts {
			if !f.Times.meets(sc.times) || !f.Seqs.meets(wanted) {
				continue
			}
			// Any column with one of the wanted records in it was stored before the files were listed.
			if known == nil {
				if known, err = sc.lake.readColumns(sc.ctx); err != nil {
					return err
				}
			}
			for err = objects.ErrReplaced; errors.Is(err, objects.ErrReplaced); {
				err = sc.fromFile(f.Name, known, &wanted)
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// fromFile reads what can be read of a file, and notes if that is not all.
// It narrows seqs as it goes, so that it can go on in the file that replaces this one.
func (sc *scan) fromFile(name string, known *columns, seqs *span) error {
	f, err := sc.lake.open(sc.ctx, name)
	if err != nil && !errors.Is(err, errUnreadable) {
		return err
	}
	// One that has left the catalog was past its retention.
	if now := sc.lake.catalog.get(name); now != nil && sc.lake.isFaulty(now) {
		sc.unread[name] = now.Harm
	}
	if err != nil {
		return nil
	}
	defer f.Close()
	at, _ := parseName(name)
	sc.epoch = at.epoch
	l := sc.choose(f.Columns, known)
	for n := range f.Groups {
		group := n
		if sc.newestFirst {
			group = len(f.Groups) - 1 - n
		}
		within, wanted := bounds(f.File, group, fleet.FieldSeq), *seqs
		if !within.meets(wanted) || !bounds(f.File, group, fleet.FieldTime).meets(sc.times) {
			continue
		}
		whole, err := sc.fromGroup(f, group, l, wanted)
		if err == nil && !whole && sc.unread[name] == "" {
			sc.unread[name] = fleet.LakeDamaged
			err = sc.lake.examine(sc.ctx, name, true)
		}
		if err != nil {
			return err
		}
		if sc.newestFirst {
			seqs.greatest = within.least - 1
		} else {
			seqs.least = within.greatest + 1
		}
	}
	return nil
}

// fromGroup reports whether a row group is whole. Ours have one page to a column, so no read can fail after its first batch.
func (sc *scan) fromGroup(f *opened, group int, l *layout, seqs span) (whole bool, err error) {
	for b, err := range f.Read(group, l.columns) {
		if isDamage(err) {
			return false, nil
		} else if err != nil {
			return false, fmt.Errorf("read a file of %s: %w", sc.service.Files.Locate(sc.stream), err)
		}
		if err := cmp.Or(sc.ctx.Err(), sc.fromBatch(b, l, seqs)); err != nil {
			return false, err
		}
	}
	return true, nil
}

// layout is the columns that are read of one file.
type layout struct {
	columns []table.Column
	// keys has the key that each has in a record. That of the rest is nil.
	keys [][]byte
	// all are the indexes of the records' own fields, and tested those that the condition needs.
	all, tested []int
	// exact has, for a column of doubles, the index of its field's JSON column, or 0. isRounded is whether any has one.
	exact     []int
	isRounded bool
}

// standsIn reports whether a value is only the nearest double to a number whose digits the row has too.
func (l *layout) standsIn(row []table.Value, i int) bool {
	if l.exact[i] == 0 || !row[l.exact[i]].Valid {
		return false
	}
	number := row[l.exact[i]].Bytes
	return digitsOf(number) != noDigits && nearestDouble(number) == row[i].Number
}

// pairNumbers sets exact and isRounded.
func (l *layout) pairNumbers() {
	jsonColumns := map[string]int{}
	for _, i := range l.all {
		if l.columns[i].Type == table.JSON {
			jsonColumns[string(l.keys[i])] = i
		}
	}
	l.exact = make([]int, len(l.columns))
	for _, i := range l.all {
		if l.columns[i].Type == table.Float {
			l.exact[i] = jsonColumns[string(l.keys[i])]
			l.isRounded = l.isRounded || l.exact[i] != 0
		}
	}
}

func (sc *scan) choose(has []table.Column, known *columns) *layout {
	l := &layout{columns: known.plain()[:fixedColumns], keys: make([][]byte, fixedColumns)}
	fields := map[string]string{}
	for _, c := range known.All {
		fields[c.Name] = c.Field
	}
	for _, c := range has[min(fixedColumns, len(has)):] {
		field, ok := fields[c.Name]
		if !ok {
			field = c.Name
		}
		key := append(format.AppendText(nil, []byte(field)), ':')
		if c.Name == fleet.RestColumn {
			key = nil
		} else if !sc.wants(field) {
			continue
		}
		l.all = append(l.all, len(l.columns))
		if sc.where != nil && (key == nil || sc.where.row.Uses(field)) {
			l.tested = append(l.tested, len(l.columns))
		}
		l.columns, l.keys = append(l.columns, c), append(l.keys, key)
	}
	l.pairNumbers()
	return l
}

// build makes the scan's record of some of a row's columns.
func (sc *scan) build(l *layout, row []table.Value, some []int) *fleet.Record {
	data := append(sc.scratch[:0], '{')
	for _, i := range some {
		if row[i].Valid && l.keys[i] == nil {
			data = sc.appendWanted(data, row[i].Bytes)
		} else if row[i].Valid && !l.standsIn(row, i) {
			data = l.columns[i].Type.AppendJSON(append(format.Separate(data), l.keys[i]...), row[i])
		}
	}
	sc.scratch = append(data, '}')
	sc.record = fleet.Record{Bot: sc.lastBot, Time: time.UnixMicro(row[timeColumn].Number).UTC(), Seq: uint64(row[seqColumn].Number), Data: sc.scratch}
	return &sc.record
}

func (sc *scan) fromBatch(b *table.Batch, l *layout, seqs span) error {
	found, some := sc.text.inRows(b)
	if !some {
		return nil
	}
	erased := sc.lake.erasedIn(sc.epoch, cmp.Or(sc.only, sc.lake.reader.Erased()))
	for _, row := range b.Picked(found) {
		if !sc.times.holds(row[timeColumn].Number) || !seqs.holds(row[seqColumn].Number) {
			continue
		}
		if erased != nil && erased.has(row[seqColumn].Number) != (sc.only != nil) {
			continue
		}
		if bot := row[botColumn].Bytes; string(bot) != sc.lastBot {
			sc.lastBot = string(bot)
			sc.visible = sc.sees(sc.lastBot)
		}
		if !sc.visible {
			continue
		}
		if sc.where != nil {
			if holds, err := sc.where.holdsOnTested(sc.build(l, row, l.tested)); err != nil {
				return err
			} else if !holds {
				continue
			}
		}
		record := sc.build(l, row, l.all)
		if l.isRounded && !sc.text.inJSON(record.Data) {
			continue // the text was only in a double that stands in for a longer number
		}
		if err := sc.yield(record); err != nil {
			return err
		}
	}
	return nil
}
