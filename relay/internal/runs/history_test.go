package runs

import (
	"net/http"
	"testing"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/commit"
	"github.com/edgectl/edgectl/internal/wire"
	ht "github.com/edgectl/edgectl/relay/internal/hub/hubtest"
	"github.com/edgectl/edgectl/relay/internal/registry"
)

func TestARepeatedSendJoinsTheFirstRun(t *testing.T) {
	keyed := change(fleet.SendOptions{Key: "deploy-1"})
	id := fleet.NewRunID()
	for _, c := range []struct {
		name          string
		first, repeat wire.Send
	}{
		{"by its id", wire.Send{ID: id}, wire.Send{ID: id}},
		{"by its id, after a break", wire.Send{ID: id}, wire.Send{ID: id, Age: time.Second}},
		{"by its key", keyed, keyed},
	} {
		scenario(t, c.name, func(r *rig) {
			first, a := r.running(c.first)
			ht.Equal(r.t, "the run while it runs", r.send("a", c.repeat).accepted.ID, first.ID)
			a.answer(first, fleet.OK)
			a.got("ack")
			r.checkEachStartAndResultWasTold()

			r.restart()
			a = r.link("a")
			late := r.send("a", c.repeat)
			ht.Equal(r.t, "the output after a restart", late.results[0].Result.Stdout, "it is ok")
			a.got("")
		})
	}
}

func TestAnIdOrKeyServesOneRunOnly(t *testing.T) {
	scenario(t, "a key with another target", func(r *rig) {
		keyed := change(fleet.SendOptions{Key: "deploy-1"})
		r.running(keyed)
		r.wantProblem(r.send("b", keyed), http.StatusUnprocessableEntity)
	})
	scenario(t, "another's id", func(r *rig) {
		call, a := r.running(change(plain))
		bob := r.Open("bob", wire.SessionPath, wire.ToCaller)
		bob.Send(call.Send)
		ht.Equal(r.t, "the status", ht.Take[*wire.Problem](bob)[0].Status, http.StatusConflict)
		a.got("")
	})
}

func TestAWatcherSeesOnlyItsOwnBots(t *testing.T) {
	onFakeTime(t, func(r *rig) {
		bots := r.linkAll()
		call := r.send("a,b", change(plain))
		narrowed := r.Open("only-b", wire.SessionPath, wire.ToCaller)
		narrowed.Send(&wire.Watch{ID: call.ID})
		ht.Equal(r.t, "the bots", ht.Take[*wire.Accepted](narrowed)[0].Bots, []string{"b"})
		bots["a"].answer(call, fleet.Failed)
		bots["b"].answer(call, fleet.OK)
		results := ht.Take[*wire.Ended](narrowed)
		ht.Equal(r.t, "results", len(results), 1)
		ht.Equal(r.t, "the result's place", results[0].Index, 0)
		ht.Equal(r.t, "its status", results[0].Result.Status, fleet.OK)
	})
}

func TestAWatcherHearsOfStartsIfItAsksAndOnlyOnItsOwnBots(t *testing.T) {
	onFakeTime(t, func(r *rig) {
		bots := r.linkAll()
		call := r.send("a,b,c", change(fleet.SendOptions{Batch: "1"}))
		narrowed := r.Open("only-b", wire.SessionPath, wire.ToCaller)
		narrowed.Send(&wire.Watch{ID: call.ID, Starts: true})
		resultsOnly := r.Open("bob", wire.SessionPath, wire.ToCaller)
		resultsOnly.Send(&wire.Watch{ID: call.ID})
		bots["a"].answer(call, fleet.OK)
		bots["b"].answer(call, fleet.OK)
		r.want(call, "ok ok running")
		starts := ht.Take[*wire.Started](narrowed)
		ht.Equal(r.t, "starts", len(starts), 1)
		ht.Equal(r.t, "the start's place", starts[0].Index, 0)
		ht.Equal(r.t, "starts that were not asked for", len(ht.Take[*wire.Started](resultsOnly)), 0)
	})
}

