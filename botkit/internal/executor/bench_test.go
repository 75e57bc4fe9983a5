package executor

import (
	"context"
	"encoding/json"
	"log/slog"
	"testing"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/wire"
)

// resultChannel is a link that passes on only results.
type resultChannel chan *wire.Result

func (c resultChannel) Send(frame wire.Frame) {
	if result, ok := frame.(*wire.Result); ok {
		c <- result
	}
}

// BenchmarkRun takes an action that does nothing from its frame to its acknowledged result.
func BenchmarkRun(b *testing.B) {
	for _, name := range []string{"instant", "look", "change"} {
		b.Run(name, func(b *testing.B) {
			action := &Action{Action: fleet.Action{Name: name, ReadOnly: name != "change"}, Instant: name == "instant"}
			action.Run = func(context.Context, *Call) (json.RawMessage, error) { return nil, nil }
			lookup := func(string) (*Action, error) { return action, nil }
			e, err := Open(Config{Dir: b.TempDir(), Lookup: lookup, Log: slog.New(slog.DiscardHandler)})
			if err != nil {
				b.Fatal(err)
			}
			defer e.Close()
			results := make(resultChannel, 1)
			e.Attach(results)

			b.ReportAllocs()
			for b.Loop() {
				asked := request(name)
				asked.ReadOnly = action.ReadOnly
				e.Handle(asked)
				e.Handle(&wire.Ack{ID: (<-results).ID})
			}
		})
	}
}
