package lake

import (
	"fmt"
	"io"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/edgectl/edgectl/data/objects"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/data/parquet"
)

// BenchmarkWriteARecord is what the lake adds to the cost of each line of a web server's log.
func BenchmarkWriteARecord(b *testing.B) {
	folder, err := objects.MakeFolder(b.TempDir())
	if err != nil {
		b.Fatal(err)
	}
	defer folder.Close()
	c, _ := (&streamLake{Service: &Service{Config: Config{Files: folder}}, name: "app"}).readColumns(b.Context())
	records, r := make([]fleet.Record, 50_000), rand.New(rand.NewPCG(1, 2))
	for i := range records {
		records[i] = fleet.Record{Bot: "shop-17", Time: time.Now(), Seq: uint64(i), Data: fmt.Appendf(nil,
			`{"time":%d,"client":"10.%d.%d.%d","method":"GET","path":"/orders/%07d","status":200,"bytes":%d,"trace":"%016x","agent":"till/4.%d (linux; arm64) pos-sync; shop build: stable"}`,
			1767225600000+int64(i), r.IntN(256), r.IntN(256), r.IntN(256), r.IntN(1e7), 1000+r.IntN(9000), r.Uint64(), r.IntN(10))}
	}
	var held rows
	for i := 0; b.Loop(); i++ {
		held.add(c, &records[i%len(records)])
		if held.size >= groupSize {
			if err := parquet.NewWriter(io.Discard, c.plain()).Write(held.whole(c)); err != nil {
				b.Fatal(err)
			}
			held.Reset()
			held.size = 0
		}
	}
}
