package proof_test

import (
	"context"
	"math/rand/v2"
	"slices"
	"syscall"
	"time"

	"github.com/edgectl/edgectl/internal/await"
	"github.com/edgectl/edgectl/internal/testkit/proof"
)

// harm does something to a machine, and returns what undoes it.
type harm func(*machine) (mend func())

func kill(m *machine) func() {
	m.stop(syscall.SIGKILL)
	return m.start
}

func freeze(m *machine) func() {
	m.signal(syscall.SIGSTOP)
	return func() { m.signal(syscall.SIGCONT) }
}

func cutOff(m *machine) func() { return m.cut(everyone) }

func cutFrom(others []*machine) harm {
	return func(m *machine) func() { return m.cut(addresses(without(others, m), "HOST")...) }
}

func fillDisk(m *machine) func() { return m.w.fill(m.disk) }

// fillServer restarts the server afterwards, as its operator must: NATS stops writing for good after an error.
func fillServer(m *machine) func() {
	free := fillDisk(m)
	return func() {
		free()
		kill(m)()
	}
}

// crash kills the bot, and leaves it to its shell.
func crash(m *machine) func() {
	m.w.await("the shell on "+m.name+" to start its bot", func() error { return unless(m.killChildren(), "it has none") })
	return func() {}
}

// restartEach stops each relay as a service manager would, and lets it serve again before the next.
func restartEach(first *machine) func() {
	for _, m := range append([]*machine{first}, without(first.w.relays, first)...) {
		m.stop(syscall.SIGTERM)
		m.start()
		m.w.awaitRelay(m)
	}
	return func() {}
}

type fault struct {
	name   string
	victim func(*rand.Rand) *machine
	harm   harm
	// fatal faults end a process, and so hide what it has leaked. One that deposes lasts until another relay leads.
	fatal, deposes bool
	// once is for one that is left out of later rounds.
	once bool
}

// lane is a series of faults, one at a time. Lanes run side by side, so faults of different kinds overlap.
type lane struct {
	name   string
	faults []fault
	// recovered waits until a victim can take the next fault.
	recovered func(*machine)
}

func among(machines []*machine) func(*rand.Rand) *machine {
	return func(r *rand.Rand) *machine { return pick(r, machines...) }
}

func (w *world) lanes(k *work) []lane {
	botLane := func(name string, bots []*machine) lane {
		clocks := dice(name + " clocks")
		return lane{name, []fault{
			{name: "kill a bot", victim: among(bots), harm: crash, fatal: true},
			{name: "kill a bot and its shell", victim: among(bots), harm: kill, fatal: true},
			{name: "pause a bot", victim: among(bots), harm: freeze},
			{name: "cut off a bot", victim: among(bots), harm: cutOff},
			{name: "fill a bot's disk", victim: among(bots), harm: fillDisk},
			{name: "cut a bot's power", victim: among(bots), harm: powerCut(name + " power"), fatal: true},
			{name: "start a bot with its clock years ahead", victim: among(bots), harm: startWrong(clocks, yearsAhead, w.awaitBot), fatal: true},
			{name: "start a bot with its clock years back", victim: among(bots), harm: startWrong(clocks, yearsBack, w.awaitBot), fatal: true},
		}, func(*machine) {}}
	}
	lanes := []lane{botLane("bots", w.bots[:2]), botLane("more bots", w.bots[2:]), w.clockLane(), {"lake", []fault{{
		name: "fill the lake", victim: among([]*machine{{name: "lake"}}), harm: func(*machine) func() { return w.lake.refuse() },
	}}, func(*machine) { _ = await.Sleep(w.ctx, 8*time.Second) }}}
	if len(w.relays) == 1 {
		clocks := dice("relay clocks")
		power := fault{name: "cut the power of the relay and its lake", victim: among(w.relays), harm: powerCut("relay power", w.lake.disks...), fatal: true}
		return append(lanes, lane{"relay", []fault{
			{name: "kill the relay", victim: among(w.relays), harm: kill, fatal: true},
			{name: "restart the relay", victim: among(w.relays), harm: restartEach, fatal: true},
			{name: "pause the relay", victim: among(w.relays), harm: freeze},
			{name: "cut off the relay", victim: among(w.relays), harm: cutOff},
			{name: "fill the relay's disk", victim: among(w.relays), harm: fillDisk, fatal: true},
			power, power, // one loses all that was not synced, and the other a part
			{name: "start the relay with its clock years ahead", victim: among(w.relays), harm: startWrong(clocks, yearsAhead, w.awaitAdmin), fatal: true},
			{name: "start the relay with its clock years back", victim: among(w.relays), harm: startWrong(clocks, yearsBack, w.awaitAdmin), fatal: true},
			{name: "restore the relay", victim: among(w.relays), harm: k.restore, fatal: true, once: true},
		}, w.awaitRelay})
	}
	lead := func(*rand.Rand) *machine { return w.lead(nil) }
	front := func(r *rand.Rand) *machine { return pick(r, without(w.relays, w.lead(nil))...) }
	relays := lane{"relays", []fault{
		{name: "kill the lead", victim: lead, harm: kill, fatal: true, deposes: true},
		{name: "pause the lead", victim: lead, harm: freeze, deposes: true},
		{name: "cut the lead from NATS", victim: lead, harm: cutFrom(w.servers), deposes: true},
		{name: "restart the relays in turn", victim: among(w.relays), harm: restartEach, fatal: true},
	}, w.awaitRelay}
	if long() {
		relays.faults = append(relays.faults,
			fault{name: "cut off the lead", victim: lead, harm: cutOff, deposes: true},
			fault{name: "cut the lead from the other relays", victim: lead, harm: cutFrom(w.relays)},
			fault{name: "kill a front", victim: front, harm: kill, fatal: true},
			fault{name: "pause a front", victim: front, harm: freeze},
			fault{name: "fill a relay's disk", victim: among(w.relays), harm: fillDisk},
		)
	}
	servers := lane{"NATS", []fault{
		{name: "kill a NATS server", victim: among(w.servers), harm: kill},
		{name: "pause a NATS server", victim: among(w.servers), harm: freeze},
		{name: "cut a NATS server from the others", victim: among(w.servers), harm: cutFrom(w.servers)},
		{name: "fill a NATS server's disk", victim: among(w.servers), harm: fillServer},
		{name: "cut a NATS server's power", victim: among(w.servers), harm: powerCut("NATS power")},
	}, w.awaitServer}
	if long() {
		servers.faults = append(servers.faults,
			fault{name: "cut off a NATS server", victim: among(w.servers), harm: cutOff},
			fault{name: "cut the power of every NATS server", victim: among([]*machine{{name: "nats"}}), harm: func(*machine) func() { return w.cutPower(0, w.servers) }},
		)
		servers.recovered = func(*machine) { together(w.servers, w.awaitServer) }
	}
	return append(lanes, relays, servers)
}