func TestACrashLosesNothingThatWasPromised(t *testing.T) {
	scenario(t, "a run that was not accepted never starts", func(r *rig) {
		r.link("a")
		r.log.stall()
		call := r.send("a", change(plain))
		r.restart()
		r.link("a").got("")
		r.want(call, "absent")
	})
	scenario(t, "a result that was not acknowledged is taken again", func(r *rig) {
		call, a := r.running(change(plain))
		r.log.stall()
		a.answer(call, fleet.OK)
		r.restart()
		a.got("")
		a = r.link("a")
		a.answer(call, fleet.OK)
		a.got("action ack")
		r.want(call, "ok")
	})
	scenario(t, "a bot that was linked gets a new minute", func(r *rig) {
		call, _ := r.running(change(plain))
		ht.Pass(5 * time.Minute)
		r.restart()
		r.wantAfter(time.Minute, call, "running", "unknown")
	})
	scenario(t, "the queue time goes on", func(r *rig) {
		call := r.send("a", queued(3*time.Minute))
		ht.Pass(time.Minute)
		r.restart()
		r.wantAfter(2*time.Minute, call, "queued", "expired")
	})
	scenario(t, "what was not audited is", func(r *rig) {
		call, a := r.running(change(plain))
		a.answer(call, fleet.OK)
		r.audit = &memoryAudit{}
		r.restart()
		ht.Equal(r.t, "the audit log", r.audit.String(), "sent ended")
	})
}

func TestTheLogRemembersHowFarABotsJournalHadCome(t *testing.T) {
	for name, frame := range map[string]func(fleet.RunID) wire.Frame{
		"from a run under way": func(fleet.RunID) wire.Frame { return &wire.Journalled{JournalSeq: 7} },
		"from a result": func(id fleet.RunID) wire.Frame {
			return &wire.Result{ID: id, JournalSeq: 7, Result: fleet.Result{Status: fleet.OK}}
		},
	} {
		scenario(t, name, func(r *rig) {
			call, a := r.running(change(plain))
			a.Send(frame(call.ID))
			ht.Pass(commit.LazyDelay)
			r.crash()
			// The registry forgets the sequence, as it would in a crash, when the store's number changes.
			r.Edit("a", func(s *registry.State) { s.Store += 2 })
			r.Edit("a", func(s *registry.State) { s.Store -= 2 })
			ht.Equal(r.t, "the sequence before the replay", r.Registry.Bot("a").JournalSeq(), 0)
			r.start()
			ht.Equal(r.t, "the sequence", r.Registry.Bot("a").JournalSeq(), 7)
		})
	}
}

func TestADamagedLogStopsTheStart(t *testing.T) {
	onFakeTime(t, func(r *rig) {
		damaged := newMemoryStore()
		_, err := memoryLog{damaged, journalLog}.Append(wire.Append(nil, &runEntry{Spec: []byte("nonsense")}))
		ht.Check(r.t, err)
		_, err = open(r.t.Context(), r.config(), damaged)
		if err == nil {
			r.t.Fatal("the service opened")
		}
		ht.Equal(r.t, "the error", err.Error(), "entry 1 of the runs log is damaged: "+wire.ErrMalformed.Error())
	})
}

func TestOldRunsAreDroppedButNotUnfinishedOnes(t *testing.T) {
	for name, limits := range map[string]Limits{"by count": {Runs: 2}, "by age": {History: 10 * time.Second}} {
		scenario(t, name, func(r *rig) {
			r.limits = limits
			r.restart()
			unfinished, a := r.running(change(plain))
			old := r.send("a", change(plain))
			a.answer(old, fleet.OK)
			ht.Pass(8 * time.Second)
			recent := r.send("a", change(plain))
			a.answer(recent, fleet.OK)
			ht.Pass(5 * time.Second)
			ht.Equal(r.t, "the log has been trimmed", r.log.backUp()[journalLog].trimmed > 0, true)

			for range 2 {
				r.want(old, "absent")
				r.want(recent, "ok")
				r.want(unfinished, "running")
				// The relay can no longer tell that it ran, so it must not run it.
				r.wantProblem(r.send("a", wire.Send{ID: old.ID, Age: 13 * time.Second}), http.StatusGone)
				r.restart()
			}
			r.linkNewStore("a").got("")
			r.want(unfinished, "unknown")
		})
	}
}

func TestWhatWasPendingInABackupIsUnknownUntilABotHasItsResult(t *testing.T) {
	for _, c := range []struct{ answer, want fleet.Status }{
		{fleet.OK, fleet.OK},
		{fleet.Offline, fleet.Unknown}, // the bot may have run it, and forgotten
		{fleet.Interrupted, fleet.Unknown},
	} {
		scenario(t, string(c.answer), func(r *rig) {
			call := r.send("a", queued(time.Hour))
			backup := r.log.backUp()
			r.link("a").got("action")
			r.crash()
			r.log.revert(backup)
			ht.Equal(r.t, "the pending runs", r.restore(), []string{call.ID.String()})
			r.want(call, "unknown")
			a := r.link("a")
			a.got("ask")
			a.answer(call, c.answer)
			r.want(call, string(c.want))
			r.wantProblem(r.send("a", wire.Send{Age: time.Second}), http.StatusGone)
		})
	}
}
