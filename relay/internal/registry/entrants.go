package registry

import (
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/identity"
	"github.com/edgectl/edgectl/internal/wire"
	"github.com/edgectl/edgectl/relay/internal/gateway"
)

// entrant is a key that asks to be let in. Those that arrive during one round of writes share the next.
type entrant struct {
	key     identity.Fingerprint
	request *wire.Enrollment

	answer wire.Enrolled
	// event is nil if nothing changed.
	event *fleet.Event
	err   error
}

// entry is what letting an entrant in takes.
type entry struct {
	name  string
	token *token
	// add stores the key under the name. It is called beside those of other names.
	add func() (*fleet.Event, error)
}

// enroll lets a key in.
func (r *Registry) enroll(key identity.Fingerprint, request *wire.Enrollment) *entrant {
	e := &entrant{key: key, request: request, err: gateway.Stopping()}
	r.entrants.Add(e)
	<-r.entrants.Flushed()
	return e
}

func (r *Registry) enrollAll(waiting []*entrant) {
	r.admitting.Lock()
	defer r.admitting.Unlock()
	for len(waiting) > 0 {
		waiting = r.enrollRound(waiting)
	}
}

// enrollRound returns those that must wait for its outcome, as they have the key or the name of another.
// A use is counted before its key is added, so that a crash between the two never gives one too many.
func (r *Registry) enrollRound(waiting []*entrant) (later []*entrant) {
	entries, spent := map[*entrant]*entry{}, map[identity.Fingerprint]*token{}
	keys, names := map[identity.Fingerprint]bool{}, map[string]bool{}
	for _, e := range waiting {
		if keys[e.key] || len(entries) > 0 && r.size()+len(entries) >= fleet.MaxBots {
			later = append(later, e)
			continue
		}
		var next *entry
		next, e.err = r.consider(e, spent)
		if next == nil {
			continue
		} else if names[next.name] {
			later = append(later, e)
			continue
		}
		t := next.token
		if !slices.Contains(t.Claims, e.key) {
			t.Used, t.Claims = t.Used+1, append(slices.Clip(t.Claims), e.key)
		}
		entries[e], spent[t.Hash], keys[e.key], names[next.name] = next, t, true, true
	}

	var failure error
	for _, t := range spent {
		t.Claims = slices.DeleteFunc(slices.Clone(t.Claims), r.knows)
		if failure == nil {
			failure = r.saveToken(t)
		}
	}
	var adding errgroup.Group
	adding.SetLimit(concurrentWrites)
	for e, next := range entries {
		e.answer.Name, e.err = next.name, failure
		if failure == nil {
			adding.Go(func() error {
				e.event, e.err = next.add()
				return nil
			})
		}
	}
	_ = adding.Wait() // each has its own error
	return later
}

func (r *Registry) size() int {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return len(r.bots)
}

// knows reports whether a certificate's key has been let in, even if it was then revoked.
func (r *Registry) knows(key identity.Fingerprint) bool {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.callers[credential{fleet.KindCertificate, key}] != nil
}

// dropClaims keeps a key that is being shut out from enrolling again on the use that it has had.
func (r *Registry) dropClaims(key identity.Fingerprint) error {
	for _, row := range r.tokens {
		if at := slices.Index(row.Value.Claims, key); at >= 0 {
			t := *row.Value
			t.Claims = slices.Delete(slices.Clone(t.Claims), at, at+1)
			if err := r.saveToken(&t); err != nil {
				return err
			}
		}
	}
	return nil
}

// dropClaimsOf is dropClaims for each key of a member, which may be nil.
func (r *Registry) dropClaimsOf(m *member) error {
	if m == nil {
		return nil
	}
	for _, key := range m.Keys {
		if err := r.dropClaims(key.Key); err != nil {
			return err
		}
	}
	return nil
}
