package streams

import (
	"encoding/json"
	"testing"

	"pgregory.net/rapid"

	"github.com/edgectl/edgectl/internal/testkit/property"
)

func TestASeqSetCountsAsAMapDoesAfterItIsStored(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		var halves [2]SeqCollector
		model := map[uint64]bool{}
		for i, seq := range rapid.SliceOf(rapid.Uint64Range(1, 60)).Draw(t, "numbers") {
			model[seq] = true
			if err := halves[i/3%2].Add(seq); err != nil {
				t.Fatal(err)
			}
		}
		stored, _ := json.Marshal(halves[0].Set().with(halves[1].Set()))
		var set SeqSet
		if err := json.Unmarshal(stored, &set); err != nil || set.Len() != uint64(len(model)) {
			t.Fatalf("it has %d numbers, want %d: %v", set.Len(), len(model), err)
		}
		after := rapid.Uint64Range(0, 60).Draw(t, "after")
		var want uint64
		for seq := after + 1; seq < 63; seq++ {
			if model[seq] {
				want++
			}
			if set.Has(seq) != model[seq] || set.Count(after, seq) != want {
				t.Fatalf("at %d it has %v and counts %d, want %v and %d", seq, set.Has(seq), set.Count(after, seq), model[seq], want)
			}
		}
	})
}
