package registry

import (
	"cmp"
	"crypto/rand"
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

// checkNarrowing checks a grant's bots, actions and streams.
func checkNarrowing(grant *fleet.Grant) error {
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
	actions := slices.DeleteFunc(slices.Clone(grant.Actions), fleet.IsConsoleAccountGrant)
	actions = slices.DeleteFunc(actions, fleet.IsDeployGrant)
	for _, pattern := range slices.Concat(actions, streams) {
		if _, err := path.Match(pattern, ""); err != nil || fleet.CheckActionName(strings.ReplaceAll(pattern, "*", "x")) != nil {
			return fleet.Invalid("%q is not a name, or a name with *", fleet.Clip(pattern, 80))
		}
	}
	return nil
}

// checkGrant checks a grant for a new identity. The name of one that has expired may be given again.
func (r *Registry) checkGrant(grant *fleet.Grant) error {
	grant.Name = strings.ToLower(grant.Name)
	if err := cmp.Or(fleet.CheckName(grant.Name), checkNarrowing(grant)); err != nil {
		return err
	}
	r.mu.RLock()
	defer r.mu.RUnlock()
	namesake := r.members[grant.Name].Value
	switch {
	case namesake != nil && !r.hasExpired(namesake):
		return fleet.Conflict("%s already has access", grant.Name).
			WithHint("choose another name, give it a new key with `edgectl access rotate %s`, or first run `edgectl access revoke %[1]s`", grant.Name)
	case namesake == nil && len(r.members) >= maxMembers:
		return tooManyMembers()
	}
	return nil
}

func tooManyMembers() error {
	return fleet.Conflict("%d identities have access, which is the limit", maxMembers)
}

func usedKey() error {
	return fleet.Denied("this key has been let in before").WithHint("log in with a new one")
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

func describeTerm(term gateway.Term) string {
	if term.Until.IsZero() {
		return ""
	}
	return ", until " + term.Until.Format(time.RFC3339)
}

// grant stores a new member, and returns the line for the audit log. In place of one that
// has expired it is a renewal, and what that one had set going goes on.
func (r *Registry) grant(m *member) (*fleet.Event, error) {
	var retired []Admission
	if former := r.memberRow(m.Name).Value; former != nil {
		m.Origin, m.Created = former.Origin, former.Created
		retired = former.clone().retireAllKeys() // unless its expiry is certain
	}
	ended, err := r.saveRetiring(m, retired)
	detail := describeGrant(&m.Grant) + describeTerm(m.term()) + ", by " + string(m.Kind)
	return &fleet.Event{Type: fleet.EventAccessGranted, By: m.By, Detail: detail, Ended: ended}, err
}

func (r *Registry) invite(caller *gateway.Caller, request fleet.InviteRequest) (*fleet.Token, error) {
	term, err := r.termGivenBy(caller, request.Until)
	if err := cmp.Or(r.checkGrant(&request.Grant), err); err != nil {
		return nil, err
	}
	return r.issue(caller, &token{Token: fleet.Token{Name: request.Name, Uses: 1, Invite: &request.Grant, Until: term.Until}, Term: term}, request.TTL)
}

func (r *Registry) considerMember(t *token, fingerprint identity.Fingerprint) (*entry, error) {
	if r.knows(fingerprint) {
		return nil, usedKey()
	}
	key := memberKey{Key: fingerprint, Term: t.Term}
	if t.Rotates != (identity.Fingerprint{}) {
		return r.considerRotation(t, key)
	}
	grant := *t.Invite
	if err := r.checkGrant(&grant); err != nil {
		return nil, err
	}
	if err := r.dropClaimsOf(r.memberRow(grant.Name).Value); err != nil {
		return nil, err
	}
	return &entry{grant.Name, t, func() (*fleet.Event, error) { return r.grant(newMember(grant, fleet.KindCertificate, key, t.By)) }}, nil
}

// newBearerKey returns a key that also says where the relay is and how to know it, if it is for the command line.
func (r *Registry) newBearerKey(name string, cli bool) string {
	if cli {
		return identity.NewAccessKey(name, r.Relay(rand.Text()), r.CA).Encode()
	}
	return identity.NewBearerKey()
}

func (r *Registry) newKey(caller *gateway.Caller, request fleet.KeyRequest) (*fleet.Key, error) {
	r.admitting.Lock()
	defer r.admitting.Unlock()
	term, err := r.termGivenBy(caller, request.Until)
	if err := cmp.Or(caller.CheckAdmitted(), r.checkGrant(&request.Grant), err); err != nil {
		return nil, err
	}
	if err := r.dropClaimsOf(r.memberRow(request.Name).Value); err != nil {
		return nil, err
	}
	key := r.newBearerKey(request.Name, request.CLI)
	m := newMember(request.Grant, fleet.KindKey, memberKey{Key: identity.Hash([]byte(key)), Term: term}, caller.By)
	m.CLI = request.CLI
	event, err := r.grant(m)
	if err != nil {
		return nil, err
	}
	if err := r.Events.Record(*event); err != nil {
		return nil, err
	}
	return &fleet.Key{Identity: r.describeMember(m), Key: key}, nil
}

// FirstAdmin is the name of the admin that a new relay makes.
const FirstAdmin = "admin"

// IsNew reports whether nobody has been given access yet.
func (r *Registry) IsNew() bool { return len(r.memberList()) == 0 }

// AddFirstAdmin lets in the holder of key.
func (r *Registry) AddFirstAdmin(key identity.Fingerprint) error {
	_, err := r.addLocalAdmin(FirstAdmin, key)
	return err
}

func (r *Registry) addLocalAdmin(name string, key identity.Fingerprint) (string, error) {
	event, err := r.grant(newMember(fleet.Grant{Name: name, Role: fleet.RoleAdmin}, fleet.KindCertificate, memberKey{Key: key}, localAdmin))
	if err != nil {
		return "", err
	}
	return name, r.Events.Record(*event)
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

func (r *Registry) findMember(name string) (store.Row[member], error) {
	name = strings.ToLower(name)
	row := r.memberRow(name)
	if row.Value != nil {
		return row, nil
	}
	var names []string
	for _, other := range r.memberList() {
		names = append(names, other.Name)
	}
	return row, fleet.NotFound("nobody named %q has access", fleet.Clip(name, 80)).
		WithHint("an invite that is not yet used is revoked with `edgectl tokens revoke ID`").Suggest(name, names)
}

// checkWayIn refuses to take its key, or its lasting, from the last admin who is not narrowed and whose access has no end.
func (r *Registry) checkWayIn(m *member) error {
	isWayIn := func(m *member) bool {
		narrowed := m.Bots != "" || len(m.Actions)+len(m.Streams) > 0
		return m.Role == fleet.RoleAdmin && !narrowed && m.lastingKey() != (identity.Fingerprint{})
	}
	if !isWayIn(m) || slices.ContainsFunc(r.memberList(), func(other *member) bool { return other.Name != m.Name && isWayIn(other) }) {
		return nil
	}
	return fleet.Conflict("%s is the last admin whose access does not end, and that could leave the relay with no way in", m.Name).
		WithHint("first let in another, as `edgectl relay admin` on the relay's machine does")
}

// revokeAccess is for a caller of the API.
func (r *Registry) revokeAccess(caller *gateway.Caller, name string) (*fleet.Revocation, error) {
	r.admitting.Lock()
	defer r.admitting.Unlock()
	row, err := r.findMember(name)
	if err := cmp.Or(caller.CheckAdmitted(), err); err != nil {
		return nil, err
	}
	switch m := row.Value; {
	case m.Name == caller.Name:
		return nil, fleet.Conflict("%s cannot revoke itself", m.Name).WithHint("have another admin do it")
	case m.isRevoked():
		return nil, fleet.Conflict("%s has been revoked already", m.Name)
	}
	if err := r.checkWayIn(row.Value); err != nil {
		return nil, err
	}
	return r.revokeMember(caller.By, row)
}

// revokeAgain is for a member whose revocation the store has lost.
func (r *Registry) revokeAgain(by, name string) error {
	r.admitting.Lock()
	defer r.admitting.Unlock()
	row := r.memberRow(name)
	if row.Value == nil || row.Value.isRevoked() {
		return nil
	}
	_, err := r.revokeMember(by, row)
	return err
}

// revokeMember also voids the tokens that the identity made, since it has seen their secrets. It is called with admitting held.
func (r *Registry) revokeMember(by string, row store.Row[member]) (*fleet.Revocation, error) {
	m := row.Value
	id := r.describeMember(m)
	id.State = fleet.AccessRevoked
	tokens, err := r.voidTokens(func(t *token) bool { return t.By == m.Name || t.invites(m.Name) })
	if err != nil {
		return nil, err
	}
	if err := r.dropClaimsOf(m); err != nil {
		return nil, err
	}
	var requests []fleet.EndedWork
	if m.Person == nil {
		requests, err = r.deleteMember(row)
	} else {
		// The row stays, or they would only have to sign in again.
		revoked := m.clone()
		revoked.Person.Revoked = true
		requests, err = r.saveMember(revoked)
	}
	if err != nil {
		return nil, err
	}
	r.witness(m.admission())
	ended := append(append(r.endWork(m.Name, by), tokens...), requests...)
	event := fleet.Event{Type: fleet.EventAccessRevoked, By: by, Detail: describeGrant(&id.Grant) + describeEnded(ended), Ended: ended}
	if err := r.Events.Record(event); err != nil {
		return nil, err
	}
	return &fleet.Revocation{Identity: id, Ended: ended}, nil
}
