package runs

import (
	"testing"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/wire"
	ht "github.com/edgectl/edgectl/relay/internal/hub/hubtest"
	"github.com/edgectl/edgectl/relay/internal/registry"
)

func TestABotThatIsAwayIsWaitedForAsLongAsTheRunAllows(t *testing.T) {
	for _, c := range []struct {
		name     string
		patience time.Duration
		away     time.Duration // before the send
		frame    wire.Send
		wait     time.Duration
		status   string
	}{
		{"until its minute is up", 0, 20 * time.Second, change(plain), 40 * time.Second, "offline"},
		{"or the relay's own patience", 25 * time.Second, 20 * time.Second, change(plain), 5 * time.Second, "offline"},
		{"or the timeout", 0, 20 * time.Second, change(fleet.SendOptions{Timeout: 3 * time.Second}), 3 * time.Second, "offline"},
		{"or the queue time", 0, 2 * time.Minute, queued(5 * time.Minute), 5 * time.Minute, "expired"},
	} {
		away := func(r *rig) *sent {
			r.limits.Patience = c.patience
			r.restart()
			r.link("a").HangUp()
			ht.Pass(c.away - tick)
			return r.send("a", c.frame)
		}
		scenario(t, c.name, func(r *rig) {
			call := away(r)
			r.wantAfter(c.wait, call, "queued", c.status)
			r.link("a").got("")
		})
		scenario(t, c.name+", and it comes back", func(r *rig) {
			call := away(r)
			ht.Pass(c.wait - tick)
			r.link("a").got("action")
			ht.Pass(time.Second)
			r.want(call, "running")
		})
	}
}

func TestABotThatIsLongGoneIsOfflineAtOnce(t *testing.T) {
	onFakeTime(t, func(r *rig) {
		r.link("a").HangUp()
		ht.Pass(time.Minute)
		call := r.send("a,b", change(plain))
		r.want(call, "offline offline")
		results := r.get(call).Results
		ht.Equal(r.t, "why a", results[0].Error, "the bot has been away for 1m")
		ht.Equal(r.t, "why b", results[1].Error, "the bot has never linked")
	})
}

func TestSilenceAfterDispatchIsUnknownUnlessTheRunIsReadOnly(t *testing.T) {
	const timeout = 10 * time.Second
	short := fleet.SendOptions{Timeout: timeout}
	long := fleet.SendOptions{Timeout: time.Hour}
	for _, c := range []struct {
		name   string
		frame  wire.Send
		hangUp bool
		wait   time.Duration
		status string
	}{
		{"a change, past the deadline and its grace", change(short), false, timeout + 15*time.Second, "unknown"},
		{"a look, past the deadline and its grace", look(short), false, timeout + 2*time.Second, "timeout"},
		{"a look, with the default timeout", look(plain), false, fleet.ReadOnlyTimeout + 2*time.Second, "timeout"},
		{"a change, away at the deadline", change(short), true, timeout, "unknown"},
		{"a change, away for a minute", change(long), true, time.Minute, "unknown"},
		{"a look, away for a minute", look(long), true, time.Minute, "timeout"},
	} {
		scenario(t, c.name, func(r *rig) {
			call, a := r.running(c.frame)
			if c.hangUp {
				a.HangUp()
			}
			r.wantAfter(c.wait, call, "running", c.status)
		})
	}
}

func TestARunIsSentAgainOnANewLinkWithTheTimeThatIsLeft(t *testing.T) {
	for _, action := range []string{"change", "look"} {
		scenario(t, action, func(r *rig) {
			call, a := r.running(wire.Send{Action: action, SendOptions: fleet.SendOptions{Timeout: time.Minute}})
			a.HangUp()
			ht.Pass(20 * time.Second)
			a = r.link("a")
			frames := ht.Take[wire.Frame](a.Stream)
			ht.Equal(r.t, "frames", len(frames), 3) // Welcome, Action, Synced
			again := frames[1].(*wire.Action)
			ht.Equal(r.t, "the id", again.ID, call.ID)
			ht.Equal(r.t, "the timeout", again.Timeout, 40*time.Second)
			ht.Equal(r.t, "the last frame", frames[2].Kind(), new(wire.Synced).Kind())
			a.answer(call, fleet.OK)
			r.want(call, "ok")
		})
	}
}

func TestPastItsDeadlineARunIsOnlyAskedAbout(t *testing.T) {
	onFakeTime(t, func(r *rig) {
		a := r.link("a")
		r.log.stall()
		call := r.send("a", change(fleet.SendOptions{Timeout: time.Second}))
		ht.Pass(time.Second)
		r.log.resume(nil)
		a.got("ask")
		a.deny(call)
		r.want(call, "offline")
	})
}

func TestAChangeIsNeverSentToAnotherStore(t *testing.T) {
	scenario(t, "it becomes unknown, and stays so", func(r *rig) {
		call, a := r.running(change(plain))
		a.HangUp()
		a = r.linkNewStore("a")
		a.got("")
		r.want(call, "unknown")
		a.deny(call)
		r.want(call, "unknown")
	})
	scenario(t, "also after a restart", func(r *rig) {
		call, _ := r.running(change(plain))
		r.restart()
		r.linkNewStore("a").got("")
		r.want(call, "unknown")
	})
	scenario(t, "a journal that has gone back is another store", func(r *rig) {
		call, a := r.running(change(plain))
		a.Send(&wire.Journalled{JournalSeq: 1})
		a.HangUp()
		r.link("a").got("")
		r.want(call, "unknown")
	})
	scenario(t, "a read-only run is sent again", func(r *rig) {
		call, a := r.running(look(plain))
		a.HangUp()
		r.linkNewStore("a").got("action")
		r.want(call, "running")
	})
	scenario(t, "so is a change that was not yet dispatched", func(r *rig) {
		r.link("a").HangUp()
		r.send("a", change(plain))
		r.linkNewStore("a").got("action")
	})
}

