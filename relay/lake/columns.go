package lake

import (
	"strconv"
	"strings"
	"unicode"

	"github.com/edgectl/edgectl/data/format"
	"github.com/edgectl/edgectl/data/table"
	"github.com/edgectl/edgectl/fleet"
)

// The columns that every file begins with.
const (
	botColumn = iota
	timeColumn
	seqColumn
	fixedColumns
)

// column holds the values of one type that one field has had.
type column struct {
	table.Column
	Field string `json:"field"`
	// Large is set once it has an integer that a double cannot hold.
	Large bool `json:"large,omitempty"`
}

// columns are those of a stream's files. They are stored before any file that has them. None is ever
// removed, and the only change is from int64 to double, so that files of any age can be read together.
type columns struct {
	Format int      `json:"format"`
	All    []column `json:"columns"`

	// version counts the changes that a file would show, and unsaved is set by any change.
	version int
	unsaved bool
	// stored is the version of the file that they were read from or saved to.
	stored string
	fields map[string]*field
	// start comes before each record's first field.
	start field
	// taken has the names in lower case, since SQL does not tell cases apart.
	taken map[string]bool
	rest  int
}

// field is a name that records use.
type field struct {
	name, key string
	// next came after it last time. Records of a stream are much alike, so that saves looking it up.
	next *field
	// columns has the index of its column for each type, or 0.
	columns [table.JSON + 1]int
}

func (c *columns) plain() []table.Column {
	plain := make([]table.Column, len(c.All))
	for i := range plain {
		plain[i] = c.All[i].Column
	}
	return plain
}

func (c *columns) named(name string) *field {
	if c.fields[name] == nil {
		c.fields[name] = &field{name: name, key: string(format.AppendText(nil, []byte(name)))}
	}
	return c.fields[name]
}

// find returns the field of a quoted key, or nil if it can have no column.
func (c *columns) find(key []byte) *field {
	name := format.Unquote(key)
	if f := c.fields[string(name)]; f != nil {
		return f
	} else if c.full() || len(name) > fleet.MaxColumnName || strings.ContainsFunc(string(name), unicode.IsControl) {
		return nil
	}
	return c.named(string(name))
}

func (c *columns) full() bool { return len(c.All)-fixedColumns-min(c.rest, 1) >= fleet.MaxColumns }

// place returns the column for a value of a field, or 0 if there is no room for one. An integer may be given a column of doubles.
func (c *columns) place(f *field, t table.Type, number int64) int {
	integers, doubles := f.columns[table.Int], f.columns[table.Float]
	large := t == table.Int && (number > table.MaxExact || number < -table.MaxExact)
	switch {
	case t == table.Int && !large && doubles != 0 && (integers == 0 || doubles < integers):
		return doubles
	case t == table.Float && doubles == 0 && integers != 0 && !c.All[integers].Large:
		// 20 and then 20.5 are one quantity, and a query must find them in one column.
		f.columns[table.Int], f.columns[table.Float], c.All[integers].Type = 0, integers, table.Float
		c.version, c.unsaved = c.version+1, true
	case f.columns[t] == 0 && c.full():
		return 0
	case f.columns[t] == 0:
		name := f.name
		for n := 1; name == "" || c.taken[strings.ToLower(name)]; n++ {
			name = f.name + "__" + t.String()
			if n > 1 {
				name += "_" + strconv.Itoa(n)
			}
		}
		f.columns[t] = c.add(name, f.name, t)
	}
	if large && !c.All[f.columns[t]].Large {
		c.All[f.columns[t]].Large, c.unsaved = true, true
	}
	return f.columns[t]
}

func (c *columns) add(name, field string, t table.Type) int {
	c.All = append(c.All, column{Column: table.Column{Name: name, Type: t}, Field: field})
	c.taken[strings.ToLower(name)], c.version, c.unsaved = true, c.version+1, true
	return len(c.All) - 1
}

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

// addValue returns false if the value has no column, or the record has named the field already.
func (r *rows) addValue(c *columns, f *field, value []byte) bool {
	t, number := table.Classify(value)
	i := c.place(f, t, number)
	if i == 0 {
		return false
	}
	switch v := r.vector(c, i); {
	case len(v.Valid) > r.Rows:
		return false
	case t == table.String:
		v.AddAppended(table.AppendUnquoted(v.Data, value))
	case t == table.JSON:
		v.AddBytes(value)
	case t != v.Type:
		v.AddFloat(float64(number))
	default:
		v.AddNumber(number)
	}
	return true
}

// whole returns the rows with every column.
func (r *rows) whole(c *columns) *table.Batch {
	for i := range c.All {
		r.vector(c, i)
	}
	return &r.Batch
}
