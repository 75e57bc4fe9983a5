package relay

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/await"
	"github.com/edgectl/edgectl/internal/data/config"
	"github.com/edgectl/edgectl/internal/deployment"
	"github.com/edgectl/edgectl/internal/release"
	"github.com/edgectl/edgectl/internal/wire"
	"github.com/edgectl/edgectl/relay/internal/registry"
)

const (
	// witnessWait is how long after its start a held relay waits for the bots that were linked. It covers
	// a bot's heartbeat, by which it learns that its link has gone, and its longest pause between two dials.
	witnessWait  = 20 * time.Second
	witnessCheck = 100 * time.Millisecond
)

// reportHold says what ending the hold would do, once the bots have had their say.
func (r *services) reportHold(ctx context.Context) (report *fleet.HoldReport, err error) {
	if !r.store.OnHold() {
		return &fleet.HoldReport{Returning: r.revocations.Returning()}, nil
	}
	if err := r.awaitWitnesses(ctx); err != nil {
		return nil, err
	}
	report = &fleet.HoldReport{Hold: r.store.Hold(), Returning: r.revocations.Returning()}
	report.Revision = r.fleetFile.Revision()
	report.Identities = r.registry.Members()
	report.Witnesses, _ = r.revocations.Witnesses()
	for _, bot := range r.registry.All() {
		if state := bot.State(); state.Online {
			report.Linked++
		} else if !state.Gone() {
			report.Away++
		}
	}
	report.TakenBack = r.takenBack()
	if report.LakeDeletions, err = r.lake.Overdue(ctx); err != nil {
		return nil, err
	}
	report.StreamDeletions, err = r.streams.Overdue(ctx)
	return report, err
}

// awaitWitnesses keeps a script that resumes at once from letting a revoked identity in until the first bot links.
func (r *services) awaitWitnesses(ctx context.Context) error {
	isExpected := func(bot *registry.Bot) bool {
		state := bot.State()
		return state.Linked && !state.Online && !state.Gone()
	}
	for time.Since(r.opened) < witnessWait && slices.ContainsFunc(r.registry.All(), isExpected) {
		if err := await.Sleep(ctx, witnessCheck); err != nil {
			return err
		}
	}
	// A bot sends its summary and names its documents before it answers a ping.
	r.hub.Refresh(ctx, r.registry.All())
	for began := time.Now(); time.Since(began) < witnessWait; {
		if _, pending := r.revocations.Witnesses(); pending == 0 {
			break
		}
		if err := await.Sleep(ctx, witnessCheck); err != nil {
			return err
		}
	}
	return nil
}

// takenBack lists what linked bots have, and would be given another of or lose.
func (r *services) takenBack() []fleet.TakenBack {
	byName := map[string]fleet.TakenBack{}
	for _, bot := range r.registry.All() {
		if !bot.State().Online {
			continue
		}
		for _, name := range r.documents.Differing(bot) {
			entry, same := byName[name], false
			switch name {
			case release.UpgradeDocument, wire.AdmissionDocument: // neither changes what a bot does, and rollouts stay paused
				same = true
			case deployment.Document:
				same = !r.deployments.TakesBack(bot)
			case config.Document:
				var revision int
				revision, same = r.fleetFile.CompareCollectors(bot)
				entry.Revision = max(entry.Revision, revision)
			}
			if !same {
				entry.What, entry.Bots = name, append(entry.Bots, bot.Name)
				byName[name] = entry
			}
		}
	}
	var list []fleet.TakenBack
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		list = append(list, byName[name])
	}
	return list
}
