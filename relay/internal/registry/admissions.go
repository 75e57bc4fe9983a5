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

// OnShutOut adds what is called when a bot, a person, a program, a key or a group loses its admission, before the caller is answered.
// It must not call the registry, and is added before the relay serves. It is called at once for the bots that are revoked.
// hasEnded reports whether the listener has heard of an admission, now or before the store lost it.
func (r *Registry) OnShutOut(listener func(...Admission), hasEnded func(Admission) bool) {
	r.witness, r.hasEnded = listener, hasEnded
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

// admission is the one that ends when the member is revoked. A person's needs nothing from the store, which may have lost all of them.
func (m *member) admission() Admission {
	if m.Person != nil {
		return identity.Hash(binary.BigEndian.AppendUint64(m.Origin[:], uint64(m.Person.Readmissions)))
	}
	return admissionOf(m.Origin, m.Created)
}

// The kinds of fleet.EndedWork that stand for an admission, whose short form is the ID.
const (
	endedKey     = "key"
	endedMapping = "mapping"
)

// endAdmissions has the fleet remember that admissions have ended, and lists them for the audit log, where Recheck finds them.
func (r *Registry) endAdmissions(kind string, admissions ...Admission) (ended []fleet.EndedWork) {
	r.witness(admissions...)
	for _, admission := range admissions {
		ended = append(ended, fleet.EndedWork{Kind: kind, ID: admission.Short(), Outcome: "retired"})
	}
	return ended
}

// endKeysAndGroupsAgain ends the keys and the mappings whose admissions are known to have ended, and names them.
func (r *Registry) endKeysAndGroupsAgain(by string, ended func(Admission) bool) (names []string, err error) {
	for _, m := range r.memberList() {
		retired, err := r.retireAgain(by, m.Name, ended)
		if err != nil {
			return names, err
		}
		if retired {
			names = append(names, "key:"+m.Name)
		}
	}
	for _, group := range r.Groups() {
		if !ended(groupAdmission(&group)) {
			continue
		}
		if _, err := r.UnmapGroup(&gateway.Caller{By: by}, group.Name); err != nil {
			return names, err
		}
		names = append(names, "group:"+group.Name)
	}
	return names, nil
}

// RevokeAgain ends whatever has an admission that is known to have ended, and returns the names. Those of bots, keys and groups say what they are.
func (r *Registry) RevokeAgain(by string, ended func(Admission) bool) (names []string, err error) {
	for _, m := range r.memberList() {
		if m.isRevoked() || !ended(m.admission()) {
			continue
		}
		if err := r.revokeAgain(by, m.Name); err != nil {
			return names, err
		}
		names = append(names, m.Name)
	}
	others, err := r.endKeysAndGroupsAgain(by, ended)
	names = append(names, others...)
	if err != nil {
		return names, err
	}
	caller := &gateway.Caller{By: by}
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
		if m.State == fleet.AccessActive {
			names = append(names, m.Name)
		}
	}
	return names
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
