package runs

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/commit"
	"github.com/edgectl/edgectl/internal/wire"
	ht "github.com/edgectl/edgectl/relay/internal/hub/hubtest"
)

func TestARunEndsWithWhatItsBotAnswers(t *testing.T) {
	for _, c := range []struct{ answer, want fleet.Status }{
		{fleet.OK, fleet.OK},
		{fleet.Failed, fleet.Failed},
		{fleet.Refused, fleet.Refused},
		{fleet.Timeout, fleet.Timeout},
		{fleet.Cancelled, fleet.Cancelled},
		{fleet.Interrupted, fleet.Interrupted},
		// A bot may not give these.
		{fleet.Running, fleet.Failed},
		{fleet.Unknown, fleet.Failed},
		{fleet.Expired, fleet.Failed},
		{"splendid", fleet.Failed},
	} {
		scenario(t, string(c.answer), func(r *rig) {
			call, a := r.running(change(plain))
			a.answer(call, c.answer)
			a.got("ack")
			r.want(call, string(c.want))
			ht.Equal(r.t, "what the sender was told", call.results[0].Result.Status, c.want)
			ht.Equal(r.t, "the stored output", r.get(call).Results[0].Stdout, "it is "+string(c.answer))
			ht.Equal(r.t, "the audit log", r.audit.String(), "sent ended")
		})
	}
}

func TestAResultIsHeldToItsLimits(t *testing.T) {
	scenario(t, "output that is not JSON", func(r *rig) {
		call, a := r.running(change(plain))
		a.Send(&wire.Result{ID: call.ID, Result: fleet.Result{Status: fleet.OK, Output: json.RawMessage("{")}})
		r.want(call, "failed")
	})
	scenario(t, "long text", func(r *rig) {
		call, a := r.running(change(plain))
		long := strings.Repeat("x", fleet.MaxStderr+5)
		a.Send(&wire.Result{ID: call.ID, Result: fleet.Result{Status: fleet.OK, Stderr: long, StderrCut: 2, StdoutCut: -1, Error: long}})
		result := r.get(call).Results[0]
		ht.Equal(r.t, "bytes kept", len(result.Stderr), fleet.MaxStderr)
		ht.Equal(r.t, "bytes cut", []int64{result.StdoutCut, result.StderrCut}, []int64{0, 7})
		ht.Equal(r.t, "the error is clipped", len(result.Error) < 2*fleet.MaxError, true)
	})
}

func TestEachStepOfAChangeWaitsForTheDisk(t *testing.T) {
	scenario(t, "acceptance and dispatch", func(r *rig) {
		a := r.link("a")
		r.log.stall()
		call := r.send("a", change(plain))
		ht.Equal(r.t, "accepted", call.accepted != nil, false)
		r.want(call, "absent")
		a.got("")
		r.log.resume(nil)
		r.want(call, "running")
		a.got("action")
	})
	scenario(t, "dispatch, even if a new link comes meanwhile", func(r *rig) {
		a := r.link("a")
		r.log.stall()
		r.send("a", change(plain))
		a.HangUp()
		a = r.link("a")
		a.got("")
		r.log.resume(nil)
		a.got("action")
	})
	scenario(t, "the result", func(r *rig) {
		call, a := r.running(change(plain))
		r.log.stall()
		a.answer(call, fleet.OK)
		r.want(call, "running")
		a.got("")
		r.log.resume(nil)
		r.want(call, "ok")
		a.got("ack")
	})
	scenario(t, "a cancel", func(r *rig) {
		call, a := r.running(change(plain))
		r.log.stall()
		r.send("a", wire.Send{ID: call.ID, Cancel: true})
		a.got("")
		r.log.resume(nil)
		a.got("cancel")
	})
}

