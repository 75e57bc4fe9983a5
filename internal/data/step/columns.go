package step

import (
	"slices"

	"github.com/edgectl/edgectl/data/format"
	"github.com/edgectl/edgectl/data/table"
	"github.com/edgectl/edgectl/fleet/job"
	"github.com/edgectl/edgectl/internal/data/expr"
)

// intDigits is how many digits an int64 may have.
const intDigits = 19

// kindOf returns what expressions see of a column. It is JSON if that depends on the row.
func kindOf(t table.Type) expr.Kind {
	switch t {
	case table.Boolean:
		return expr.Bool
	case table.Int:
		return expr.Int
	case table.Float, table.Decimal:
		return expr.Float
	case table.JSON:
		return expr.JSON
	}
	return expr.Text
}

// decimalsOf picks the columns that expressions work with exactly: decimals, and fractions that were written as text.
func decimalsOf(from *job.Dataset, columns []table.Column) func(name string) bool {
	isText := from.Stream != "" || from.Format == format.CSV || from.Format == format.JSON || from.IsLog()
	return func(name string) bool {
		return slices.ContainsFunc(columns, func(c table.Column) bool {
			return c.Name == name && (c.Type == table.Decimal || c.Type == table.Float && isText)
		})
	}
}

// columnOf returns the column, with no name, that holds an expression's values.
func columnOf(text string, columns []table.Column) table.Column {
	kinds, sizes := map[string]expr.Kind{}, map[string]expr.Digits{}
	for _, c := range columns {
		if kind := kindOf(c.Type); kind != expr.JSON {
			kinds[c.Name] = kind
		}
		switch {
		case c.Type == table.Int:
			sizes[c.Name] = expr.Digits{Whole: intDigits}
		case c.Type == table.Decimal && c.Precision > 0:
			sizes[c.Name] = expr.Digits{Whole: c.Precision - c.Scale, Scale: c.Scale, Decimal: true}
		case c.Type == table.Decimal:
			sizes[c.Name] = expr.Digits{Whole: table.MaxPrecision + 1, Decimal: true}
		}
	}
	if size, exact := expr.DigitsOf(text, sizes); exact && size.Decimal {
		if size.Whole+size.Scale > table.MaxPrecision {
			return table.Column{Type: table.Decimal}
		}
		return table.Column{Type: table.Decimal, Precision: size.Whole + size.Scale, Scale: size.Scale}
	}
	switch expr.KindOf(text, kinds) {
	case expr.Bool:
		return table.Column{Type: table.Boolean}
	case expr.Int:
		return table.Column{Type: table.Int}
	case expr.Float:
		return table.Column{Type: table.Float}
	case expr.Text:
		return table.Column{Type: table.String}
	}
	return table.Column{Type: table.JSON}
}

// emptyColumns returns the names of the fields that are null in each of a source's records.
func emptyColumns(source job.Source) (empty []string) {
	if files, ok := source.(closing); ok {
		source = files.Source
	}
	records, ok := source.(*recordSource)
	if !ok {
		return nil
	}
	return slices.DeleteFunc(names(records.columns), func(name string) bool { return records.kinds[records.index[name]] != 0 })
}
