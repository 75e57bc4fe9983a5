package queues_test

import (
	"context"
	"testing"

	"github.com/edgectl/edgectl/fleet/client"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
)

// BenchmarkRequest has the relay, the worker and those who ask in one process, so that one profile shows them all.
func BenchmarkRequest(b *testing.B) {
	q := &queue{Fleet: tf.Start(b)}
	q.work(client.WorkOptions{Group: "g", Concurrency: 64}, func(_ context.Context, task *client.Task) ([]byte, error) { return task.Record.Data, nil })
	b.SetParallelism(32)
	b.ReportAllocs()
	b.ResetTimer()
	b.RunParallel(func(more *testing.PB) {
		for more.Next() {
			if _, err := q.Ask(b.Context(), "jobs", []byte(`{"patient":"p7","bpm":72,"ward":"east"}`), client.AskOptions{}); err != nil {
				b.Error(err)
			}
		}
	})
}
