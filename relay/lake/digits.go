package lake

import (
	"bytes"
	"context"
	"errors"
	"math"
	"slices"
	"strconv"

	"github.com/edgectl/edgectl/data/table"
)

// digits says what a JSON column has of the numbers that neither an int64 nor a double holds exactly.
// It stays noDigits in the first column of a field that began as an object or an array.
type digits string

const (
	// unknownDigits is what version 0.1.0 left, and what is known of a list of columns that was made from the files.
	unknownDigits digits = ""
	noDigits      digits = "none"
	// wholeDigits are integers of up to table.MaxPrecision digits.
	wholeDigits digits = "integers"
	anyDigits   digits = "numbers"
)

// digitsOf returns which kind a JSON value is.
func digitsOf(value []byte) digits {
	if value[0] == '{' || value[0] == '[' {
		return noDigits
	}
	if bytes.ContainsAny(value, ".eE") || len(bytes.TrimPrefix(value, []byte("-"))) > table.MaxPrecision {
		return anyDigits
	}
	return wholeDigits
}

// with returns the kind that takes in both.
func (d digits) with(other digits) digits {
	if d == anyDigits || other == noDigits {
		return d
	}
	return other
}

// nearestDouble returns the bits of the double that stands in for a JSON number. One that is out of range is infinite.
func nearestDouble(number []byte) int64 {
	f, _ := strconv.ParseFloat(string(number), 64)
	return int64(math.Float64bits(f))
}

// isShortened reports whether a number's double prints with fewer digits than it has, as that of 0.10000000000000001 does.
func isShortened(number []byte, bits int64) bool {
	const alwaysKept = 15
	if len(number) <= alwaysKept {
		return false
	}
	var scratch [32]byte
	written := significantDigits(number)
	return written > alwaysKept && written > significantDigits(strconv.AppendFloat(scratch[:0], math.Float64frombits(uint64(bits)), 'e', -1, 64))
}

// significantDigits counts a number's digits, less the zeros at either end.
func significantDigits(number []byte) (count int) {
	begun := 0
	for _, c := range number {
		switch {
		case c == 'e' || c == 'E':
			return count
		case c > '0':
			begun++
			count = begun
		case c == '0' && begun > 0:
			begun++
		}
	}
	return count
}

// unsettled returns the indexes of the JSON columns whose digits are unknown.
func (c *columns) unsettled() (indexes []int) {
	for i, col := range c.All {
		if col.Type == table.JSON && col.Digits == unknownDigits {
			indexes = append(indexes, i)
		}
	}
	return indexes
}

// readSettledColumns is readColumns for a caller that writes them, or needs their view. It reads the files for any digits that are unknown.
func (sl *streamLake) readSettledColumns(ctx context.Context) (*columns, error) {
	c, err := sl.readColumns(ctx)
	if err != nil {
		return nil, err
	}
	open := c.unsettled()
	if len(open) == 0 {
		return c, nil
	}
	for _, i := range open {
		c.All[i].Digits, c.unsaved = noDigits, true
	}
	open = slices.DeleteFunc(open, func(i int) bool { return !c.mayBeNumeric(i) })
	files, err := sl.reconcile(ctx, sl.name, everything)
	for n := 0; n < len(files) && len(open) > 0 && err == nil; n++ {
		open, err = sl.settleByFile(ctx, files[n].Name, c, open)
	}
	return c, err
}

// mayBeNumeric reports whether a JSON column's field may have begun as a number.
func (c *columns) mayBeNumeric(i int) bool {
	if i == c.rest {
		return false
	}
	first := c.All[c.fields[c.All[i].Field].first()]
	return first.Type != table.String && first.Type != table.Boolean
}

// settleByFile notes the digits that a file has in some columns, and returns those of them that another file could yet change.
func (sl *streamLake) settleByFile(ctx context.Context, name string, c *columns, open []int) (left []int, err error) {
	o, err := sl.open(ctx, name)
	if errors.Is(err, errUnreadable) {
		return open, nil
	} else if err != nil {
		return nil, err
	}
	defer o.Close()
	for _, i := range open {
		col, settled := &c.All[i], false
		if slices.Contains(o.Columns, col.Column) {
			settled, err = settleColumn(o, col, c.fields[col.Field].first() == i)
		}
		if err != nil && !isDamage(err) {
			return nil, err
		}
		if !settled {
			left = append(left, i)
		}
	}
	return left, nil
}

// settleColumn reads no further than it must. A field's first column that has an object before any number is taken for one of objects.
func settleColumn(o *opened, col *column, isFirst bool) (settled bool, err error) {
	for group := range o.Groups {
		for b, err := range o.Read(group, []table.Column{col.Column}) {
			if err != nil {
				return false, err
			}
			for _, row := range b.All() {
				if !row[0].Valid {
					continue
				}
				col.Digits = col.Digits.with(digitsOf(row[0].Bytes))
				if col.Digits == anyDigits || isFirst && col.Digits == noDigits {
					return true, nil
				}
			}
		}
	}
	return false, nil
}
