package pipe

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/edgectl/edgectl/fleet"
)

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
	tried := s.transform.trial
	s.transform.cleared = false
	s.transform.Apply(b)
	if err := ctx.Err(); err != nil {
		return err
	}
	if tried == nil || s.transform.cleared {
		// A record has not failed, so the fault lay with those that wait.
		s.ready, s.held, s.heldSize = s.held, nil, 0
	}
	switch {
	case s.transform.trial == nil:
		s.ready = append(s.ready, b)
	case tried.Failures == 0:
		b.Warning = cmp.Or(b.Warning, s.transform.MaskText(s.transform.doubt()))
		s.ready = append(s.ready, b)
	case tried.Failed() || s.heldSize > fleet.MaxBatch:
		return tried.Stop()
	default:
		s.hold(b)
		warning := fmt.Sprintf("its first records (%d) wait for one that works: %s", tried.Failures, s.transform.MaskText(tried.Cause.Error()))
		s.ready = append(s.ready, &Batch{Warning: warning})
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
