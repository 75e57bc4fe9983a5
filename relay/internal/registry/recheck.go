package registry

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/relay/internal/gateway"
	"github.com/edgectl/edgectl/relay/internal/store"
)

// rechecker is the name under which RecheckRevocations is audited.
const rechecker = "relay:upgrade"

// RecheckRevocations does Recheck for a store that could have lost a revocation unnoticed: one that version 0.1.0 wrote,
// or whose witness was damaged. That reads the whole audit log, and so is done only once, before the relay serves.
func (r *Registry) RecheckRevocations(ctx context.Context) error {
	table, done, err := store.OpenSingle[struct{}](ctx, r.Store, "revocations-checked")
	if err != nil || done.Value != nil && !r.Store.Unwitnessed("members") && !r.Store.Unwitnessed("bots") {
		return err
	}
	if _, err := r.Recheck(ctx, rechecker); err != nil {
		return err
	}
	_, err = table.Put("done", &struct{}{}, done.Revision)
	return err
}

// standing is what the audit log says of one name.
type standing struct {
	// admitted and ended are when it was last let in, and last shut out. in tells which line came later.
	admitted, ended time.Time
	in              bool
	// detail is that of the line that let it in.
	detail string
}

// hasEnded reports whether an admission of the name was ended, whether or not another has followed.
// A line can be missing for the newest admission, since the row is written first.
func (s standing) hasEnded(admitted time.Time) bool {
	return s.ended.After(admitted) && (!s.in || !s.admitted.Before(s.ended))
}

// standings reads the audit log, for people and programs and for bots. retired has the short admissions of the keys and mappings that have ended.
func (r *Registry) standings(ctx context.Context) (members, bots map[string]standing, retired map[string]bool, err error) {
	members, bots, retired = map[string]standing{}, map[string]standing{}, map[string]bool{}
	ofNames := []string{fleet.EventAccessGranted, fleet.EventAccessRevoked, fleet.EventBotEnrolled, fleet.EventBotRevoked, fleet.EventBotRemoved}
	types := append([]string{fleet.EventAccessRotated, fleet.EventGroupMapped, fleet.EventGroupUnmapped}, ofNames...)
	for event, err := range r.Events.AuditOf(ctx, types...) {
		if err != nil {
			return nil, nil, nil, err
		}
		for _, work := range event.Ended {
			if work.Kind == endedKey || work.Kind == endedMapping {
				retired[work.ID] = true
			}
		}
		if !slices.Contains(ofNames, event.Type) {
			continue
		}
		all, names := bots, event.Subjects()
		if event.Type == fleet.EventAccessGranted || event.Type == fleet.EventAccessRevoked {
			name, _, _ := strings.Cut(event.Detail, " ") // as describeGrant writes it
			all, names = members, []string{name}
		}
		for _, name := range names {
			s := all[name]
			s.in = event.Type == fleet.EventAccessGranted || event.Type == fleet.EventBotEnrolled
			if s.in {
				s.admitted, s.detail = event.Time, event.Detail
			} else {
				s.ended = event.Time
			}
			all[name] = s
		}
	}
	return members, bots, retired, nil
}

// Recheck shuts out again whoever the store lets in although the audit log says that they were revoked, removed or replaced.
// A revocation is in both before it is acknowledged, so it outlives damage to either. It is for a relay that does not yet serve.
func (r *Registry) Recheck(ctx context.Context, by string) (found fleet.Rechecked, err error) {
	members, bots, retired, err := r.standings(ctx)
	if err != nil {
		return found, err
	}
	caller := &gateway.Caller{By: by}
	for _, m := range r.memberList() {
		if m.isRevoked() {
			delete(members, m.Name)
			continue
		}
		if !members[m.Name].hasEnded(m.Created) {
			delete(members, m.Name)
			if m.By != localAdmin || !r.Store.OnHold() || m.Created.Before(r.Store.Hold().Since) {
				found.Doubtful = append(found.Doubtful, m.Name)
			}
			continue
		}
		if err := r.revokeAgain(by, m.Name); err != nil {
			return found, err
		}
		found.Revoked = append(found.Revoked, m.Name)
	}
	others, err := r.endKeysAndGroupsAgain(by, func(admission Admission) bool { return retired[admission.Short()] })
	if err != nil {
		return found, err
	}
	found.Revoked = append(found.Revoked, others...)
	if !r.inDoubt("members") {
		found.Doubtful = nil
	}
	botsInDoubt := r.inDoubt("bots")
	for _, b := range r.All() {
		state, said := b.State(), bots[b.Name]
		replaced := said.admitted.After(state.Enrolled) && !strings.Contains(said.detail, state.Key.Short())
		if !replaced {
			delete(bots, b.Name)
		}
		switch {
		case state.Gone():
		case replaced || said.hasEnded(state.Enrolled):
			if _, err := r.shutOut(caller, b.Name, fleet.EventBotRevoked); err != nil {
				return found, err
			}
			found.Revoked = append(found.Revoked, botLabel(b.Name))
		case botsInDoubt:
			found.Doubtful = append(found.Doubtful, botLabel(b.Name))
		}
	}
	found.Forgotten = stillIn(members)
	for _, name := range stillIn(bots) {
		found.Forgotten = append(found.Forgotten, botLabel(name))
	}
	return found, nil
}

func botLabel(name string) string { return "bot:" + name }

// inDoubt reports whether both a table and the audit log have lost something, so that a revocation could be in neither.
func (r *Registry) inDoubt(table string) bool {
	return r.Events.AuditHasGaps() && slices.ContainsFunc(r.Store.Losses(), func(loss fleet.Loss) bool { return loss.Part == table+" table" })
}

func stillIn(all map[string]standing) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(all)), func(name string) bool { return !all[name].in })
}
