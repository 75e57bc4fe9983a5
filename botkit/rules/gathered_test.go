package rules

import (
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/edgectl/edgectl/botkit/collect"
	"github.com/edgectl/edgectl/botkit/internal/spool"
	"github.com/edgectl/edgectl/internal/testkit/property"
)

// The rules' state is here the records that they took for new. It is stored together with what they have seen.
func TestRulesSeeEachRecordOnceInWhateverOrderCrashesBringThem(t *testing.T) {
	t.Parallel()
	lane := spool.Name{Collector: "in", Stream: "vitals"}
	property.Check(t, func(t *rapid.T) {
		all := rapid.SliceOfN(rapid.SampledFrom([]string{"a", "b", "c", "d", "e"}), 1, 30).Draw(t, "records")
		unread := slices.Clone(all)
		var stored uint64
		var waiting, state, savedState []string
		var savedSeen []uint64
		s := &set{gathered: map[string]*gathered{}}
		for crashes := 0; len(unread) > 0; {
			s.unsaved = change{seen: map[string][]uint64{}}
			record := unread[0]
			place := collect.Place{Before: stored + uint64(len(waiting)), Stored: stored, Gathers: true}
			if again := s.seenWhileGathered(lane, place, [][]byte{[]byte(record)}); !again[0] {
				state = append(state, record)
			}
			unread, waiting = unread[1:], append(waiting, record)
			flushes := rapid.IntRange(0, 4).Draw(t, "flush") == 0
			if flushes || s.unsaved.reordered || rapid.Bool().Draw(t, "decided") {
				savedState, savedSeen = slices.Clone(state), s.unsaved.seen[gatheredKey(lane)]
			}
			if flushes {
				stored, waiting = stored+uint64(len(waiting)), nil
			}
			if crashes < 5 && rapid.IntRange(0, 3).Draw(t, "crash") == 0 {
				crashes++
				unread, waiting = rapid.Permutation(slices.Concat(waiting, unread)).Draw(t, "order"), nil
				state = slices.Clone(savedState)
				s.gathered[gatheredKey(lane)] = gatheredFrom(slices.Clone(savedSeen))
			}
		}
		if !slices.Equal(slices.Sorted(slices.Values(state)), slices.Sorted(slices.Values(all))) {
			t.Fatalf("of %v the rules saw %v", all, state)
		}
	})
}
