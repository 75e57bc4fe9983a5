package lake

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/edgectl/edgectl/data/format"
	"github.com/edgectl/edgectl/data/table"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/data/expr"
	"github.com/edgectl/edgectl/internal/data/parquet"
)

// erasureCheckRows is how many records are yielded before the scan looks again at what has been erased.
const erasureCheckRows = 4096

// wantedRows says which of a file's rows a scan may yield, as things stood when a read began.
type wantedRows struct {
	times, seqs span
	erased      *erasedRows
	// onlyErased asks for the erased rows in place of the others.
	onlyErased bool
}

func (sc *scan) wanted(epoch string, seqs span) wantedRows {
	return wantedRows{sc.times, seqs, sc.lake.erasedIn(epoch, cmp.Or(sc.only, sc.lake.reader.Erased())), sc.only != nil}
}

func (w *wantedRows) hasSeq(seq int64) bool {
	return w.seqs.holds(seq) && w.erased.has(seq) == w.onlyErased
}

// groupReader finds a scan's records in one row group at a time. Each step narrows a list of rows, and reads only the columns that
// it needs, so that none is read once no row is left. It may run on any goroutine, and uses only those parts of its scan that never change.
type groupReader struct {
	ctx    context.Context
	scan   *scan
	text   *needle
	where  *condition
	filter *expr.Filter
	// tests has what has been worked out for each test of the filter.
	tests map[*expr.FieldTest]*columnTest

	// These are of the row group in hand. chunks has the columns that have been read. After a failure to read, no row is left.
	file    *opened
	group   int
	layout  *layout
	seqs    span
	chunks  []*parquet.Chunk
	failure error

	// found are its records, whose Data lies one after another in data. ended is why the search must end after them, if it must.
	found []foundRow
	data  []byte
	ended error

	// rows and marks are memory for the next row group.
	rows  []int32
	marks []bool
}

type foundRow struct {
	bot       string
	time, seq int64
	// end is where its Data ends.
	end int
}

func (sc *scan) newGroupReader(ctx context.Context) *groupReader {
	r := &groupReader{ctx: ctx, scan: sc, text: sc.text.clone(), tests: map[*expr.FieldTest]*columnTest{}}
	if sc.where != nil {
		r.where, _ = newCondition(ctx, sc.where.text) // it has been compiled before
		r.filter = expr.NewFilter(ctx, sc.where.text)
	}
	return r
}

// fromGroup yields the records of a row group, or reports that it is not whole and yields none.
func (sc *scan) fromGroup(f *opened, group int, l *layout, seqs span) (whole bool, err error) {
	r := sc.newGroupReader(sc.ctx)
	return sc.yieldGroup(r, r.read(f, group, l, sc.wanted(sc.epoch, seqs)))
}

// yieldGroup is the second half of fromGroup, for a reader whose read has returned failure.
func (sc *scan) yieldGroup(r *groupReader, failure error) (whole bool, err error) {
	switch {
	case sc.ctx.Err() != nil:
		return false, sc.ctx.Err()
	case isDamage(failure):
		return false, nil
	case failure != nil:
		return false, fmt.Errorf("read a file of %s: %w", sc.service.Files.Locate(sc.stream), failure)
	}
	if sc.where != nil {
		sc.where.unsuited = cmp.Or(sc.where.unsuited, r.where.unsuited)
	}
	start := 0
	for rows := range slices.Chunk(r.found, erasureCheckRows) {
		if err := sc.ctx.Err(); err != nil {
			return false, err
		}
		wanted := sc.wanted(sc.epoch, everything)
		for _, row := range rows {
			data := r.data[start:row.end:row.end]
			start = row.end
			if !sc.times.holds(row.time) || !wanted.hasSeq(row.seq) {
				continue
			}
			sc.record = fleet.Record{Bot: row.bot, Time: timeAt(row.time), Seq: uint64(row.seq), Data: data}
			if err := sc.yield(&sc.record); err != nil {
				return false, err
			}
		}
	}
	return true, r.ended
}

