package registry

import (
	"cmp"
	"net/http"
	"reflect"
	"slices"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/identity"
	"github.com/edgectl/edgectl/relay/internal/gateway"
	"github.com/edgectl/edgectl/relay/internal/store"
)

// maxKeys is how many keys a member's row keeps, with those that have ended. So it is also how many sign-ins a person can have.
const maxKeys = 8

// member is a person or a program, as the store holds it. One that is in Registry.members is never changed.
type member struct {
	fleet.Identity
	// Origin tells it from another that takes its name after a revocation. It is its first key, or stands for Person's account.
	Origin identity.Fingerprint `json:"origin,omitzero"`
	// Keys are oldest first. Those that have ended stay, so that a refusal can say why.
	Keys []memberKey `json:"keys,omitempty"`
	// Key is all that version 0.1.0 wrote or reads of them. That knows of no ends, so it is zero unless there is a key which has none.
	Key identity.Fingerprint `json:"key"`
	// Person is set for one who signs in at the identity provider.
	Person *person `json:"person,omitempty"`
}

// memberKey is a certificate's key or a bearer key.
type memberKey struct {
	Key identity.Fingerprint `json:"key"`
	gateway.Term
	// Expired is set once a clock that can be believed has passed the term, so that no later clock revives the key.
	Expired bool `json:"expired,omitempty"`
	// Retired is set once the key has been rotated away.
	Retired bool `json:"retired,omitempty"`
}

func newMember(grant fleet.Grant, kind fleet.IdentityKind, key memberKey, by string) *member {
	return &member{Identity: fleet.Identity{Grant: grant, Kind: kind, Created: time.Now().UTC(), By: by}, Origin: key.Key, Keys: []memberKey{key}}
}

// clone returns a copy that may be changed.
func (m *member) clone() *member {
	next := *m
	next.Keys = slices.Clone(m.Keys)
	if m.Person != nil {
		next.Person = new(*m.Person)
	}
	return &next
}

// addKey makes room if need be, by forgetting the oldest.
func (m *member) addKey(key memberKey) {
	m.Keys = append(m.Keys[max(0, len(m.Keys)+1-maxKeys):], key)
}

// term is that of the newest key.
func (m *member) term() gateway.Term {
	if len(m.Keys) == 0 {
		return gateway.Term{}
	}
	return m.Keys[len(m.Keys)-1].Term
}

// isRevoked can be true only of a person of the identity provider. Any other member's row is deleted.
func (m *member) isRevoked() bool { return m.Person != nil && m.Person.Revoked }

// lastingKey returns the key that is good and has no end, or zero.
func (m *member) lastingKey() identity.Fingerprint {
	for _, key := range m.Keys {
		if key.Until.IsZero() && !key.Retired {
			return key.Key
		}
	}
	return identity.Fingerprint{}
}

func (m *member) credential(key *memberKey) credential {
	if m.Kind == fleet.KindKey {
		return credential{fleet.KindKey, key.Key}
	}
	return credential{fleet.KindCertificate, key.Key}
}

func (r *Registry) loadMember(row store.Row[member]) error {
	if m := row.Value; m.Origin == (identity.Fingerprint{}) {
		m.Origin = m.Key
		m.Keys = []memberKey{{Key: m.Key, Term: gateway.Term{Since: m.Created}}}
	}
	_, err := r.putInForce(row)
	return err
}

// memberRow returns the row of a name, whose value is nil if there is none.
func (r *Registry) memberRow(name string) store.Row[member] {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.members[name]
}

// saveMember stores m in place of any member of its name, and lists the requests that this closed.
func (r *Registry) saveMember(m *member) ([]fleet.EndedWork, error) {
	m.Key = m.lastingKey()
	revision, err := r.memberTable.Put(m.Name, m, r.memberRow(m.Name).Revision)
	if err != nil {
		return nil, err
	}
	return r.putInForce(store.Row[member]{Value: m, Revision: revision})
}

// putInForce gives each of a member's keys the caller that it should have now, and ends the callers that these replace.
// It lists the requests that it closed.
func (r *Registry) putInForce(row store.Row[member]) (closed []fleet.EndedWork, err error) {
	m := row.Value
	r.mu.Lock()
	defer r.mu.Unlock()
	grant, _ := r.grantLocked(m)
	callers := map[credential]*gateway.Caller{}
	for i := range m.Keys {
		key := &m.Keys[i]
		ending, present := r.endingLocked(m, key), r.callers[m.credential(key)]
		if present != nil && ending == nil && present.Ending() == nil && reflect.DeepEqual(present.Grant, grant) {
			callers[m.credential(key)] = present
			continue
		}
		caller, err := gateway.NewCaller(grant, m.Origin)
		if err != nil {
			return nil, err
		}
		caller.Term, caller.NameReused = key.Term, r.nameReused
		if ending != nil {
			caller.End(ending)
		}
		callers[m.credential(key)] = caller
	}
	for key, former := range r.removeLocked(m.Name) {
		switch next := callers[key]; {
		case next == nil:
			closed = append(closed, former.End(rotatedEnding(m))...)
		case next != former:
			closed = append(closed, former.End(cmp.Or(next.Ending(), grantChangedEnding(m)))...)
		}
	}
	for key, caller := range callers {
		r.callers[key] = caller
	}
	r.members[m.Name], r.origins[m.Origin] = row, m
	if slices.ContainsFunc(m.Keys, func(key memberKey) bool { return !key.Until.IsZero() && !key.Expired && !key.Retired }) {
		r.expiring[m.Name] = m
	}
	return closed, nil
}