func TestARunEndsWhenItsBotIsShutOut(t *testing.T) {
	revoke := func(s *registry.State) { s.Revoked = true }
	scenario(t, "before dispatch", func(r *rig) {
		call := r.send("a", queued(time.Hour))
		r.Edit("a", revoke)
		r.want(call, "offline")
	})
	scenario(t, "after dispatch", func(r *rig) {
		call, _ := r.running(change(plain))
		r.Edit("a", revoke)
		r.want(call, "unknown")
	})
	scenario(t, "or its name is another machine's after a restart", func(r *rig) {
		call := r.send("a", queued(time.Hour))
		r.crash()
		r.Edit("a", func(s *registry.State) { s.Key[0]++ })
		r.start()
		r.link("a").got("")
		r.want(call, "offline")
	})
}

func TestACloneTakesOnlyReadOnlyActions(t *testing.T) {
	onFakeTime(t, func(r *rig) {
		earlier, a := r.running(change(plain))
		r.Edit("a", func(s *registry.State) { s.Clone = true })
		r.want(r.send("a", change(plain)), "refused")
		a.got("")
		a.HangUp()
		a = r.link("a")
		a.got("ask") // it may be the twin, which has not run it
		r.want(earlier, "running")
		r.want(r.send("a", look(plain)), "running")
		a.got("action")
	})
}

func TestQueuedRunsStartOneAfterAnotherInTheOrderSent(t *testing.T) {
	for _, restart := range []bool{false, true} {
		name := map[bool]string{false: "as they were sent", true: "after a restart"}[restart]
		scenario(t, name, func(r *rig) {
			var calls []*sent
			for range 4 {
				calls = append(calls, r.send("a", queued(time.Hour)))
			}
			r.cancel(calls[1])
			if restart {
				r.restart()
			}
			a := r.link("a")
			ht.Equal(r.t, "the first", a.got("action")[0].ID, calls[0].ID)
			a.answer(calls[0], fleet.OK)
			ht.Equal(r.t, "the second", a.got("ack action")[0].ID, calls[2].ID)
			ht.Pass(30 * time.Minute)
			a.got("")
			a.answer(calls[2], fleet.Failed)
			ht.Equal(r.t, "the third", a.got("ack action")[0].ID, calls[3].ID)
		})
	}
}

func TestAQueuedRunStillWaitsForTheOneBeforeItAfterARestart(t *testing.T) {
	onFakeTime(t, func(r *rig) {
		first, _ := r.running(queued(time.Hour))
		r.send("a", queued(time.Hour))
		r.restart()
		a := r.link("a")
		ht.Pass(time.Minute)
		a.got("action")
		a.answer(first, fleet.OK)
		a.got("ack action")
	})
}

func TestAQueuedChangeWaitsForOneThatIsUnknownAndMayStillRun(t *testing.T) {
	for name, end := range map[string]func(*bot, *sent){
		"until its result":          func(a *bot, first *sent) { a.answer(first, fleet.OK) },
		"or until it never arrived": func(a *bot, first *sent) { a.deny(first) },
		"or until its deadline":     func(*bot, *sent) { ht.Pass(fleet.ChangeTimeout) },
	} {
		scenario(t, name, func(r *rig) {
			first, a := r.running(queued(time.Hour))
			second := r.send("a", queued(time.Hour))
			a.HangUp()
			ht.Pass(2 * time.Minute)
			r.want(first, "unknown")
			r.restart()
			a = r.link("a")
			ht.Pass(time.Minute)
			a.got("ask")
			end(a, first)
			r.want(second, "running")
		})
	}
}

func TestAQueuedRunThatWaitsItsTurnPastItsTimeOutlastsABriefBreak(t *testing.T) {
	onFakeTime(t, func(r *rig) {
		first, a := r.running(queued(time.Minute))
		second := r.send("a", queued(time.Minute))
		ht.Pass(5 * time.Minute)
		a.HangUp()
		ht.Pass(10 * time.Second)
		r.link("a").answer(first, fleet.OK)
		r.want(second, "running")
	})
}

func TestAQueuedLookNeitherWaitsLongNorLetsAChangeOvertake(t *testing.T) {
	onFakeTime(t, func(r *rig) {
		first, a := r.running(queued(time.Hour))
		between := r.send("a", look(fleet.SendOptions{Queue: time.Hour}))
		r.wantAfter(queueHeadStart-tick, between, "queued", "running")
		last := r.send("a", queued(time.Hour))
		a.answer(between, fleet.OK)
		ht.Pass(time.Minute)
		r.want(last, "queued")
		a.answer(first, fleet.OK)
		r.want(last, "running")
	})
}

func TestAQueuedRunIsNotSpentOnAHalfOpenLink(t *testing.T) {
	onFakeTime(t, func(r *rig) {
		halfOpen := r.link("a")
		halfOpen.Freeze()
		call := r.send("a", queued(time.Hour))
		ht.Pass(2 * time.Minute)
		halfOpen.got("")
		r.want(call, "queued")
		r.link("a").got("action")
	})
}
