package store

import (
	"testing"
	"time"
)

func TestAJumpIsStoredBeforeWhatBearsItsTime(t *testing.T) {
	t.Parallel()
	dir, ctx := t.TempDir(), t.Context()
	s := must(Open(dir, quiet()))
	must(s.LoadClock(ctx))
	log := must(s.Log(ctx, "records", Retention{}))

	// The true time is a year ahead of the machine's clock, as if that had just been put back.
	s.expiry.mu.Lock()
	s.expiry.clock.Now = s.expiry.clock.Now.Add(365 * day)
	s.expiry.mu.Unlock()
	written := time.Now()
	must(log.Append([]byte("record")))
	s.Close() // before the timekeeper has had a look

	s = must(Open(dir, quiet()))
	defer s.Close()
	must(s.LoadClock(ctx))
	if late := s.TrueTime(written).Sub(written).Round(day); late != 365*day {
		t.Errorf("the next start takes the record to be from %s after its time", late)
	}
}
