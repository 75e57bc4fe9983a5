package sinks_test

import (
	"log/slog"
	"testing"

	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
)

// BenchmarkBacklog is the cost of the sink's own loop, for 10,000 records, with where and select.
func BenchmarkBacklog(b *testing.B) {
	r := rig{tf.Start(b, func(f *tf.Fleet) { f.Config.Log = slog.New(slog.DiscardHandler) })}
	records := readings(0, 10_000, 100)
	for range b.N {
		r.publish("src", records...)
	}
	b.ResetTimer()
	r.apply(`sinks: {out: {from: src, stream: copy, where: "n >= 0", select: [k, n, note]}}`)
	r.drained("out")
}
