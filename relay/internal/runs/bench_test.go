package runs

import (
	"testing"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/wire"
	ht "github.com/edgectl/edgectl/relay/internal/hub/hubtest"
)

// BenchmarkRoundTrip takes one run from a session to a bot and back, with no network and no disk.
func BenchmarkRoundTrip(b *testing.B) {
	for _, action := range []string{"ping", "look", "change"} {
		b.Run(action, func(b *testing.B) {
			relay := ht.New(b, ht.Registry(b))
			config := Config{Registry: relay.Registry, Hub: relay.Hub, Events: &memoryAudit{}}
			service, err := open(b.Context(), config, newMemoryStore())
			ht.Check(b, err)
			defer service.Close()
			service.Mount(relay.Gateway)

			link := relay.Dial("a", wire.LinkPath)
			toBot := wire.NewReader(link, wire.Expect(wire.Of[wire.Synced], wire.Of[wire.Action]), wire.MaxFrame)
			ht.Check(b, wire.Write(link, ht.Hello(0, "first")))
			session := relay.Dial("ada", wire.SessionPath)
			toCaller := wire.NewReader(session, wire.Expect(wire.Of[wire.Ended]), wire.MaxFrame)
			await := func(reader *wire.Reader) {
				if _, err := reader.Next(); err != nil {
					b.Fatal(err)
				}
			}
			await(toBot)

			b.ReportAllocs()
			for b.Loop() {
				id := fleet.NewRunID()
				_ = wire.Write(session, &wire.Send{ID: id, Target: "a", Action: action, Quiet: true})
				await(toBot)
				_ = wire.Write(link, &wire.Result{ID: id, Result: fleet.Result{Status: fleet.OK}})
				await(toCaller)
			}
		})
	}
}
