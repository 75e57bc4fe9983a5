//go:build unix

package released

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
)

// subject is one kind of thing that a fleet stores. Its steps run in the order of its fields, and each is optional.
type subject struct {
	name string
	// fill uses the released relay and CLI, with the released bot "shop" online. All that views show is on disk when it returns.
	fill func(*usedFleet)
	// cutOff leaves work in the released bot once its relay has gone.
	cutOff func(*usedFleet)
	// alone checks today's bot on that folder before it has a relay, which could make up for what it has lost.
	alone func(*usedFleet)
	// views are what the released CLI showed after fill. Today's relay must show the same before any bot has linked.
	views []view
	// goOn checks that work goes on with today's relay and CLI, and today's bot "shop" online.
	goOn func(*usedFleet)
}

// subjects are taken in this order at each step. The logs come last, so that they hold what the others did.
var subjects = []subject{
	botsSubject, fleetFileSubject, accessSubject, tokensSubject, streamsSubject, entitiesSubject, lakeSubject, workersSubject,
	sinksSubject, knowledgeSubject, jobsSubject, collectorsSubject, rulesSubject, pluginsSubject, runsSubject, releasesSubject,
	logsSubject,
}

// ending is how the released version's work ends.
type ending string

const (
	stopped ending = "after a stop"
	killed  ending = "after kill -9"
	// restored means that today's relay gets a backup and the lake, and not the relay's folder.
	restored ending = "from a backup"
)

// usedFleet is a site that the released version has used, and what its subjects remember between their steps.
type usedFleet struct {
	*site
	ending ending
	shop   *process
	// intake is the address of shop's http collector.
	intake string
	hook   *webhook
	// customBot is the executable of the released example, which makes a small release.
	customBot string
	// kept holds ids, tokens and keys by name.
	kept map[string]string
}

func TestWhatTheReleasedVersionStoredOpensWhole(t *testing.T) {
	t.Parallel()
	Source(t)
	for _, how := range []ending{stopped, killed, restored} {
		t.Run(string(how), func(t *testing.T) { testStored(t, how) })
	}
}

func testStored(t *testing.T, how ending) {
	t.Parallel()
	released, today := Binary(t), TodayBinary(t)
	f := &usedFleet{
		site: newSite(t, released), ending: how, intake: tf.FreeAddress(t), hook: newWebhook(t), kept: map[string]string{},
		customBot: tf.Program{Module: Source(t), Package: "./examples/custom-bot", Flags: []string{"-ldflags=-s -w"}}.Build(t),
	}

	relay := f.startRelay(released)
	f.each(func(s subject) func(*usedFleet) { return s.fill })
	before := f.lookAtAll()
	if how == restored {
		f.run("relay", "backup", f.path("fleet.backup"))
	}
	f.end(relay)
	f.each(func(s subject) func(*usedFleet) { return s.cutOff })
	f.end(f.shop)

	f.site = f.using(today)
	f.shop = f.spawn(today, "bot", "run", "--dir", f.botDir("shop"))
	f.each(func(s subject) func(*usedFleet) { return s.alone })
	f.shop.stop()

	if how == restored {
		f.restore()
	}
	f.startRelay(today)
	if how == restored {
		f.run("relay", "resume", "--yes")
		f.run("context", "use", "default")
		f.run("access", "revoke", "recovery")
		f.run("context", "remove", "recovery")
	}
	f.compareAll("today's CLI", before)
	if t.Failed() {
		return
	}
	// What the released CLI makes of today's answers does not depend on how the relay ended, so it is tried once.
	if how == stopped {
		f.site = f.using(released)
		f.compareAll("the released CLI", before)
		f.site = f.using(today)
	}

	f.shop = f.startBot(today, "run", "shop")
	f.each(func(s subject) func(*usedFleet) { return s.goOn })
}

func (f *usedFleet) end(p *process) {
	if f.ending == killed {
		p.Kill()
		return
	}
	p.stop()
}

// each runs one step of every subject. It ends the test at the first that fails, since later ones build on it.
func (f *usedFleet) each(pick func(subject) func(*usedFleet)) {
	f.t.Helper()
	current := ""
	defer func() {
		if f.t.Failed() {
			f.t.Logf("that was in the subject %q", current)
		}
	}()
	for _, s := range subjects {
		current = s.name
		if step := pick(s); step != nil {
			step(f)
		}
		if f.t.Failed() {
			f.t.FailNow()
		}
	}
}

// expand returns a view with the kept values in the place of each $NAME.
func (f *usedFleet) expand(v view) view {
	v.command = os.Expand(v.command, func(name string) string { return f.kept[name] })
	if f.ending == restored {
		v.live = slices.Concat(v.live, v.liveIfRestored)
	}
	return v
}

// lookAtAll returns what each view shows, by its command.
func (f *usedFleet) lookAtAll() map[string][]any {
	f.t.Helper()
	shown := map[string][]any{}
	for _, s := range subjects {
		for _, v := range s.views {
			shown[v.command] = f.expand(v).look(f.site)
			if len(shown[v.command]) == 0 {
				f.t.Fatalf("the released version shows nothing for edgectl %s, so nothing could be lost", v.command)
			}
		}
	}
	return shown
}

func (f *usedFleet) compareAll(cli string, before map[string][]any) {
	f.t.Helper()
	const most = 10
	for _, s := range subjects {
		for _, v := range s.views {
			now := f.expand(v)
			losses := now.losses(before[v.command], now.look(f.site))
			if len(losses) > most {
				losses = append(losses[:most], fmt.Sprintf("and %d more", len(losses)-most))
			}
			if len(losses) > 0 {
				f.t.Errorf("%s, in `edgectl %s -o json` of %s:\n%s", s.name, now.command, cli, strings.Join(losses, "\n"))
			}
		}
	}
}

// restore replaces the relay's folder with one that has only the lake and what is in the backup.
func (f *usedFleet) restore() {
	f.t.Helper()
	tf.Check(f.t, os.Rename(f.path("relay"), f.path("lost")))
	tf.Check(f.t, os.CopyFS(f.path("relay", "lake"), os.DirFS(f.path("lost", "lake"))))
	f.run("relay", "restore", f.path("fleet.backup"), "--data", f.path("relay"))
}
