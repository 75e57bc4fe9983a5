package runs

import (
	"context"
	"slices"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/wire"
)

// storeBeforeRestore is the store of a task that was pending in a backup. It is even, and the numbers of real
// stores are odd, so it matches none. The bot may have run the action since the backup, and forgotten it once
// the result was acknowledged. So its word that the run never came proves nothing, and only a result counts.
const storeBeforeRestore = 2

const pendingInBackup = "it was pending in the backup that the relay was restored from, so the action may or may not have run; " +
	"it will not be sent again, and the bot's log says whether to send it afresh"

// replayRestoreLocked applies a restoreEntry: every pending change now counts as dispatched.
// A send that is repeated from before the restore is refused, since it may have run after the backup.
func (s *Service) replayRestoreLocked(at time.Time) {
	s.history.completeAfter = at
	for _, r := range s.runs {
		if r.ReadOnly {
			continue
		}
		for i := range r.jobs {
			if j := &r.jobs[i]; j.needsTask() {
				j.task = &task{store: storeBeforeRestore, dispatched: at}
			}
		}
	}
}

// Restored is for a store that has just been restored from a backup. It gives the status unknown to every
// pending run that could change something, and returns the ids of those runs. It needs Store, Registry and Events.
func Restored(ctx context.Context, config Config) (ids []string, err error) {
	log, err := openLog(ctx, config.Store)
	if err != nil {
		return nil, err
	}
	return endPendingAsUnknown(ctx, config, log)
}

func endPendingAsUnknown(ctx context.Context, config Config, log entryLog) ([]string, error) {
	s := newService(config, log)
	if err := s.replay(ctx); err != nil {
		return nil, err
	}
	ids := []string{}
	data := wire.Append(nil, &restoreEntry{})
	for _, r := range s.runs {
		for i, j := range r.jobs {
			if r.ReadOnly || j.status.Ended() {
				continue
			}
			if len(data) >= maxAppend {
				if _, err := log.Append(data); err != nil {
					return nil, err
				}
				data = nil
			}
			ids = append(ids, r.ID.String())
			result := &wire.Result{ID: r.ID, Result: fleet.Result{Status: fleet.Unknown, Error: pendingInBackup}}
			data = wire.Append(data, &resultEntry{Index: i, Store: storeBeforeRestore, Result: result})
		}
	}
	_, err := log.Append(data)
	slices.Sort(ids)
	return slices.Compact(ids), err
}
