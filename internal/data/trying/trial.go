package trying

import (
	"context"
	"io"

	"github.com/edgectl/edgectl/data/connector"
	"github.com/edgectl/edgectl/data/format"
	"github.com/edgectl/edgectl/data/pipe"
)

// holdTrial runs the sample as a new collector runs its first records, on trial. That
// finds what no one record shows, such as a misspelt field that lets none through.
func (c *Collector) holdTrial(ctx context.Context, items []connector.Sampled, result *Result) error {
	running, stop := context.WithCancel(ctx)
	defer stop()
	transform, err := c.transform(running)
	if transform == nil {
		return err
	}
	transform.Try(c.kind.FormatOptions(c.spec.Source).Format == format.CSV, func() {})
	var source oneBatch
	for _, item := range items {
		if item.Dead == nil {
			source.batch.AddAt(item.Record, item.Time)
		}
	}
	var warning string
	_ = pipe.Run(running, pipe.Pipe{ // it ends with the sample, or is stopped
		Open:      func(context.Context, []byte) (pipe.Source, error) { return &source, nil },
		Transform: transform,
		Sink:      nowhere{},
		Report: func(state pipe.State) {
			if state.Warning != "" {
				warning = state.Warning
			}
			if state.Err != nil {
				result.Stops = state.Err.Error()
				stop()
			}
		},
	})
	if warning != "" {
		result.Warnings = append(result.Warnings, "the collector would say: "+warning)
	}
	return ctx.Err()
}

// oneBatch is a source that ends after its batch.
type oneBatch struct {
	batch pipe.Batch
	read  bool
}

func (s *oneBatch) Read(context.Context) (*pipe.Batch, error) {
	if s.read {
		return nil, io.EOF
	}
	s.read = true
	return &s.batch, nil
}

func (*oneBatch) Close() error { return nil }

// nowhere is a sink that keeps nothing.
type nowhere struct{}

func (nowhere) Position(context.Context) ([]byte, error) { return nil, nil }
func (nowhere) Write(context.Context, *pipe.Batch) error { return nil }
