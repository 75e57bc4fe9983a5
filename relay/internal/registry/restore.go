package registry

import (
	"context"
	"time"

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
