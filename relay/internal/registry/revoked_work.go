package registry

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/identity"
)

// OnRevoke adds what ends the work that a person or a program set going, and lists it. It is called with the
// name of the identity and of whoever revoked it, once that is on disk. It is added before the relay serves.
func (r *Registry) OnRevoke(end func(name, by string) []fleet.EndedWork) {
	r.enders = append(r.enders, end)
}

func (r *Registry) endWork(name, by string) []fleet.EndedWork {
	ended := []fleet.EndedWork{}
	for _, end := range r.enders {
		ended = append(ended, end(name, by)...)
	}
	return ended
}

// voidTokens revokes the tokens that concerns picks. One that has expired
// goes too, since a wrong clock may be the cause. It is called with admitting held.
func (r *Registry) voidTokens(concerns func(*token) bool) (ended []fleet.EndedWork, err error) {
	for _, row := range r.tokens {
		t := *row.Value
		if !concerns(&t) || t.Revoked || t.Used >= t.Uses {
			continue
		}
		if !r.expired(&t) {
			ended = append(ended, fleet.EndedWork{Kind: "token", ID: t.ID, Outcome: "revoked"})
		}
		t.Revoked = true
		if err := r.saveToken(&t); err != nil {
			return nil, err
		}
	}
	slices.SortFunc(ended, func(a, b fleet.EndedWork) int { return strings.Compare(a.ID, b.ID) })
	return ended, nil
}

// describeEnded names the first few, to follow a grant in the audit log.
func describeEnded(ended []fleet.EndedWork) string {
	const most = 10
	var text strings.Builder
	for _, work := range ended[:min(len(ended), most)] {
		fmt.Fprintf(&text, "; %s %s %s", work.Kind, work.ID, work.Outcome)
	}
	if len(ended) > most {
		fmt.Fprintf(&text, "; and %d more", len(ended)-most)
	}
	return text.String()
}

// IsMember reports whether a person or a program has the name, even one whose access has expired. That is all that a service need ask at
// its start, since the name of one who was revoked cannot be granted again before the relay serves.
func (r *Registry) IsMember(name string) bool {
	m := r.memberRow(name).Value
	return m != nil && !m.isRevoked()
}

// Stands reports whether the identity whose caller had this Key has not been revoked. It may have expired, or have another key by now.
func (r *Registry) Stands(key identity.Fingerprint) bool {
	r.mu.RLock()
	defer r.mu.RUnlock()
	if m := r.origins[key]; m != nil {
		return !m.isRevoked()
	}
	bot := r.callers[credential{fleet.KindCertificate, key}]
	return bot != nil && bot.Role == fleet.RoleBot && !bot.Revoked()
}

// StillAdmitted reports whether the person or program that had a name at some time has not been revoked since.
// It rests on the clock, and is for the work of version 0.1.0, which outlived a revocation.
func (r *Registry) StillAdmitted(name string, since time.Time) bool {
	r.mu.RLock()
	defer r.mu.RUnlock()
	m := r.members[name].Value
	// One that was let in while the clock was ahead would otherwise seem newer than all of its work.
	return m != nil && (!m.Created.After(since) || time.Until(m.Created) > clockSlack)
}

// RevokedWhileDown is who ends, at a start, the work that a crash kept a revocation from ending.
const RevokedWhileDown = "relay:revocation"
