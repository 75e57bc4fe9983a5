package rollouts

import (
	"context"
	"slices"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/relay/internal/store"
)

// Restored pauses each rollout that could still give an order in a store that has been restored, and returns them. It may
// have been aborted or overtaken since the backup, so no bot keeps an order either: its shell says afresh how it stands.
func Restored(ctx context.Context, s *store.Store) (held []string, err error) {
	st, rollouts, err := openStorage(ctx, s)
	if err != nil {
		return nil, err
	}
	held = []string{}
	for _, r := range rollouts {
		if !slices.ContainsFunc(r.members, func(m *member) bool { return !m.State.Ended() }) {
			continue
		}
		r.dirtyPages = map[int]bool{}
		if r.moving() {
			r.State, r.dirty, held = fleet.RolloutPaused, true, append(held, r.ID)
		}
		for i, m := range r.members {
			if m.State.Swapping() || m.State == fleet.UpgradeDownloading {
				m.State, m.Detail, r.dirtyPages[i/pageSize] = fleet.UpgradePending, "", true
			}
		}
		for _, write := range st.changes(r) {
			if err := write(); err != nil {
				return nil, err
			}
		}
	}
	return held, nil
}