// read sets found and ended. Neither counts if it returns an error.
func (r *groupReader) read(f *opened, group int, l *layout, wanted wantedRows) error {
	if !l.isOurs {
		return parquet.ErrDamaged
	}
	r.file, r.group, r.layout, r.failure = f, group, l, nil
	r.seqs = r.bounds(seqColumn)
	r.found, r.data, r.ended = r.found[:0], r.data[:0], nil
	if !r.mayPass(r.filter) {
		return nil
	}
	r.chunks = append(r.chunks[:0], make([]*parquet.Chunk, len(f.Columns))...)
	defer r.releaseChunks()
	rows := r.passing(r.filter, r.allRows())
	rows = r.withText(rows)
	// Before the condition, so that nothing is said of a record that the caller may not see.
	rows = r.admitted(rows, wanted)
	rows = r.matching(rows)
	r.build(r.newest(rows))
	return r.failure
}

func (r *groupReader) releaseChunks() {
	for _, c := range r.chunks {
		if c != nil {
			c.Release()
		}
	}
	clear(r.chunks)
}

func (r *groupReader) rowCount() int64 { return r.file.Groups[r.group].Rows }

func (r *groupReader) allRows() []int32 {
	r.rows = slices.Grow(r.rows[:0], int(r.rowCount()))[:r.rowCount()]
	for i := range r.rows {
		r.rows[i] = int32(i)
	}
	return r.rows
}

// bounds returns those of a column of integers or times. Any other has none.
func (r *groupReader) bounds(column int) span {
	if t := r.file.Columns[column].Type; t != table.Int && t != table.Timestamp {
		return everything
	}
	return bounds(r.file.File, r.group, r.file.Columns[column].Name)
}

// filled returns those of the columns that have a value in the row group.
func (r *groupReader) filled(columns []int) []int {
	return slices.DeleteFunc(slices.Clone(columns), func(i int) bool { return r.file.Nulls(r.group, i) == r.rowCount() })
}

// load reads those of the columns that have not been read, and reports whether the read may go on.
func (r *groupReader) load(columns ...int) bool {
	r.failure = cmp.Or(r.failure, r.ctx.Err())
	unread := slices.DeleteFunc(slices.Clone(columns), func(i int) bool { return r.chunks[i] != nil })
	if r.failure == nil && len(unread) > 0 {
		r.failure = r.file.ReadChunks(r.group, unread, r.chunks)
	}
	return r.failure == nil
}

// keep narrows rows, in place, to those for which a column's chunk passes a test.
func (r *groupReader) keep(rows []int32, column int, passes func(c *parquet.Chunk, row int32) bool) []int32 {
	if len(rows) == 0 || !r.load(column) {
		return nil
	}
	return slices.DeleteFunc(rows, func(row int32) bool { return !passes(r.chunks[column], row) })
}

// withText narrows rows to those that hold the text in some column.
func (r *groupReader) withText(rows []int32) []int32 {
	if r.text == nil || len(rows) == 0 {
		return rows
	}
	columns := slices.DeleteFunc(r.filled(r.layout.all), func(i int) bool { return !r.text.fits(r.file.Columns[i].Type, r.bounds(i)) })
	if !r.load(columns...) {
		return nil
	}
	r.marks = append(r.marks[:0], make([]bool, r.rowCount())...)
	for _, i := range columns {
		r.text.mark(r.chunks[i], rows, r.marks)
	}
	return slices.DeleteFunc(rows, func(row int32) bool { return !r.marks[row] })
}

// admitted narrows rows to those that are wanted, of the bots that the caller sees.
func (r *groupReader) admitted(rows []int32, wanted wantedRows) []int32 {
	if times := r.bounds(timeColumn); times.within(wanted.times) != times {
		rows = r.keep(rows, timeColumn, func(c *parquet.Chunk, row int32) bool { return wanted.times.holds(c.Number(row)) })
	}
	if r.seqs.within(wanted.seqs) != r.seqs || wanted.onlyErased || wanted.erased.count(r.seqs) > 0 {
		rows = r.keep(rows, seqColumn, func(c *parquet.Chunk, row int32) bool { return wanted.hasSeq(c.Number(row)) })
	}
	var bot string
	var isJudged, isSeen bool
	return r.keep(rows, botColumn, func(c *parquet.Chunk, row int32) bool {
		if name := c.Bytes(row); !isJudged || string(name) != bot {
			bot = string(name)
			isJudged, isSeen = true, r.scan.sees(bot)
		}
		return isSeen
	})
}

