package runs

import (
	"context"
	"slices"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/wire"
	"github.com/edgectl/edgectl/relay/internal/store"
)

// storeBeforeRestore is the store of a task that was pending in a backup. It is even, and the numbers of real
// stores are odd, so it matches none. The bot may have run the action since the backup, and forgotten it once
// the result was acknowledged. So its word that the run never came proves nothing, and only a result counts.
const storeBeforeRestore = 2

const pendingInBackup = "it was pending in the backup that the relay was restored from, or in what a repair kept, so the action may or may not have run; " +
	"it will not be sent again, and the bot's log says whether to send it afresh"

// replayRestore applies a restoreEntry: every pending change now counts as dispatched.
// A send that is repeated from before the restore is refused, since it may have run after the backup.
func (s *Service) replayRestore(at time.Time) {
	s.history.forgetBeforeLocked(s.momentOf(stamp{Wall: at}))
	for _, r := range s.runs {
		if r.ReadOnly {
			continue
		}
		for i := range r.jobs {
			if j := &r.jobs[i]; j.needsTask() {
				j.task = &task{store: storeBeforeRestore, dispatched: r.momentOf(at)}
			}
		}
	}
}

// Restored is for a store that has just been restored from a backup, or repaired, so that any entry may be missing. It gives the
// status unknown to every pending run that could change something, and returns the ids of those runs. It needs Store, Registry and Events.
func Restored(ctx context.Context, config Config) (ids []string, err error) {
	storage := realStorage{config.Store, config.Registry}
	if _, err := newLocalHistory(config, storage).recover(ctx); err != nil {
		return nil, err
	}
	return newService(config, storage).recover(ctx)
}

func (s *Service) recover(ctx context.Context) ([]string, error) {
	if err := s.load(ctx); err != nil {
		return nil, err
	}
	if err := s.reindex(ctx); err != nil {
		return nil, err
	}
	// Any checkpoint may be incomplete, so all of the journal is read.
	if err := s.replay(ctx, 1); err != nil {
		return nil, err
	}
	ids, err := s.endPendingAsUnknown(ctx)
	if err != nil {
		return nil, err
	}
	before := s.tail.from
	if err := s.checkpoint(ctx); err != nil {
		return nil, err
	}
	if s.tail.from == before {
		return nil, fleet.Conflict("the disk has no room for a checkpoint of the runs").WithHint("make room on it, and try again")
	}
	return ids, nil
}

func (s *Service) endPendingAsUnknown(ctx context.Context) ([]string, error) {
	ids := []string{}
	entries := [][]byte{wire.Append(nil, &restoreEntry{})}
	for _, r := range s.runs {
		for i, j := range r.jobs {
			if r.ReadOnly || j.status.Ended() {
				continue
			}
			if len(entries[len(entries)-1]) >= maxAppend {
				entries = append(entries, nil)
			}
			ids = append(ids, r.ID.String())
			result := &wire.Result{ID: r.ID, Result: fleet.Result{Status: fleet.Unknown, Error: pendingInBackup}}
			last := &entries[len(entries)-1]
			*last = wire.Append(*last, &resultEntry{Index: i, Store: storeBeforeRestore, Result: result})
		}
	}
	for _, data := range entries {
		seq, err := s.journal.Append(data)
		if err != nil {
			return nil, err
		}
		audit, err := s.replayEntry(ctx, store.Entry{Seq: seq, Time: time.Now().Round(0), Data: data})
		if err != nil {
			return nil, err
		}
		s.Events.RecordRuns(seq, audit)
	}
	slices.Sort(ids)
	return slices.Compact(ids), nil
}
