package registry

import (
	"cmp"
	"path"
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
	maxMembers = fleet.MaxBots
	// maxGrantItems bounds the actions, and the streams, of one grant.
	maxGrantItems = 256
	// localAdmin is who lets an admin in by writing to the data folder. No identity can have this name.
	localAdmin = "relay:local"
)

// member is a person or a program, as the store holds it.
type member struct {
	fleet.Identity
	Key identity.Fingerprint `json:"key"`
}

func (r *Registry) addMember(row store.Row[member]) error {
	m := row.Value
	caller, err := gateway.NewCaller(m.Grant, m.Key)
	if err != nil {
		return err
	}
	caller.NameReused = r.nameReused
	r.mu.Lock()
	defer r.mu.Unlock()
	r.members[m.Name], r.callers[credential{m.Kind, m.Key}] = row, caller
	return nil
}

func (r *Registry) saveMember(grant fleet.Grant, kind fleet.IdentityKind, key identity.Fingerprint, by string) (*member, error) {
	m := &member{fleet.Identity{Grant: grant, Kind: kind, Created: time.Now().UTC(), By: by}, key}
	revision, err := r.memberTable.Put(m.Name, m, 0)
	if err != nil {
		return nil, err
	}
	return m, r.addMember(store.Row[member]{Value: m, Revision: revision})
}

func (r *Registry) checkGrant(grant *fleet.Grant) error {
	grant.Name = strings.ToLower(grant.Name)
	if err := fleet.CheckName(grant.Name); err != nil {
		return err
	}
	if grant.Bots != "" {
		if _, err := fleet.ParseGrant(grant.Bots); err != nil {
			return err
		}
	}
	if strings.EqualFold(strings.TrimSpace(grant.Bots), "all") {
		grant.Bots = ""
	}
	if len(grant.Actions) > maxGrantItems || len(grant.Streams) > maxGrantItems {
		return fleet.Invalid("a grant can name up to %d actions and as many streams", maxGrantItems)
	}
	streams := slices.DeleteFunc(slices.Clone(grant.Streams), func(name string) bool { return name == fleet.EventsStream })
	for _, pattern := range slices.Concat(grant.Actions, streams) {
		if _, err := path.Match(pattern, ""); err != nil || fleet.CheckActionName(strings.ReplaceAll(pattern, "*", "x")) != nil {
			return fleet.Invalid("%q is not a name, or a name with *", fleet.Clip(pattern, 80))
		}
	}
	r.mu.RLock()
	defer r.mu.RUnlock()
	if _, taken := r.members[grant.Name]; taken {
		return fleet.Conflict("%s already has access", grant.Name).WithHint("choose another name, or first run `edgectl access revoke %s`", grant.Name)
	}
	if len(r.members) >= maxMembers {
		return fleet.Conflict("%d identities have access, which is the limit", maxMembers)
	}
	return nil
}

func describeGrant(g *fleet.Grant) string {
	text := g.Name + " as " + string(g.Role)
	if g.Bots != "" {
		text += ", bots " + fleet.Clip(g.Bots, 1<<10)
	}
	if len(g.Actions) > 0 {
		text += ", actions " + strings.Join(g.Actions, ",")
	}
	if len(g.Streams) > 0 {
		text += ", streams " + strings.Join(g.Streams, ",")
	}
	return text
}

func granted(m *member) *fleet.Event {
	return &fleet.Event{Type: fleet.EventAccessGranted, By: m.By, Detail: describeGrant(&m.Grant) + ", by " + string(m.Kind)}
}

func (r *Registry) invite(caller *gateway.Caller, request fleet.InviteRequest) (*fleet.Token, error) {
	if err := r.checkGrant(&request.Grant); err != nil {
		return nil, err
	}
	return r.issue(caller, &token{Token: fleet.Token{Name: request.Name, Uses: 1, Invite: &request.Grant}}, request.TTL)
}

func (r *Registry) considerMember(t *token, key identity.Fingerprint) (*entry, error) {
	grant := *t.Invite
	if err := r.checkGrant(&grant); err != nil {
		return nil, err
	}
	return &entry{grant.Name, t, func() (*fleet.Event, error) {
		m, err := r.saveMember(grant, fleet.KindCertificate, key, t.By)
		if err != nil {
			return nil, err
		}
		return granted(m), nil
	}}, nil
}

