package spool

import (
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/edgectl/edgectl/internal/testkit/damage"
	"github.com/edgectl/edgectl/internal/testkit/property"
)

func TestHarmToAnyFileRepeatsNoRecordAndLosesNoneUncounted(t *testing.T) {
	t.Parallel()
	root, tries := t.TempDir(), 0
	property.Check(t, func(t *rapid.T) {
		tries++
		dir := filepath.Join(root, strconv.Itoa(tries))
		s, l := open(t, dir)
		written := rapid.IntRange(1, 8).Draw(t, "written")
		delivered := rapid.IntRange(0, written).Draw(t, "delivered")
		for n := range written {
			add(t, l, n, 1400)
			if n+1 == delivered {
				drain(t, l)
			}
		}
		s.Close()
		files := append(segments(t, l), filepath.Join(l.dir, cursorFile), filepath.Join(l.dir, marksFile), filepath.Join(s.dir, stampFile))
		harm := rapid.SampledFrom(damage.Harms).Draw(t, "harm")
		check(t, harm.Do(rapid.SampledFrom(files).Draw(t, "file"), damage.Random(rapid.Uint64().Draw(t, "place"))))

		s, l = open(t, dir)
		if rapid.Bool().Draw(t, "opened twice") {
			s.Close()
			s, l = open(t, dir)
		}
		defer s.Close()
		resumed, err := strconv.Atoi(string(l.Position()))
		if err != nil {
			resumed = -1
		}
		got, gaps := drain(t, l)
		counted := 0
		for _, gap := range gaps {
			var lost int
			_, err := fmt.Fscan(strings.NewReader(gap), &lost)
			check(t, err)
			counted += lost
		}
		// A source goes on after the position, so that must not be before what the relay has.
		had := append(upTo(delivered), got...)
		if !slices.IsSorted(had) || len(slices.Compact(slices.Clone(had))) != len(had) || len(had) > 0 && resumed < slices.Max(had) {
			t.Fatalf("the relay has %v, and the source goes on after %d", had, resumed)
		}
		if len(had)+counted != written || s.waiting.Load() != 0 {
			t.Fatalf("of %d records the relay has %v, with the gaps %q, and %d bytes wait", written, had, gaps, s.waiting.Load())
		}
	})
}
