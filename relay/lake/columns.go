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
	// Digits is what numbers a JSON column has.
	Digits digits `json:"digits,omitempty"`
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

// first returns the index of the field's oldest column, or 0.
func (f *field) first() (oldest int) {
	for _, i := range f.columns {
		if i != 0 && (oldest == 0 || i < oldest) {
			oldest = i
		}
	}
	return oldest
}

// prefersDoubles reports whether the field's integers go to its column of doubles.
func (f *field) prefersDoubles() bool {
	integers, doubles := f.columns[table.Int], f.columns[table.Float]
	return doubles != 0 && (integers == 0 || doubles < integers)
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

// full reports whether there is no room for another field. One that has a column can always have more, so that none of its values is left out.
func (c *columns) full() bool { return len(c.All)-fixedColumns-min(c.rest, 1) >= fleet.MaxColumns }

// place returns the column for a field's values of one type.
func (c *columns) place(f *field, t table.Type) int {
	if f.columns[t] != 0 {
		return f.columns[t]
	}
	if integers := f.columns[table.Int]; t == table.Float && integers != 0 && !c.All[integers].Large {
		// 20 and then 20.5 are one quantity, and a query must find them in one column.
		f.columns[table.Int], f.columns[table.Float], c.All[integers].Type = 0, integers, table.Float
		c.version, c.unsaved = c.version+1, true
		return integers
	}
	f.columns[t] = c.add(freeName(f.name, t, c.taken), f.name, t)
	return f.columns[t]
}

// freeName returns a field's name, or if that is taken, the name with a type after it.
func freeName(field string, t table.Type, taken map[string]bool) string {
	name := field
	for n := 1; name == "" || taken[strings.ToLower(name)]; n++ {
		name = field + "__" + t.String()
		if n > 1 {
			name += "_" + strconv.Itoa(n)
		}
	}
	return name
}

// placeDigits returns the column for the digits of a field's number, and notes their kind.
func (c *columns) placeDigits(f *field, kind digits) int {
	i := f.columns[table.JSON]
	if i != 0 && i == f.first() && c.All[i].Digits == noDigits {
		return i
	}
	i = c.place(f, table.JSON)
	if both := c.All[i].Digits.with(kind); both != c.All[i].Digits {
		c.All[i].Digits, c.unsaved = both, true
	}
	return i
}

func (c *columns) add(name, field string, t table.Type) int {
	c.All = append(c.All, column{Column: table.Column{Name: name, Type: t}, Field: field})
	if t == table.JSON {
		c.All[len(c.All)-1].Digits = noDigits
	}
	c.taken[strings.ToLower(name)], c.version, c.unsaved = true, c.version+1, true
	return len(c.All) - 1
}
