package proof_test

import (
	"context"
	"slices"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/testkit/proof"
)

// scheduleSection is the fleet file's schedule for every bot.
const scheduleSection = `schedules: {tick: {bots: all, cron: "@every 3s", splay: 2s, do: ` + proof.ActionTick + "}}\n"

// awaitSchedules waits until each bot, now that its clock is right, has made a new run of the schedule and delivered it.
func (w *world) awaitSchedules() {
	before := len(w.events())
	for _, m := range w.bots {
		w.retry("the schedule to run on "+m.name, func(ctx context.Context) error {
			runs, err := w.admin.Runs(ctx, fleet.Filter{Bots: m.name, By: fleet.BySchedule + "tick"})
			if err != nil {
				return err
			}
			isDelivered := func(e proof.Event) bool {
				return e.Kind == proof.Scheduled && slices.ContainsFunc(runs, func(r fleet.Run) bool { return r.ID == e.Run && r.OK() })
			}
			return unless(slices.ContainsFunc(w.events()[before:], isDelivered), "the relay lists %d of its runs, and none is new", len(runs))
		})
	}
}

// repeatADueTime is the break that the checker of schedules must see.
func repeatADueTime(f forgery) {
	at := slices.IndexFunc(f.History, func(e proof.Event) bool { return e.Kind == proof.Scheduled })
	again := f.History[at]
	again.Run = fleet.NewRunID()
	f.History = append(f.History, again)
}
