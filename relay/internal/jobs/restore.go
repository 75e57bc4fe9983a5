package jobs

import (
	"context"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/relay/internal/store"
)

const heldError = "it was pending in the backup that the relay was restored from, so it may or may not have run"

// Restored ends, as unknown, each run that was under way in a store that has been restored, and returns their jobs.
// Schedules begin afresh, since a time that has passed since the backup was probably kept.
func Restored(ctx context.Context, s *store.Store) (held []string, err error) {
	held = []string{}
	err = store.Revise(ctx, s, runsTable, func(r *record) (key string, changed bool) {
		if r.Status != fleet.Running {
			return "", false
		}
		r.Status, r.Ended, held = fleet.Unknown, new(time.Now().UTC()), append(held, r.Job)
		for i := range r.Steps {
			if step := &r.Steps[i]; !step.Status.Ended() {
				step.Status, step.Error, r.Tries[i].Open = fleet.Unknown, heldError, false
			}
		}
		return r.ID.String(), true
	})
	if err != nil {
		return nil, err
	}
	return held, store.Clear(ctx, s, duesTable)
}
