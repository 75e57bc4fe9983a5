package registry

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/identity"
	"github.com/edgectl/edgectl/relay/internal/gateway"
	"github.com/edgectl/edgectl/relay/internal/store"
)

const (
	maxGroups    = 1000
	maxGroupName = 256
)

// rolesByStrength has the weakest first.
var rolesByStrength = []fleet.Role{fleet.RoleDevice, fleet.RoleViewer, fleet.RoleOperator, fleet.RoleAdmin}

// groupAdmission ends when a mapping is removed or replaced.
func groupAdmission(group *fleet.SSOGroup) Admission {
	return admissionOf(identity.Hash([]byte("group "+group.Name)), group.Created)
}

func (r *Registry) loadGroup(row store.Row[fleet.SSOGroup]) error {
	r.groups[row.Value.Name] = row
	return nil
}

// preferGroup orders a person's groups: the strongest role first, then the one that is narrowed in the fewest ways, then by name.
func preferGroup(a, b *fleet.SSOGroup) int {
	narrowings := func(g *fleet.SSOGroup) int {
		return min(len(g.Bots), 1) + min(len(g.Actions), 1) + min(len(g.Streams), 1)
	}
	return cmp.Or(
		cmp.Compare(slices.Index(rolesByStrength, b.Role), slices.Index(rolesByStrength, a.Role)),
		cmp.Compare(narrowings(a), narrowings(b)),
		cmp.Compare(a.Name, b.Name),
	)
}

// groupLocked returns the mapping that gives a person their grant, or nil.
func (r *Registry) groupLocked(p *person) (best *fleet.SSOGroup) {
	if p == nil {
		return nil
	}
	if chosen := r.groups[p.Chosen].Value; chosen != nil {
		return chosen
	}
	for _, name := range p.Groups {
		if group := r.groups[name].Value; group != nil && (best == nil || preferGroup(group, best) < 0) {
			best = group
		}
	}
	return best
}

// grantLocked returns what a member may do. A person's grant follows the mappings, so that one write changes it for all who are signed in.
// For a person with no mapped group it returns that of their last sign-in, and false.
func (r *Registry) grantLocked(m *member) (_ fleet.Grant, granted bool) {
	group := r.groupLocked(m.Person)
	if group == nil {
		return m.Grant, m.Person == nil
	}
	grant := group.Grant
	grant.Name = m.Name
	return grant, true
}

// Groups lists the mappings, by name.
func (r *Registry) Groups() []fleet.SSOGroup {
	r.mu.RLock()
	defer r.mu.RUnlock()
	list := []fleet.SSOGroup{}
	for _, name := range slices.Sorted(maps.Keys(r.groups)) {
		list = append(list, *r.groups[name].Value)
	}
	return list
}

func (r *Registry) groupRow(name string) (row store.Row[fleet.SSOGroup], count int) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.groups[name], len(r.groups)
}

func describeGroup(group *fleet.SSOGroup) string {
	grant := group.Grant
	grant.Name = strconv.Quote(grant.Name)
	return describeGrant(&grant)
}

// MapGroup gives a grant to the people of the group that it names, in place of any that they had.
func (r *Registry) MapGroup(caller *gateway.Caller, in *GrantInput[fleet.Grant]) (*fleet.SSOChange, error) {
	grant := in.Body
	if err := r.checkGrantLabels(caller, grant.Bots, in.AllowUnknownLabels); err != nil {
		return nil, err
	}
	if len(grant.Name) > maxGroupName || grant.Name == "" || grant.Name != strings.TrimSpace(fleet.PrintableLine(grant.Name)) {
		return nil, fleet.Invalid("%q cannot be a group's name", fleet.Clip(grant.Name, 80)).
			WithHint("write it as the identity provider does, in up to %d bytes, with no control characters and no space at either end", maxGroupName)
	}
	r.admitting.Lock()
	defer r.admitting.Unlock()
	if err := cmp.Or(caller.CheckAdmitted(), checkNarrowing(&grant), r.CheckLasting(caller, "a group's mapping")); err != nil {
		return nil, err
	}
	former, count := r.groupRow(grant.Name)
	if former.Value == nil && count >= maxGroups {
		return nil, fleet.Conflict("%d groups are mapped, which is the limit", maxGroups)
	}
	group := &fleet.SSOGroup{Grant: grant, Created: time.Now().UTC(), By: caller.By}
	revision, err := r.groupTable.Put(group.Name, group, former.Revision)
	if err != nil {
		return nil, err
	}
	r.mu.Lock()
	r.groups[group.Name] = store.Row[fleet.SSOGroup]{Value: group, Revision: revision}
	r.mu.Unlock()
	return r.groupChanged(fleet.Event{Type: fleet.EventGroupMapped, By: caller.By}, group, former.Value)
}

// UnmapGroup takes a group's grant away.
func (r *Registry) UnmapGroup(caller *gateway.Caller, name string) (*fleet.SSOChange, error) {
	r.admitting.Lock()
	defer r.admitting.Unlock()
	row, _ := r.groupRow(name)
	if row.Value == nil {
		var names []string
		for _, group := range r.Groups() {
			names = append(names, group.Name)
		}
		return nil, fleet.NotFound("the group %q is not mapped", fleet.Clip(name, 80)).WithHint("`edgectl access sso` lists those that are").Suggest(name, names)
	}
	if err := r.groupTable.Delete(row.Revision); err != nil {
		return nil, err
	}
	r.mu.Lock()
	delete(r.groups, name)
	r.mu.Unlock()
	return r.groupChanged(fleet.Event{Type: fleet.EventGroupUnmapped, By: caller.By}, row.Value, row.Value)
}

// groupChanged applies a stored change to the group's people, and audits it. former is the mapping that has ended, or nil.
func (r *Registry) groupChanged(event fleet.Event, group, former *fleet.SSOGroup) (*fleet.SSOChange, error) {
	change := &fleet.SSOChange{SSOGroup: *group, Ended: []fleet.EndedWork{}}
	for _, m := range r.memberList() {
		if m.Person == nil || !slices.Contains(m.Person.Groups, group.Name) {
			continue
		}
		closed, err := r.putInForce(r.memberRow(m.Name))
		if err != nil {
			return nil, err
		}
		change.Ended = append(change.Ended, closed...)
	}
	event.Detail, event.Ended = describeGroup(group)+describeEnded(change.Ended), change.Ended
	if former != nil {
		event.Ended = append(r.endAdmissions(endedMapping, groupAdmission(former)), change.Ended...)
	}
	return change, r.Events.Record(event)
}
