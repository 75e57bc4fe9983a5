package tui

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/testkit/property"
)

func TestTheRosterStaysAsAFreshSortWouldHaveIt(t *testing.T) {
	name := rapid.Custom(func(t *rapid.T) string { return fmt.Sprint("shop-", rapid.IntRange(0, 20).Draw(t, "n")) })
	bot := rapid.Custom(func(t *rapid.T) fleet.Bot {
		return fleet.Bot{
			Name: name.Draw(t, "name"), Version: rapid.SampledFrom([]string{"1", "2"}).Draw(t, "version"),
			Status: rapid.SampledFrom([]fleet.BotStatus{fleet.BotOnline, fleet.BotOffline}).Draw(t, "status"),
		}
	})
	beat := rapid.Custom(func(t *rapid.T) fleet.Beat {
		samples := rapid.SliceOfN(rapid.IntRange(0, 100), 0, 20).Draw(t, "samples")
		return fleet.Beat{Bot: name.Draw(t, "name"), LatencyMS: float64(len(samples)), CPU: samples, Memory: samples}
	})
	property.Check(t, func(t *rapid.T) {
		r, told := newRoster(), map[string]fleet.Bot{}
		t.Repeat(map[string]func(*rapid.T){
			"pulse": func(t *rapid.T) {
				pulse := fleet.Pulse{
					First: rapid.IntRange(0, 9).Draw(t, "first") == 9, Gone: rapid.SliceOfN(name, 0, 3).Draw(t, "gone"),
					Bots: rapid.SliceOf(bot).Draw(t, "bots"), Beats: rapid.SliceOf(beat).Draw(t, "beats"),
				}
				maps.DeleteFunc(told, func(name string, _ fleet.Bot) bool { return pulse.First || slices.Contains(pulse.Gone, name) })
				for _, b := range pulse.Bots {
					told[b.Name] = b
				}
				r.apply(prepare(pulse))
			},
			"sort": func(*rapid.T) { r.nextOrder() },
			"filter": func(t *rapid.T) {
				r.setFilter(rapid.SampledFrom([]string{"", "offline", "version=2", "shop-1*"}).Draw(t, "filter"))
			},
			"": func(t *rapid.T) {
				want, online := []*member{}, 0
				for name, b := range told {
					if m := r.byName[name]; m == nil || m.Status != b.Status || len(m.cpu) > fleet.MaxSamples {
						t.Fatalf("%s is %+v", name, m)
					} else if r.passes(m) {
						want = append(want, m)
					}
					if b.Status == fleet.BotOnline {
						online++
					}
				}
				slices.SortFunc(want, r.compare)
				if !slices.Equal(want, r.shown) || len(r.sorted) != len(told) || r.statuses[fleet.BotOnline] != online {
					t.Fatalf("it shows %d of %d with %v, and should show %d of %d, in order", len(r.shown), len(r.sorted), r.statuses, len(want), len(told))
				}
			},
		})
	})
}
