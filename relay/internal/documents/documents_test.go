package documents_test

import (
	"slices"
	"testing"

	"github.com/edgectl/edgectl/internal/wire"
	"github.com/edgectl/edgectl/relay/internal/documents"
	ht "github.com/edgectl/edgectl/relay/internal/hub/hubtest"
	"github.com/edgectl/edgectl/relay/internal/registry"
)

func TestMain(m *testing.M) { ht.Main(m) }

func TestADocumentThatIsLastFollowsThoseThatChangeWithIt(t *testing.T) {
	names := []string{"first", "second", "third"}
	for _, last := range names {
		ht.Run(t, func(t *testing.T, r *ht.Relay) {
			s := documents.New(r.Hub, r.Registry, func() bool { return false })
			var value []byte
			for _, name := range names {
				s.Provide(name, documents.Kind{For: func(*registry.Bot) []byte { return value }, Last: name == last})
			}
			bot := r.Link("a", ht.Hello(0, "store"))
			for _, name := range names {
				bot.Send(&wire.Holding{Name: name})
			}
			ht.Equal(t, "documents sent before a change", len(ht.Take[*wire.Document](bot.Stream)), 0)

			value = []byte("changed")
			s.Sync(r.Registry.Bot("a"))
			var sent []string
			for _, document := range ht.Take[*wire.Document](bot.Stream) {
				sent = append(sent, document.Name)
			}
			ht.Equal(t, "the documents sent", slices.Sorted(slices.Values(sent)), names)
			ht.Equal(t, "the last one", sent[len(sent)-1], last)
		})
	}
}
