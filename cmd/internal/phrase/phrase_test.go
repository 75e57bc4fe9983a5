package phrase

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/edgectl/edgectl/internal/testkit/property"
)

func TestAListOfNamesStandsForExactlyThoseBots(t *testing.T) {
	name := rapid.Custom(func(t *rapid.T) string {
		return fmt.Sprintf(rapid.SampledFrom([]string{"a-%d", "a-%d", "b%02d", "c%dx"}).Draw(t, "form"), rapid.IntRange(0, 14).Draw(t, "n"))
	})
	property.Check(t, func(t *rapid.T) {
		names := rapid.SliceOfNDistinct(name, 1, 30, rapid.ID).Draw(t, "names")
		var listed []string
		for entry := range strings.SplitSeq(Names(names, len(names)), ", ") {
			from, to, span := strings.Cut(entry, "..")
			for listed = append(listed, from); span && from != to && len(listed) <= len(names); listed = append(listed, from) {
				from = splitNumber(from).next()
			}
		}
		slices.Sort(listed)
		if !slices.Equal(listed, slices.Sorted(slices.Values(names))) {
			t.Fatalf("%v is listed as %v", names, listed)
		}
	})
	if got := Names([]string{"s10", "s8", "s9", "s11", "z", "a", "y"}, 2); got != "a, s8..s11 and 2 more" {
		t.Errorf("got %q", got)
	}
}

func TestAnAgeIsWrittenCloselyOrInItsLargestUnit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for age, want := range map[time.Duration][2]string{
			0:                              {"now", "now"},
			90 * time.Second:               {"1m30s ago", "1m ago"},
			-2*time.Hour - 310*time.Second: {"in 2h5m", "in 2h"},
		} {
			then := time.Now().Add(-age)
			if got := [2]string{Relative(then), RoughlyRelative(then)}; got != want {
				t.Errorf("%v is written %q, not %q", age, got, want)
			}
		}
	})
}
