package runs

import (
	"net/http"
	"testing"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/wire"
	ht "github.com/edgectl/edgectl/relay/internal/hub/hubtest"
)

const twoYears = 2 * 365 * 24 * time.Hour

// restartWithClock starts the relay again with its clock moved. A bubble's own clock cannot
// be, so every stored run's time is moved the other way, and the store doubts the clock by as much.
func (r *rig) restartWithClock(jump time.Duration) {
	ht.Pass(0)
	for _, run := range r.service.runs {
		run.Created = run.Created.Add(-jump)
	}
	r.checkpoint()
	r.crash()
	r.log.with(func() { r.log.doubt += jump })
	r.start()
}

// linkWithClock links a bot whose clock is so far ahead of the relay's.
func (r *rig) linkWithClock(name string, ahead time.Duration) *bot {
	hello := ht.Hello(0, "first")
	hello.Clock = time.Now().Add(ahead)
	return r.linkWith(name, hello)
}

func TestAJumpOfTheClockEndsNoWaitAndLengthensNone(t *testing.T) {
	for name, jump := range map[string]time.Duration{"ahead": twoYears, "back": -twoYears} {
		scenario(t, "a queued run still starts, "+name, func(r *rig) {
			first := r.send("a", queued(time.Hour))
			r.restartWithClock(jump)
			second := r.send("a", queued(time.Hour))
			r.restart()
			ht.Equal(r.t, "the list", r.listed(""), []fleet.RunID{first.ID, second.ID})
			ht.Pass(time.Minute)
			ht.Equal(r.t, "what is sent", r.linkWithClock("a", -jump).got("action")[0].ID, first.ID)
		})
		scenario(t, "or expires on time, "+name, func(r *rig) {
			call := r.send("a", queued(time.Hour))
			ht.Pass(20 * time.Minute)
			r.restartWithClock(jump)
			r.wantAfter(40*time.Minute, call, "queued", "expired")
		})
		scenario(t, "a running one keeps its deadline, "+name, func(r *rig) {
			call, _ := r.running(change(fleet.SendOptions{Timeout: 10 * time.Minute}))
			ht.Pass(4 * time.Minute)
			r.restartWithClock(jump)
			r.linkWithClock("a", -jump)
			r.wantAfter(6*time.Minute+changeGrace, call, "running", "unknown")
		})
	}
}

// The relay cannot tell a night for which it was off from a jump of its clock.
func TestWhatRanOutWhileTheRelayWasOffDoesNotStartLate(t *testing.T) {
	const night = 12 * time.Hour
	scenario(t, "a queued run, if its bot's clock agrees", func(r *rig) {
		over := r.send("a", queued(time.Hour))
		open := r.send("a", queued(2*night))
		r.restartWithClock(night)
		ht.Equal(r.t, "what is sent", r.linkWithClock("a", 0).got("action")[0].ID, open.ID)
		r.want(over, "expired")
	})
	scenario(t, "a dispatched run is only asked about", func(r *rig) {
		call, _ := r.running(change(plain))
		r.restartWithClock(night)
		a := r.linkWithClock("a", 0)
		a.got("ask")
		a.answer(call, fleet.OK)
		r.want(call, "ok")
	})
}

func TestNoClockLetsARepeatFromBeforeTheHistoryRunAgain(t *testing.T) {
	for name, jump := range map[string]time.Duration{"ahead": twoYears, "back": -twoYears} {
		scenario(t, name, func(r *rig) {
			r.crash()
			r.log.resume(nil)
			droppedAt := stamp{Wall: time.Now().Add(-time.Minute - jump)}
			_, err := memoryLog{r.log, journalLog}.Append(wire.Append(nil, &stateEntry{CompleteAfter: droppedAt}))
			ht.Check(r.t, err)
			r.log.with(func() { r.log.doubt = jump })
			r.start()
			a := r.link("a")
			r.wantProblem(r.send("a", wire.Send{Age: 2 * time.Minute}), http.StatusGone)
			r.send("a", wire.Send{Age: 30 * time.Second})
			a.got("action")
		})
	}
}
