package lake

import (
	"slices"

	"github.com/edgectl/edgectl/data/format"
	"github.com/edgectl/edgectl/data/table"
	"github.com/edgectl/edgectl/fleet"
)

// columnOfAdded has the column of each field that the relay adds.
var columnOfAdded = map[string]int{fleet.FieldBot: botColumn, fleet.FieldTime: timeColumn, fleet.FieldSeq: seqColumn}

// layout is what a scan makes of the columns of one file. It names each by its index in the file.
type layout struct {
	// isOurs is whether the file begins with the columns that every file does.
	isOurs bool
	// keys has the key that each has in a record. That of the rest is nil.
	keys [][]byte
	// all are the columns of the records' own fields that the scan wants, and tested those that its condition needs.
	all, tested []int
	// fields has the columns of each field, one for each type that it has had. rest is the column of the rest, or 0.
	fields map[string][]int
	rest   int
	// exact has, for a column of doubles, its field's JSON column, or 0. isRounded is whether any has one.
	exact     []int
	isRounded bool
}

func (sc *scan) choose(has []table.Column, known *columns) *layout {
	l := &layout{keys: make([][]byte, len(has)), fields: map[string][]int{}}
	l.isOurs = len(has) >= fixedColumns && slices.Equal(has[:fixedColumns], known.plain()[:fixedColumns])
	fields := map[string]string{}
	for _, c := range known.All {
		fields[c.Name] = c.Field
	}
	for i := fixedColumns; i < len(has); i++ {
		field, ok := fields[has[i].Name]
		if !ok {
			field = has[i].Name
		}
		switch {
		case has[i].Name == fleet.RestColumn:
			l.rest = i
		case sc.wants(field):
			l.keys[i] = append(format.AppendText(nil, []byte(field)), ':')
			l.fields[field] = append(l.fields[field], i)
		default:
			continue
		}
		l.all = append(l.all, i)
		if sc.where != nil && (i == l.rest || sc.where.row.Uses(field)) {
			l.tested = append(l.tested, i)
		}
	}
	l.pairNumbers(has)
	return l
}

// pairNumbers sets exact and isRounded.
func (l *layout) pairNumbers(has []table.Column) {
	l.exact = make([]int, len(has))
	for _, ofField := range l.fields {
		doubles := slices.IndexFunc(ofField, func(i int) bool { return has[i].Type == table.Float })
		digits := slices.IndexFunc(ofField, func(i int) bool { return has[i].Type == table.JSON })
		if doubles >= 0 && digits >= 0 {
			l.exact[ofField[doubles]] = ofField[digits]
			l.isRounded = true
		}
	}
}
