package lake

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/data/expr"
)

const maxVerdicts, maxVerdictKey = 4096, 128

// condition is a search's where. A nil one holds for every record.
type condition struct {
	ctx   context.Context
	text  string
	row   *expr.Row
	where *expr.Expr
	// unsuited is the first failure for a value's type. A field may have had other types, so that is only no match.
	unsuited error
	// verdicts are those on the tested fields of rows, which are often a status or a level with few values.
	// It is nil if the condition also uses a field that the relay adds.
	verdicts map[string]bool
}

func newCondition(ctx context.Context, text string) (c *condition, err error) {
	c = &condition{ctx: ctx, text: text, row: expr.NewRow(ctx)}
	c.where, err = c.row.Condition(text)
	if !c.usesAdded() {
		c.verdicts = map[string]bool{}
	}
	return c, err
}

// usesAdded reports whether it uses a field that the relay adds.
func (c *condition) usesAdded() bool {
	return slices.ContainsFunc([]string{fleet.FieldBot, fleet.FieldTime, fleet.FieldSeq}, c.row.Uses)
}

// holds returns an error if the search must end: its caller has left, or the condition is over the
// limit of work, which it might spend again on each record.
func (c *condition) holds(record *fleet.Record) (bool, error) {
	if c == nil {
		return true, nil
	}
	c.row.Read(record)
	holds := c.row.Holds(c.where)
	err := c.row.Err()
	switch {
	case c.ctx.Err() != nil:
		return false, c.ctx.Err()
	case errors.Is(err, expr.ErrLimit):
		return false, endedAt(record.Seq)
	}
	c.unsuited = cmp.Or(c.unsuited, err)
	return holds, nil
}

func endedAt(seq uint64) error {
	return fleet.Invalid("the search ended at record %d, where its condition failed: %v", seq, expr.ErrLimit).
		WithHint("simplify the condition, or leave that record out with --since or --until")
}

// holdsOnTested is holds for a record that has only the fields that are tested.
func (c *condition) holdsOnTested(record *fleet.Record) (bool, error) {
	if holds, known := c.verdicts[string(record.Data)]; known {
		return holds, nil
	}
	holds, err := c.holds(record)
	if err == nil && c.verdicts != nil && len(c.verdicts) < maxVerdicts && len(record.Data) <= maxVerdictKey {
		c.verdicts[string(record.Data)] = holds
	}
	return holds, err
}