// storm deals each lane's faults in a shuffled order, again and again, until the time is up and each has been applied.
func (w *world) storm(lanes []lane, work *work) {
	began := time.Now()
	calm := func() bool { return long() && time.Since(began) > *length*2/3 }
	work.upgrading(func() bool { return long() && !calm() })
	stop := w.tellProgress(began)
	defer stop()
	together(lanes, func(l lane) {
		r := dice(l.name)
		for round := 0; ; round++ {
			deck := slices.Clone(l.faults)
			r.Shuffle(len(deck), func(i, j int) { deck[i], deck[j] = deck[j], deck[i] })
			for _, f := range deck {
				if w.ctx.Err() != nil || round > 0 && time.Since(began) > *length {
					return
				} else if round > 0 && (f.once || f.fatal && calm()) {
					continue
				}
				l.recovered(w.apply(f, r))
				work.awaitProgress()
				_ = await.Sleep(w.ctx, between(r, time.Second, 3*time.Second))
				if long() {
					_ = await.Sleep(w.ctx, between(r, 0, 10*time.Second))
				}
			}
		}
	})
	w.t.Logf("the faults are over after %s", time.Since(began).Round(time.Second))
}

// tellProgress keeps a long run from looking hung.
func (w *world) tellProgress(began time.Time) (stop func()) {
	ctx, stop := context.WithCancel(w.ctx)
	go func() {
		for await.Sleep(ctx, 3*time.Minute) == nil {
			events, statuses, _ := proof.Tally(w.events())
			w.t.Logf("after %s: %d faults, results %v", time.Since(began).Round(time.Minute), events[proof.Fault], statuses)
		}
	}()
	return stop
}

// apply harms a machine, mends it after a while, and returns it.
func (w *world) apply(f fault, r *rand.Rand) *machine {
	hold := between(r, 500*time.Millisecond, 5*time.Second)
	if long() && r.IntN(12) == 0 {
		// Past 28 s a connection is given up, and past a minute a bot.
		hold = between(r, 20*time.Second, 75*time.Second)
	}
	m := f.victim(r)
	w.history.Add(proof.Event{Kind: proof.Fault, Source: m.name, Detail: f.name})
	mend, began := f.harm(m), time.Now()
	if f.deposes {
		if next := w.lead(m); w.ctx.Err() == nil {
			w.history.Add(proof.Event{Kind: proof.Takeover, Source: next.name})
		}
	}
	_ = await.Sleep(w.ctx, hold-time.Since(began))
	mend()
	w.history.Add(proof.Event{Kind: proof.Healed, Source: m.name, Detail: f.name})
	return m
}
