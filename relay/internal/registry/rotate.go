package registry

import (
	"cmp"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/identity"
	"github.com/edgectl/edgectl/relay/internal/gateway"
)

// retirement is the admission that ends when a key is rotated away.
func retirement(key identity.Fingerprint) Admission {
	return identity.Hash(append([]byte("retired key "), key[:]...))
}

// retireKeys marks those of the member's keys that picks returns true for, and that could still be used. It returns their admissions.
func (m *member) retireKeys(picks func(Admission) bool) (retired []Admission) {
	for i := range m.Keys {
		key := &m.Keys[i]
		if !key.Retired && !key.Expired && picks(retirement(key.Key)) {
			key.Retired = true
			retired = append(retired, retirement(key.Key))
		}
	}
	return retired
}

func (m *member) retireAllKeys() []Admission {
	return m.retireKeys(func(Admission) bool { return true })
}

// saveRetiring stores a member, and has the fleet remember the keys that it has lost. It lists those, and the requests that it closed.
func (r *Registry) saveRetiring(m *member, retired []Admission) ([]fleet.EndedWork, error) {
	closed, err := r.saveMember(m)
	if err != nil {
		return nil, err
	}
	return append(r.endAdmissions(endedKey, retired...), closed...), nil
}

func rotated(m *member, by, detail string, ended []fleet.EndedWork) *fleet.Event {
	return &fleet.Event{Type: fleet.EventAccessRotated, By: by, Detail: describeGrant(&m.Grant) + describeTerm(m.term()) + detail + describeEnded(ended), Ended: ended}
}

// rotate takes an identity's keys away, and gives it the means to have another. Its name, its grant and its work stay.
func (r *Registry) rotate(caller *gateway.Caller, name string, request fleet.RotateRequest) (*fleet.Rotation, error) {
	r.admitting.Lock()
	defer r.admitting.Unlock()
	row, err := r.findMember(name)
	if err := cmp.Or(caller.CheckAdmitted(), err); err != nil {
		return nil, err
	}
	m := row.Value.clone()
	if err := checkRotation(m, request); err != nil {
		return nil, err
	}
	term, err := r.termAfterRotation(caller, m, request.Until)
	if err != nil {
		return nil, err
	}
	// People who rotate their own key keep the old one until they have logged in with the new, so a lost answer locks nobody out.
	keepsKey := m.Kind == fleet.KindCertificate && m.Name == caller.Name
	if !keepsKey || !term.Until.IsZero() {
		if err := r.checkWayIn(m); err != nil {
			return nil, err
		}
	}
	ttl, err := r.tokenLife(caller, request.TTL)
	if err != nil {
		return nil, err
	}

	rotation := &fleet.Rotation{}
	voided, err := r.voidTokens(func(t *token) bool { return t.invites(m.Name) })
	if err = cmp.Or(err, r.dropClaimsOf(m)); err != nil {
		return nil, err
	}
	var retired []Admission
	if !keepsKey {
		retired = m.retireAllKeys()
	}
	detail := ""
	switch m.Kind {
	case fleet.KindKey:
		rotation.Key = r.newBearerKey(m.Name, m.CLI)
		m.addKey(memberKey{Key: identity.Hash([]byte(rotation.Key)), Term: term})
	case fleet.KindCertificate:
		invite := &token{Token: fleet.Token{Name: m.Name, Uses: 1, Invite: &m.Grant, Until: term.Until}, Term: term, Rotates: m.Origin}
		if rotation.Invite, err = r.saveNewToken(caller, invite, ttl); err != nil {
			return nil, err
		}
		detail = ", to log in with token " + invite.ID
	}
	var ended []fleet.EndedWork
	if !keepsKey {
		if ended, err = r.saveRetiring(m, retired); err != nil {
			return nil, err
		}
	}
	rotation.Identity = r.describeMember(m)
	rotation.Ended = append(append([]fleet.EndedWork{}, ended...), voided...)
	return rotation, r.Events.Record(*rotated(m, caller.By, detail, rotation.Ended))
}

func checkRotation(m *member, request fleet.RotateRequest) error {
	switch {
	case m.isRevoked():
		return fleet.Conflict("%s has been revoked", m.Name)
	case m.Person != nil && request.Until != "":
		return fleet.Invalid("%s signs in at the identity provider, for %s at a time", m.Name, fleet.FormatDuration(fleet.SignInLife)).WithHint("leave out --until")
	case m.Kind != fleet.KindCertificate && request.TTL != "":
		return fleet.Invalid("%s gets no token, which is what --ttl is for", m.Name).WithHint("--until says when access ends")
	}
	return nil
}

// termAfterRotation is the one that the member has, unless another end is asked for. A person of the identity provider gets none.
func (r *Registry) termAfterRotation(caller *gateway.Caller, m *member, until string) (gateway.Term, error) {
	switch {
	case m.Person != nil:
		return gateway.Term{}, nil
	case until != "":
		return r.termGivenBy(caller, until)
	case r.hasExpired(m):
		return gateway.Term{}, fleet.Conflict("the access of %s has expired", m.Name).WithHint("give it a new end with --until")
	}
	// The caller is handed the new secret.
	return m.term(), r.checkWithinTerm(caller, r.endOf(m.term()), "a key of "+m.Name)
}

// considerRotation returns what it takes to let a person in with the key that a rotation's invite is spent on.
func (r *Registry) considerRotation(t *token, key memberKey) (*entry, error) {
	present := r.memberRow(t.Name).Value
	if present == nil || present.Origin != t.Rotates || present.Kind != fleet.KindCertificate {
		return nil, fleet.Denied("token %s was for an access of %s that has since ended", t.ID, t.Name).WithHint("ask an admin for a new one")
	}
	if err := r.dropClaimsOf(present); err != nil {
		return nil, err
	}
	return &entry{t.Name, t, func() (*fleet.Event, error) {
		m := present.clone()
		retired := m.retireAllKeys()
		m.addKey(key)
		ended, err := r.saveRetiring(m, retired)
		return rotated(m, m.Name, ", logged in with token "+t.ID, ended), err
	}}, nil
}

// retireAgain takes away those of a member's keys that are known to have been rotated, and reports whether it had any.
func (r *Registry) retireAgain(by, name string, hasEnded func(Admission) bool) (bool, error) {
	r.admitting.Lock()
	defer r.admitting.Unlock()
	present := r.memberRow(name).Value
	if present == nil {
		return false, nil
	}
	m := present.clone()
	retired := m.retireKeys(hasEnded)
	if len(retired) == 0 {
		return false, nil
	}
	ended, err := r.saveRetiring(m, retired)
	if err != nil {
		return false, err
	}
	return true, r.Events.Record(*rotated(m, by, ", since the store had lost its rotation", ended))
}
