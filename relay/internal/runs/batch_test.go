package runs

import (
	"encoding/json"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/wire"
	ht "github.com/edgectl/edgectl/relay/internal/hub/hubtest"
)

func (r *rig) linkAll() map[string]*bot {
	bots := map[string]*bot{}
	for _, name := range []string{"a", "b", "c", "d"} {
		bots[name] = r.link(name)
	}
	return bots
}

func TestBatchesAndFailuresDecideWhichBotsStart(t *testing.T) {
	type step struct {
		bot      string
		answer   fleet.Status
		statuses string
	}
	for _, c := range []struct {
		name    string
		options fleet.SendOptions
		first   string
		steps   []step
	}{
		{"all at once", plain, "running running running running", nil},
		{"two at a time", fleet.SendOptions{Batch: "2"}, "running running queued queued", []step{
			{"b", fleet.Failed, "running failed running queued"},
			{"a", fleet.OK, "ok failed running running"},
		}},
		{"a percentage", fleet.SendOptions{Batch: "75%"}, "running running running queued", nil},
		{"never fewer than one", fleet.SendOptions{Batch: "1%"}, "running queued queued queued", nil},
		{"no failure allowed", fleet.SendOptions{MaxFailures: new(0)}, "running queued queued queued", []step{
			{"a", fleet.OK, "ok running queued queued"},
			{"b", fleet.Refused, "ok refused cancelled cancelled"},
		}},
		{"one failure allowed", fleet.SendOptions{MaxFailures: new(1)}, "running running queued queued", []step{
			{"a", fleet.Timeout, "timeout running running queued"},
			{"b", fleet.Interrupted, "timeout interrupted running cancelled"},
			{"c", fleet.OK, "timeout interrupted ok cancelled"},
		}},
		{"a bot that was not tried is no failure", fleet.SendOptions{MaxFailures: new(0)}, "running queued queued queued", []step{
			{"a", fleet.Offline, "offline running queued queued"},
			{"b", fleet.Cancelled, "offline cancelled running queued"},
		}},
	} {
		for _, restarts := range []bool{false, true} {
			name := c.name
			if restarts {
				name += ", with a restart before each answer"
			}
			scenario(t, name, func(r *rig) {
				bots := r.linkAll()
				call := r.send("*", change(c.options))
				r.want(call, c.first)
				for _, step := range c.steps {
					if restarts {
						r.restart()
						bots = r.linkAll()
					}
					bots[step.bot].answer(call, step.answer)
					r.want(call, step.statuses)
				}
			})
		}
	}
}

func TestABotThatIsAwayHoldsNoPlaceInABatch(t *testing.T) {
	onFakeTime(t, func(r *rig) {
		bots := r.linkAll()
		bots["a"].HangUp()
		call := r.send("*", change(fleet.SendOptions{Batch: "1"}))
		r.want(call, "queued running queued queued")
		bots["c"].HangUp()
		bots["b"].answer(call, fleet.OK)
		r.want(call, "queued ok queued running")
	})
}

func TestTheTimeoutCountsFromDispatchToEachBot(t *testing.T) {
	onFakeTime(t, func(r *rig) {
		a, b := r.link("a"), r.link("b")
		call := r.send("a,b", change(fleet.SendOptions{Batch: "1", Timeout: time.Minute}))
		ht.Pass(50 * time.Second)
		a.answer(call, fleet.OK)
		ht.Equal(r.t, "the second bot's timeout", b.got("action")[0].Timeout, time.Minute)
	})
}

func TestUnknownCountsAsOneFailure(t *testing.T) {
	scenario(t, "so it can halt a run", func(r *rig) {
		bots := r.linkAll()
		call := r.send("a,b", change(fleet.SendOptions{MaxFailures: new(0)}))
		bots["a"].HangUp()
		r.wantAfter(time.Minute, call, "running queued", "unknown cancelled")
	})
	scenario(t, "and its true result is not a second", func(r *rig) {
		bots := r.linkAll()
		call := r.send("a,b,c", change(fleet.SendOptions{Batch: "1", MaxFailures: new(1)}))
		bots["a"].HangUp()
		ht.Pass(time.Minute)
		r.link("a").answer(call, fleet.Failed)
		r.want(call, "failed running queued")
	})
}

func TestAnyPicksTheLinkedBotWithTheFewestRuns(t *testing.T) {
	onFakeTime(t, func(r *rig) {
		r.link("a")
		r.link("c")
		r.send("a", change(plain))
		r.send("a", change(plain))
		for range 2 {
			ht.Equal(r.t, "the bot", r.send("*", change(fleet.SendOptions{Any: true})).accepted.Bots, []string{"c"})
		}
	})
}

func TestARetryLeavesOutWhatSucceededOrMayHave(t *testing.T) {
	onFakeTime(t, func(r *rig) {
		bots := r.linkAll()
		bots["d"].HangUp()
		args := fleet.Args{{Name: "unit", Value: json.RawMessage(`"web"`)}}
		call := r.send("*", wire.Send{Args: args, SendOptions: fleet.SendOptions{Timeout: 5 * time.Minute}})
		bots["a"].answer(call, fleet.OK)
		bots["b"].answer(call, fleet.Failed)
		bots["b"].got("action ack")
		bots["c"].HangUp()
		ht.Pass(time.Minute)
		r.want(call, "ok failed unknown offline")

		retry := r.send("", wire.Send{Redo: call.ID})
		ht.Equal(r.t, "the bots", retry.accepted.Bots, []string{"b", "d"})
		again := bots["b"].got("action")[0]
		ht.Equal(r.t, "the arguments", again.Args, args)
		ht.Equal(r.t, "the timeout", again.Timeout, 5*time.Minute)
	})
}

func TestASlowBotHoldsOnlySoManyBytesOfArguments(t *testing.T) {
	onFakeTime(t, func(r *rig) {
		a := r.link("a")
		const size = 1_000_000
		const fit = 32 << 20 / size
		args := fleet.Args{{Name: "data", Value: json.RawMessage(`"` + strings.Repeat("x", size) + `"`)}}
		var calls []*sent
		for range fit + 1 {
			calls = append(calls, r.send("a", wire.Send{Action: "look", Args: args}))
		}
		ht.Equal(r.t, "actions sent", len(ht.Take[*wire.Action](a.Stream)), fit)
		for _, call := range calls[:fit] {
			a.answer(call, fleet.OK)
		}
		ht.Equal(r.t, "actions sent once there is room", len(ht.Take[*wire.Action](a.Stream)), 1)
	})
}

func TestABadSendLeavesNoRun(t *testing.T) {
	for _, c := range []struct {
		name, target string
		frame        wire.Send
		status       int
	}{
		{"no such bot", "z", change(plain), http.StatusNotFound},
		{"no such action", "a", wire.Send{Action: "dance"}, http.StatusBadRequest},
		{"a negative timeout", "a", change(fleet.SendOptions{Timeout: -1}), http.StatusBadRequest},
		{"a batch of none", "a", change(fleet.SendOptions{Batch: "0"}), http.StatusBadRequest},
		{"more bots than were confirmed", "a,b", change(fleet.SendOptions{MaxChanged: 1}), http.StatusPreconditionRequired},
	} {
		scenario(t, c.name, func(r *rig) {
			a := r.link("a")
			call := r.send(c.target, c.frame)
			r.wantProblem(call, c.status)
			r.want(call, "absent")
			a.got("")
		})
	}
}
