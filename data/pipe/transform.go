package pipe

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/edgectl/edgectl/data/format"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/data/expr"
	"github.com/edgectl/edgectl/internal/data/mask"
	"github.com/edgectl/edgectl/internal/data/trial"
)

// The keys that can leave a record out.
const (
	keyParse = "parse"
	keyWhere = "where"
	keySet   = "set"
	keyMask  = "mask"
)

// arenaSize is how much memory is taken at a time for records that have changed.
const arenaSize = 64 << 10

// Transform carries out a Shape. Nil changes nothing. One goroutine uses it at a time.
type Transform struct {
	ctx     context.Context
	parsers []*parser
	// row is that of where, which may be nil, as may set and masker.
	row    *expr.Row
	where  *expr.Expr
	set    *setter
	drop   []string
	masker *mask.Masker

	// labels are those that askLabels gave for the present batch.
	askLabels func() fleet.Labels
	labels    fleet.Labels
	watch     func(LeftOut)

	dropped, masked, arena []byte

	// trial is nil unless the transform has yet to show that it works.
	trial  *trial.Trial
	passed func()
	// cleared is set by a record that ends a run of failures. failedAfterWhere is whether where kept the last that failed.
	cleared, failedAfterWhere bool
	// unparsedRecords counts those that went by before each parser had worked.
	unparsedRecords int
}

// LeftOut tells of a record that a transform did not keep.
type LeftOut struct {
	// Index is its place in the batch as that was read.
	Index int
	// Key is parse, where, set or mask.
	Key string
	// Dead is set if it became a dead letter. Otherwise it was dropped.
	Dead   bool
	Reason string
}

// outcome is what has come of one record. Its bytes are valid until the next.
type outcome struct {
	// parsed is what where saw. record is the result, or nil if it is left out by key.
	parsed, beforeDrop, record []byte
	// at is the time that a format gave, or zero.
	at time.Time
	// met is whether where kept it.
	met bool
	key string
	err error
}

// NewTransform returns a collector's transform, or nil if the shape changes nothing. labels, which may be nil, is asked
// for _labels at each batch. ctx is that of the pipe's Run, so that a slow expression does not keep the pipe from stopping.
func NewTransform(ctx context.Context, shape Shape, labels func() fleet.Labels) (*Transform, error) {
	t, err := NewStreamTransform(ctx, shape)
	if t == nil {
		return nil, err
	}
	t.askLabels = labels
	if err := refuseAddedFields(keyWhere, t.row, "test a field of the record itself; to pick machines, use bots"); err != nil {
		return nil, err
	}
	if t.set != nil {
		if err := refuseAddedFields(keySet, t.set.row, "every record gets it there; for more about the machine, use _labels"); err != nil {
			return nil, err
		}
	}
	return t, nil
}

func refuseAddedFields(key string, row *expr.Row, hint string) error {
	names := row.Names()
	if i := slices.IndexFunc(names, fleet.IsAddedField); i >= 0 {
		problem := fleet.Invalid("a collector's %s cannot use %s, which the relay adds only later", key, names[i]).WithHint("%s", hint)
		return &expr.RefusedError{Problem: problem}
	}
	return nil
}

// NewStreamTransform is NewTransform for the records of a stream, which have _bot, _time and _seq, and no labels.
// A caller with steps of its own in between uses Parse, Edit and Mask.
func NewStreamTransform(ctx context.Context, shape Shape) (_ *Transform, err error) {
	if shape.ChangesNothing() {
		return nil, nil
	}
	t := &Transform{ctx: ctx, drop: shape.Drop}
	newRow := func() *expr.Row {
		row := expr.NewRow(ctx)
		row.HashKey, row.Labels = shape.HashKey, func() fleet.Labels { return t.labels }
		return row
	}
	if len(shape.Parse) > maxParses {
		return nil, fleet.Invalid("parse takes up to %d steps", maxParses).WithHint("join patterns into one")
	}
	for _, spec := range shape.Parse {
		p, err := newParser(&spec)
		if err != nil {
			return nil, err
		}
		t.parsers = append(t.parsers, p)
	}
	t.row = newRow()
	if shape.Where != "" {
		if t.where, err = t.row.Condition(shape.Where); err != nil {
			return nil, err
		}
	}
	if len(shape.Set) > 0 {
		if t.set, err = newSetter(shape.Set, newRow); err != nil {
			return nil, err
		}
	}
	if t.masker, err = NewMasker(shape.Mask); err != nil {
		return nil, err
	}
	if err := checkDrop(shape.Drop); err != nil {
		return nil, err
	}
	return t, nil
}

// UsesLabels reports whether an expression reads _labels.
func (t *Transform) UsesLabels() bool {
	return t != nil && (t.row.UsesLabels() || t.set != nil && t.set.row.UsesLabels())
}

