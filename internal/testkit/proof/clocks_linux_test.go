package proof_test

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"syscall"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/testkit/proof"
	"github.com/edgectl/edgectl/internal/testkit/testclock"
)

// offset picks how far a clock jumps.
type offset func(*rand.Rand) time.Duration

func yearsAhead(r *rand.Rand) time.Duration { return between(r, 2*testclock.Year, 20*testclock.Year) }
func yearsBack(r *rand.Rand) time.Duration  { return -yearsAhead(r) }

func lessEitherWay(r *rand.Rand) time.Duration {
	return pick(r, 3*time.Minute, 40*time.Minute, 5*time.Hour, 40*testclock.Day) * pick[time.Duration](r, 1, -1)
}

// shift moves the machine's clock from where it stands, so that faults which overlap add up.
func (m *machine) shift(by time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.offset += by
	m.clock.Set(m.offset)
	m.w.history.Add(proof.Event{Kind: proof.ClockSet, Source: m.name, Detail: m.offset.Round(time.Second).String()})
}

// jump is a harm that moves a clock while its machine runs, and then puts it right.
func jump(r *rand.Rand, how offset) harm {
	return func(m *machine) func() {
		by := how(r)
		m.shift(by)
		return func() { m.shift(-by) }
	}
}

// startWrong is a harm that starts a machine with a wrong clock, and waits until it is up. That is put right as it runs, or at another start.
func startWrong(r *rand.Rand, how offset, await func(*machine)) harm {
	restart := func(m *machine, by time.Duration) {
		m.stop(syscall.SIGKILL)
		m.shift(by)
		m.start()
	}
	return func(m *machine) func() {
		by := how(r)
		restart(m, by)
		await(m)
		if r.IntN(2) == 0 {
			return func() { restart(m, -by) }
		}
		return func() { m.shift(-by) }
	}
}

// awaitBot waits until a bot answers.
func (w *world) awaitBot(m *machine) {
	w.hasty(m.name+" to answer", func(ctx context.Context) error {
		_, err := w.botUsage(ctx, m)
		return err
	})
}

// clockLane moves the clocks of running machines, beside whatever else befalls them.
func (w *world) clockLane() lane {
	r, l := dice("clock jumps"), lane{name: "clocks", recovered: func(*machine) {}}
	for _, whose := range []struct {
		name   string
		victim func(*rand.Rand) *machine
	}{{"the relay", func(*rand.Rand) *machine { return w.lead(nil) }}, {"a bot", among(w.bots)}} {
		l.faults = append(l.faults,
			fault{name: "put the clock of " + whose.name + " years ahead", victim: whose.victim, harm: jump(r, yearsAhead)},
			fault{name: "put the clock of " + whose.name + " years back", victim: whose.victim, harm: jump(r, yearsBack)},
			fault{name: "move the clock of " + whose.name + " by minutes to weeks", victim: whose.victim, harm: jump(r, lessEitherWay)},
		)
	}
	return l
}

// awaitThaw waits for what goes by the time to move on, now that every clock is right: the schedule, and each bot's entity.
func (w *world) awaitThaw(stream []proof.Row) {
	var first []fleet.JobRun
	w.retry("the schedule to start its job", func(ctx context.Context) error {
		runs, err := w.admin.JobRuns(ctx, scheduledJob)
		if err != nil {
			return err
		}
		if first == nil {
			first = runs
		}
		isNew := func(run fleet.JobRun) bool {
			return !slices.ContainsFunc(first, func(old fleet.JobRun) bool { return old.ID == run.ID })
		}
		return unless(slices.ContainsFunc(runs, isNew), "it has %d runs, and none is new", len(runs))
	})
	last := map[string]int{}
	for _, row := range stream {
		last[row.Source] = max(last[row.Source], row.N)
	}
	for _, m := range w.bots {
		w.retry("the entity of "+m.name+" to have its last record", func(ctx context.Context) error {
			entity, err := w.admin.Entity(ctx, "/source/"+m.name)
			if err != nil {
				return err
			}
			var latest proof.Row
			if err := json.Unmarshal(entity.Latest, &latest); err != nil {
				return fmt.Errorf("read %s: %w", entity.Latest, err)
			}
			return unless(latest.N == last[m.name], "it has record %d of %d, with the time %s", latest.N, last[m.name], entity.Time)
		})
	}
}
