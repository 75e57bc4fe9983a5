package store

import (
	"testing"
	"time"

	"github.com/edgectl/edgectl/fleet"
)

func TestALogLosesWhatHasExpiredButNothingWhileOnHold(t *testing.T) {
	t.Parallel()
	s, ctx := must(Open(t.TempDir(), quiet())), t.Context()
	defer s.Close()
	log := must(s.Log(ctx, "audit", Retention{Age: day}))
	// The third is old, but comes after one that is not, as when a clock has been put back.
	for _, age := range []time.Duration{3 * day, time.Hour, 2 * day} {
		must(log.put(message{Entry{Time: time.Now().Add(-age), Data: []byte("line")}, entryKey}))
	}
	first := func() uint64 {
		s.expireLogs(ctx)
		first, _, err := log.Bounds(ctx)
		check(t, err)
		return first
	}
	check(t, s.PutOnHold(ctx, fleet.Hold{}))
	if first() != 1 {
		t.Error("an entry went while the store was on hold")
	}
	check(t, s.Resume())
	if kept := first(); kept != 2 {
		t.Errorf("the log begins at %d", kept)
	}
}
