// Package registrytest leaves a stopped relay's store as a crash at a chosen moment would.
package registrytest

import (
	"log/slog"
	"path/filepath"
	"testing"

	"github.com/edgectl/edgectl/fleet"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
	"github.com/edgectl/edgectl/relay/internal/store"
)

// RevokeAndCrash takes an identity out of the store in the data folder, and ends none of its work.
func RevokeAndCrash(t testing.TB, data, name string) {
	t.Helper()
	s, err := store.Open(filepath.Join(data, "store"), slog.New(slog.DiscardHandler))
	tf.Check(t, err)
	defer s.Close()
	members, err := store.OpenTable[fleet.Identity](t.Context(), s, "members")
	tf.Check(t, err)
	rows, err := members.Rows(t.Context())
	tf.Check(t, err)
	for _, row := range rows {
		if row.Value.Name == name {
			tf.Check(t, members.Delete(row.Revision))
			return
		}
	}
	t.Fatalf("nobody named %s has access", name)
}
