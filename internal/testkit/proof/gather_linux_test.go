package proof_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
	"github.com/edgectl/edgectl/internal/release"
	"github.com/edgectl/edgectl/internal/supervision"
	"github.com/edgectl/edgectl/internal/testkit/proof"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
)

// baseline is the fleet at rest before any fault.
type baseline struct {
	epochs map[string]uint64
	// usages are by role: the lead, a front, or a bot's name.
	usages map[string]proof.Usage
}

// baseline first has the fleet do some of everything, so that what it opens only once is open.
func (w *world) baseline(k *work) baseline {
	w.publish(versions[1])
	k.resume()
	k.awaitProgress()
	k.rest()
	k.inspectApps()
	w.must("the first records to reach the lake", w.flush)
	b := baseline{map[string]uint64{}, map[string]proof.Usage{}}
	w.must("the usage before the faults", func(ctx context.Context) error {
		for _, bot := range w.botsNow() {
			b.epochs[bot.Name] = bot.Epoch
		}
		growths, err := w.usages(ctx, nil)
		for _, g := range growths {
			b.usages[role(g.Process)] = g.After
		}
		return errors.Join(err, unless(len(b.epochs) == len(w.bots), "the bots are not listed"))
	})
	return b
}

// role is what a process is compared by, since a relay that leads at the end may not have at the start.
func role(process string) string { return process[strings.LastIndexByte(process, ' ')+1:] }

// usages measures every relay and bot.
func (w *world) usages(ctx context.Context, before map[string]proof.Usage) (growths []proof.Growth, err error) {
	lead := w.lead(nil)
	for _, m := range slices.Concat(w.relays, w.bots) {
		g, measure := proof.Growth{Process: m.name}, w.relayUsage
		switch {
		case m == lead:
			g.Process += " as lead"
		case slices.Contains(w.relays, m):
			g.Process += " as front"
		default:
			measure = w.botUsage
		}
		if g.After, err = measure(ctx, m); err != nil {
			return nil, fmt.Errorf("measure %s: %w", m.name, err)
		}
		g.Before = before[role(g.Process)]
		growths = append(growths, g)
	}
	return growths, unless(w.lead(nil) == lead, "the lead changed meanwhile")
}

func (w *world) relayUsage(ctx context.Context, m *machine) (usage proof.Usage, err error) {
	text, err := w.get(ctx, m, "/metrics")
	if err != nil {
		return usage, err
	}
	for name, to := range map[string]*int{"go_goroutines": &usage.Goroutines, "process_open_fds": &usage.Files, "go_memstats_next_gc_bytes": &usage.Memory} {
		_, rest, _ := strings.Cut(string(text), "\n"+name+" ")
		number, _, _ := strings.Cut(rest, "\n")
		value, err := strconv.ParseFloat(number, 64)
		if err != nil {
			return usage, fmt.Errorf("read %s: %w", name, err)
		}
		*to = int(value)
	}
	usage.Memory /= 2 // the collector's goal is twice what it last found alive
	return usage, nil
}

func (w *world) botUsage(ctx context.Context, m *machine) (usage proof.Usage, err error) {
	run, err := w.admin.Send(ctx, client.Request{Target: m.name, Action: proof.ActionUsage})
	if err != nil {
		return usage, err
	} else if !run.OK() {
		return usage, fmt.Errorf("the answer is %+v", run.Results)
	}
	return usage, json.Unmarshal(run.Results[0].Output, &usage)
}

