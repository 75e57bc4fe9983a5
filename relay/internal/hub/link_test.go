package hub_test

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/wire"
	ht "github.com/edgectl/edgectl/relay/internal/hub/hubtest"
	"github.com/edgectl/edgectl/relay/internal/registry"
)

func TestHeartbeatsAreAnsweredAndKeepALinkUp(t *testing.T) {
	onFakeTime(t, func(r *rig) {
		bot := r.linked()
		bot.Send(&wire.Ping{Nonce: 7, Latency: 3 * time.Millisecond})
		ht.Equal(r.t, "the answer", *ht.Take[*wire.Pong](bot.Stream)[0], wire.Pong{Nonce: 7})
		ht.Equal(r.t, "the latency", r.Registry.Bot("a").Describe().LatencyMS, 3)
		ht.Pass(10 * time.Minute)
		r.wantHeard("up")
	})
}

func TestAFrameThatArrivesSlowlyKeepsALinkUp(t *testing.T) {
	onFakeTime(t, func(r *rig) {
		bot := r.linked()
		bot.Freeze()
		for _, b := range wire.Append(nil, &wire.Result{}) {
			ht.Pass(20 * time.Second)
			_, err := bot.Write([]byte{b})
			ht.Check(r.t, err)
		}
		r.wantHeard("up *wire.Result")
	})
}

func TestABotGoesOfflineWithTheReason(t *testing.T) {
	for _, c := range []struct {
		name   string
		cause  func(*rig, *ht.Bot)
		reason string
	}{
		{"it hangs up", func(_ *rig, bot *ht.Bot) { bot.HangUp() }, "it closed its link"},
		{"it falls silent", func(r *rig, bot *ht.Bot) {
			bot.Freeze()
			ht.Pass(wire.Silence)
			r.wantHeard("up")
			ht.Pass(2 * time.Second)
		}, "it was silent for 25s"},
		{"it sends a frame over the limit", func(r *rig, bot *ht.Bot) {
			_, err := bot.Write([]byte{0xff, 0xff, 0xff, 0xff})
			ht.Check(r.t, err)
		}, wire.ErrMalformed.Error()},
		{"too much waits for it", func(r *rig, _ *ht.Bot) {
			r.link().Send(&wire.Result{Result: fleet.Result{Output: make([]byte, 65<<20)}})
		}, "it read too slowly"},
	} {
		scenario(t, c.name, func(r *rig) {
			bot := r.linked()
			c.cause(r, bot)
			r.wantHeard("up down")
			r.wantEvents("online offline")
			if reason := r.Events()[1].Detail; !strings.HasPrefix(reason, c.reason) {
				r.t.Fatalf("the reason is %q, want %q", reason, c.reason)
			}
			ht.Equal(r.t, "online", r.State("a").Online, false)
			ht.Equal(r.t, "links", r.Hub.Count(), 0)
			ht.Equal(r.t, "the link has ended", bot.Ended(), true)
		})
	}
}

func TestConfirmSaysOnceWhetherTheBotAnswered(t *testing.T) {
	for _, c := range []struct {
		name  string
		then  func(*ht.Bot)
		heard string
	}{
		{"no answer", func(*ht.Bot) {}, "up"},
		{"the first ping is answered", func(bot *ht.Bot) { bot.Send(&wire.Pong{Nonce: 1}) }, "up alive"},
		{"a later answer counts for both", func(bot *ht.Bot) { bot.Send(&wire.Pong{Nonce: 2}) }, "up alive alive"},
		{"the link ends in between", func(bot *ht.Bot) {
			bot.Send(&wire.Pong{Nonce: 1})
			bot.HangUp()
		}, "up alive down dead"},
	} {
		scenario(t, c.name, func(r *rig) {
			bot := r.linked()
			bot.Freeze()
			r.link().Confirm(r.hearLiveness)
			r.link().Confirm(r.hearLiveness)
			c.then(bot)
			r.wantHeard(c.heard)
		})
	}
	scenario(t, "the link has ended already", func(r *rig) {
		bot := r.linked()
		link := r.link()
		bot.HangUp()
		link.Confirm(r.hearLiveness)
		r.wantHeard("up down dead")
	})
}

func (r *rig) hearLiveness(alive bool) {
	if alive {
		r.hear("alive")
	} else {
		r.hear("dead")
	}
}

func TestRefreshWaitsALittleForLinkedBots(t *testing.T) {
	for _, c := range []struct {
		name   string
		frozen bool
		wait   time.Duration
	}{
		{"that answer", false, 0},
		{"that do not", true, 2 * time.Second},
	} {
		scenario(t, c.name, func(r *rig) {
			bot := r.linked()
			if c.frozen {
				bot.Freeze()
			}
			began := time.Now()
			r.Hub.Refresh(r.t.Context(), []*registry.Bot{r.Registry.Bot("a"), r.Registry.Bot("b")})
			ht.Equal(r.t, "the wait in fake time", time.Since(began), c.wait)
		})
	}
}

func TestReportsShowAtOnceButAreStoredOnlyOnceASecond(t *testing.T) {
	onFakeTime(t, func(r *rig) {
		bot := r.linked()
		before := r.Writes()
		for _, version := range []string{"1", "2", "3"} {
			bot.Send(&wire.Report{Version: version})
			ht.Equal(r.t, "the version", r.State("a").Report.Version, version)
		}
		ht.Equal(r.t, "writes", r.Writes()-before, 1)
		ht.Pass(3 * wire.Heartbeat)
		ht.Equal(r.t, "writes after some heartbeats", r.Writes()-before, 2)
	})
}

func TestLargeResultsCountOnlyWhileTheirLinkLasts(t *testing.T) {
	onFakeTime(t, func(r *rig) {
		ht.Equal(r.t, "the status with no link", r.Dial("a", wire.ResultsPath).Status(), http.StatusConflict)
		bot := r.linked()
		results := r.Open("a", wire.ResultsPath, wire.ToBot)
		results.Send(&wire.Result{})
		bot.HangUp()
		r.linked()
		results.Send(&wire.Result{})
		r.wantHeard("up *wire.Result down up")
		ht.Equal(r.t, "the stream has ended", results.Ended(), true)
	})
}

func TestReaddressWelcomesEveryBotAgain(t *testing.T) {
	onFakeTime(t, func(r *rig) {
		bot := r.linked()
		r.Hub.Readdress()
		r.wantWelcome(bot, 1)
	})
}
