package registry

import (
	"cmp"
	"encoding/json"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/identity"
	"github.com/edgectl/edgectl/internal/wire"
	"github.com/edgectl/edgectl/relay/internal/gateway"
	"github.com/edgectl/edgectl/relay/internal/store"
)

const maxEnrollment = 4 << 10

func (r *Registry) serveEnroll(w http.ResponseWriter, request *http.Request) error {
	key, ok := gateway.PeerKey(request)
	if !ok {
		return fleet.Invalid("an enrolment needs a client certificate with the new key")
	}
	body, err := io.ReadAll(io.LimitReader(request.Body, maxEnrollment+1))
	if err != nil { // as on a slow network or a busy relay, which must not make the bot give up
		return fleet.Problemf(http.StatusServiceUnavailable, "the enrolment did not arrive in time").WithHint("try again")
	}
	var e wire.Enrollment
	if len(body) > maxEnrollment || json.Unmarshal(body, &e) != nil {
		return fleet.Invalid("the enrolment is not JSON of at most %d bytes", maxEnrollment)
	}
	entered := r.enroll(key, &e)
	if entered.err != nil {
		return entered.err
	}
	if entered.event != nil {
		if err := r.Events.Record(*entered.event); err != nil {
			return err
		}
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(entered.answer)
	return nil
}

// consider returns what letting e in takes, or nil if it has been answered with no change.
// spent has the tokens as the round has left them so far.
func (r *Registry) consider(e *entrant, spent map[identity.Fingerprint]*token) (_ *entry, err error) {
	if caller, err := r.Authenticate(fleet.KindCertificate, e.key); err == nil {
		e.answer.Name = caller.Name // the first answer was lost
		return nil, nil
	}
	t := spent[identity.Hash(e.request.Secret)]
	if t == nil {
		t, err = r.findToken(e.request.Secret)
	}
	if err == nil {
		err = r.checkToken(t, e.key)
	}
	if err != nil {
		return nil, err
	}
	if t.Invite != nil {
		return r.considerMember(t, e.key)
	}

	name := strings.ToLower(e.request.Name)
	if name != "" && t.Name != "" && name != t.Name {
		return nil, fleet.Invalid("the token is for a bot named %s, not %s", t.Name, fleet.Clip(name, 80)).WithHint("leave out --name")
	}
	name = cmp.Or(t.Name, name)
	former := r.formerBot(e.request.Former, e.key)
	if former != nil && !former.State().Clone && !t.Replace && (name == "" || name == former.Name) {
		e.answer = wire.Enrolled{Name: former.Name, Kept: true}
		return nil, nil
	}
	record := &Record{Name: cmp.Or(name, e.request.DefaultName), Key: e.key, Labels: t.Labels, Enrolled: time.Now().UTC()}
	add, err := r.considerBot(t, record)
	if err != nil {
		return nil, err
	}
	return &entry{record.Name, t, func() (*fleet.Event, error) {
		if err := add(); err != nil {
			return nil, err
		}
		if former != nil && former.State().Clone {
			// One of the twins now has a key of its own. If there are more, they are found again.
			_ = former.Change(func(s *State) bool { s.Clone = false; return true }) // it may just have been replaced
		}
		return &fleet.Event{Type: fleet.EventBotEnrolled, By: t.By, Bot: record.Name, Detail: "with token " + t.ID + " and key " + e.key.Short()}, nil
	}}, nil
}

func (r *Registry) checkToken(t *token, key identity.Fingerprint) error {
	const hint = "ask an admin for a new one"
	switch {
	case t == nil:
		return fleet.Denied("the relay does not know this token: it expired long ago, or is from before the relay was restored").WithHint(hint)
	case t.Revoked:
		return fleet.Denied("token %s has been revoked", t.ID).WithHint(hint)
	case t.Used >= t.Uses && !slices.Contains(t.Claims, key):
		return fleet.Denied("token %s has been used up", t.ID).WithHint(hint + ", with --uses for more than one bot")
	case time.Now().After(t.Expires):
		return fleet.Denied("token %s expired %s ago", t.ID, fleet.FormatDuration(time.Since(t.Expires))).WithHint(hint + ", with --ttl for longer")
	case r.expired(t):
		return fleet.Denied("token %s has expired, though the relay's clock was wrong when it was made or is wrong now", t.ID).WithHint(hint)
	}
	return nil
}

// formerBot returns the bot in good standing whose key vouches for key, or nil.
func (r *Registry) formerBot(proof []byte, key identity.Fingerprint) *Bot {
	voucher, ok := identity.Voucher(proof, key)
	if !ok {
		return nil
	}
	caller, err := r.Authenticate(fleet.KindCertificate, voucher)
	if err != nil {
		return nil
	}
	return r.BotOf(caller)
}

func (r *Registry) checkNewBot(t *token, name string) error {
	if err := fleet.CheckName(name); err != nil {
		return err
	}
	if err := t.checkScope(name, t.Labels); err != nil {
		return err
	}
	r.mu.RLock()
	defer r.mu.RUnlock()
	if r.bots[name] != nil {
		return fleet.Conflict("the name %s is taken", name).
			WithHint("choose another, or let a new machine take it over with `edgectl enroll %s --replace`", name)
	}
	// Whoever sees a name sees the records that were collected under it.
	if was := r.removed[name].Value; was != nil && t.checkScope(name, was.Labels) != nil {
		return fleet.Conflict("the name %s was a removed bot's, whose records are outside %s", name, t.Scope).WithHint("choose another")
	}
	if len(r.bots) >= fleet.MaxBots {
		return fleet.Conflict("the fleet has %d bots, which is the limit", fleet.MaxBots)
	}
	return nil
}

func (t *token) checkScope(name string, labels fleet.Labels) error {
	if t.Scope == "" {
		return nil
	}
	if scope, err := fleet.ParseGrant(t.Scope); err != nil || !scope.Match(&fleet.Bot{Name: name, Labels: labels}) {
		return fleet.Denied("%s would be outside %s, to which the token's maker is narrowed", name, t.Scope)
	}
	return nil
}

// considerBot returns what stores a new bot, in place of the one that the token replaces.
func (r *Registry) considerBot(t *token, record *Record) (add func() error, err error) {
	row := store.Row[Record]{Value: record}
	put := func(revision uint64) (err error) {
		row.Revision, err = r.botTable.Put(record.Name, record, revision)
		return err
	}
	write := func() error { return put(0) }
	if old := r.Bot(record.Name); old != nil && t.Replace {
		was := old.State()
		if err := t.checkScope(was.Name, was.Labels); err != nil {
			return nil, err
		}
		if was.Key == record.Key {
			return nil, fleet.Denied("this key has been revoked").WithHint("enrol with a new one")
		}
		record.Labels, record.Epoch, record.Founded = merged(was.Labels, t.Labels, nil), was.Epoch, was.View.Enrolled
		if err := r.dropClaims(was.Key); err != nil {
			return nil, err
		}
		write = func() error { return old.retire(put) }
	} else if err := r.checkNewBot(t, record.Name); err != nil {
		return nil, err
	}
	return func() (err error) {
		if err = write(); err == nil {
			r.addBot(row, time.Now())
		}
		return err
	}, nil
}