// removeLocked takes a member out of memory, and returns the callers that it had.
func (r *Registry) removeLocked(name string) map[credential]*gateway.Caller {
	m := r.members[name].Value
	if m == nil {
		return nil
	}
	callers := map[credential]*gateway.Caller{}
	for i := range m.Keys {
		key := m.credential(&m.Keys[i])
		callers[key] = r.callers[key]
		delete(r.callers, key)
	}
	delete(r.members, name)
	delete(r.origins, m.Origin)
	delete(r.expiring, name)
	return callers
}

// deleteMember removes a member from the store, and lists the requests that this closed.
func (r *Registry) deleteMember(row store.Row[member]) (closed []fleet.EndedWork, err error) {
	if err := r.memberTable.Delete(row.Revision); err != nil {
		return nil, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, caller := range r.removeLocked(row.Value.Name) {
		closed = append(closed, caller.Revoke()...)
	}
	return closed, nil
}

// endingLocked returns why a key is not good now, or nil if it is.
func (r *Registry) endingLocked(m *member, key *memberKey) *gateway.Ending {
	switch {
	case m.isRevoked():
		return gateway.Revocation(m.Name)
	case key.Retired:
		return rotatedEnding(m)
	case key.Expired || r.isOver(key.Term):
		return expiredEnding(m, key.Term)
	}
	if _, granted := r.grantLocked(m); !granted {
		problem := fleet.Problemf(http.StatusUnauthorized, "no group of %s gives access any more", m.Name).WithHint("ask an admin, who maps one with `edgectl access sso`")
		return &gateway.Ending{Reason: gateway.Expired, Problem: problem}
	}
	return nil
}

const signInHint = "sign in again with `edgectl login --sso`"

func expiredEnding(m *member, term gateway.Term) *gateway.Ending {
	at := term.Until.Format(time.RFC3339)
	problem := fleet.Problemf(http.StatusUnauthorized, "the access of %s expired at %s", m.Name, at).
		WithHint("an admin renews it with `edgectl access rotate %s --until TIME`", m.Name)
	if m.Person != nil {
		problem = fleet.Problemf(http.StatusUnauthorized, "the sign-in of %s expired at %s", m.Name, at).WithHint(signInHint)
	}
	return &gateway.Ending{Reason: gateway.Expired, Problem: problem}
}

func rotatedEnding(m *member) *gateway.Ending {
	problem := fleet.Problemf(http.StatusUnauthorized, "this key of %s has been rotated", m.Name).WithHint("get the new one from whoever ran `edgectl access rotate`")
	if m.Person != nil {
		problem = fleet.Problemf(http.StatusUnauthorized, "this sign-in of %s has been ended", m.Name).WithHint(signInHint)
	}
	return &gateway.Ending{Reason: gateway.Rotated, Problem: problem}
}

func grantChangedEnding(m *member) *gateway.Ending {
	problem := fleet.Problemf(http.StatusServiceUnavailable, "what %s may do has just changed", m.Name).WithHint("try again")
	return &gateway.Ending{Reason: gateway.GrantChanged, Problem: problem}
}

func (r *Registry) describeMember(m *member) fleet.Identity {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.describeMemberLocked(m)
}

func (r *Registry) describeMemberLocked(m *member) fleet.Identity {
	id := m.Identity
	id.Grant, _ = r.grantLocked(m)
	id.Until = m.term().Until
	if group := r.groupLocked(m.Person); group != nil {
		id.Group = group.Name
	}
	isGood := func(key memberKey) bool { return r.endingLocked(m, &key) == nil }
	switch {
	case slices.ContainsFunc(m.Keys, isGood):
		id.State = fleet.AccessActive
	case m.isRevoked():
		id.State = fleet.AccessRevoked
	case r.hasExpired(m):
		id.State = fleet.AccessExpired
	case m.Person != nil && id.Group == "":
		id.State = fleet.AccessUnmapped
	default:
		id.State = fleet.AccessKeyless
	}
	return id
}

// hasExpired reports whether the member's newest key has reached its end.
func (r *Registry) hasExpired(m *member) bool {
	return len(m.Keys) > 0 && m.Keys[len(m.Keys)-1].Expired || r.isOver(m.term())
}

func (r *Registry) identities() []fleet.Identity {
	r.mu.RLock()
	defer r.mu.RUnlock()
	list := make([]fleet.Identity, 0, len(r.members))
	for _, row := range r.members {
		list = append(list, r.describeMemberLocked(row.Value))
	}
	slices.SortFunc(list, func(a, b fleet.Identity) int { return cmp.Compare(a.Name, b.Name) })
	return list
}

// memberList is sorted by name.
func (r *Registry) memberList() []*member {
	r.mu.RLock()
	defer r.mu.RUnlock()
	list := make([]*member, 0, len(r.members))
	for _, row := range r.members {
		list = append(list, row.Value)
	}
	slices.SortFunc(list, func(a, b *member) int { return cmp.Compare(a.Name, b.Name) })
	return list
}
