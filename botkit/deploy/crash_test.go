//go:build linux || darwin

package deploy_test

import (
	"fmt"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/edgectl/edgectl/internal/deployment"
	"github.com/edgectl/edgectl/internal/testkit/property"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
	"github.com/edgectl/edgectl/internal/testkit/testnet"
)

// dieWithin has the part killed at its nth point from now. It reports false if done came true first.
func (r *rig) dieWithin(n int, begin func(), done func(deployment.Report) bool) bool {
	r.t.Helper()
	r.dieIn.Store(int64(n))
	begin()
	tf.Await(r.t, "the end or the kill", func() bool { return r.died.Load() || done(r.report("app")) })
	r.stop() // it passes its last points first
	r.dieIn.Store(0)
	return r.died.Load()
}

func TestAfterAKillAtAnyPointOneWholeSetComesBackActivatedWithNoRelay(t *testing.T) {
	t.Parallel()
	bad := with(second, "opt/app/run", broken)
	for name, c := range map[string]struct {
		before, ordered, want tree
		state                 deployment.State
	}{
		"a first revision":     {nil, first, first, deployment.Current},
		"a bad first revision": {nil, bad, tree{}, deployment.RolledBack},
		"a later revision":     {first, second, second, deployment.Current},
		"a bad later revision": {first, bad, first, deployment.RolledBack},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			for point := 1; ; point++ {
				r := startRig(t)
				if c.before != nil {
					r.deploy(r.order(c.before), deployment.Current)
					r.stop() // so that no point of that revision counts
					r.start()
				}
				o := r.order(c.ordered)
				ended := func(report deployment.Report) bool { return hasEnded(o, report) }
				if !r.dieWithin(point, func() { r.give(o) }, ended) {
					if point < 10 {
						t.Fatalf("it had only %d points", point)
					}
					return
				}
				r.offline.Store(true)
				r.dieWithin(1+point%7, r.start, ended) // once more, while it recovers
				r.start()
				r.awaitEnd(o, c.state)
				r.stop()
				r.wantRunning(c.want)
			}
		})
	}
}

func TestAfterAKillAtAnyPointOfARepairTheFileIsRepairedAndTheEditKept(t *testing.T) {
	t.Parallel()
	repaired := func(report deployment.Report) bool { return report.Repairs == 1 && report.State == deployment.Current }
	for point := 1; ; point++ {
		r := startRig(t)
		r.deploy(r.order(first), deployment.Current)
		r.stop()
		r.offline.Store(true)
		r.edit("opt/app/run", "edited")
		died := r.dieWithin(point, r.start, repaired)
		r.start()
		r.await("the repair", repaired)
		r.stop()
		r.wantRunning(first)
		if !slices.Contains(r.keptEdits("opt/app/run"), "edited") {
			t.Fatalf("after a kill at point %d the edit is lost", point)
		}
		if !died {
			return
		}
	}
}

func TestARevisionThatKeepsStoppingTheBotIsRolledBack(t *testing.T) {
	t.Parallel()
	r := startRig(t)
	r.deploy(r.order(first), deployment.Current)
	o := r.order(second)
	o.Probation = time.Hour
	r.give(o)
	for range 6 {
		r.awaitState(o, deployment.Checking)
		r.wantRestarts(2)
		r.start()
	}
	wantText(t, r.awaitEnd(o, deployment.RolledBack).Error, "stopped 6 times")
	r.wantRunning(first)
}

func TestDamagedFilesOfItsOwnDoNotStrandTheBot(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		damaged  []string
		restarts int
	}{
		"the state":          {[]string{"state.json"}, 2},
		"its copy":           {[]string{"state.json.spare"}, 2},
		"the state and copy": {[]string{"state.json", "state.json.spare"}, 3},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := startRig(t)
			r.deploy(r.order(first), deployment.Current)
			o := r.order(with(first, "opt/app/run", "two"))
			r.deploy(o, deployment.Current)
			r.stop()
			for _, name := range c.damaged {
				tf.Write(t, r.own(name), strings.Replace(tf.Read(r.own(name)), "/opt/app/run", "/opt/app/ruN", 1))
			}
			r.start()
			r.awaitEnd(o, deployment.Current)
			r.wantRestarts(c.restarts) // with no state it cannot know that the files were activated
			r.deploy(r.order(with(first, "opt/app/run", "three")), deployment.Current)
		})
	}
}

func TestTheStateOfALaterVersionIsLeftAlone(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	const later = `{"format": 99}`
	tf.Write(t, r.own("state.json"), later)
	r.start()
	wantText(t, r.deploy(r.order(first), deployment.Refused).Error, "has format 99")
	if got := tf.Read(r.own("state.json")); got != later {
		t.Errorf("the state has become %q", got)
	}
}

// drawTree draws from few names, so that paths often meet again as another kind of file.
func drawTree(t *rapid.T) tree {
	files := tree{"opt/app/run": "run"}
	var fill func(dir string, depth int)
	fill = func(dir string, depth int) {
		for _, name := range []string{"a", "a-b", "b"} {
			at := path.Join(dir, name)
			switch kind := rapid.IntRange(0, 4).Draw(t, at); {
			case kind == 1 || kind == 2:
				files[at] = fmt.Sprint("content ", kind)
			case kind == 3:
				files[at] = arrow + "b"
			case kind == 4 && depth < 2:
				files[at] = isFolder
				fill(at, depth+1)
			}
		}
	}
	fill("opt/app", 0)
	return files
}

func TestAnyRevisionsEditsAndKillsLeaveTheLastGoodSet(t *testing.T) {
	t.Parallel()
	testnet.Slow(t)
	property.Check(t, func(draw *rapid.T) {
		revisions := rapid.SliceOfN(rapid.Custom(drawTree), 2, 3).Draw(draw, "revisions")
		r := startRig(t)
		defer func() { r.stop() }()
		good := tree{}
		for _, files := range revisions {
			state := deployment.Current
			if rapid.Bool().Draw(draw, "is bad") {
				files, state = with(files, "opt/app/run", broken), deployment.RolledBack
			} else {
				if len(good) > 0 && rapid.Bool().Draw(draw, "has a file deleted") {
					_ = os.RemoveAll(r.path(rapid.SampledFrom(slices.Sorted(maps.Keys(good))).Draw(draw, "deleted")))
				}
				good = files
			}
			o := r.order(files)
			ended := func(report deployment.Report) bool { return hasEnded(o, report) }
			r.dieWithin(rapid.IntRange(1, 30).Draw(draw, "kill"), func() { r.give(o) }, ended)
			r.start()
			r.awaitEnd(o, state)
			r.wantFiles(good)
		}
	})
}
