package registry

import (
	"encoding/binary"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/identity"
	"github.com/edgectl/edgectl/relay/internal/gateway"
)

// Admission stands for one letting in of one key, and does not tell whose. A key that is let in again has another.
type Admission = identity.Fingerprint

func admissionOf(key identity.Fingerprint, at time.Time) Admission {
	return identity.Hash(binary.BigEndian.AppendUint64(key[:], uint64(at.UnixMicro())))
}

// OnShutOut adds what is called when a bot, a person or a program loses its admission, before the caller is answered.
// It must not call the registry, and is added before the relay serves. It is called at once for the bots that are revoked.
func (r *Registry) OnShutOut(listener func(...Admission)) {
	r.shutOutListener = listener
	r.OnChange(func(b *Bot) {
		if s := b.State(); s.Gone() {
			listener(admissionOf(s.Key, s.Enrolled))
		}
	})
	var revoked []Admission
	for _, b := range r.All() {
		if s := b.State(); s.Revoked {
			revoked = append(revoked, admissionOf(s.Key, s.Enrolled))
		}
	}
	listener(revoked...)
}

func (r *Registry) memberShutOut(m *member) {
	if r.shutOutListener != nil {
		r.shutOutListener(admissionOf(m.Key, m.Created))
	}
}

// RevokeAgain revokes each bot, person and program whose admission is known to have ended, and returns them as the audit log names them.
func (r *Registry) RevokeAgain(by string, ended func(Admission) bool) (names []string, err error) {
	caller := &gateway.Caller{By: by}
	for _, m := range r.memberList() {
		if !ended(admissionOf(m.Key, m.Created)) {
			continue
		}
		if _, err := r.revokeAccess(caller, m.Name); err != nil {
			return names, err
		}
		names = append(names, m.Name)
	}
	for _, b := range r.All() {
		if s := b.State(); s.Gone() || !ended(admissionOf(s.Key, s.Enrolled)) {
			continue
		}
		if _, err := r.shutOut(caller, b.Name, fleet.EventBotRevoked); err != nil {
			return names, err
		}
		names = append(names, b.caller.By)
	}
	return names, nil
}

// Members returns the names of the people and programs that have access, sorted.
func (r *Registry) Members() []string {
	var names []string
	for _, m := range r.identities() {
		names = append(names, m.Name)
	}
	return names
}

func (r *Registry) memberList() []*member {
	r.mu.RLock()
	defer r.mu.RUnlock()
	list := make([]*member, 0, len(r.members))
	for _, row := range r.members {
		list = append(list, row.Value)
	}
	return list
}

// Voucher is what it takes to let a bot in again whose row the store has lost.
type Voucher struct {
	Name     string               `json:"name"`
	Key      identity.Fingerprint `json:"key"`
	Labels   fleet.Labels         `json:"labels,omitempty"`
	Enrolled time.Time            `json:"enrolled"`
}

// Voucher returns the bot's.
func (b *Bot) Voucher() Voucher {
	s := b.State()
	return Voucher{s.Name, s.Key, s.Labels, s.Enrolled}
}

// Admission returns the admission that the voucher is for.
func (v *Voucher) Admission() Admission { return admissionOf(v.Key, v.Enrolled) }

// HasLost reports whether the registry knows neither the voucher's key nor a later machine of its name.
func (r *Registry) HasLost(v *Voucher) bool {
	namesake := r.Bot(v.Name)
	return !r.knows(v.Key) && (namesake == nil || namesake.State().Enrolled.Before(v.Enrolled))
}

// Readmit lets in a bot that the registry has lost, in place of any earlier machine of its name, and reports whether it did.
func (r *Registry) Readmit(v *Voucher) (bool, error) {
	r.admitting.Lock()
	defer r.admitting.Unlock()
	if !r.HasLost(v) {
		return false, nil
	}
	record := &Record{Name: v.Name, Key: v.Key, Enrolled: v.Enrolled}
	add, err := r.considerBot(&token{Token: fleet.Token{Replace: true}}, record)
	if err != nil {
		return false, err
	}
	record.Labels = v.Labels
	return true, add()
}