func TestAReadOnlyRunWaitsForTheDiskOnlyIfAsked(t *testing.T) {
	for _, c := range []struct {
		name  string
		frame wire.Send
		sent  string
	}{
		{"plain", look(plain), "action"},
		{"queued", look(fleet.SendOptions{Queue: time.Hour}), ""},
		{"with a key", look(fleet.SendOptions{Key: "k"}), ""},
		{"detached", wire.Send{Action: "look", Detach: true}, ""},
	} {
		scenario(t, c.name, func(r *rig) {
			a := r.link("a")
			r.log.stall()
			r.send("a", c.frame)
			a.got(c.sent)
			r.log.resume(nil)
		})
	}
}

func TestAReadOnlyRunReachesTheHistorySoonAndAPingNever(t *testing.T) {
	for _, c := range []struct{ action, kept, audited string }{
		{"look", "ok", "sent ended"},
		{"ping", "absent", ""},
	} {
		scenario(t, c.action, func(r *rig) {
			call, a := r.running(wire.Send{Action: c.action})
			a.Send(&wire.Result{ID: call.ID, Result: fleet.Result{Status: fleet.OK}})
			a.got("")
			r.collect()
			ht.Equal(r.t, "results told", len(call.results), 1)
			ht.Equal(r.t, "entries written at once", len(r.log.backUp()[journalLog].entries), 0)
			ht.Pass(commit.LazyDelay)
			r.restart()
			r.want(call, c.kept)
			ht.Equal(r.t, "the audit log", r.audit.String(), c.audited)
		})
	}
}

func TestOnlyTheFirstResultFromTheRightBotCounts(t *testing.T) {
	scenario(t, "a repeat is acknowledged again", func(r *rig) {
		call, a := r.running(change(plain))
		a.answer(call, fleet.OK)
		a.answer(call, fleet.Failed)
		a.got("ack ack")
		r.want(call, "ok")
	})
	scenario(t, "a repeat while the first is being written", func(r *rig) {
		call, a := r.running(change(plain))
		r.log.stall()
		a.answer(call, fleet.OK)
		a.answer(call, fleet.Failed)
		a.got("")
		r.log.resume(nil)
		a.got("ack")
		r.want(call, "ok")
	})
	scenario(t, "another bot's", func(r *rig) {
		call, _ := r.running(change(plain))
		r.link("b").answer(call, fleet.OK)
		r.want(call, "running")
	})
	scenario(t, "one for a run that has not been dispatched", func(r *rig) {
		r.link("a")
		b := r.link("b")
		call := r.send("a,b", change(fleet.SendOptions{Batch: "1"}))
		b.answer(call, fleet.OK)
		r.want(call, "running queued")
	})
	scenario(t, "one after a read-only run has timed out", func(r *rig) {
		call, a := r.running(look(plain))
		ht.Pass(time.Minute)
		a.answer(call, fleet.OK)
		r.want(call, "timeout")
	})
}

func TestTheTrueResultReplacesUnknown(t *testing.T) {
	scenario(t, "when the bot returns", func(r *rig) {
		call, a := r.running(change(plain))
		a.HangUp()
		ht.Pass(time.Minute)
		r.want(call, "unknown")
		a = r.link("a")
		a.got("ask")
		a.answer(call, fleet.OK)
		a.got("ack")
		r.want(call, "ok")
		ht.Equal(r.t, "the audit log", r.audit.String(), "sent ended ended")
	})
	scenario(t, "after a restart", func(r *rig) {
		call, a := r.running(change(plain))
		a.HangUp()
		ht.Pass(time.Minute)
		r.restart()
		a = r.link("a")
		a.got("ask")
		a.deny(call)
		r.want(call, "offline")
	})
	scenario(t, "while unknown is being written", func(r *rig) {
		call, a := r.running(change(fleet.SendOptions{Timeout: time.Second}))
		r.log.stall()
		ht.Pass(time.Minute)
		a.answer(call, fleet.OK)
		r.log.resume(nil)
		r.want(call, "ok")
		a.got("ack")
	})
}
