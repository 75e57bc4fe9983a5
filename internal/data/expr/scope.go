package expr

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/edgectl/edgectl/data/format"
	"github.com/edgectl/edgectl/fleet"
)

// Scope is the record that expressions see, and what has come of them.
type Scope struct {
	// Context, if set, ends an evaluation, with its own error in Err.
	Context context.Context
	// Record gives _bot, _time and _seq. If it is nil, they are looked for in Data.
	Record *fleet.Record
	// Data is a checked JSON object, and Used has the JSON of each field of it that the expressions use. Load sets both.
	Data []byte
	Used [][]byte
	// Err is the first failure. It stands until the caller clears it.
	Err error

	// spent is the steps of the present evaluation. The limit and the context are looked at once it passes nextCheck.
	spent, nextCheck int64
	// isTrial is set when there is no record, and so nothing that Functions and Resolve could give.
	isTrial bool
}

// Load shows a checked JSON object to the compiler's expressions. Of two fields with one name, the later counts.
func (c *Compiler) Load(s *Scope, data []byte) {
	s.Data = data
	s.Used = slices.Grow(s.Used[:0], len(c.fields))[:len(c.fields)]
	clear(s.Used)
	escapes := bytes.IndexByte(data, '\\') >= 0
	for key, raw := range format.Fields(data) {
		name := key[1 : len(key)-1]
		if escapes {
			name = format.Unquote(key)
		}
		for i, field := range c.fields {
			if len(field) == len(name) && (field == "" || field[0] == name[0] && field == string(name)) {
				s.Used[i] = raw
				break
			}
		}
	}
}

// Fail notes a failure, unless there has been one. It returns nil.
func (s *Scope) Fail(err error) Value {
	if s.Err == nil {
		s.Err = err
	}
	s.nextCheck = -1 // so that spend refuses all further work
	return Value{}
}

func (s *Scope) failf(format string, args ...any) Value {
	if s.Err != nil {
		return Value{}
	}
	return s.Fail(fmt.Errorf(format, args...))
}

// holds reports whether v is true. A missing value counts as false, and any other type is a failure.
func (s *Scope) holds(v Value) bool {
	if v.kind > Bool {
		s.notCondition(v)
		return false
	}
	return v.n != 0
}

func (s *Scope) notCondition(v Value) { s.failf("it needs true or false, and got %s", v.describe()) }

// place returns where Load puts a field in Used.
func (c *Compiler) place(name string) int {
	if !slices.Contains(c.fields, name) {
		c.fields = append(c.fields, name)
	}
	return slices.Index(c.fields, name)
}

func (c *Compiler) field(name string) eval {
	i := c.place(name)
	if c.IsDecimal != nil && c.IsDecimal(name) {
		return func(s *Scope) Value {
			s.spendBytes(len(s.Used[i]))
			return ofDecimalJSON(s.Used[i])
		}
	}
	if !fleet.IsAddedField(name) {
		return func(s *Scope) Value {
			if raw := s.Used[i]; len(raw) <= freeToRead {
				return OfJSON(raw) // as read does, less a call
			}
			return s.read(s.Used[i])
		}
	}
	return func(s *Scope) Value {
		if s.Record != nil {
			return addedField(s.Record, name)
		}
		v := s.read(s.Used[i])
		if name == fleet.FieldTime {
			return timeOrText(v)
		}
		return v
	}
}

// addedField returns one of the fields that the relay adds to a record.
func addedField(record *fleet.Record, name string) Value {
	switch name {
	case fleet.FieldBot:
		return ofText(record.Bot)
	case fleet.FieldTime:
		return OfTime(record.Time.UnixMicro())
	}
	return OfInt(int64(record.Seq))
}

// timeOrText returns the time that v spells in RFC 3339, or else v.
func timeOrText(v Value) Value {
	if v.kind != Text || v.n > 64 {
		return v
	}
	text := strings.Replace(v.text(), " ", "T", 1)
	for _, layout := range timeLayouts {
		t, err := time.Parse(layout, text)
		switch {
		case err != nil:
		case v.text() == t.Format(recordLayout):
			return OfTime(t.UnixMicro())
		default:
			return box(t)
		}
	}
	return v
}

// timeLayouts are RFC 3339 and its beginnings, which are in UTC.
var timeLayouts = []string{time.RFC3339, time.DateOnly, "2006-01-02T15:04:05", "2006-01-02T15:04", "2006-01-02T15", "2006-01", "2006"}

// read returns the value of a field's JSON. Text may need its escapes undone, which is work.
func (s *Scope) read(raw []byte) Value {
	if len(raw) > freeToRead && raw[0] != '{' && raw[0] != '[' && !s.spendBytes(len(raw)) {
		return Value{}
	}
	return OfJSON(raw)
}

// wholeRecord is the value of $env.
func (s *Scope) wholeRecord() Value {
	object, _ := s.native(ofBytes(JSON, s.Data)).(map[string]any)
	if object == nil {
		return Value{}
	}
	if s.Record != nil {
		for _, name := range []string{fleet.FieldBot, fleet.FieldTime, fleet.FieldSeq} {
			object[name] = s.native(addedField(s.Record, name))
		}
	}
	return box(object)
}