// matching narrows rows to those for which the condition holds, on a record of only the fields that it names.
func (r *groupReader) matching(rows []int32) []int32 {
	if r.where == nil || len(rows) == 0 {
		return rows
	}
	tested := r.filled(r.layout.tested)
	usesAdded := r.where.usesAdded()
	if usesAdded && !r.load(r.addedColumns()...) || !r.load(tested...) {
		return nil
	}
	var record fleet.Record
	kept := rows[:0]
	for _, row := range rows {
		if usesAdded {
			added := r.addedFields(row, record.Bot)
			record.Bot, record.Time, record.Seq = added.bot, timeAt(added.time), uint64(added.seq)
		}
		record.Data = r.appendRecord(record.Data[:0], row, tested)
		holds, err := r.where.holdsOnTested(&record)
		if err != nil {
			if r.load(r.addedColumns()...) {
				r.ended = endedAt(uint64(r.addedFields(row, "").seq))
			}
			break
		}
		if holds {
			kept = append(kept, row)
		}
	}
	return kept
}

// newest narrows rows to as many of the newest as the scan's limit, where it is sure that the others cannot count.
func (r *groupReader) newest(rows []int32) []int32 {
	limit := r.scan.limit
	// A record from the future counts for an earlier time, and build may yet leave a row out.
	isSure := r.bounds(timeColumn).greatest < r.scan.began.UnixMicro() && (r.text == nil || !r.layout.isRounded)
	if limit == 0 || len(rows) <= limit || !isSure || !r.load(timeColumn) {
		return rows
	}
	times := r.chunks[timeColumn]
	slices.SortFunc(rows, func(a, b int32) int { return cmp.Or(cmp.Compare(times.Number(a), times.Number(b)), cmp.Compare(a, b)) })
	return rows[len(rows)-limit:]
}

// build makes whole records of the rows.
func (r *groupReader) build(rows []int32) {
	if len(rows) == 0 {
		return
	}
	columns := r.filled(r.layout.all)
	if !r.load(append(r.addedColumns(), columns...)...) {
		return
	}
	var found foundRow
	for _, row := range rows {
		start := len(r.data)
		r.data = r.appendRecord(r.data, row, columns)
		if r.layout.isRounded && !r.text.inJSON(r.data[start:]) {
			r.data = r.data[:start]
			continue // the text was only in a double that stands in for a longer number
		}
		found = r.addedFields(row, found.bot)
		found.end = len(r.data)
		r.found = append(r.found, found)
	}
}

// addedColumns returns those that addedFields needs. Rows are in order of _seq, so where that has no gap its bounds give it.
func (r *groupReader) addedColumns() []int {
	if r.seqs.greatest-r.seqs.least+1 == r.rowCount() {
		return []int{botColumn, timeColumn}
	}
	return []int{botColumn, timeColumn, seqColumn}
}

// addedFields returns a row's _bot, _time and _seq. It uses the string of the last row's bot if that is the same.
func (r *groupReader) addedFields(row int32, bot string) foundRow {
	if name := r.chunks[botColumn].Bytes(row); string(name) != bot {
		bot = string(name)
	}
	seq := r.seqs.least + int64(row)
	if seqs := r.chunks[seqColumn]; seqs != nil {
		seq = seqs.Number(row)
	}
	return foundRow{bot: bot, time: r.chunks[timeColumn].Number(row), seq: seq}
}

// appendRecord appends the JSON object of some of a row's columns, which have been read.
func (r *groupReader) appendRecord(dst []byte, row int32, columns []int) []byte {
	dst = append(dst, '{')
	for _, i := range columns {
		switch c := r.chunks[i]; {
		case !c.Has(row):
		case i == r.layout.rest:
			dst = r.scan.appendWanted(dst, c.Bytes(row))
		case c.Type != table.Float || !r.standsIn(row, i):
			dst = c.Type.AppendJSON(append(format.Separate(dst), r.layout.keys[i]...), c.Value(row))
		}
	}
	return append(dst, '}')
}

// standsIn reports whether a double is only the nearest to a number whose digits the row has too.
func (r *groupReader) standsIn(row int32, column int) bool {
	exact := r.layout.exact[column]
	if exact == 0 || r.chunks[exact] == nil || !r.chunks[exact].Has(row) {
		return false
	}
	number := r.chunks[exact].Bytes(row)
	return digitsOf(number) != noDigits && nearestDouble(number) == r.chunks[column].Number(row)
}
