package relay

import (
	"context"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/contexts"
	"github.com/edgectl/edgectl/internal/identity"
	"github.com/edgectl/edgectl/internal/transport"
	"github.com/edgectl/edgectl/relay/internal/events"
	"github.com/edgectl/edgectl/relay/internal/jobs"
	"github.com/edgectl/edgectl/relay/internal/registry"
	"github.com/edgectl/edgectl/relay/internal/rollouts"
	"github.com/edgectl/edgectl/relay/internal/runs"
	"github.com/edgectl/edgectl/relay/internal/store"
	"github.com/edgectl/edgectl/relay/internal/streams"
	"github.com/edgectl/edgectl/relay/lake"
)

// recoveryContext is the name of the context that a restore or a repair makes.
const recoveryContext = "recovery"

// recoverStore ends a restore or a repair. It has each service allow for what may have happened that the store does not
// know of, puts the store on hold, and makes the admin who can end that, with a context in operator unless that is empty.
// The reason completes "it was". The addresses are where the relay was last reached.
func recoverStore(ctx context.Context, s *store.Store, operator contexts.Folder, reason string, addresses []string) (r fleet.Recovered, err error) {
	// The hold comes first, so that no service trims its history while it is open here.
	if err := s.PutOnHold(ctx, fleet.Hold{Since: time.Now().UTC(), Reason: reason}); err != nil {
		return r, err
	}
	if err := beginEpoch(ctx, s, &r); err != nil {
		return r, err
	}
	logs, err := events.Open(ctx, s)
	if err != nil {
		return r, err
	}
	defer logs.Close()
	members, err := registry.Open(ctx, registry.Config{Store: s, Events: logs})
	if err != nil {
		return r, err
	}
	defer members.Close()
	if err := s.AmendHold(func(hold *fleet.Hold) { hold.Admissions = members.Admissions() }); err != nil {
		return r, err
	}
	if r.Runs, err = runs.Restored(ctx, runs.Config{Store: s, Registry: members, Events: logs}); err != nil {
		return r, err
	}
	if announce(logs, fleet.Event{Type: fleet.EventRelayRestored, Detail: describeRecovery(reason, &r), By: "relay:restore"}) != nil {
		return r, context.Cause(s.Failed()) // which says what is wrong with the disk
	}
	if operator == "" {
		return r, nil // AdminInvite makes one who is served too
	}

	profile := &identity.Profile{Relay: onThisMachine(addresses), Key: identity.NewKey()}
	if profile.Name, err = members.AddRecoveryAdmin(profile.Key.Fingerprint()); err != nil {
		return r, err
	}
	if profile.CA, err = storedAuthority(ctx, s); err != nil {
		return r, err
	}
	r.Context, err = operator.Add(recoveryContext, profile)
	return r, err
}

// beginEpoch is for the services that need no other.
func beginEpoch(ctx context.Context, s *store.Store, r *fleet.Recovered) (err error) {
	// The lake reads each stream again, so that a copy of it which is older than the backup is made whole.
	if err := streams.Restored(ctx, s, lake.ReaderName); err != nil {
		return err
	}
	if err := events.Restored(ctx, s); err != nil {
		return err
	}
	if r.Tokens, err = registry.Restored(ctx, s); err != nil {
		return err
	}
	if r.Rollouts, err = rollouts.Restored(ctx, s); err != nil {
		return err
	}
	r.Jobs, err = jobs.Restored(ctx, s)
	return err
}

func describeRecovery(reason string, r *fleet.Recovered) string {
	detail := reason
	for _, held := range []struct {
		what string
		ids  []string
	}{{"runs", r.Runs}, {"jobs", r.Jobs}, {"rollouts", r.Rollouts}} {
		if len(held.ids) > 0 {
			detail += fmt.Sprintf("; held %s: %s", held.what, fleet.Clip(strings.Join(held.ids, " "), fleet.MaxError))
		}
	}
	return detail
}

// announce records an event about the relay in both logs. With By it is for the audit log alone, and without for the events.
func announce(logs *events.Logs, e fleet.Event) error {
	logs.Note(fleet.Event{Type: e.Type, Detail: e.Detail})
	return logs.Record(e)
}

func storedAuthority(ctx context.Context, s *store.Store) (identity.Fingerprint, error) {
	_, row, err := store.OpenSingle[identity.Authority](ctx, s, authorityTable)
	if err != nil {
		return identity.Fingerprint{}, err
	}
	if row.Value == nil {
		return identity.Fingerprint{}, fleet.Conflict("the store has lost the fleet's authority").WithHint("restore a backup")
	}
	return row.Value.Fingerprint(), nil
}

// onThisMachine puts the same ports on loopback before a relay's addresses, which may not lead here yet.
func onThisMachine(addresses []string) transport.Addresses {
	var local, known transport.Addresses
	for _, address := range addresses {
		if strings.Contains(address, "://") {
			known.Tunnel = append(known.Tunnel, address)
			continue
		}
		known.Direct = append(known.Direct, address)
		if _, port, err := net.SplitHostPort(address); err == nil {
			local.Direct = append(local.Direct, net.JoinHostPort("127.0.0.1", port))
		}
	}
	local.Direct = slices.Compact(local.Direct)
	return local.Then(known, identity.MaxAddresses)
}
