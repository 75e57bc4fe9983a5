package collecting

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/edgectl/edgectl/data/connector"
	"github.com/edgectl/edgectl/data/pipe"
)

// counting is a source of the numbers up to its end, one to a batch.
type counting struct{ next, end int }

func (s *counting) Read(context.Context) (*pipe.Batch, error) {
	if s.next == s.end {
		return nil, io.EOF
	}
	record, _ := json.Marshal(s.next)
	s.next++
	return &pipe.Batch{Records: [][]byte{record}, Position: connector.Position(&s.next)}, nil
}

func (*counting) Close() error { return nil }

// crashing is a sink whose process dies at random, before or after a write.
type crashing struct {
	random   *rand.Rand
	crash    func()
	records  []string
	position []byte
}

func (s *crashing) Position(context.Context) ([]byte, error) { return s.position, nil }

func (s *crashing) Write(_ context.Context, b *pipe.Batch) error {
	fate := s.random.IntN(4)
	if fate != 0 {
		s.records, s.position = append(s.records, string(b.Records[0])), slices.Clone(b.Position)
	}
	if fate > 1 {
		return nil
	}
	if s.random.IntN(2) == 0 {
		s.crash()
	}
	return errors.New("the power failed")
}

func TestARewindHappensOnceWhereverTheCollectorCrashes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for seed := range uint64(200) {
			sink := &crashing{random: rand.New(rand.NewPCG(seed, 0))}
			// finish restarts the collector until it has read to the end, and reports whether it told of a rewind.
			finish := func(due uint64, end int) (reported bool) {
				resume := func(_ context.Context, position []byte) (pipe.Source, error) {
					next, err := connector.Resume[int](position)
					return &counting{next, end}, err
				}
				rewind := func(ctx context.Context, _ []byte) (pipe.Source, error) { return resume(ctx, nil) }
				for err := context.Canceled; err != nil; {
					var ctx context.Context
					ctx, sink.crash = context.WithCancel(t.Context())
					err = pipe.Run(ctx, withRewinds(pipe.Pipe{Open: resume, Sink: sink}, rewind, due, func() { reported = true }))
					sink.crash()
				}
				return reported
			}
			// The order is made, is sent again, is withdrawn, comes back with a backup, and is followed by another.
			reports := []bool{finish(0, 2), finish(7, 2), finish(7, 3), finish(0, 4), finish(7, 4), finish(8, 2)}
			if want := []string{"0", "1", "0", "1", "2", "3", "0", "1"}; !slices.Equal(sink.records, want) {
				t.Fatalf("with seed %d the sink has %v", seed, sink.records)
			}
			if !slices.Equal(reports, []bool{false, true, true, false, true, true}) {
				t.Fatalf("with seed %d the reports are %v", seed, reports)
			}
		}
	})
}
