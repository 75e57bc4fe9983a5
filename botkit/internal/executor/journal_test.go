package executor

import (
	"context"
	"encoding/json"
	"os"
	"strings"
	"testing"
	"time"

	"go.etcd.io/bbolt"

	"github.com/edgectl/edgectl/botkit/internal/boltfile"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/wire"
)

// onDisk returns the run's record as the store has it, or nil.
func (r *rig) onDisk(id fleet.RunID) (stored *record) {
	_ = r.journal.file.View(func(tx *bbolt.Tx) error {
		if value := tx.Bucket(runsBucket).Get(id[:]); value != nil {
			stored = &record{}
			return wire.Unmarshal(value, stored)
		}
		return nil
	})
	return stored
}

func TestARunIsOnDiskBeforeItStartsAndItsResultBeforeAfterwards(t *testing.T) {
	onFakeTime(t, func(r *rig) {
		var atStart, afterwards *record
		r.offer(fleet.Action{Name: "change"}, func(_ context.Context, call *Call) (json.RawMessage, error) {
			atStart = r.onDisk(call.ID)
			call.Afterwards = func() { afterwards = r.onDisk(call.ID) }
			return nil, nil
		})
		r.send("change")
		equal(r, "journalled at the start", atStart != nil && atStart.Result == nil, true)
		equal(r, "the result is stored afterwards", afterwards != nil && afterwards.Result != nil, true)
	})
}

func TestTheRelayHearsSoonHowFarTheJournalHasCome(t *testing.T) {
	scenario(t, "of runs that take a while", func(r *rig) {
		r.send("change")
		r.send("change")
		r.send("look")
		pass(50 * time.Millisecond)
		equal(r, "what was sent", r.link.journalSeqs, []uint64{2})
		r.crash()
		_, journalSeq := r.Position()
		equal(r, "the sequence after a crash", journalSeq, 2)
	})
	scenario(t, "from the result alone, if that is acknowledged first", func(r *rig) {
		r.finish()
		asked := r.send("change")
		equal(r, "the result's sequence", r.want("ok")[0].JournalSeq, 1)
		r.handle(&wire.Ack{ID: asked.ID})
		pass(time.Second)
		equal(r, "what else was sent", r.link.journalSeqs, nil)
	})
}

func TestTheLineageReachesBackToTheLastWelcome(t *testing.T) {
	onFakeTime(t, func(r *rig) {
		welcomed, _ := r.Position()
		for range 2 {
			r.check(r.Close())
			var err error
			r.Executor, err = Open(r.config())
			r.check(err)
		}
		lineage, _ := r.Position()
		equal(r, "processes", len(lineage), 3)
		equal(r, "the first", lineage[0], welcomed[0])
		r.relink()
		afterWelcome, _ := r.Position()
		equal(r, "the lineage after a welcome", afterWelcome, lineage[2:])
	})
}

func TestADamagedStoreIsSetAside(t *testing.T) {
	onFakeTime(t, func(r *rig) {
		before, _ := r.Position()
		r.check(r.Close())
		r.check(os.WriteFile(r.storePath(), []byte(strings.Repeat("rubbish", 5000)), 0o600))
		r.open()
		equal(r, "there is a warning", strings.Contains(r.Warning, "set aside"), true)
		_, err := os.Stat(r.storePath() + ".damaged")
		r.check(err)
		after, _ := r.Position()
		equal(r, "the lineage goes on", after[0] == before[0], false)
	})
}

func TestAStoreOfALaterFormatIsLeftAlone(t *testing.T) {
	onFakeTime(t, func(r *rig) {
		r.check(r.journal.file.Update(func(tx *boltfile.Tx) error {
			putMeta(tx, meta{Format: StoreFormat + 1})
			return nil
		}))
		r.check(r.Close())
		_, err := Open(r.config())
		equal(r, "it is refused", err != nil, true)
		_, err = os.Stat(r.storePath() + ".damaged")
		equal(r, "it was not set aside", os.IsNotExist(err), true)
	})
}