// gather waits for the fleet to come to rest, and reads its state. What
// never comes to rest is read as it stands, for the checker to name.
func (w *world) gather(k *work, before baseline) *proof.Evidence {
	began := time.Now()
	e := &proof.Evidence{Releases: w.releases, Panics: map[string]string{}, Restore: k.restored}
	w.readFleet(e, before)
	k.inspectApps()
	w.awaitThaw(e.Stream)
	w.awaitSchedules()
	// Connections that a fault left half open take a while to be given up, and garbage to be collected.
	w.retry("usage to fall back", func(ctx context.Context) (err error) {
		e.Usages, err = w.usages(ctx, before.usages)
		for _, g := range e.Usages {
			err = errors.Join(err, unless(len(g.Excess()) == 0, "%s", g.Excess()))
		}
		return err
	})
	w.await("the follower to catch up", func() error {
		e.Followed = k.follower.seen()
		return unless(len(e.Followed) >= len(e.Stream), "it has %d of %d", len(e.Followed), len(e.Stream))
	})
	// What the relay says may come from its memory. Only what it says after a power cut is known to be stored.
	if w.ctx.Err() == nil {
		w.history.Add(proof.Event{Kind: proof.Fault, Source: "all", Detail: "cut the power of every relay and NATS server"})
		w.cutPower(0, slices.Concat(w.servers, w.relays), w.lake.disks...)()
		together(w.relays, w.awaitRelay)
		w.readFleet(e, before)
	}
	k.awaitLeaverAnswer()
	w.retry("the audit log", func(ctx context.Context) (err error) {
		e.Audit, err = w.admin.Audit(ctx, fleet.Filter{Limit: fleet.MaxListed})
		return err
	})
	w.retry("the lake to be written", w.flush)
	e.Lake = readLake(w.t, w.lake.folder())
	for _, m := range slices.Concat(w.relays, w.bots) {
		if line := panicLine.FindString(tf.Read(m.logFile())); line != "" {
			e.Panics[m.name] = line
		}
	}
	e.History = w.events()
	w.t.Logf("the fleet has been read after another %s", time.Since(began).Round(time.Second))
	return e
}

// readFleet reads the runs, the streams and the bots.
func (w *world) readFleet(e *proof.Evidence, before baseline) {
	var rollout *fleet.Rollout
	w.await("the last rollout to end", func() (err error) {
		rollout, err = w.lastRollout()
		return err
	})
	e.Runs = map[fleet.RunID]fleet.Run{}
	w.await("every run to have its result", func() error { return w.readRuns(e) })
	w.await("every record to arrive", func() error { return w.readRecords(e) })
	w.await("the bots to be online", func() error {
		e.Bots = w.botsNow()
		return w.allOnline(e.Bots)
	})
	for i := range e.Bots {
		b := &e.Bots[i]
		b.Digest, b.FirstEpoch = release.DigestOf(w.executable(b.Name)), before.epochs[b.Name]
		if rollout != nil {
			b.Upgrade, b.Target = rollout.Bots[slices.IndexFunc(rollout.Bots, func(u fleet.Upgrade) bool { return u.Bot == b.Name })], rollout.Version
		}
	}
}

var panicLine = regexp.MustCompile(`(?m)^(panic: |fatal error: |.*panic serving).*`)

func (w *world) bot(name string) *machine {
	return w.bots[slices.IndexFunc(w.bots, func(m *machine) bool { return m.name == name })]
}

func (w *world) executable(bot string) string { return supervision.Executable(w.bot(bot).botDir()) }

// readRuns asks about each run that has no settled results yet, and returns an error if some still have none.
func (w *world) readRuns(e *proof.Evidence) (open error) {
	history := w.events()
	exposed := proof.SentBeforeRestore(history)
	settled := func(event proof.Event) bool {
		run, known := e.Runs[event.Run]
		return known && !slices.ContainsFunc(run.Results, func(r fleet.Result) bool {
			staysUnknown := r.Status == fleet.Unknown && exposed[event.Tag]
			return !proof.Settled(r.Status) && !staysUnknown
		})
	}
	for _, event := range history {
		if event.Kind != proof.Accepted && event.Kind != proof.Began || settled(event) {
			continue
		}
		ctx, cancel := context.WithTimeout(w.t.Context(), attempt)
		run, err := w.admin.Run(ctx, event.Run)
		cancel()
		if hasStatus(err, http.StatusNotFound) {
			continue
		} else if err != nil {
			return err
		}
		e.Runs[run.ID] = *run
		if !settled(event) {
			open = fmt.Errorf("%s (%s) has %s", event.Tag, run.ID, run.Counts)
		}
	}
	return open
}

// readRecords returns an error if some that were written have not arrived.
func (w *world) readRecords(e *proof.Evidence) (err error) {
	written := 0
	for _, event := range w.events() {
		if event.Kind == proof.Wrote {
			written += event.Count
		}
	}
	ctx, cancel := context.WithTimeout(w.t.Context(), patience)
	defer cancel()
	e.Stream, err = w.readStreams(ctx)
	if err != nil {
		return err
	}
	distinct := map[proof.Row]bool{}
	for _, row := range slices.Concat(e.Stream, e.Restore.Had) {
		distinct[proof.Row{Source: row.Source, N: row.N}] = true
	}
	return unless(len(distinct) >= written, "%d of %d have", len(distinct), written)
}
