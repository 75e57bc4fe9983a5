package presence

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/relay/internal/registry"
)

const missingAfter = 10 * time.Minute

// world is a fleet on fake time.
type world struct {
	*tracker
	bots []*registry.State
	now  time.Time
}

func newWorld(count int) *world {
	w := &world{tracker: newTracker(), now: time.Unix(1e9, 0)}
	for i := range count {
		w.bots = append(w.bots, &registry.State{Record: registry.Record{Name: fmt.Sprint("shop-", i), Linked: true}, Online: true})
	}
	return w
}

func (w *world) link(bot *registry.State) { bot.Online, bot.Linked = true, true }

func (w *world) unlink(bot *registry.State) {
	w.now = w.now.Add(time.Millisecond)
	bot.Online, bot.Linked, bot.AwaySince, bot.LastSeen = false, false, w.now, w.now
}

func (w *world) restart() {
	stored := w.snapshot()
	w.tracker = newTracker()
	for _, bot := range w.bots {
		bot.Online, bot.AwaySince = false, w.now
		if a, isAway := stored[bot.Name]; isAway {
			w.restore(bot, a)
		}
	}
}

// pass lets time go by, and returns the types of the events.
func (w *world) pass(d time.Duration) (types []string) {
	for range d / lookEvery {
		w.now = w.now.Add(lookEvery)
		for _, e := range w.look(slices.Values(w.bots), lookEvery, missingAfter) {
			types = append(types, e.Type)
		}
	}
	return types
}

func (w *world) expect(t *testing.T, d time.Duration, want ...string) {
	t.Helper()
	if got := w.pass(d); !slices.Equal(got, want) {
		t.Fatalf("in %s came %v, want %v", d, got, want)
	}
}

func TestABotIsMissingOnceAndBackOnce(t *testing.T) {
	w := newWorld(2)
	w.unlink(w.bots[0])
	w.expect(t, missingAfter)
	w.expect(t, time.Second, fleet.EventBotMissing)
	w.expect(t, time.Hour)
	w.link(w.bots[0])
	w.expect(t, time.Hour, fleet.EventBotBack)
}

func TestALinkBetweenTwoLooksCounts(t *testing.T) {
	w := newWorld(1)
	w.unlink(w.bots[0])
	w.expect(t, 9*time.Minute)
	w.unlink(w.bots[0])
	w.expect(t, 9*time.Minute)
	w.expect(t, 2*time.Minute, fleet.EventBotMissing)
	w.unlink(w.bots[0])
	w.expect(t, time.Minute, fleet.EventBotBack)
}

func TestTheCountGoesOnAfterARestartButNobodyIsMissingInItsFirstMinute(t *testing.T) {
	w := newWorld(1)
	w.unlink(w.bots[0])
	w.expect(t, missingAfter-5*time.Second)
	w.restart()
	w.expect(t, startGrace-time.Second)
	w.expect(t, time.Second, fleet.EventBotMissing)
}

func TestARevokedBotIsNotMissedAndItsReplacementEndsAnAbsence(t *testing.T) {
	w := newWorld(2)
	w.unlink(w.bots[0])
	w.unlink(w.bots[1])
	w.expect(t, time.Minute)
	w.bots[0].Revoked = true
	w.expect(t, time.Hour, fleet.EventBotMissing)

	replacement := &registry.State{Record: registry.Record{Name: w.bots[1].Name}, AwaySince: w.now}
	replacement.Key[0] = 1
	w.bots[1] = replacement
	w.expect(t, time.Hour)
	w.link(replacement)
	w.expect(t, time.Minute, fleet.EventBotBack)
}

func TestANewBotOfARemovedOnesNameIsNotBack(t *testing.T) {
	w := newWorld(1)
	w.unlink(w.bots[0])
	w.expect(t, time.Hour, fleet.EventBotMissing)
	w.bots[0].View.Enrolled = w.now
	w.link(w.bots[0])
	w.expect(t, time.Hour)
}

func TestMissingAndBackAlternateThroughAnyHistory(t *testing.T) {
	for seed := range uint64(20) {
		random, w := rand.New(rand.NewPCG(seed, 0)), newWorld(1)
		bot, isMissing := w.bots[0], false
		var away time.Duration
		for range 100 {
			switch random.IntN(4) {
			case 0:
				w.link(bot)
				away = 0
			case 1:
				if bot.Online {
					w.unlink(bot)
				}
				bot.Linked = false // the hub waits for it no longer
			case 2:
				w.restart()
				if bot.Linked {
					away = 0
				}
			}
			d := time.Duration(1+random.IntN(400)) * time.Second
			if !bot.Online {
				away += d
			}
			for _, event := range w.pass(d) {
				if isMissing != (event == fleet.EventBotBack) || !isMissing && away < missingAfter {
					t.Fatalf("seed %d: %s after %s away, with missing %v", seed, event, away, isMissing)
				}
				isMissing = !isMissing
			}
			isOverdue := !bot.Linked && d >= startGrace && away > missingAfter+time.Minute
			if bot.Online && isMissing || isOverdue && !isMissing {
				t.Fatalf("seed %d: after %s away, missing is %v", seed, away, isMissing)
			}
		}
	}
}

func TestEventsAfterACheckpointAreReadBack(t *testing.T) {
	c := checkpoint{Away: map[string]absence{"back": {Missing: true}, "linked": {Counted: time.Minute}, "owed": {Missing: true}, "removed": {Missing: true}}}
	c.replay([]byte(`{"type":"bot.missing","bot":"new"}
{"type":"bot.back","bot":"back"}
{"type":"bot.online","bot":"linked"}
{"type":"bot.online","bot":"owed"}
{"type":"bot.removed","bot":"removed"}
{"type":"run.sent","bot":"owed","detail":"bot.back"}
`))
	if len(c.Away) != 2 || !c.Away["new"].Missing || !c.Away["owed"].Missing {
		t.Fatalf("got %+v", c.Away)
	}
}

func BenchmarkALookAt50000Bots(b *testing.B) {
	for name, away := range map[string]int{"online": 0, "away": 50_000} {
		b.Run(name, func(b *testing.B) {
			w := newWorld(50_000)
			for _, bot := range w.bots[:away] {
				w.unlink(bot)
			}
			for b.Loop() {
				w.pass(lookEvery)
			}
		})
	}
}
