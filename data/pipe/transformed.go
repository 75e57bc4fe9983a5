package pipe

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/edgectl/edgectl/data/format"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/data/trial"
)

// Try keeps a transform that has yet to work from losing records. Those that it fails on wait, neither stored
// nor acknowledged, for one that shows it to be sound, and passed is called then. After 100 the source fails instead,
// with its place before them. columns is set if every record has every field. Call it before the pipe runs.
func (t *Transform) Try(columns bool, passed func()) {
	t.trial, t.passed = trial.New(t.row, columns), passed
}

// judge takes what has come of a record, which the row has just read.
func (t *Transform) judge(record []byte, kept bool) {
	if kept && t.trial.LooksForSlips() {
		if err := t.dropMistake(record); err != nil {
			t.trial.Fail(err)
			return
		}
	}
	t.trial.Judge(record, kept)
	if t.trial.Passed {
		t.trial = nil
		t.passed()
	}
}

// dropMistake finds a field that is meant to be dropped, and would leave the machine.
func (t *Transform) dropMistake(record []byte) error {
	all, left := appendPaths(nil, "", record), appendPaths(nil, "", appendWithout(nil, record, t.drop))
	for _, name := range t.drop {
		found := slices.ContainsFunc(all, func(field string) bool { return strings.EqualFold(field, name) })
		if meant := trial.SlipFor(name, left); meant != "" && !found {
			return fleet.Invalid("drop names %s, and the records have %s", name, meant).WithHint("correct it, or remove it")
		}
	}
	return nil
}

// appendPaths adds the names of a value's fields, at any depth, as drop would write them.
func appendPaths(paths []string, prefix string, value []byte) []string {
	const maxPaths, maxPrefix = 10_000, 1000
	switch value[0] {
	case '[':
		for item := range format.Items(value) {
			paths = appendPaths(paths, prefix, item)
		}
	case '{':
		for key, member := range format.Fields(value) {
			// The names of the record itself are all kept. A path repeats those above it, so the inner ones need a bound.
			if prefix != "" && (len(paths) >= maxPaths || len(prefix) > maxPrefix) {
				break
			}
			path := prefix + string(format.Unquote(key))
			paths = appendPaths(append(paths, path), path+".", member)
		}
	}
	return paths
}

// over returns the source with the transform applied to its batches.
func (t *Transform) over(source Source) Source {
	if t == nil {
		return source
	}
	if t.trial != nil {
		t.trial.Failures = 0 // those records come again
	}
	return &transformed{Source: source, transform: t}
}

type transformed struct {
	Source
	transform *Transform
	// held wait for the outcome of a trial, and ready for Read.
	held, ready []*Batch
	heldSize    int
}

func (s *transformed) Read(ctx context.Context) (*Batch, error) {
	if len(s.ready) == 0 {
		if err := s.fill(ctx); err != nil {
			return nil, err
		}
	}
	b := s.ready[0]
	s.ready = slices.Delete(s.ready, 0, 1)
	return b, nil
}

// fill reads a batch, and makes at least one ready.
func (s *transformed) fill(ctx context.Context) error {
	b, err := s.Source.Read(ctx)
	if err != nil {
		return err
	}
	records, tried := len(b.Records), s.transform.trial
	failures := 0
	if tried != nil {
		failures = tried.Failures
	}
	s.transform.Apply(b)
	if err := ctx.Err(); err != nil {
		return err
	}
	if tried == nil || tried.Failures < min(failures+records, trial.Records) {
		// A record has not failed, so the fault lay with those that wait.
		s.ready, s.held, s.heldSize = s.held, nil, 0
	}
	switch {
	case s.transform.trial == nil:
		s.ready = append(s.ready, b)
	case tried.Failures == 0:
		b.Warning = cmp.Or(b.Warning, tried.Doubt())
		s.ready = append(s.ready, b)
	case tried.Failed() || s.heldSize > fleet.MaxBatch:
		return tried.Stop()
	default:
		s.hold(b)
		s.ready = append(s.ready, &Batch{Warning: fmt.Sprintf("its first records (%d) wait for one that works: %v", tried.Failures, tried.Cause)})
	}
	return nil
}

// hold keeps a copy of a batch, since the source's next Read may reuse its memory.
func (s *transformed) hold(b *Batch) {
	onlyPosition := len(b.Records)+len(b.Dead)+len(b.Gaps)+b.Dropped == 0 && b.Ack == nil
	if onlyPosition && len(s.held) > 0 {
		if b.Position != nil {
			s.held[len(s.held)-1].Position = bytes.Clone(b.Position)
		}
		return
	}
	kept := *b
	kept.Records, kept.Times = slices.Clone(b.Records), slices.Clone(b.Times)
	kept.Dead, kept.Gaps, kept.Position = slices.Clone(b.Dead), slices.Clone(b.Gaps), bytes.Clone(b.Position)
	for i, record := range kept.Records {
		kept.Records[i] = bytes.Clone(record)
	}
	const overhead = 256
	s.held = append(s.held, &kept)
	s.heldSize += b.size + len(b.Position) + overhead
}
