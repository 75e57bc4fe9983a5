package registry

import (
	"time"

	"github.com/edgectl/edgectl/fleet"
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

// StillAdmitted reports whether the person or program that had a name at some time has not been revoked since.
func (r *Registry) StillAdmitted(name string, since time.Time) bool {
	r.mu.RLock()
	defer r.mu.RUnlock()
	m := r.members[name].Value
	return m != nil && !m.Created.After(since)
}