// Watch has Apply tell of each record that it leaves out.
func (t *Transform) Watch(leftOut func(LeftOut)) {
	if t != nil {
		t.watch = leftOut
	}
}

// Apply changes b in place: its records, and all else in it that may hold what must not leave the machine.
// Once the context has ended it empties b, so that nothing is stored or acknowledged, and the records are read again.
func (t *Transform) Apply(b *Batch) {
	if t == nil {
		return
	}
	if t.askLabels != nil && t.UsesLabels() {
		t.labels = t.askLabels()
	}
	t.hideRest(b)
	b.filter(func(i int, record []byte) []byte {
		if t.ctx.Err() != nil {
			return nil
		}
		var o outcome
		t.shape(record, &o)
		if t.trial != nil && t.ctx.Err() == nil {
			t.judge(&o)
		}
		if o.record == nil {
			t.leaveOut(b, i, record, &o)
			return nil
		}
		if !o.at.IsZero() {
			b.setTime(i, o.at)
		}
		return t.keep(record, o.record)
	})
	if t.ctx.Err() != nil {
		*b = Batch{}
	}
}

// shape takes one record through every key.
func (t *Transform) shape(record []byte, o *outcome) {
	o.key = keyParse
	o.parsed, o.at, o.err = t.Parse(record)
	if o.err != nil {
		return
	}
	o.key, o.met = keyWhere, true
	if t.where != nil {
		t.row.ReadFields(o.parsed)
		o.met = t.row.Holds(t.where)
	}
	if err := t.row.Err(); err != nil {
		o.err = fmt.Errorf("where failed: %w", err)
	}
	if !o.met {
		return
	}
	record, o.err = t.edit(nil, o)
	if o.err == nil {
		o.key = keyMask
		o.record, o.err = t.Mask(record)
	}
}

// Parse carries out parse alone, and returns the time that a format gave, if any. The record is valid until the next call.
func (t *Transform) Parse(record []byte) (_ []byte, at time.Time, err error) {
	for _, p := range t.parsers {
		var own time.Time
		record, own, err = p.apply(record)
		if err != nil {
			return nil, at, err
		}
		if !own.IsZero() {
			at = own
		}
	}
	return record, at, nil
}

// Edit carries out set and drop alone, on a record of a stream. The result is valid
// until the next call. If strict is set, a name that seems to be misspelt is an error.
func (t *Transform) Edit(record *fleet.Record, strict bool) ([]byte, error) {
	o := outcome{parsed: record.Data}
	edited, err := t.edit(record, &o)
	if err == nil && strict {
		err = t.slip(&o)
	}
	return edited, err
}

func (t *Transform) edit(origin *fleet.Record, o *outcome) (record []byte, err error) {
	record = o.parsed
	o.key = keyParse // what is to blame if the record has grown too large
	if t.set != nil {
		o.key = keySet
		record, err = t.set.apply(record, origin)
		if err != nil {
			return nil, err
		}
	}
	o.beforeDrop = record
	if len(t.drop) > 0 {
		t.dropped = appendWithout(t.dropped[:0], record, t.drop)
		record = t.dropped
	}
	if len(record) > fleet.MaxRecord {
		return nil, fmt.Errorf("%s failed: %w", o.key, format.ErrLarge)
	}
	return record, nil
}

// Mask carries out mask alone, on a checked JSON object. The result is valid until the next call.
func (t *Transform) Mask(record []byte) ([]byte, error) {
	if t.masker == nil {
		return record, nil
	}
	t.masked = t.masker.AppendRecord(t.masked[:0], record)
	switch {
	case len(t.masked) == 0:
		return record, nil
	case len(t.masked) > fleet.MaxRecord:
		return nil, fmt.Errorf("mask failed: %w", format.ErrLarge)
	}
	return t.masked, nil
}

// keep returns the shaped record in memory that the next one will not use.
func (t *Transform) keep(original, shaped []byte) []byte {
	if &shaped[0] == &original[0] {
		return original
	}
	if cap(t.arena) < len(shaped) {
		t.arena = make([]byte, 0, max(len(shaped), arenaSize))
	}
	kept := append(t.arena, shaped...)
	t.arena = kept[len(kept):]
	return slices.Clip(kept)
}

// leaveOut counts a record in b as dropped or dead.
func (t *Transform) leaveOut(b *Batch, index int, record []byte, o *outcome) {
	left := LeftOut{Index: index, Key: o.key, Dead: o.err != nil, Reason: "where does not hold"}
	if left.Dead {
		left.Reason = t.MaskText(o.err.Error())
		b.Bury(left.Reason, t.deadRecord(record))
	} else {
		b.Dropped++
	}
	if t.watch != nil {
		t.watch(left)
	}
}
