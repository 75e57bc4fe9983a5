package property_test

import (
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/edgectl/edgectl/internal/testkit/property"
)

func TestEachCheckTriesTheSameCases(t *testing.T) {
	var drawn [2][]int
	for i := range drawn {
		property.Check(t, func(t *rapid.T) { drawn[i] = append(drawn[i], rapid.Int().Draw(t, "n")) })
	}
	if len(drawn[0]) == 0 || !slices.Equal(drawn[0], drawn[1]) {
		t.Errorf("one check drew %v, and the next %v", drawn[0], drawn[1])
	}
}
