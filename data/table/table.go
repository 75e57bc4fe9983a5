// Package table owns typed rows, held column by column: what passes between a database,
// a Parquet file and JSON without losing a value's type.
package table

import (
	"fmt"
	"iter"
	"math"
	"slices"
)

// Type is what a column holds.
type Type uint8

// The types. Those before String are kept as numbers, and the rest as bytes.
const (
	Boolean Type = iota
	Int
	Float
	// Date counts days, and the timestamps microseconds, from 1970. A LocalTimestamp has no zone.
	Date
	Timestamp
	LocalTimestamp
	String
	// JSON is compact.
	JSON
	Bytes
	// Decimal is kept as its digits, with a sign and a point where it needs them.
	Decimal
)

var typeNames = [...]string{"boolean", "int64", "double", "date", "timestamptz", "timestamp", "string", "json", "bytes", "decimal"}

func (t Type) String() string { return typeNames[t] }

// MarshalText implements encoding.TextMarshaler.
func (t Type) MarshalText() ([]byte, error) { return []byte(t.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (t *Type) UnmarshalText(text []byte) error {
	i := slices.Index(typeNames[:], string(text))
	if i < 0 {
		return fmt.Errorf("there is no type %q", text)
	}
	*t = Type(i)
	return nil
}

// MaxPrecision is the most digits that a decimal column can declare.
const MaxPrecision = 38

// Column is a name with a type. Any value may be null.
type Column struct {
	Name string `json:"name"`
	Type Type   `json:"type"`
	// Precision and Scale are a decimal's. One with no Precision has any number of digits.
	Precision int `json:"precision,omitempty"`
	Scale     int `json:"scale,omitempty"`
}

// TypeName returns the type as people write it.
func (c Column) TypeName() string {
	if c.Precision > 0 {
		return fmt.Sprintf("decimal(%d,%d)", c.Precision, c.Scale)
	}
	return c.Type.String()
}

// Value is one cell. Its column's type says whether Number or Bytes holds it.
type Value struct {
	Valid  bool
	Number int64
	Bytes  []byte
}

// Float returns the value of a Float column.
func (v Value) Float() float64 { return math.Float64frombits(uint64(v.Number)) }

// Vector is the values of one column, laid out nearly as Parquet has them.
type Vector struct {
	Column
	// Valid has a byte for each row: 1, or 0 for a null. The others hold only what is not null.
	Valid   []byte
	Numbers []int64
	Sizes   []int32
	Data    []byte
}

// AddNull adds a row with no value.
func (v *Vector) AddNull() { v.Valid = append(v.Valid, 0) }

// Pad adds nulls until there are so many rows.
func (v *Vector) Pad(rows int) {
	if missing := rows - len(v.Valid); missing > 0 {
		v.Valid = append(v.Valid, make([]byte, missing)...)
	}
}

// AddNumber adds a value of a type that is kept as a number.
func (v *Vector) AddNumber(n int64) {
	v.Valid = append(v.Valid, 1)
	v.Numbers = append(v.Numbers, n)
}

// AddFloat adds a Float.
func (v *Vector) AddFloat(f float64) { v.AddNumber(int64(math.Float64bits(f))) }

// AddBool adds a Boolean.
func (v *Vector) AddBool(b bool) {
	var n int64
	if b {
		n = 1
	}
	v.AddNumber(n)
}

// AddBytes adds a copy of a value of a type that is kept as bytes.
func (v *Vector) AddBytes(b []byte) { v.AddAppended(append(v.Data, b...)) }

// AddAppended takes Data with one more value appended to it.
func (v *Vector) AddAppended(data []byte) {
	v.Valid = append(v.Valid, 1)
	v.Sizes = append(v.Sizes, int32(len(data)-len(v.Data)))
	v.Data = data
}

// Add adds a value of the vector's type.
func (v *Vector) Add(value Value) {
	switch {
	case !value.Valid:
		v.AddNull()
	case v.Type < String:
		v.AddNumber(value.Number)
	default:
		v.AddBytes(value.Bytes)
	}
}

// Widen turns an Int vector into a Float one.
func (v *Vector) Widen() {
	for i, n := range v.Numbers {
		v.Numbers[i] = int64(math.Float64bits(float64(n)))
	}
	v.Type = Float
}

// Cursor reads a vector from its first row on.
type Cursor struct {
	vector             *Vector
	row, value, offset int
}

// Cursor returns a cursor before the first row.
func (v *Vector) Cursor() Cursor { return Cursor{vector: v} }

// Next returns the next row's value. Its bytes are the vector's.
func (c *Cursor) Next() Value {
	v := c.vector
	c.row++
	if v.Valid[c.row-1] == 0 {
		return Value{}
	}
	c.value++
	if v.Type < String {
		return Value{Valid: true, Number: v.Numbers[c.value-1]}
	}
	from := c.offset
	c.offset += int(v.Sizes[c.value-1])
	return Value{Valid: true, Bytes: v.Data[from:c.offset:c.offset]}
}

// Batch is some rows. Each of its vectors has them all.
type Batch struct {
	Vectors []Vector
	Rows    int
}

// NewBatch returns a batch with no rows.
func NewBatch(columns []Column) *Batch {
	b := &Batch{Vectors: make([]Vector, len(columns))}
	for i, column := range columns {
		b.Vectors[i].Column = column
	}
	return b
}

// Reset drops the rows, and keeps their memory.
func (b *Batch) Reset() {
	for i := range b.Vectors {
		v := &b.Vectors[i]
		v.Valid, v.Numbers, v.Sizes, v.Data = v.Valid[:0], v.Numbers[:0], v.Sizes[:0], v.Data[:0]
	}
	b.Rows = 0
}

// Size returns the bytes that the rows take.
func (b *Batch) Size() (size int) {
	for i := range b.Vectors {
		v := &b.Vectors[i]
		size += len(v.Valid) + 8*len(v.Numbers) + 4*len(v.Sizes) + len(v.Data)
	}
	return size
}

// Append adds the rows of a batch that has the same columns.
func (b *Batch) Append(more *Batch) {
	for i := range b.Vectors {
		v, m := &b.Vectors[i], &more.Vectors[i]
		v.Valid, v.Numbers = append(v.Valid, m.Valid...), append(v.Numbers, m.Numbers...)
		v.Sizes, v.Data = append(v.Sizes, m.Sizes...), append(v.Data, m.Data...)
	}
	b.Rows += more.Rows
}

// All yields each row with its number, in one slice that it uses again.
func (b *Batch) All() iter.Seq2[int, []Value] {
	return func(yield func(int, []Value) bool) {
		cursors, row := make([]Cursor, len(b.Vectors)), make([]Value, len(b.Vectors))
		for i := range cursors {
			cursors[i] = b.Vectors[i].Cursor()
		}
		for n := range b.Rows {
			for i := range cursors {
				row[i] = cursors[i].Next()
			}
			if !yield(n, row) {
				return
			}
		}
	}
}
