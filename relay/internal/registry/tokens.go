package registry

import (
	"cmp"
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/disk"
	"github.com/edgectl/edgectl/internal/identity"
	"github.com/edgectl/edgectl/relay/internal/gateway"
	"github.com/edgectl/edgectl/relay/internal/store"
)

const (
	defaultTTL = time.Hour
	maxTTL     = 10 * 365 * 24 * time.Hour
	maxTokens  = 2 * fleet.MaxBots
	// tokenMemory is how long a token that is of no more use is remembered, so that a refusal can say why.
	tokenMemory = 7 * 24 * time.Hour
)

// token is what the store holds of one. The secret is not among it.
type token struct {
	fleet.Token
	Hash    identity.Fingerprint `json:"hash"`
	Revoked bool                 `json:"revoked,omitempty"`
	// Scope is the target to which its maker was narrowed.
	Scope string `json:"scope,omitempty"`
	// Claims are the last keys that it was spent on, which may try again if the relay stopped before adding them.
	Claims []identity.Fingerprint `json:"claims,omitempty"`
	// Issued is when it was made, and Saved when it last changed. Version 0.1.0 stored neither.
	Issued time.Time `json:"issued,omitzero"`
	Saved  time.Time `json:"saved,omitzero"`
	// Term is that of the key which an invite lets in. Rotates is the Origin of its member, if that has one already.
	Term    gateway.Term         `json:"term,omitzero"`
	Rotates identity.Fingerprint `json:"rotates,omitzero"`
}

func (t *token) invites(name string) bool { return t.Invite != nil && t.Name == name }

// expiredFor asks the store's clock, which knows what was written while the machine's was wrong.
func (r *Registry) expiredFor(t *token, d time.Duration) bool {
	issued := cmp.Or(t.Issued, t.Expires)
	return r.Store.Expired(issued, t.Expires.Sub(issued)+d)
}

// expired believes whichever clock says so. Setting the machine's back then revives no token,
// and one that was made while it was ahead does not last for that much longer.
func (r *Registry) expired(t *token) bool { return time.Now().After(t.Expires) || r.expiredFor(t, 0) }

func (r *Registry) describeToken(t *token) fleet.Token {
	d := t.Token
	d.Labels, d.State = orEmpty(d.Labels), "active"
	switch {
	case t.Revoked:
		d.State = "revoked"
	case t.Used >= t.Uses:
		d.State = "used"
	case r.expired(t):
		d.State = "expired"
	}
	return d
}

func (r *Registry) newBotToken(caller *gateway.Caller, request fleet.TokenRequest) (*fleet.Token, error) {
	t := &token{Scope: caller.Bots, Token: fleet.Token{
		Name: strings.ToLower(request.Name), Labels: request.Labels, Replace: request.Replace, Uses: cmp.Or(request.Uses, 1),
	}}
	if err := t.Labels.Check(); err != nil {
		return nil, err
	}
	switch {
	case t.Uses < 1 || t.Uses > fleet.MaxBots:
		return nil, fleet.Invalid("a token can have from 1 to %d uses", fleet.MaxBots)
	case t.Name == "" && t.Replace:
		return nil, fleet.Invalid("a token that replaces a bot needs its name")
	case t.Name != "" && t.Uses > 1:
		return nil, fleet.Invalid("a token with a name enrols one bot").WithHint("leave out the name, and each bot brings its own")
	case t.Replace:
		b, err := r.Named(caller, t.Name)
		if err == nil {
			err = merged(b.State().Labels, t.Labels, nil).Check()
		}
		if err != nil {
			return nil, err
		}
	case t.Name != "":
		if err := r.checkNewBot(t, t.Name); err != nil {
			return nil, err
		}
	}
	return r.issue(caller, t, request.TTL)
}

// tokenLife reads how long a token is to be good for.
func (r *Registry) tokenLife(caller *gateway.Caller, text string) (time.Duration, error) {
	if text == "" {
		return defaultTTL, nil
	}
	ttl, err := fleet.ParseDuration(text)
	if err != nil {
		return 0, err
	}
	if ttl <= 0 || ttl > maxTTL {
		return 0, fleet.Invalid("a token can last for up to %s, and must last for some time", fleet.FormatDuration(maxTTL))
	}
	return ttl, r.checkWithinTerm(caller, time.Now().Add(ttl), "that token")
}

func (r *Registry) issue(caller *gateway.Caller, t *token, ttlText string) (*fleet.Token, error) {
	ttl, err := r.tokenLife(caller, ttlText)
	if err != nil {
		return nil, err
	}
	r.admitting.Lock()
	issued, err := r.saveNewToken(caller, t, ttl)
	r.admitting.Unlock()
	if err != nil {
		return nil, err
	}
	return issued, r.Events.Record(fleet.Event{Type: fleet.EventTokenCreated, By: caller.By, Detail: t.summary()})
}

// saveNewToken gives t a secret, and returns it with that. It expires no later than its maker or its invitee.
// It is called with admitting held.
func (r *Registry) saveNewToken(caller *gateway.Caller, t *token, ttl time.Duration) (*fleet.Token, error) {
	if err := cmp.Or(caller.CheckAdmitted(), r.sweepTokens()); err != nil {
		return nil, err
	}
	if len(r.tokens) >= maxTokens {
		return nil, fleet.Conflict("the relay holds %d tokens, which is the limit", maxTokens).WithHint("one token with --uses serves many bots")
	}
	secret := identity.NewToken(t.Invite != nil, r.Relay(rand.Text()), r.CA)
	t.stamp(secret, caller.By, ttl)
	for _, end := range []time.Time{r.endOf(t.Term), r.endOf(caller.Term)} {
		if !end.IsZero() && end.Before(t.Expires) {
			t.Expires = end
		}
	}
	if err := r.saveToken(t); err != nil {
		return nil, err
	}
	d := r.describeToken(t)
	d.Token = secret.Encode()
	return &d, nil
}

