package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
	"github.com/edgectl/edgectl/internal/testkit/crowd"
	"github.com/edgectl/edgectl/internal/wire"
)

// scale does an operator's work on a large fleet, beside ten times what it takes on one a tenth
// of the size. A ratio well under 1 is something that grows faster than the fleet.
func scale(b *bench) error {
	size := fleetSize(b)
	small, err := b.operate(size / 10)
	if err != nil {
		return err
	}
	large, err := b.operate(size)
	for i, r := range large {
		r.Name, r.Peer, r.PeerName = fmt.Sprintf("scale/bots=%d/%s", size, r.Name), 10*small[i].Ours, fmt.Sprintf("10 × %d bots", size/10)
		b.less(r)
	}
	return err
}

// operator is a relay with a crowd, and the figures taken of it so far.
type operator struct {
	*relay
	crowd *served
	rows  []row
	err   error
}

// take adds a figure, unless an earlier one has failed.
func (o *operator) take(name, unit string, rounds int, try trial) {
	if o.err != nil {
		return
	}
	got, err := alternate(rounds, try)
	if err != nil {
		o.err = fmt.Errorf("%s on %d bots: %w", name, o.crowd.size, err)
		return
	}
	o.bench.notef("    %s: %.1f %s", name, got[0], unit)
	o.rows = append(o.rows, row{Name: name, Unit: unit, Ours: got[0]})
}

func (b *bench) operate(size int) ([]row, error) {
	defer b.cleanUp()
	b.notef("  %d bots", size)
	o := &operator{}
	enrolment, err := timed(func() (err error) {
		o.relay, o.crowd, err = b.serveBots(size, "")
		return err
	})()
	if err != nil {
		return nil, err
	}
	o.rows = append(o.rows, row{Name: "enrol and link", Unit: "ms", Ours: enrolment})
	time.Sleep(2500 * time.Millisecond) // past a new link's first heartbeats
	if !b.quick {
		o.take("idle", "ms of CPU in 10 s", 1, o.idle)
		o.take("idle, with a TUI open", "ms of CPU in 10 s", 1, o.watched)
	}
	o.take("memory", "MB", 1, func() (float64, error) {
		used, err := o.process.usage()
		return (used.resident - o.crowd.empty.resident) / 1e6, err
	})
	o.take("edgectl bots", "ms", 3, o.cli(size, "bots"))
	o.take("edgectl send all ping", "ms", 3, o.cli(1, "send", "all", "ping"))
	o.take("durable send all", "ms", 3, timed(func() error { return o.echoAll(crowd.Change, size) }))
	o.take("edgectl bots label all", "ms", 1, o.cli(size, "bots", "label", "all", "ring=2", "--yes"))
	o.take("the TUI's first pulse", "ms", 3, timed(o.firstPulse))
	o.take("the TUI's list of actions", "ms", 1, timed(func() error {
		offers, err := o.Actions(b.ctx, "all")
		return errors.Join(err, o.counted("lists of actions", len(offers)))
	}))
	o.deployTemplate()
	o.rollOut()
	o.take("start of the relay", "ms", 1, o.startAlone)
	return o.rows, o.err
}

func (o *operator) counted(what string, count int) error {
	if count != o.crowd.size {
		return fmt.Errorf("there are %d %s", count, what)
	}
	return nil
}

// cli is the trial of a command that succeeds, and prints at least so many lines.
func (o *operator) cli(least int, args ...string) trial {
	return timed(func() error {
		out, err := o.bench.output(o.env, append([]string{o.bench.edgectl}, args...)...)
		if lines := strings.Count(out, "\n"); err == nil && lines < least {
			err = fmt.Errorf("it printed only %d lines", lines)
		}
		return err
	})
}

// idle returns the processor time that a heartbeat from each bot takes, and fails if any file was written meanwhile.
func (o *operator) idle() (float64, error) {
	files := o.written()
	before, err := o.process.usage()
	if err != nil {
		return 0, err
	}
	time.Sleep(wire.Heartbeat)
	after, err := o.process.usage()
	if now := o.written(); err == nil && !maps.Equal(files, now) {
		maps.DeleteFunc(now, func(path string, at time.Time) bool { return files[path].Equal(at) })
		err = fmt.Errorf("an idle relay wrote to its disk: %v", now)
	}
	// The kernel counts in hundredths of a second, so less than one of them shows as one.
	return max(float64((after.cpu - before.cpu).Milliseconds()), 10), err
}

