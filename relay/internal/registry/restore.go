package registry

import (
	"context"
	"time"

	"github.com/edgectl/edgectl/internal/identity"
	"github.com/edgectl/edgectl/relay/internal/store"
)

// Restored revokes the tokens and invites in a store that has been restored, since any
// may have been spent or revoked after the backup. It returns how many were still good.
func Restored(ctx context.Context, s *store.Store) (void int, err error) {
	err = store.Revise(ctx, s, "tokens", func(t *token) (key string, changed bool) {
		if t.Revoked {
			return "", false
		}
		if t.Used < t.Uses && time.Now().Before(t.Expires) {
			void++
		}
		// A spent one goes too, since its key may try again, and an expired one, since the clock may be wrong.
		t.Revoked = true
		return t.Hash.String(), true
	})
	return void, err
}

// RecoveryAdmin is the name of the admin that a restore or a repair makes. It gains a number if it is taken.
const RecoveryAdmin = "recovery"

// AddRecoveryAdmin lets in the holder of key, and returns its name.
func (r *Registry) AddRecoveryAdmin(key identity.Fingerprint) (string, error) {
	return r.addLocalAdmin(r.freeName(RecoveryAdmin), key)
}

// Admissions returns a number that each identity which is let in from now on is after. It needs no clock.
func (r *Registry) Admissions() (last uint64) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	for _, row := range r.members {
		last = max(last, row.Revision)
	}
	return last
}

// AdmittedLocally reports whether an identity was let in after Admissions said after, by one who could write to the relay's folder.
func (r *Registry) AdmittedLocally(name string, after uint64) bool {
	r.mu.RLock()
	defer r.mu.RUnlock()
	row := r.members[name]
	return row.Value != nil && row.Value.By == localAdmin && row.Revision > after
}
