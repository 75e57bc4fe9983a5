package runs

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/wire"
	ht "github.com/edgectl/edgectl/relay/internal/hub/hubtest"
	"github.com/edgectl/edgectl/relay/internal/store"
)

func withText(frame wire.Send, name, text string) wire.Send {
	frame.Args, _ = fleet.NewArgs(map[string]string{name: text}) // strings always encode
	return frame
}

// finish takes a run through the bot, which prints so many bytes.
func (r *rig) finish(b *bot, frame wire.Send, printed int) *sent {
	call := r.send("a", frame)
	b.print(call.ID, printed)
	return call
}

func (b *bot) print(id fleet.RunID, printed int) {
	b.Send(&wire.Result{ID: id, Kept: true, Result: fleet.Result{Status: fleet.OK, Stdout: strings.Repeat("x", printed)}})
	ht.Take[wire.Frame](b.Stream)
}

func (r *rig) listed(query string) (ids []fleet.RunID) {
	var runs []fleet.Run
	ht.Check(r.t, json.Unmarshal(r.Request("ada", http.MethodGet, "/v1/runs?"+query, "").Body.Bytes(), &runs))
	for _, run := range runs {
		ids = append(ids, run.ID)
	}
	return ids
}

func TestAStartReadsAndHoldsNoMoreAsTheHistoryGrows(t *testing.T) {
	onFakeTime(t, func(r *rig) {
		large := withText(change(plain), "stdin", strings.Repeat("s", 200<<10))
		first := r.finish(r.link("a"), large, 100<<10)
		for range 3 {
			a := r.link("a")
			for range 25 {
				r.finish(a, large, 100<<10)
			}
			r.log.with(func() { r.log.read = 0 })
			r.restart()
			if r.log.read > checkpointEvery+maxAppend || len(r.service.runs) > 11 {
				r.t.Fatalf("the start read %d bytes, and holds %d runs", r.log.read, len(r.service.runs))
			}
		}
		ht.Equal(r.t, "the first run's output", len(r.get(first).Results[0].Stdout), 100<<10)
	})
}

func TestARunInAPageIsStillRepeatedRetriedAndListedInOrder(t *testing.T) {
	onFakeTime(t, func(r *rig) {
		keyed := withText(change(fleet.SendOptions{Key: "k"}), "unit", "app")
		slow, a := r.running(keyed)
		quick := r.finish(a, change(plain), 1)
		r.checkpoint()
		a.answer(slow, fleet.Failed)
		last := r.finish(a, change(plain), 1)
		r.checkpoint()
		r.restart()

		ht.Equal(r.t, "runs in memory", len(r.service.runs), 0)
		ht.Equal(r.t, "the list", r.listed(""), []fleet.RunID{slow.ID, quick.ID, last.ID})
		ht.Equal(r.t, "the newest two", r.listed("limit=2"), []fleet.RunID{quick.ID, last.ID})
		a = r.link("a")
		ht.Equal(r.t, "the repeat's output", r.send("a", keyed).results[0].Result.Stdout, "it is failed")
		r.want(r.send("a", wire.Send{ID: quick.ID}), "ok")
		a.got("")
		r.send("", wire.Send{Redo: slow.ID})
		ht.Equal(r.t, "the retry's arguments", a.got("action")[0].Args, keyed.Args)
	})
}

func TestARunThatWasUnknownAtACheckpointKeepsItsArguments(t *testing.T) {
	onFakeTime(t, func(r *rig) {
		frame := withText(change(plain), "unit", "app")
		call, a := r.running(frame)
		a.HangUp()
		ht.Pass(2 * time.Minute)
		r.checkpoint()
		r.restart()
		a = r.link("a")
		a.answer(call, fleet.Failed)
		r.send("", wire.Send{Redo: call.ID})
		ht.Equal(r.t, "the retry's arguments", a.got("ask ack action")[0].Args, frame.Args)
	})
}

func TestACrashDuringACheckpointLosesNothing(t *testing.T) {
	for appends := 1; appends <= 3; appends++ {
		scenario(t, fmt.Sprint("after write ", appends), func(r *rig) {
			_, a := r.running(change(plain))
			r.finish(a, change(plain), 10<<10)
			r.send("b", queued(time.Hour))
			before := r.state()
			r.log.with(func() { r.log.appendsLeft = appends })
			_ = r.service.checkpoint(r.t.Context()) // it fails, unless the last write was its last
			r.restart()
			ht.Equal(r.t, "the state", r.state(), before)
		})
	}
}

