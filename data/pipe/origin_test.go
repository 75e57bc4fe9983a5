package pipe_test

import (
	"context"
	"io"
	"testing"

	"github.com/edgectl/edgectl/data/pipe"
)

// oneBatch is a source that ends after it.
type oneBatch struct{ batch *pipe.Batch }

func (*oneBatch) Close() error { return nil }

func (s *oneBatch) Read(context.Context) (*pipe.Batch, error) {
	b := s.batch
	if b == nil {
		return nil, io.EOF
	}
	s.batch = nil
	return b, nil
}

func TestADeadLettersOriginIsWithheldLikeItsText(t *testing.T) {
	for want, drop := range map[string][]string{"no object (home/anna)": nil, "no object": {"_topic"}} {
		transform, err := pipe.NewTransform(t.Context(), pipe.Shape{Drop: drop}, nil)
		if err != nil {
			t.Fatal(err)
		}
		source, sink := &oneBatch{new(pipe.Batch)}, &world{fails: func() error { return nil }}
		source.batch.BuryFrom("home/anna", "no object", "19.5")
		open := func(context.Context, []byte) (pipe.Source, error) { return source, nil }
		err = pipe.Run(t.Context(), pipe.Pipe{Open: open, Transform: transform, Sink: sink})
		if err != nil || len(sink.dead) != 1 || sink.dead[0].Reason != want {
			t.Errorf("with drop %v it gave %+v, %v", drop, sink.dead, err)
		}
	}
}
