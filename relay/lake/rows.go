package lake

import (
	"math"

	"github.com/edgectl/edgectl/data/format"
	"github.com/edgectl/edgectl/data/table"
	"github.com/edgectl/edgectl/fleet"
)

// rows are records of one day, cut into columns. A vector is given its nulls only when it is next used.
type rows struct {
	table.Batch
	size int
	rest []byte
}

func (r *rows) vector(c *columns, i int) *table.Vector {
	for len(r.Vectors) <= i {
		r.Vectors = append(r.Vectors, table.Vector{Column: c.All[len(r.Vectors)].Column})
	}
	v := &r.Vectors[i]
	if v.Type != c.All[i].Type {
		v.Widen()
	}
	v.Pad(r.Rows)
	return v
}

// add is what the lake spends on each record.
func (r *rows) add(c *columns, record *fleet.Record) {
	bot := r.vector(c, botColumn)
	bot.AddAppended(append(bot.Data, record.Bot...))
	r.vector(c, timeColumn).AddNumber(record.Time.UnixMicro())
	r.vector(c, seqColumn).AddNumber(int64(record.Seq))

	last := &c.start
	r.rest = append(r.rest[:0], '{')
	for key, value := range format.Fields(record.Data) {
		if value[0] == 'n' {
			continue
		}
		f := last.next
		if f == nil || f.key != string(key) {
			f = c.find(key)
			last.next = f
		}
		if f != nil {
			last = f
			if r.addValue(c, f, value) {
				continue
			}
		}
		r.rest = append(append(append(format.Separate(r.rest), key...), ':'), value...)
	}
	if len(r.rest) > 1 {
		if c.rest == 0 {
			c.rest = c.add(fleet.RestColumn, "", table.JSON)
		}
		r.vector(c, c.rest).AddBytes(append(r.rest, '}'))
	}
	r.Rows++
	r.size += len(record.Data) + len(record.Bot) + 16 + len(c.All)
}

// addValue returns false if the record has named the field already.
func (r *rows) addValue(c *columns, f *field, value []byte) bool {
	t, number := table.Classify(value)
	large := t == table.Int && (number > table.MaxExact || number < -table.MaxExact)
	switch {
	case t == table.JSON && digitsOf(value) != noDigits, t == table.Float && isShortened(value, number), large && f.prefersDoubles():
		return r.addLongNumber(c, f, value)
	case t == table.Int && f.prefersDoubles():
		t, number = table.Float, int64(math.Float64bits(float64(number)))
	}
	i := c.place(f, t)
	if large && !c.All[i].Large {
		c.All[i].Large, c.unsaved = true, true
	}
	switch v := r.vector(c, i); {
	case len(v.Valid) > r.Rows:
		return false
	case t == table.String:
		v.AddAppended(table.AppendUnquoted(v.Data, value))
	case t == table.JSON:
		v.AddBytes(value)
	default:
		v.AddNumber(number)
	}
	return true
}

// addLongNumber adds a number that its field's column cannot hold exactly. Its digits go to the field's JSON column, and the
// nearest double goes with the other numbers. Among integers it has no double, since those may be ids, which must not be rounded.
func (r *rows) addLongNumber(c *columns, f *field, value []byte) bool {
	kind := digitsOf(value)
	doubles := 0
	if kind == anyDigits || f.columns[table.Float] != 0 {
		doubles = c.place(f, table.Float)
	}
	exact := c.placeDigits(f, kind)
	if r.has(c, exact) || doubles != 0 && r.has(c, doubles) {
		return false
	}
	r.vector(c, exact).AddBytes(value)
	if doubles != 0 {
		r.vector(c, doubles).AddNumber(nearestDouble(value))
	}
	return true
}

// has reports whether the row that is being added has a value in a column.
func (r *rows) has(c *columns, i int) bool { return len(r.vector(c, i).Valid) > r.Rows }

// whole returns the rows with every column.
func (r *rows) whole(c *columns) *table.Batch {
	for i := range c.All {
		r.vector(c, i)
	}
	return &r.Batch
}
