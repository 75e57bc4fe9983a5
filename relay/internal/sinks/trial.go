package sinks

import (
	"encoding/json"
	"errors"

	"github.com/edgectl/edgectl/internal/data/trial"
)

// sinkTrial keeps the place of a new or changed sink before the records that its expressions fail on, until one has worked.
type sinkTrial struct {
	// where is judged by the shaper. values counts the failures of select and key, which see only what where keeps.
	where, values *trial.Trial
	// holding is set while the latest records have all failed, and before is then the place before them.
	holding bool
	before  uint64
	pass    func()
}

// beginTrial does nothing for a sink that has no expressions, or has passed.
func (d *delivery) beginTrial() {
	entry, _ := json.Marshal(d.spec) // it is plain data
	hasExpressions := !d.spec.ChangesNothing() || len(d.spec.Select)+len(d.spec.Key) > 0
	if !hasExpressions || d.Passes.Has(d.name, entry) {
		d.shaper.trial = nil
		return
	}
	d.trial = &sinkTrial{where: d.shaper.trial, values: new(trial.Trial), pass: func() { d.Passes.Add(d.name, entry) }}
}

// judge takes a parcel that has just been shaped. It returns an error if the sink must stop.
func (d *delivery) judge(p *parcel, keep bool) error {
	t := d.trial
	switch {
	case t == nil:
		return nil
	case keep && p.Refusal == "":
		d.trial, d.shaper.trial = nil, nil
		t.pass()
		return nil
	case keep && d.shaper.met:
		t.values.Fail(errors.New(p.Refusal))
	case t.where.Failures == 0:
		t.holding = false
		return nil
	}
	if !t.holding {
		t.holding, t.before = true, p.before
	}
	for _, part := range []*trial.Trial{t.where, t.values} {
		if part.Failed() {
			return part.Stop()
		}
	}
	return nil
}

// safePlace is how far the origin may be told that the sink has come.
func (d *delivery) safePlace() uint64 {
	if d.trial != nil && d.trial.holding {
		return min(d.place(), d.trial.before)
	}
	return d.place()
}
