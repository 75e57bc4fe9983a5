package runs

import (
	"context"
	"slices"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/wire"
	"github.com/edgectl/edgectl/relay/internal/store"
)

// unsureStore stands for the store of a task from before a restore, and is no bot's, since theirs are odd. A bot
// forgets a run once its result is acknowledged. So its word that a run never came proves nothing, and only a result counts.
const unsureStore = 2

const heldError = "it was pending in the backup that the relay was restored from, so the action may or may not have run; " +
	"it will not be sent again, and the bot's log says whether to send it afresh"

// restoreEntry says that what followed the entries before it has been lost.
type restoreEntry struct{}

func (*restoreEntry) Kind() wire.Kind    { return kindRestore }
func (*restoreEntry) Fields(*wire.Codec) {}

// doubt applies a restoreEntry. The horizon refuses a caller who sends again what may have run since the backup.
func (s *Service) doubt(at time.Time) {
	s.history.horizon = at
	for _, r := range s.runs {
		for i := range r.jobs {
			if j := &r.jobs[i]; !r.ReadOnly && (j.task != nil || !j.status.Ended()) {
				j.task = &task{store: unsureStore, dispatched: at}
			}
		}
	}
}

// Restored gives the status unknown to all that could change something and was pending in a store
// that has been restored, and returns those runs. It needs Store, Registry and Events.
func Restored(ctx context.Context, config Config) (held []string, err error) {
	log, err := config.Store.Log(ctx, "runs", store.Retention{})
	if err != nil {
		return nil, err
	}
	return endPendingAsUnknown(ctx, config, log)
}

func endPendingAsUnknown(ctx context.Context, config Config, log entryLog) (held []string, err error) {
	s := &Service{Config: config, log: log, runs: map[fleet.RunID]*run{}}
	if err := s.replay(ctx); err != nil {
		return nil, err
	}
	held, data := []string{}, wire.Append(nil, &restoreEntry{})
	for _, r := range s.runs {
		for i := range r.jobs {
			if r.ReadOnly || r.jobs[i].status.Ended() {
				continue
			} else if len(data) >= groupSize {
				if _, err := s.log.Append(data); err != nil {
					return nil, err
				}
				data = nil
			}
			held = append(held, r.ID.String())
			result := &wire.Result{ID: r.ID, Result: fleet.Result{Status: fleet.Unknown, Error: heldError}}
			data = wire.Append(data, &resultEntry{i, unsureStore, result})
		}
	}
	slices.Sort(held)
	_, err = s.log.Append(data)
	return slices.Compact(held), err
}