func TestAJournalThatLacksItsCheckpointStopsTheStart(t *testing.T) {
	onFakeTime(t, func(r *rig) {
		r.running(change(plain))
		earlier := r.log.backUp()
		r.checkpoint()
		logs := r.log.backUp()
		logs[journalLog] = earlier[journalLog]
		damaged := newMemoryStore()
		damaged.revert(logs)
		_, err := open(r.t.Context(), r.config(), damaged)
		if err == nil || !strings.Contains(err.Error(), "relay repair") {
			r.t.Fatalf("the start gave %v", err)
		}
	})
}

// The seeds are fixed, since a failure must be repeatable from the subtest's name.
func TestWhicheverEntriesARepairLosesNothingRunsAgainAndNoStatusLies(t *testing.T) {
	for seed := range uint64(40) {
		scenario(t, fmt.Sprint("seed ", seed), func(r *rig) {
			random := rand.New(rand.NewPCG(seed, 0))
			a := r.link("a")
			truth := map[*sent]string{}
			for range 12 {
				switch random.IntN(4) {
				case 0:
					r.checkpoint()
				case 1:
					truth[r.send("a", change(plain))] = "unknown"
				default:
					truth[r.finish(a, change(plain), random.IntN(2*largeResult))] = "ok"
				}
			}
			r.crash()
			var lost []byte
			r.log.lose(func(log string, entry store.Entry) bool {
				loses := random.IntN(5) == 0
				if loses && log == journalLog {
					lost = append(lost, entry.Data...)
				}
				return loses
			})
			r.restore()

			ht.Equal(r.t, "actions sent", len(ht.Take[*wire.Action](r.link("a").Stream)), 0)
			for call, status := range truth {
				allowed := []fleet.Status{fleet.Status(status)}
				if bytes.Contains(lost, call.ID[:]) {
					allowed = append(allowed, fleet.Unknown, "")
				}
				var got fleet.Status
				var run fleet.Run
				if json.Unmarshal(r.Request("ada", http.MethodGet, "/v1/runs/"+call.ID.String(), "").Body.Bytes(), &run) == nil && run.Results != nil {
					got = run.Results[0].Status
				}
				if !slices.Contains(allowed, got) {
					r.t.Fatalf("a run is %q, and may be %q", got, allowed)
				}
			}
		})
	}
}

func TestAHeldRelaySendsNothingAndDropsNothing(t *testing.T) {
	onFakeTime(t, func(r *rig) {
		r.limits = Limits{History: time.Minute}
		old := r.finish(r.link("a"), change(plain), 1)
		r.link("b").HangUp()
		waiting := r.send("b", look(fleet.SendOptions{Queue: time.Hour}))
		r.crash()
		resumed := make(chan struct{})
		r.log.with(func() { r.log.resumed = resumed })
		r.restore()

		b := r.link("b")
		b.answer(&sent{Send: &wire.Send{ID: fleet.NewRunID()}}, fleet.OK) // from after the backup
		r.wantProblem(r.send("b", change(plain)), http.StatusConflict)
		ht.Pass(10 * time.Minute)
		b.got("")
		r.want(old, "ok")

		close(resumed)
		ht.Equal(r.t, "what is sent", b.got("action")[0].ID, waiting.ID)
		ht.Pass(2 * upkeepInterval)
		r.want(old, "absent")
	})
}

func FuzzStoredEntries(f *testing.F) {
	asked := wire.Marshal(&spec{Bots: []string{"a"}})
	f.Add(wire.Append(nil, &runEntry{Spec: asked, Jobs: []jobState{{Status: fleet.OK, Seq: 1}}, Outputs: []jobOutput{{0, place{1, 1}}}}))
	f.Add(wire.Append(wire.Append(nil, &runEntry{Spec: asked}), &outputEntry{jobOutput: jobOutput{0, place{2, 1}}}))
	f.Add(wire.Append(nil, &stateEntry{Owners: []string{"ada"}}))
	f.Add(wire.Append(wire.Append(nil, &page{Seq: 1, IDs: []fleet.RunID{{}}, Spans: []span{{1, 1}}}), &checkpointEntry{From: 1}))
	bots := ht.Registry(f)
	f.Fuzz(func(t *testing.T, data []byte) {
		logs := newMemoryStore()
		for _, name := range []string{journalLog, pagesLog, indexLog} {
			_, err := memoryLog{logs, name}.Append(data)
			ht.Check(t, err)
		}
		config := Config{Registry: bots, Events: &memoryAudit{}}
		if _, err := newService(config, logs).recover(t.Context()); err != nil {
			return
		}
		pending, err := newService(config, logs).recover(t.Context())
		if err != nil || len(pending) > 0 {
			t.Fatalf("what a repair left has the pending runs %v, and the error %v", pending, err)
		}
	})
}
