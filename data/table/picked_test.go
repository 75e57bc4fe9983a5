package table_test

import (
	"fmt"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/edgectl/edgectl/data/table"
	"github.com/edgectl/edgectl/internal/testkit/property"
)

func TestPickedRowsAreAsAllGivesThem(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		picked := rapid.SliceOf(rapid.Bool()).Draw(t, "picked")
		b := table.NewBatch([]table.Column{{Name: "n", Type: table.Int}, {Name: "text", Type: table.String}})
		b.Rows = len(picked)
		for n := range picked {
			b.Vectors[0].Add(table.Value{Valid: rapid.Bool().Draw(t, "has a number"), Number: int64(n)})
			b.Vectors[1].Add(table.Value{Valid: rapid.Bool().Draw(t, "has text"), Bytes: []byte(rapid.String().Draw(t, "text"))})
		}
		var want, got []string
		for n, row := range b.All() {
			if picked[n] {
				want = append(want, fmt.Sprint(n, row))
			}
		}
		for n, row := range b.Picked(picked) {
			got = append(got, fmt.Sprint(n, row))
		}
		if !slices.Equal(got, want) {
			t.Fatalf("got %v, want %v", got, want)
		}
	})
}
