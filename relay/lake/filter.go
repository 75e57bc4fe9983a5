package lake

import (
	"bytes"
	"math"
	"slices"
	"sort"

	"github.com/edgectl/edgectl/data/table"
	"github.com/edgectl/edgectl/internal/data/expr"
	"github.com/edgectl/edgectl/internal/data/parquet"
)

// This file rules rows out by a condition's filter. It knows no operator: every answer comes from the expression itself.

// maxAnswers is how many of a chunk's distinct values have their answers kept. One with more is tested value by value.
const maxAnswers = 256

// mayPass reports whether, to judge by the footer, a row of the group may pass a filter.
func (r *groupReader) mayPass(f *expr.Filter) bool {
	switch {
	case f == nil:
		return true
	case f.All != nil:
		return !slices.ContainsFunc(f.All, func(part *expr.Filter) bool { return !r.mayPass(part) })
	case f.Any != nil:
		return slices.ContainsFunc(f.Any, r.mayPass)
	}
	t := r.columnTest(f.Test)
	columns, rest := r.columnsOf(t.Field)
	isNeverNull := slices.ContainsFunc(columns, func(i int) bool { return r.file.Nulls(r.group, i) == 0 })
	if len(rest) > 0 || t.passesNull && !isNeverNull {
		return true
	}
	return slices.ContainsFunc(columns, func(i int) bool {
		spans, known := t.spansOf(r.file.Columns[i].Type)
		return !known || slices.ContainsFunc(spans, r.bounds(i).meets)
	})
}

// columnsOf returns the columns that have values of a field in the row group, and that of the rest if it may have some too.
func (r *groupReader) columnsOf(field string) (columns, rest []int) {
	if i, isAdded := columnOfAdded[field]; isAdded {
		return []int{i}, nil
	}
	if r.layout.rest != 0 {
		rest = r.filled([]int{r.layout.rest})
	}
	return r.filled(r.layout.fields[field]), rest
}

// passing narrows rows, in place, to those that pass a filter.
func (r *groupReader) passing(f *expr.Filter, rows []int32) []int32 {
	switch {
	case f == nil:
		return rows
	case len(rows) == 0 || !r.mayPass(f):
		return nil
	case f.Test != nil:
		return r.passingTest(r.columnTest(f.Test), rows)
	case f.Any != nil:
		return r.union(rows, len(f.Any), func(i int, rows []int32) []int32 { return r.passing(f.Any[i], rows) })
	}
	for _, part := range f.All {
		rows = r.passing(part, rows)
	}
	return rows
}

// union narrows rows, in place, to those that one of so many ways of narrowing them keeps.
func (r *groupReader) union(rows []int32, ways int, narrow func(way int, rows []int32) []int32) []int32 {
	kept := make([]bool, r.rowCount())
	some := make([]int32, len(rows))
	for way := range ways {
		copy(some, rows)
		for _, row := range narrow(way, some) {
			kept[row] = true
		}
	}
	return slices.DeleteFunc(rows, func(row int32) bool { return !kept[row] })
}

func (r *groupReader) passingTest(t *columnTest, rows []int32) []int32 {
	columns, rest := r.columnsOf(t.Field)
	if !r.load(columns...) {
		return nil
	}
	if len(columns) == 1 && len(rest) == 0 {
		return t.narrow(r.chunks[columns[0]], rows, t.passesNull)
	}
	// The field's value is that of one of its columns, or is in the rest, or is missing.
	return r.union(rows, len(columns)+len(rest)+1, func(way int, rows []int32) []int32 {
		switch {
		case way < len(columns):
			return t.narrow(r.chunks[columns[way]], rows, false)
		case way < len(columns)+len(rest):
			return r.keep(rows, r.layout.rest, (*parquet.Chunk).Has)
		case !t.passesNull:
			return nil
		}
		for _, i := range columns {
			rows = slices.DeleteFunc(rows, r.chunks[i].Has)
		}
		return rows
	})
}

// columnTest applies the test of a field to chunks.
type columnTest struct {
	*expr.FieldTest
	passesNull bool
	// spans has, for each type that has been asked for, the keys that pass.
	spans   map[table.Type][]span
	scratch []byte
}

func (r *groupReader) columnTest(test *expr.FieldTest) *columnTest {
	if r.tests[test] == nil {
		r.tests[test] = &columnTest{FieldTest: test, passesNull: test.Passes(expr.Value{}), spans: map[table.Type][]span{}}
	}
	return r.tests[test]
}

