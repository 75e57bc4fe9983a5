package erasing

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/edgectl/edgectl/data/format"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/data/expr"
)

const (
	// leastDigits is the length from which a number in a line is taken for an id, and not for part of a date or a count.
	leastDigits = 5
	// maxKnownFields bounds the names that a misspelt one is compared with.
	maxKnownFields = 2000
)

// condition picks what is erased. It keeps what is needed to tell a slip from a condition that matches nothing.
type condition struct {
	ctx    context.Context
	row    *expr.Row
	where  *expr.Expr
	sought []expr.Sought

	// unseen are the fields that it names and no record has had. While there are any, known gathers those that records do have.
	unseen  [][]string
	known   map[string]bool
	near    *nearMisses
	failure error
}

func newCondition(ctx context.Context, text string) (c *condition, err error) {
	if strings.TrimSpace(text) == "" {
		return nil, fleet.Invalid("an erasure needs a condition").WithHint(`write it like email == "ann@example.com"`)
	}
	c = &condition{ctx: ctx, row: expr.NewRow(ctx), known: map[string]bool{}}
	if c.where, err = c.row.Condition(text); err != nil {
		return nil, err
	}
	c.sought = expr.SoughtIn(text)
	c.near = newNearMisses(c.sought)
	c.unseen = slices.DeleteFunc(c.row.Paths(), func(path []string) bool { return fleet.IsAddedField(path[0]) })
	return c, nil
}

// holds fails if the search must end. A record on which the condition fails for a value's type does not match.
func (c *condition) holds(record *fleet.Record) (bool, error) {
	c.see(record.Data)
	holds, err := c.evaluate(record)
	c.failure = cmp.Or(c.failure, c.row.Err())
	return holds, err
}

func (c *condition) evaluate(record *fleet.Record) (bool, error) {
	holds, err := c.test(record)
	if err == nil && !holds {
		c.near.note(record.Data)
	}
	return holds, err
}

// test is evaluate for a record that has been looked through for near misses already.
func (c *condition) test(record *fleet.Record) (bool, error) {
	c.row.Read(record)
	holds := c.row.Holds(c.where)
	if errors.Is(c.row.Err(), expr.ErrLimit) {
		return false, fleet.Invalid("nothing was erased, since the condition failed at record %d: %v", record.Seq, c.row.Err()).WithHint("simplify it")
	}
	return holds, c.ctx.Err()
}

func (c *condition) see(record []byte) {
	c.unseen = slices.DeleteFunc(c.unseen, func(path []string) bool { return expr.Lookup(record, path) != nil })
	if len(c.unseen) == 0 || len(c.known) >= maxKnownFields {
		return
	}
	for key := range format.Fields(record) {
		if name := format.Unquote(key); !c.known[string(name)] {
			c.known[string(name)] = true
		}
	}
}

// checkFields refuses a field that no record has. With != or not, a misspelt one would match everything.
func (c *condition) checkFields(stream string) error {
	if len(c.unseen) == 0 || len(c.known) == 0 {
		return nil
	}
	path := c.unseen[0]
	problem := fleet.Invalid("no record of %s has the field %s, so nothing was erased", stream, fleet.Clip(strings.Join(path, "."), 200))
	if near := fleet.Nearest(path[0], slices.Sorted(maps.Keys(c.known))); near != "" && len(path) == 1 {
		return problem.WithHint("did you mean %s?", fleet.PrintableLine(near))
	}
	return problem.WithHint("`edgectl lake schema %s` lists the fields", stream)
}

// warnings say which records stay though they may have been meant.
func (c *condition) warnings(stream string) (warnings []string) {
	if c.failure != nil {
		warnings = append(warnings, fmt.Sprintf("the condition failed on some records, which do not count as matches: %v", c.failure))
	}
	return append(warnings, c.near.warnings(stream)...)
}

// holdsForLetter reports whether a dead letter matches. judged is false if its text is no record, and so it may yet be one that was meant.
func (c *condition) holdsForLetter(stored *fleet.Record, letter *fleet.DeadLetter) (holds, judged bool, err error) {
	if letter.Seq == 0 && slices.Contains(c.row.Names(), fleet.FieldSeq) {
		return false, true, nil // it never had a place in the stream
	}
	record := &fleet.Record{Bot: stored.Bot, Time: cmp.Or(letter.Time, stored.Time), Seq: letter.Seq}
	if record.Data, err = format.Check([]byte(letter.Text)); err == nil {
		holds, err = c.holds(record)
		return holds, true, err
	}
	record.Data = c.recordIn(letter.Text)
	if record.Data == nil && c.usesOwnFields() {
		return false, letter.Text == "", nil
	} else if record.Data == nil {
		record.Data = []byte("{}")
	}
	c.see(record.Data)
	holds, err = c.evaluate(record)
	return holds, true, err
}

func (c *condition) usesOwnFields() bool {
	fields := c.row.Fields()
	return fields == nil || slices.ContainsFunc(fields, func(name string) bool { return !fleet.IsAddedField(name) })
}

// recordIn makes a record of those values that the condition seeks and that stand in a text, or returns nil if none does.
func (c *condition) recordIn(text string) []byte {
	record := map[string]any{}
	lower := strings.ToLower(text)
	for _, sought := range c.sought {
		value := valueIn(text, lower, sought.Value)
		if fleet.IsAddedField(sought.Path[0]) || value == nil {
			continue
		}
		object := record
		for _, name := range sought.Path[:len(sought.Path)-1] {
			inner, isObject := object[name].(map[string]any)
			if !isObject {
				inner = map[string]any{}
				object[name] = inner
			}
			object = inner
		}
		object[sought.Path[len(sought.Path)-1]] = value
	}
	if len(record) == 0 {
		return nil
	}
	data, _ := json.Marshal(record) // it is plain data
	return data
}

// valueIn returns a sought value as it stands in a text, or nil. Its letter case is the text's, so that the condition says whether that matters.
func valueIn(text, lower string, value expr.Value) any {
	spelling := spell(value)
	isShortNumber := value.Kind() != expr.Text && len(spelling) < leastDigits
	if isShortNumber {
		return nil
	}
	if indexWord(text, spelling) >= 0 {
		return json.RawMessage(value.AppendJSON(nil))
	}
	at := indexWord(lower, strings.ToLower(spelling))
	if at < 0 {
		return nil
	}
	// A letter's two cases can differ in bytes, so the place is counted in letters.
	from := utf8.RuneCountInString(lower[:at])
	return string([]rune(text)[from : from+utf8.RuneCountInString(spelling)])
}

// indexWord returns where word is in text with no letter or digit next to it, or -1. So ann@x.org is not found in joann@x.org.
func indexWord(text, word string) int {
	isWordy := func(r rune) bool { return unicode.IsLetter(r) || unicode.IsDigit(r) }
	for from := 0; word != ""; {
		at := strings.Index(text[from:], word)
		if at < 0 {
			break
		}
		from += at
		before, _ := utf8.DecodeLastRuneInString(text[:from])
		after, _ := utf8.DecodeRuneInString(text[from+len(word):])
		if !isWordy(before) && !isWordy(after) {
			return from
		}
		from++
	}
	return -1
}
