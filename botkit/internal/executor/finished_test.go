package executor

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/wire"
)

// finishAndAcknowledge takes a run to the point where the relay has its result, and the store knows that.
func (r *rig) finishAndAcknowledge(name string) *wire.Action {
	r.finish()
	asked := r.send(name)
	r.link.takeResults()
	r.handle(&wire.Ack{ID: asked.ID})
	pass(time.Second)
	return asked
}

func TestARelayThatHasForgottenARunCannotRunItAgain(t *testing.T) {
	between := map[string]func(*rig){"on the same link": func(*rig) {}, "after a restart": (*rig).restart, "after a crash": (*rig).crash}
	for name, happen := range between {
		scenario(t, name, func(r *rig) {
			r.offer(fleet.Action{Name: "change"}, func(_ context.Context, call *Call) (json.RawMessage, error) {
				call.ExitCode = new(3)
				return nil, errors.New("exit status 3")
			})
			failing, repeatable := r.finishAndAcknowledge("change"), r.finishAndAcknowledge("repeatable")
			happen(r)
			r.forbid("repeatable")
			for _, frame := range []wire.Frame{failing, &wire.Ask{ID: failing.ID}, repeatable, &wire.Synced{}} {
				r.handle(frame)
			}
			result := r.want("failed failed ok")[0]
			equal(r, "the exit code", *result.ExitCode, 3)
			equal(r, "it says that the output is gone", strings.Contains(result.Error, "output is no longer kept"), true)
			r.wantStarts(2)
		})
	}
}

func TestAnIDThatIsUsedAgainForAnotherRequestRuns(t *testing.T) {
	onFakeTime(t, func(r *rig) {
		other := *r.finishAndAcknowledge("change")
		r.restart()
		other.Name = "repeatable"
		r.handle(&other)
		equal(r, "the error", r.want("ok")[0].Error, "")
		r.wantStarts(2)
	})
}

func TestARulesRunIsNotRepeatedOnceItHasBeenForgotten(t *testing.T) {
	onFakeTime(t, func(r *rig) {
		r.finish()
		asked := request("change")
		r.Local(asked, 0)
		r.Forget(asked.ID)
		r.restart()
		equal(r, "the status", r.Local(asked, 0).Status, fleet.OK)
		r.wantStarts(1)
	})
}

func TestARulesRunIsNotRepeatedWhenTheStoreIsLost(t *testing.T) {
	onFakeTime(t, func(r *rig) {
		r.finish()
		asked := request("change")
		r.Local(asked, 0)
		r.check(r.Close())
		r.check(os.Remove(r.storePath()))
		r.open()
		r.Attach(nil)
		equal(r, "the status", r.Local(asked, 1).Status, fleet.Interrupted)
		r.wantStarts(1)
	})
}

func TestTheMemoryOfRunsIsBoundedByCountAndNotByTime(t *testing.T) {
	onFakeTime(t, func(r *rig) {
		ids := make([]fleet.RunID, MaxFinished+3*chunkRuns)
		r.mu.Lock()
		for i := range ids {
			ids[i] = fleet.NewRunID()
			r.finishLocked(summarize(ids[i], 0, nil))
		}
		r.mu.Unlock()
		pass(2 * 365 * 24 * time.Hour)
		for range 2 {
			r.handle(&wire.Ask{ID: ids[len(ids)-MaxFinished-1]})
			r.handle(&wire.Ask{ID: ids[len(ids)-MaxFinished]})
			r.want("offline interrupted")
			equal(r, "runs in memory", len(r.finished.index), MaxFinished)
			r.restart()
		}
		r.check(r.Close())
		j, found, err := openJournal(r.dir)
		r.check(err)
		r.check(j.close())
		equal(r, "runs on disk", len(found.finished), MaxFinished)
	})
}

func TestAFlippedBitInAResultIsNoticedAndFinishedRunsAreSaved(t *testing.T) {
	onFakeTime(t, func(r *rig) {
		finished := r.finishAndAcknowledge("change")
		r.offer(fleet.Action{Name: "count"}, func(context.Context, *Call) (json.RawMessage, error) { return []byte(`"total 1000"`), nil })
		r.send("count")
		r.check(r.Close())
		data, err := os.ReadFile(r.storePath())
		r.check(err)
		r.check(os.WriteFile(r.storePath(), bytes.ReplaceAll(data, []byte("total 1000"), []byte("total 9000")), 0o600))
		r.open()
		equal(r, "there is a warning", strings.Contains(r.Warning, "checksum"), true)
		r.restart()
		r.handle(&wire.Synced{})
		r.want("")
		r.handle(finished)
		r.want("ok")
		r.wantStarts(2)
	})
}

func FuzzAChunkIsReadAsItWasWritten(f *testing.F) {
	f.Add(encodeChunk([]finishedRun{summarize(fleet.NewRunID(), 7, nil)}))
	f.Fuzz(func(t *testing.T, chunk []byte) {
		for _, run := range appendChunk(nil, chunk) {
			if again := appendChunk(nil, encodeChunk([]finishedRun{run})); again[0] != run || !run.result().Status.Ended() {
				t.Fatalf("%+v became %+v", run, again)
			}
		}
	})
}
