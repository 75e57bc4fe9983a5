// Package pulse owns the live picture of the fleet: every bot once, and then what
// changes. Nothing is queued for a follower, who is told the difference between
// what it last heard and what is so now. A slow one therefore holds nobody up.
package pulse

import (
	"net/http"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/await"
	"github.com/edgectl/edgectl/internal/eventstream"
	"github.com/edgectl/edgectl/relay/internal/gateway"
	"github.com/edgectl/edgectl/relay/internal/registry"
	"github.com/edgectl/edgectl/relay/internal/share"
)

const (
	// A small fleet is compared more often than a large one.
	shortest, longest, perBot = 200 * time.Millisecond, time.Second, 200 * time.Microsecond
	// messageSize is how many bots and beats one message holds.
	messageSize = 100
	// maxFollowers bounds the work and the memory, since each compares every bot with what it was last told.
	maxFollowers = 512
)

// Mount adds the route.
func Mount(g *gateway.Gateway, bots *registry.Registry) {
	followers := share.Places(maxFollowers, 0)
	gateway.HandleStream[struct{}, fleet.Pulse](g, gateway.Route{
		Pattern: "GET /v1/pulse", Need: gateway.Viewer, ID: "follow-pulse", Summary: "Follow the bots, with their latency, CPU and memory",
		Media: []string{eventstream.MediaType},
	}, func(w http.ResponseWriter, r *http.Request, _ *struct{}) error {
		caller := gateway.CallerOf(r.Context())
		leave, ok := followers.TryEnter(caller.By)
		if !ok {
			return fleet.Problemf(http.StatusTooManyRequests, "%s has its share of the relay's %d followers of the pulse", caller.By, maxFollowers).
				WithHint("close some dashboards or TUIs")
		}
		defer leave()
		f := follower{out: eventstream.Open(w), caller: caller, told: map[string]*told{}, next: fleet.Pulse{First: true}}
		for {
			all := bots.All()
			if f.catchUp(all) != nil {
				return nil // it starts afresh on its next request
			}
			pause := min(max(time.Duration(len(all))*perBot, shortest), longest)
			if await.Sleep(r.Context(), pause) != nil {
				return nil
			}
		}
	})
}

type follower struct {
	out    *eventstream.Writer
	caller *gateway.Caller
	told   map[string]*told
	round  int
	next   fleet.Pulse
	sent   time.Time
}

// told is what a follower last heard of a bot.
type told struct {
	bot    *registry.Bot
	state  *registry.State
	vitals registry.Vitals
	round  int
}

func (f *follower) catchUp(all []*registry.Bot) error {
	f.round++
	begun, seen := false, 0
	for _, bot := range all {
		if f.compare(bot) {
			seen++
		}
		if len(f.next.Bots)+len(f.next.Beats) >= messageSize {
			begun, f.next.More = true, true
			if err := f.send(); err != nil {
				return err
			}
		}
	}
	if seen < len(f.told) {
		for name, last := range f.told {
			if last.round != f.round {
				f.next.Gone = append(f.next.Gone, name)
				delete(f.told, name)
			}
		}
	}
	// A quiet follower is sent an empty pulse now and then.
	if !begun && len(f.next.Bots)+len(f.next.Beats)+len(f.next.Gone) == 0 && time.Since(f.sent) < eventstream.KeepAlive {
		return nil
	}
	if err := f.send(); err != nil {
		return err
	}
	return f.out.Flush()
}

// compare adds the bot's news to the next message, and reports whether the caller sees it.
func (f *follower) compare(bot *registry.Bot) bool {
	last, state, vitals := f.told[bot.Name], bot.State(), bot.Vitals()
	changed := last == nil || last.state != state
	if changed && (state.Removed || f.caller.StreamsOnly() || !f.caller.Sees(&state.View)) {
		return false
	}
	if last == nil || last.bot != bot {
		if last != nil { // another machine has taken the name
			f.next.Gone = append(f.next.Gone, bot.Name)
		}
		last = &told{}
		f.told[bot.Name] = last
	}
	if changed || vitals.Skewed != last.vitals.Skewed {
		// It is described after the test above, and may have been labelled out of sight since.
		if described := bot.Describe(); f.caller.Sees(&described) {
			f.next.Bots = append(f.next.Bots, described)
		}
	}
	if vitals != last.vitals {
		f.next.Beats = append(f.next.Beats, vitals.Since(last.vitals, bot.Name))
	}
	*last = told{bot, state, vitals, f.round}
	return true
}

func (f *follower) send() error {
	f.out.Add(eventstream.JSON(f.next))
	f.next = fleet.Pulse{}
	f.sent = time.Now()
	return f.out.Send()
}
