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
		if t.Revoked || time.Now().After(t.Expires) {
			return "", false
		} else if t.Used < t.Uses {
			void++
		}
		t.Revoked = true // a spent one too, since the key that it was spent on may try again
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

// AdmittedLocally reports whether an identity was let in since some time by one who could write to the relay's folder.
func (r *Registry) AdmittedLocally(name string, since time.Time) bool {
	r.mu.RLock()
	defer r.mu.RUnlock()
	m := r.members[name].Value
	return m != nil && m.By == localAdmin && !m.Created.Before(since)
}