// passes tests a value that is not null, as the expression would see it in a record.
func (t *columnTest) passes(of table.Type, value table.Value) bool {
	switch of {
	case table.Int:
		return t.Passes(expr.OfInt(value.Number))
	case table.Timestamp:
		return t.Passes(expr.OfTime(value.Number))
	case table.String:
		text, _ := expr.Restore(expr.Text, 0, value.Bytes)
		return t.Passes(text)
	case table.JSON:
		return t.Passes(expr.OfJSON(value.Bytes))
	case table.Float:
		if f := value.Float(); math.IsNaN(f) || math.IsInf(f, 0) {
			return true
		} else if f != math.Trunc(f) {
			return t.Passes(expr.OfFloat(f))
		}
	}
	t.scratch = of.AppendJSON(t.scratch[:0], value)
	return t.Passes(expr.OfJSON(t.scratch))
}

// narrow narrows rows, in place, to those whose value in a chunk passes.
func (t *columnTest) narrow(c *parquet.Chunk, rows []int32, keepNulls bool) []int32 {
	if spans, known := t.spansOf(c.Type); known {
		return narrowToSpans(c, rows, spans, keepNulls)
	}
	// Many columns are a status or a level, whose few values need be tested only once.
	type key struct {
		number int64
		bytes  string
	}
	answers := map[key]bool{}
	var last table.Value
	var passes bool
	kept := rows[:0]
	for _, row := range rows {
		value := c.Value(row)
		switch {
		case !value.Valid:
			passes = keepNulls
		case len(answers) >= maxAnswers:
			passes = t.passes(c.Type, value)
		case !last.Valid || value.Number != last.Number || !bytes.Equal(value.Bytes, last.Bytes):
			var known bool
			passes, known = answers[key{value.Number, string(value.Bytes)}]
			if !known {
				passes = t.passes(c.Type, value)
				answers[key{value.Number, string(value.Bytes)}] = passes
			}
		}
		last = value
		if passes {
			kept = append(kept, row)
		}
	}
	return kept
}

func narrowToSpans(c *parquet.Chunk, rows []int32, spans []span, keepNulls bool) []int32 {
	outer := nothing
	for _, s := range spans {
		outer = outer.with(s)
	}
	// One unsigned comparison tests both ends, so that values on either side of a narrow range take the same branch.
	width := uint64(outer.greatest - outer.least)
	kept := rows[:0]
	for _, row := range rows {
		if !c.Has(row) {
			if keepNulls {
				kept = append(kept, row)
			}
			continue
		}
		key := c.Number(row)
		if uint64(key-outer.least) <= width && (len(spans) == 1 || isInSpans(spans, key)) {
			kept = append(kept, row)
		}
	}
	return kept
}

func isInSpans(spans []span, key int64) bool {
	i := sort.Search(len(spans), func(i int) bool { return spans[i].greatest >= key })
	return i < len(spans) && spans[i].least <= key
}

// spansOf returns, in order, the keys of a type's values that pass. They are known if the answer changes only at the test's
// steps. The key at each step is then tried, and one key between it and the next. A key is a chunk's number, so for a double its bits.
func (t *columnTest) spansOf(of table.Type) (spans []span, known bool) {
	if spans, known = t.spans[of]; known {
		return spans, true
	}
	keys, known := stepKeys(t.Steps, of)
	if !known {
		return nil, false
	}
	try := func(s span) {
		switch last := len(spans) - 1; {
		case !t.passes(of, table.Value{Valid: true, Number: s.least}):
		case last >= 0 && spans[last].greatest == s.least-1:
			spans[last].greatest = s.greatest
		default:
			spans = append(spans, s)
		}
	}
	for i, key := range keys {
		try(span{key, key})
		if i+1 < len(keys) && key+1 < keys[i+1] {
			try(span{key + 1, keys[i+1] - 1})
		}
	}
	t.spans[of] = spans
	return spans, true
}

// stepKeys returns, in order, the least and greatest keys and those of a type's values at which the answer may change.
func stepKeys(steps *expr.Steps, of table.Type) (keys []int64, known bool) {
	if steps == nil || of != table.Int && of != table.Timestamp && (of != table.Float || steps.OnlyWhole) {
		return nil, false
	}
	keyOf := func(f float64) int64 { return int64(math.Float64bits(f)) }
	keys = []int64{math.MinInt64, math.MaxInt64}
	if of == table.Float {
		// The bits of doubles are in order of size on each side of zero, and beyond the largest are no numbers.
		keys = append(keys, keyOf(math.Copysign(0, -1)), keyOf(0), keyOf(-math.MaxFloat64), keyOf(math.MaxFloat64))
	}
	for _, limit := range steps.Limits {
		isDouble, double := limit.Kind() == expr.Float, math.Float64frombits(uint64(limit.Bits()))
		switch {
		case of == table.Float && isDouble:
			keys = append(keys, keyOf(double))
		case of == table.Float:
			keys = append(keys, keyOf(float64(limit.Bits())))
		case !isDouble:
			keys = append(keys, limit.Bits())
		case math.Abs(double) >= table.MaxExact:
			return nil, false // many integers equal such a double
		default:
			keys = append(keys, int64(math.Floor(double)), int64(math.Ceil(double)))
		}
	}
	slices.Sort(keys)
	return slices.Compact(keys), true
}
