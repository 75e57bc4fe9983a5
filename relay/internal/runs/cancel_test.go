package runs

import (
	"net/http"
	"testing"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/wire"
	ht "github.com/edgectl/edgectl/relay/internal/hub/hubtest"
)

func TestARunThatIsCancelledBeforeDispatchNeverStarts(t *testing.T) {
	scenario(t, "while it waits for its bot", func(r *rig) {
		call := r.send("a", queued(time.Hour))
		r.cancel(call)
		r.want(call, "cancelled")
		r.link("a").got("")
		ht.Equal(r.t, "the audit log", r.audit.String(), "sent cancelled ended")
	})
	scenario(t, "while it waits for a place in the batch", func(r *rig) {
		a, b := r.link("a"), r.link("b")
		call := r.send("a,b", change(fleet.SendOptions{Batch: "1"}))
		r.cancel(call)
		r.want(call, "running cancelled")
		a.got("action cancel")
		b.got("")
	})
	scenario(t, "while its dispatch is being written", func(r *rig) {
		a := r.link("a")
		r.log.stall()
		call := r.send("a", change(plain))
		r.send("a", wire.Send{ID: call.ID, Cancel: true})
		r.log.resume(nil)
		a.got("cancel")
		a.deny(call)
		r.want(call, "cancelled")
	})
	scenario(t, "before it has arrived", func(r *rig) {
		a := r.link("a")
		early := r.send("a", wire.Send{Cancel: true})
		r.wantProblem(early, http.StatusNotFound)
		ht.Pass(time.Minute)
		r.wantProblem(r.send("a", wire.Send{ID: early.ID}), http.StatusConflict)
		a.got("")
	})
}

func TestAfterDispatchOnlyTheBotSaysWhatACancelCameTo(t *testing.T) {
	for _, c := range []struct{ answer, want fleet.Status }{
		{fleet.Cancelled, fleet.Cancelled},
		{fleet.OK, fleet.OK},             // it had just finished
		{fleet.Offline, fleet.Cancelled}, // it never arrived
	} {
		scenario(t, string(c.answer), func(r *rig) {
			call, a := r.running(change(plain))
			r.cancel(call)
			r.cancel(call)
			a.got("cancel")
			r.want(call, "running")
			a.answer(call, c.answer)
			r.want(call, string(c.want))
			ht.Equal(r.t, "the audit log", r.audit.String(), "sent cancelled ended")
		})
	}
}

func TestACancelIsRepeatedAndTheRunIsNot(t *testing.T) {
	scenario(t, "on a new link", func(r *rig) {
		call, a := r.running(change(plain))
		r.cancel(call)
		a.HangUp()
		r.link("a").got("cancel")
	})
	scenario(t, "after a restart", func(r *rig) {
		call, _ := r.running(change(plain))
		r.cancel(call)
		r.restart()
		r.link("a").got("cancel")
	})
	scenario(t, "for a run that is unknown", func(r *rig) {
		call, a := r.running(change(plain))
		a.HangUp()
		ht.Pass(time.Minute)
		r.cancel(call)
		r.want(call, "unknown")
		r.link("a").got("cancel")
	})
}

func TestACancelThatCannotBeStoredIsNotConfirmed(t *testing.T) {
	onFakeTime(t, func(r *rig) {
		call, a := r.running(change(plain))
		r.log.resume(errPowerCut)
		ht.Equal(r.t, "the status", r.cancelAs("ada", call), http.StatusInternalServerError)
		a.got("")
	})
}

func TestCancellingAFinishedRunChangesNothing(t *testing.T) {
	onFakeTime(t, func(r *rig) {
		call, a := r.running(change(plain))
		a.answer(call, fleet.OK)
		r.cancel(call)
		r.want(call, "ok")
		ht.Equal(r.t, "the audit log", r.audit.String(), "sent ended")
	})
}

func TestAnothersRunIsCancelledOnlyByAnOperatorOfAllItsBots(t *testing.T) {
	for _, c := range []struct {
		caller   string
		status   int
		statuses string
	}{
		{"bob", http.StatusOK, "cancelled cancelled"},
		{"vic", http.StatusForbidden, "queued queued"},
		{"only-b", http.StatusForbidden, "queued queued"},
	} {
		scenario(t, c.caller, func(r *rig) {
			call := r.send("a,b", queued(time.Hour))
			ht.Equal(r.t, "the status", r.cancelAs(c.caller, call), c.status)
			r.want(call, c.statuses)
		})
	}
}
