package collect_test

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"testing"

	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
)

// BenchmarkFileToStream has both ends in one process, so that one profile shows the whole path.
func BenchmarkFileToStream(b *testing.B) {
	const lines = 200_000
	var text bytes.Buffer
	for n, r := 0, rand.New(rand.NewPCG(1, 2)); n < lines; n++ {
		fmt.Fprintf(&text, `{"time":%d,"client":"10.0.%d.%d","method":"GET","path":"/orders/%07d","status":200,"bytes":%d,"trace":"%016x","agent":"till/4.2 (linux; arm64) pos-sync; shop build: stable"}`+"\n",
			1767225600000+int64(n), r.IntN(256), r.IntN(256), r.IntN(1e7), r.IntN(9000), r.Uint64())
	}
	f, dir := tf.Start(b, connectors()), b.TempDir()
	log := tf.Write(b, filepath.Join(dir, "app.log"), text.String())
	f.AddBot(tf.BotSpec{Name: "shop", Policy: fmt.Sprintf("allow: {read: [%q]}", dir), Parts: f.Collecting()})
	end, err := f.Relay.Streams().Reader("app", "bench")
	tf.Check(b, err)
	b.ReportAllocs()
	b.SetBytes(int64(text.Len()))
	for round := uint64(1); b.Loop(); round++ {
		f.MustApply(fmt.Sprintf("collectors: {log%d: {bots: shop, stream: app, file: {path: %q, format: json}}}", round, log))
		for last, grown := end.End(); last < round*lines; last, grown = end.End() {
			<-grown
		}
	}
}
