package runs

import (
	"time"

	"github.com/edgectl/edgectl/internal/wire"
)

// While the relay runs, every wait is measured on the monotonic clock, which never jumps. Only
// a start has to ask how long ago something was, and it takes the shortest time that it can believe.

// steadyLag is how far the store's steady clock may be behind after a crash, since it is not written down each moment.
const steadyLag = 10 * time.Minute

// stamp is a moment that can be stored: what the machine's clock said, and how far that was ahead of the store's steady clock.
type stamp struct {
	Wall  time.Time
	Doubt time.Duration
}

func (at *stamp) Fields(c *wire.Codec) {
	c.Time(&at.Wall)
	wire.Int(c, &at.Doubt)
}

// latest is the later of the stamp's two readings.
func (at stamp) latest() time.Time { return at.Wall.Add(max(0, -at.Doubt)) }

func (s *Service) stampOf(moment time.Time) stamp {
	if moment.IsZero() {
		return stamp{}
	}
	now := time.Now()
	return stamp{Wall: now.Round(0).Add(-now.Sub(moment)), Doubt: s.storage.ClockDoubt()}
}

// momentOf puts a stamp on this process's monotonic clock. The result is never in the future.
func (s *Service) momentOf(at stamp) time.Time {
	if at.Wall.IsZero() {
		return time.Time{}
	}
	now := time.Now()
	byWall := now.Round(0).Sub(at.Wall)
	bySteady := byWall - s.storage.ClockDoubt() + at.Doubt
	age := min(byWall, bySteady)
	if age < -steadyLag { // the clock that says so has been put back
		age = max(byWall, bySteady)
	}
	return now.Add(-max(age, 0))
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

// resumeClock gives a run that was read from the log its place on the monotonic clock.
func (s *Service) resumeClock(r *run) {
	r.sent = s.momentOf(r.sentAt())
	unbelieved := time.Now().Round(0).Sub(r.sentAt().latest()) - time.Since(r.sent)
	if unbelieved > steadyLag {
		r.unbelieved = unbelieved
	}
}

func (s *spec) sentAt() stamp { return stamp{s.Created, s.Doubt} }

// storedTime returns a moment of the run as the log has it: by the clock that gave Created, whatever that has done since.
func (r *run) storedTime(moment time.Time) time.Time { return r.Created.Add(moment.Sub(r.sent)) }

// momentOf undoes storedTime.
func (r *run) momentOf(stored time.Time) time.Time {
	return r.sent.Add(max(min(stored.Sub(r.Created), time.Since(r.sent)), 0))
}

// cameInTimeLocked is asked while the task's bot is linked. It is false only if a queued run's time ran out during a stop whose length
// the relay could not believe by itself. The bot's clock is the second witness: if it agrees, the run must not start so late.
func (t *task) cameInTimeLocked() bool {
	r := t.run
	end := r.sentAt().latest().Add(r.Queue)
	if r.Queue == 0 || r.unbelieved == 0 || !time.Now().Round(0).After(end) || !t.bot.bot.Clock().After(end) {
		t.cameInTime = true
	}
	return t.cameInTime
}