func (t *token) stamp(secret *identity.Token, by string, ttl time.Duration) {
	t.Hash = identity.Hash(secret.Secret[:])
	t.ID, t.By, t.Issued = t.Hash.Short()[:12], by, time.Now().UTC()
	t.Expires = t.Issued.Add(ttl)
}

func (t *token) summary() string {
	if t.Invite != nil {
		return t.ID + " invites " + describeGrant(t.Invite) + describeTerm(t.Term)
	}
	verb := " enrols "
	if t.Replace {
		verb = " replaces "
	}
	return strings.TrimSpace(t.ID + verb + cmp.Or(t.Name, "any name") + " " + t.Labels.String())
}

func (r *Registry) saveToken(t *token) error {
	t.Saved = time.Now().UTC()
	revision, err := r.tokenTable.Put(t.Hash.String(), t, r.tokens[t.Hash].Revision)
	if err == nil {
		r.tokens[t.Hash] = store.Row[token]{Value: t, Revision: revision}
	}
	return err
}

func (r *Registry) sweepTokens() error {
	if time.Since(r.swept) < time.Hour {
		return nil
	}
	r.swept = time.Now()
	for hash, row := range r.tokens {
		t := row.Value
		spent := t.Revoked || t.Used >= t.Uses
		if r.expiredFor(t, tokenMemory) || spent && !t.Saved.IsZero() && r.Store.Expired(t.Saved, tokenMemory) {
			if err := r.tokenTable.Delete(row.Revision); err != nil {
				return err
			}
			delete(r.tokens, hash)
		}
	}
	return nil
}

// visibleTokens returns all to an admin who is not narrowed, and to others their own.
func (r *Registry) visibleTokens(caller *gateway.Caller) []*token {
	var tokens []*token
	for _, row := range r.tokens {
		if !caller.Narrowed() || row.Value.By == caller.By {
			tokens = append(tokens, row.Value)
		}
	}
	return tokens
}

func (r *Registry) listTokens(caller *gateway.Caller) []fleet.Token {
	r.admitting.Lock()
	defer r.admitting.Unlock()
	list := []fleet.Token{}
	for _, t := range r.visibleTokens(caller) {
		list = append(list, r.describeToken(t))
	}
	slices.SortFunc(list, func(a, b fleet.Token) int { return cmp.Or(a.Expires.Compare(b.Expires), cmp.Compare(a.ID, b.ID)) })
	return list
}

func (r *Registry) revokeToken(caller *gateway.Caller, id string) (*fleet.Token, error) {
	r.admitting.Lock()
	defer r.admitting.Unlock()
	tokens := r.visibleTokens(caller)
	at := slices.IndexFunc(tokens, func(t *token) bool { return strings.EqualFold(t.ID, id) })
	if at < 0 {
		// The text is not quoted, since it may be the token itself.
		return nil, fleet.NotFound("no token has that id").WithHint("`edgectl tokens` lists them")
	}
	t := *tokens[at]
	t.Revoked = true
	if err := r.saveToken(&t); err != nil {
		return nil, err
	}
	if err := r.Events.Record(fleet.Event{Type: fleet.EventTokenRevoked, By: caller.By, Detail: t.summary()}); err != nil {
		return nil, err
	}
	d := r.describeToken(&t)
	return &d, nil
}

// inviteFile is an admin's invite, left in the data folder by someone who can write there.
type inviteFile struct {
	Format int   `json:"format"`
	Token  token `json:"token"`
}

const inviteFormat = 1

// WriteInvite leaves an admin's invite in dir, where a relay looks for a secret that it does not know.
// With no name, the admin gets one that is free.
func WriteInvite(dir string, secret *identity.Token, name string) error {
	if name != "" {
		if err := fleet.CheckName(name); err != nil {
			return err
		}
	}
	t := token{Token: fleet.Token{Name: name, Uses: 1, Invite: &fleet.Grant{Name: name, Role: fleet.RoleAdmin}}}
	t.stamp(secret, localAdmin, defaultTTL)
	return disk.WriteJSON(filepath.Join(dir, t.Hash.String()+".json"), &inviteFile{inviteFormat, t})
}

// invitesAdmin reports whether the token is one that WriteInvite could have left for a secret with this hash.
func (t *token) invitesAdmin(hash identity.Fingerprint) bool {
	return t.Hash == hash && t.Uses == 1 && t.Invite != nil && t.Invite.Role == fleet.RoleAdmin && t.Invite.Name == t.Name
}

// findToken returns a copy of the token with this secret, or nil.
func (r *Registry) findToken(secret []byte) (*token, error) {
	hash := identity.Hash(secret)
	if row, ok := r.tokens[hash]; ok {
		t := *row.Value
		return &t, nil
	}
	path := filepath.Join(r.Invites, hash.String()+".json")
	file, err := disk.ReadJSON[inviteFile](path, inviteFormat)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if errors.Is(err, fs.ErrPermission) {
		return nil, err
	}
	if err != nil || !file.Token.invitesAdmin(hash) {
		return nil, fleet.Denied("the invite's file on the relay is damaged").WithHint("`edgectl relay admin` makes another")
	}
	t := file.Token
	if t.Name == "" {
		t.Name = r.freeName(FirstAdmin)
		t.Invite.Name = t.Name
	}
	saved := t
	if err := r.saveToken(&saved); err != nil {
		return nil, err
	}
	return &t, os.Remove(path)
}