func (r *Registry) newKey(caller *gateway.Caller, grant fleet.Grant) (*fleet.Key, error) {
	r.admitting.Lock()
	defer r.admitting.Unlock()
	if err := cmp.Or(caller.CheckAdmitted(), r.checkGrant(&grant)); err != nil {
		return nil, err
	}
	key := identity.NewBearerKey()
	m, err := r.saveMember(grant, fleet.KindKey, identity.Hash([]byte(key)), caller.By)
	if err != nil {
		return nil, err
	}
	if err := r.Events.Record(*granted(m)); err != nil {
		return nil, err
	}
	return &fleet.Key{Identity: m.Identity, Key: key}, nil
}

// FirstAdmin is the name of the admin that a new relay makes.
const FirstAdmin = "admin"

// IsNew reports whether nobody has been given access yet.
func (r *Registry) IsNew() bool { return len(r.identities()) == 0 }

// AddFirstAdmin lets in the holder of key.
func (r *Registry) AddFirstAdmin(key identity.Fingerprint) error {
	_, err := r.addLocalAdmin(FirstAdmin, key)
	return err
}

func (r *Registry) addLocalAdmin(name string, key identity.Fingerprint) (string, error) {
	m, err := r.saveMember(fleet.Grant{Name: name, Role: fleet.RoleAdmin}, fleet.KindCertificate, key, localAdmin)
	if err != nil {
		return "", err
	}
	return name, r.Events.Record(*granted(m))
}

// freeName returns base, with a number if an identity has that name.
func (r *Registry) freeName(base string) string {
	r.mu.RLock()
	defer r.mu.RUnlock()
	name := base
	for n := 2; r.members[name].Value != nil; n++ {
		name = base + "-" + strconv.Itoa(n)
	}
	return name
}

func (r *Registry) identities() []fleet.Identity {
	r.mu.RLock()
	defer r.mu.RUnlock()
	list := make([]fleet.Identity, 0, len(r.members))
	for _, row := range r.members {
		list = append(list, row.Value.Identity)
	}
	slices.SortFunc(list, func(a, b fleet.Identity) int { return cmp.Compare(a.Name, b.Name) })
	return list
}

// revokeAccess also voids the tokens that the identity made, since it has seen their secrets.
func (r *Registry) revokeAccess(caller *gateway.Caller, name string) (*fleet.Revocation, error) {
	r.admitting.Lock()
	defer r.admitting.Unlock()
	name = strings.ToLower(name)
	row, found := r.members[name] // only holders of admitting write to it
	switch {
	case name == caller.Name:
		return nil, fleet.Conflict("%s cannot revoke itself", name).WithHint("have another admin do it")
	case !found:
		var names []string
		for _, other := range r.identities() {
			names = append(names, other.Name)
		}
		return nil, fleet.NotFound("nobody named %q has access", fleet.Clip(name, 80)).
			WithHint("an invite that is not yet used is revoked with `edgectl tokens revoke ID`").Suggest(name, names)
	}
	tokens, err := r.voidTokensOf(name)
	if err != nil {
		return nil, err
	}
	if err := r.dropClaims(row.Value.Key); err != nil {
		return nil, err
	}
	if err := r.memberTable.Delete(row.Revision); err != nil {
		return nil, err
	}
	key := credential{row.Value.Kind, row.Value.Key}
	r.mu.Lock()
	revoked := r.callers[key]
	delete(r.callers, key)
	delete(r.members, name)
	r.mu.Unlock()
	r.memberShutOut(row.Value)
	requests := revoked.Revoke()
	ended := append(append(r.endWork(name, caller.By), tokens...), requests...)
	event := fleet.Event{Type: fleet.EventAccessRevoked, By: caller.By, Detail: describeGrant(&row.Value.Grant) + describeEnded(ended), Ended: ended}
	if err := r.Events.Record(event); err != nil {
		return nil, err
	}
	return &fleet.Revocation{Identity: row.Value.Identity, Ended: ended}, nil
}
