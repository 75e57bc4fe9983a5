package botkit

import (
	"bytes"
	"context"
	"maps"
	"sync"
	"time"

	"github.com/edgectl/edgectl/botkit/host"
	"github.com/edgectl/edgectl/botkit/internal/actions"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/wire"
)

// factsAge is how long facts are reported before they are gathered again.
const factsAge = 5 * time.Minute

// reporter makes what the bot says about itself.
type reporter struct {
	host    *host.Host
	actions *actions.Set

	mu       sync.Mutex
	facts    fleet.Facts
	gathered time.Time
	last     []byte
}

// catalog returns the bot's actions, and all of its warnings.
func (r *reporter) catalog() ([]fleet.Action, []string) {
	offered, warnings := r.actions.Catalog()
	return offered, append(warnings, r.host.Warnings()...)
}

// tell calls send with the present report, if always is set or it has changed since the last.
func (r *reporter) tell(always bool, send func(*wire.Report)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.facts == nil || time.Since(r.gathered) > factsAge {
		ctx, cancel := context.WithTimeout(context.Background(), 3*time.Second)
		r.facts, r.gathered = actions.Facts(ctx), time.Now()
		cancel()
	}
	current, _ := r.host.Policy.Current() // the catalog warns of a bad edit
	report := &wire.Report{Version: r.host.Version, Facts: fleet.Facts{}, Peers: current.Peers(), Documents: r.host.DocumentNames()}
	maps.Copy(report.Facts, r.host.Facts())
	maps.Copy(report.Facts, r.facts)
	report.Managed = current.Managed()
	report.Network = new(current.Network())
	report.Actions, report.Warnings = r.catalog()
	if encoded := wire.Marshal(report); always || !bytes.Equal(encoded, r.last) {
		r.last = encoded
		send(report)
	}
}
