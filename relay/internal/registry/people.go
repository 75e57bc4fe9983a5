package registry

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/identity"
	"github.com/edgectl/edgectl/relay/internal/gateway"
)

const (
	// provider is who lets a person in by single sign-on. No identity can have this name.
	provider = "relay:sso"
	// maxPersonName leaves room for what personName adds.
	maxPersonName = 100
)

// person is what a member has beyond the others, who signs in at the identity provider. Each of their keys is one sign-in.
type person struct {
	// Groups are those of the last sign-in that were mapped then. Chosen is the one among them that the person asked for, if any.
	Groups []string `json:"groups,omitempty"`
	Chosen string   `json:"chosen,omitempty"`
	// Revoked keeps them from signing in. Readmissions counts how often that was lifted.
	Revoked      bool `json:"revoked,omitempty"`
	Readmissions int  `json:"readmissions,omitempty"`
}

// Account is what the identity provider says of one who has signed in.
type Account struct {
	// Issuer and Subject say who it is. Name is only what they are called, such as their address.
	Issuer, Subject, Name string
	Groups                []string
}

var notOfName = regexp.MustCompile(`^[^a-z0-9]+|[^a-z0-9._+@-]+`)

// personName always has an @, which no other identity's name can.
func personName(account *Account) string {
	name := strings.TrimLeft(notOfName.ReplaceAllString(strings.ToLower(account.Name), "-"), "-")
	name = cmp.Or(name[:min(len(name), maxPersonName)], "user")
	if !strings.Contains(name, "@") {
		name += "@sso"
	}
	return name
}

// personFor returns a copy of an account's member, or a new one.
func (r *Registry) personFor(account *Account) (*member, error) {
	origin := identity.Hash(fmt.Appendf(nil, "person %q %q", account.Issuer, account.Subject))
	r.mu.RLock()
	defer r.mu.RUnlock()
	if known := r.origins[origin]; known != nil {
		return known.clone(), nil
	}
	if len(r.members) >= maxMembers {
		return nil, tooManyMembers()
	}
	name := personName(account)
	if namesake := r.members[name].Value; namesake != nil && namesake.isRevoked() {
		// A new account, or a new provider, is no way round a revocation.
		return nil, revokedPerson(name)
	} else if namesake != nil {
		name += "-" + origin.Short()
	}
	id := fleet.Identity{Grant: fleet.Grant{Name: name}, Kind: fleet.KindSSO, Created: time.Now().UTC(), By: provider}
	return &member{Identity: id, Origin: origin, Person: &person{}}, nil
}

func revokedPerson(name string) error {
	return fleet.Denied("%s has been revoked", name).WithHint("an admin lifts that with `edgectl access sso readmit %s`", name)
}

// mapped returns those of the groups that have a grant.
func (r *Registry) mapped(groups []string) []string {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(groups))), func(name string) bool { return r.groups[name].Value == nil })
}

// SignIn lets a key in as an account of the identity provider, for fleet.SignInLife. chosen, if set, is the group whose grant it asks for.
func (r *Registry) SignIn(account *Account, key identity.Fingerprint, chosen string) (*fleet.SignIn, error) {
	r.admitting.Lock()
	defer r.admitting.Unlock()
	if r.knows(key) {
		return nil, usedKey()
	}
	m, err := r.personFor(account)
	if err != nil {
		return nil, err
	} else if m.isRevoked() {
		return nil, revokedPerson(m.Name)
	}
	groups := r.mapped(account.Groups)
	if len(groups) == 0 {
		return nil, cmp.Or(r.leaveGroups(m), error(noMappedGroup(m.Name, account.Groups)))
	}
	if chosen != "" && !slices.Contains(groups, chosen) {
		return nil, fleet.Denied("%s is not in a mapped group named %q", m.Name, fleet.Clip(chosen, 80)).WithHint("choose among %s", listGroups(groups))
	}
	m.Person.Groups, m.Person.Chosen = groups, chosen
	m.Grant = r.describeMember(m).Grant
	if r.hasEnded(m.admission()) { // the store has lost the revocation, as after a restore
		m.Person.Revoked = true
		_, err := r.saveMember(m)
		return nil, cmp.Or(err, revokedPerson(m.Name))
	}

	now := time.Now().UTC()
	m.addKey(memberKey{Key: key, Term: gateway.Term{Since: now, Until: now.Add(fleet.SignInLife)}})
	closed, err := r.saveMember(m)
	if err != nil {
		return nil, err
	}
	id := r.describeMember(m)
	detail := fmt.Sprintf("%s%s, by the group %q, as %q of %s, with key %s",
		describeGrant(&id.Grant), describeTerm(m.term()), id.Group, fleet.Clip(account.Subject, 255), account.Issuer, key.Short())
	event := fleet.Event{Type: fleet.EventSignedIn, By: m.Name, Detail: detail + describeEnded(closed), Ended: closed}
	return &fleet.SignIn{Identity: id, Groups: groups}, r.Events.Record(event)
}

// leaveGroups applies to a person's earlier sign-ins that the provider now has them in no mapped group.
func (r *Registry) leaveGroups(m *member) error {
	if len(m.Person.Groups) == 0 {
		return nil
	}
	m.Person.Groups, m.Person.Chosen = nil, ""
	_, err := r.saveMember(m)
	return err
}

func noMappedGroup(name string, groups []string) *fleet.Problem {
	if len(groups) == 0 {
		return fleet.Denied("the identity provider names no group for %s", name).
			WithHint("ask an admin to have it put groups in the ID token, under the claim of `relay serve --oidc-groups-claim`")
	}
	return fleet.Denied("%s is in no group that has access, but only in %s", name, listGroups(groups)).WithHint("ask an admin, who maps one with `edgectl access sso`")
}

func listGroups(groups []string) string {
	return fleet.PrintableLine(fleet.Clip(strings.Join(groups, ", "), 500))
}

// ReadmitPerson lifts the revocation of a person, who can then sign in again.
func (r *Registry) ReadmitPerson(caller *gateway.Caller, name string) (*fleet.Identity, error) {
	r.admitting.Lock()
	defer r.admitting.Unlock()
	row, err := r.findMember(name)
	if err := cmp.Or(caller.CheckAdmitted(), err); err != nil {
		return nil, err
	}
	if !row.Value.isRevoked() {
		return nil, fleet.Conflict("%s is not a revoked person of the identity provider", row.Value.Name)
	}
	if err := r.CheckLasting(caller, "a readmission"); err != nil {
		return nil, err
	}
	m := row.Value.clone()
	m.Keys, m.Created = nil, time.Now().UTC()
	m.Person.Revoked = false
	m.Person.Readmissions++
	for r.hasEnded(m.admission()) { // the store has lost earlier ones
		m.Person.Readmissions++
	}
	if _, err := r.saveMember(m); err != nil {
		return nil, err
	}
	event := fleet.Event{Type: fleet.EventAccessGranted, By: caller.By, Detail: m.Name + " may sign in again"}
	return new(r.describeMember(m)), r.Events.Record(event)
}