// watched is idle with someone following the pulse, from after its first message.
func (o *operator) watched() (float64, error) {
	ctx, cancel := context.WithCancel(o.bench.ctx)
	defer cancel()
	first := make(chan error, 1)
	go func() {
		defer close(first)
		for _, err := range o.Pulse(ctx) {
			select {
			case first <- err:
			default:
			}
		}
	}()
	if err := <-first; err != nil {
		return 0, err
	}
	return o.idle()
}

// written returns when each of the relay's files of data was last written. It leaves out
// those that say every few seconds that the relay is alive, and the indexes that NATS writes up to two minutes late.
func (o *operator) written() map[string]time.Time {
	times := map[string]time.Time{}
	_ = filepath.WalkDir(o.data, func(path string, entry fs.DirEntry, err error) error {
		isUpkeep := strings.Contains(path, "edgectl_presence") || slices.Contains([]string{"witness", "index.db"}, filepath.Base(path))
		if err == nil && !entry.IsDir() && !isUpkeep {
			if info, err := entry.Info(); err == nil {
				times[path] = info.ModTime()
			}
		}
		return nil
	})
	return times
}

func (o *operator) firstPulse() error {
	for pulse, err := range o.Pulse(o.bench.ctx) {
		return errors.Join(err, o.counted("bots in the first pulse", len(pulse.Bots)))
	}
	return o.bench.ctx.Err()
}

// deployTemplate gives every bot a file of its own, in the default waves. The simulated bots write nothing.
func (o *operator) deployTemplate() {
	const text = "deployments: {app: {bots: all, files: {/etc/app.conf: {template: app.conf.tmpl}}}}\n"
	template := strings.Repeat("# a line that every bot has\n", 70) + "name = {{.Name}}\nregion = {{.Labels.region}}\nhost = {{.Facts.hostname}}\n"
	fleetFile := filepath.Join(o.bench.dir, "fleet.yaml")
	o.err = errors.Join(o.err, os.WriteFile(fleetFile, []byte(text), 0o600), os.WriteFile(filepath.Join(o.bench.dir, "app.conf.tmpl"), []byte(template), 0o600))
	o.take("edgectl apply --dry-run, with a template", "ms", 3, o.cli(1, "apply", "-f", fleetFile, "--dry-run"))
	o.take("edgectl apply, until all have it", "ms", 1, o.cli(1, "apply", "-f", fleetFile, "--yes"))
	o.take("the TUI's view of a deployment", "ms", 3, timed(func() error {
		app, err := o.Deployment(o.bench.ctx, "app")
		if err != nil {
			return err
		}
		return o.counted("current bots", app.Counts[fleet.DeploymentCurrent])
	}))
}

// rollOut moves every bot to a new version, in the default waves. The simulated shells download nothing.
func (o *operator) rollOut() {
	ctx := o.bench.ctx
	if o.err == nil {
		_, o.err = o.PublishRelease(ctx, client.Publication{Files: []string{"/bin/true"}, Version: "1.0.1"})
	}
	var rollout *fleet.Rollout
	o.take("a rollout's plan", "ms", 1, timed(func() (err error) {
		rollout, err = o.Upgrade(ctx, fleet.RolloutRequest{Target: "all", Version: "1.0.1", Yes: true})
		return err
	}))
	o.take("a rollout's waves", "ms", 1, timed(func() (err error) {
		if rollout, err = o.WaitRollout(ctx, rollout.ID, nil); err != nil {
			return err
		}
		return o.counted("upgraded bots", rollout.Counts[fleet.UpgradeDone])
	}))
	o.take("the TUI's view of a rollout", "ms", 3, timed(func() error {
		shown, err := o.Rollout(ctx, rollout.ID)
		if err != nil {
			return err
		}
		return o.counted("bots in the rollout", len(shown.Bots))
	}))
}

// startAlone returns how long the relay takes to read its store and answer, with its bots gone.
func (o *operator) startAlone() (float64, error) {
	o.process.stop()
	for _, p := range o.crowd.processes {
		p.kill()
	}
	return timed(func() (err error) {
		if o.process, err = o.bench.again(o.process); err != nil {
			return err
		}
		return o.bench.await(o.process, o.crowd.visit)
	})()
}
