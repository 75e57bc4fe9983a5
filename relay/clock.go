package relay

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/relay/internal/store"
)

// openSafeguards comes before any service that deletes things by their age.
func (r *services) openSafeguards(ctx context.Context) (err error) {
	if err := r.store.LoadHold(ctx); err != nil {
		return err
	}
	r.timekeeper, err = r.store.LoadClock(ctx)
	return err
}

func (r *services) keepTime(context.Context) error {
	r.inBackground(func(ctx context.Context) { r.timekeeper.Run(ctx, r.clockJumped) })
	r.inBackground(r.registry.KeepTerms)
	return nil
}

// inBackground runs work until the services are closed.
func (r *services) inBackground(work func(context.Context)) {
	ctx, stop := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { work(ctx) })
	r.onClose(func() {
		stop()
		running.Wait()
	})
}

func (r *services) clockJumped(offset time.Duration) {
	what := "the relay's clock has gone back by " + fleet.FormatDuration(offset.Abs())
	if offset > 0 {
		what = "the relay was off, or its clock has jumped, for " + fleet.FormatDuration(offset)
	}
	detail := fmt.Sprintf("%s; nothing is deleted on the word of that until it has lasted %s", what, fleet.FormatDuration(store.ClockProbation))
	r.config.Log.Warn(detail)
	r.events.Note(fleet.Event{Type: fleet.EventClockJumped, Detail: detail})
}
