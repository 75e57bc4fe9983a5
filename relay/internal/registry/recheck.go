package registry

import (
	"context"
	"strings"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/relay/internal/gateway"
	"github.com/edgectl/edgectl/relay/internal/store"
)

// rechecker is the name under which RecheckRevocations is audited.
const rechecker = "relay:upgrade"

// RecheckRevocations revokes again those whose last line in the audit log says that they were revoked.
// A crash of version 0.1.0 could bring them back. It reads the whole log, and so is done once for each store,
// before the relay serves.
func (r *Registry) RecheckRevocations(ctx context.Context) error {
	done := false
	table, err := load(ctx, r.Store, "revocations-checked", func(store.Row[struct{}]) error {
		done = true
		return nil
	})
	if err != nil || done {
		return err
	}
	revoked := map[string]bool{}
	for event, err := range r.Events.AuditOf(ctx, fleet.EventAccessGranted, fleet.EventAccessRevoked) {
		if err != nil {
			return err
		}
		name, _, _ := strings.Cut(event.Detail, " ") // as describeGrant writes it
		revoked[name] = event.Type == fleet.EventAccessRevoked
	}
	for _, member := range r.identities() {
		if !revoked[member.Name] {
			continue
		}
		if _, err := r.revokeAccess(&gateway.Caller{By: rechecker}, member.Name); err != nil {
			return err
		}
	}
	_, err = table.Put("done", &struct{}{}, 0)
	return err
}
