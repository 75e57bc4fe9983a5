package pipe

import (
	"fmt"
	"slices"
	"strings"

	"github.com/edgectl/edgectl/data/format"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/data/expr"
	"github.com/edgectl/edgectl/internal/data/trial"
)

// setter carries out a Shape's Set. Each expression sees what those before it have set.
type setter struct {
	row    *expr.Row
	fields []setField
	// mayHide is set if a field may be set in order to remove what it held, as by hash.
	mayHide bool
	// missing are the names in the expressions that gave nothing for the last record.
	missing []string

	values []byte
	// records take turns, since each is made from the one before.
	records [2][]byte
	turn    int
}

type setField struct {
	name  string
	key   []byte
	value *expr.Expr
	names []string
	// needsEarlier is set if the expression may use a field that is set before it.
	needsEarlier bool
	// start and end are where its latest value is in values.
	start, end int
}

func newSetter(fields []Field, newRow func() *expr.Row) (*setter, error) {
	if len(fields) > maxSet {
		return nil, fleet.Invalid("set takes up to %d fields", maxSet).WithHint("set fewer")
	}
	s := &setter{row: newRow()}
	for _, field := range fields {
		if field.Name == "" || fleet.IsAddedField(field.Name) {
			return nil, fleet.Invalid("set cannot make a field called %q", field.Name).
				WithHint("give it another name; to date records by a field, use the stream's `time`")
		}
		if strings.Contains(field.Name, ".") {
			return nil, fleet.Invalid("set cannot reach into an object, as with %s", fleet.Clip(field.Name, 80)).
				WithHint("set a field of the record itself, and drop the inner one")
		}
		alone := newRow()
		if _, err := alone.Compile(field.Value); err != nil {
			return nil, err
		}
		value, err := s.row.Compile(field.Value)
		if err != nil {
			return nil, err
		}
		isConstant := len(alone.Fields()) == 0 && !alone.UsesLabels()
		s.mayHide = s.mayHide || isConstant || alone.Uses(field.Name)
		s.fields = append(s.fields, setField{
			name: field.Name, key: format.AppendText(nil, []byte(field.Name)), value: value, names: alone.Names(),
			needsEarlier: slices.ContainsFunc(s.fields, func(earlier setField) bool { return alone.Uses(earlier.name) }),
		})
	}
	return s, nil
}

// apply returns the record with the fields set. It is valid until the next call. origin may be nil.
func (s *setter) apply(record []byte, origin *fleet.Record) ([]byte, error) {
	s.values, s.missing = s.values[:0], s.missing[:0]
	read(s.row, record, origin)
	written := 0
	for i := range s.fields {
		f := &s.fields[i]
		if f.needsEarlier {
			record, written = s.write(record, s.fields[written:i]), i
			read(s.row, record, origin)
		}
		f.start = len(s.values)
		s.values = s.row.AppendJSON(s.values, f.value)
		f.end = len(s.values)
		if err := s.row.Err(); err != nil {
			return nil, fmt.Errorf("set failed for %s: %w", fleet.Clip(f.name, 80), err)
		}
		if f.end > fleet.MaxRecord {
			return nil, fmt.Errorf("set failed for %s: %w", fleet.Clip(f.name, 80), format.ErrLarge)
		}
		if string(s.values[f.start:]) == "null" {
			f.end, s.missing = f.start, append(s.missing, f.names...)
		}
	}
	record = s.write(record, s.fields[written:])
	// Only a list or an object can make the record deeper than its limit.
	if slices.ContainsFunc(s.fields, s.isNested) {
		if _, err := format.Check(record); err != nil {
			return nil, fmt.Errorf("set failed: %w", err)
		}
	}
	return record, nil
}

func (s *setter) isNested(f setField) bool {
	return f.end > f.start && (s.values[f.start] == '{' || s.values[f.start] == '[')
}

// write returns the record with the values of fields. One that has no value is removed.
func (s *setter) write(record []byte, fields []setField) []byte {
	s.turn = 1 - s.turn
	out := append(s.records[s.turn][:0], '{')
	for key, value := range format.Fields(record) {
		name := format.Unquote(key)
		if !slices.ContainsFunc(fields, func(f setField) bool { return f.name == string(name) }) {
			out = appendField(out, key, value)
		}
	}
	for _, f := range fields {
		if f.end > f.start {
			out = appendField(out, f.key, s.values[f.start:f.end])
		}
	}
	s.records[s.turn] = append(out, '}')
	return s.records[s.turn]
}

// mistake finds a misspelt name that has left a field of the last record unset. record is what apply was given.
func (s *setter) mistake(record []byte) error {
	if len(s.missing) == 0 {
		return nil
	}
	isSet := func(name string) bool {
		return slices.ContainsFunc(s.fields, func(f setField) bool { return f.name == name && f.end > f.start })
	}
	return trial.CheckSpelling("set", slices.DeleteFunc(slices.Clone(s.missing), isSet), trial.FieldNames(record))
}

// read shows a record to a row. origin, if not nil, gives _bot, _time and _seq.
func read(row *expr.Row, record []byte, origin *fleet.Record) {
	if origin == nil {
		row.ReadFields(record)
		return
	}
	whole := *origin
	whole.Data = record
	row.Read(&whole)
}
