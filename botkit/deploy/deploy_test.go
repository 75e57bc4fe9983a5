//go:build linux || darwin

package deploy_test

import (
	"context"
	"encoding/json"
	"io/fs"
	"maps"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/edgectl/edgectl/internal/deployment"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
)

// From first to second a file changes, stays, comes and goes, and each kind of file becomes another.
var (
	first = tree{
		"etc/app/app.conf": "port=1", "opt/app/run": "one", "opt/app/same": "same", "opt/app/old/gone": "gone",
		"opt/app/file": "a file", "opt/app/folder/inner": "inner", "opt/app/link": arrow + "run",
	}
	second = tree{
		"etc/app/app.conf": "port=2", "opt/app/run": "two", "opt/app/same": "same", "opt/app/new/come": "",
		"opt/app/file/inner": "now a folder", "opt/app/folder": arrow + "new", "opt/app/link": "now a file",
	}
)

func with(files tree, path, content string) tree {
	files = maps.Clone(files)
	files[path] = content
	return files
}

func TestARevisionIsPutInPlaceAndActivatedOnce(t *testing.T) {
	t.Parallel()
	r := startRig(t)
	for i, files := range []tree{first, second, first} {
		if report := r.deploy(r.order(files), deployment.Current); report.Running != i+1 || report.Unchanged {
			t.Fatalf("the report is %+v", report)
		}
		r.wantRunning(files)
		r.wantRestarts(i + 1)
	}
	if report := r.deploy(r.order(first), deployment.Current); !report.Unchanged || report.Running != 4 {
		t.Fatalf("the report on the same files is %+v", report)
	}
	r.wantRestarts(3)
	if copies, _ := os.ReadDir(r.own("files")); len(copies) != 6 {
		t.Errorf("the bot keeps %d copies, want those of five files and a manifest", len(copies))
	}
}

func TestABadRevisionIsRolledBackAndNotTriedAgainUntilARetry(t *testing.T) {
	t.Parallel()
	r := startRig(t)
	r.deploy(watched(r.order(first)), deployment.Current)
	bad := r.order(with(second, "etc/app/app.conf", "key=hunter2 "+broken))
	report := r.deploy(bad, deployment.RolledBack)
	if !strings.HasPrefix(report.Error, "check (healthy) failed; see: ") || report.Running != 1 {
		t.Fatalf("the report is %+v", report)
	}
	r.wantRunning(first)
	if strings.Contains(r.log.String(), "hunter2") {
		t.Error("a file's content is in the log")
	}
	wantText(t, tf.Read(r.own("failed-output.txt")), "hunter2")

	r.start()
	r.awaitEnd(bad, deployment.RolledBack)
	r.give(&deployment.Order{Keep: true})
	r.awaitLooks(1)
	r.deploy(bad, deployment.RolledBack)
	r.awaitLooks(1)
	r.wantRestarts(3)

	bad.Attempt++
	r.deploy(bad, deployment.RolledBack)
	r.wantRestarts(5)
}

func TestTheCheckMayFailOnlyUntilItHasFirstPassed(t *testing.T) {
	t.Parallel()
	r := startRig(t)
	setApp := func(content string) {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.running = tree{"app": content}
	}
	o := r.order(with(first, "opt/app/run", broken))
	o.Probation = 2 * time.Minute
	r.give(o)
	tf.Await(t, "a check that fails", func() bool { return r.count("check") > 0 })
	setApp("started")
	tf.Await(t, "a check that passes", func() bool { return strings.Contains(r.log.String(), "action=healthy status=ok") })
	r.awaitState(o, deployment.Checking)
	setApp(broken)
	tf.Await(t, "the rollback", func() bool {
		r.give(o) // any word from the relay brings the next check forward
		return hasEnded(o, r.report("app"))
	})
	r.awaitEnd(o, deployment.RolledBack)
	r.wantRunning(tree{})
}

func TestOnlyWhatADeploymentMadeIsRemoved(t *testing.T) {
	t.Parallel()
	r := startRig(t)
	r.edit("etc/hosts", "the owner's")
	r.deploy(r.order(with(first, "etc/hosts", "ours")), deployment.Current)
	r.edit("opt/app/old/data", "the app's")
	r.deploy(r.order(tree{"opt/app/run": "two"}), deployment.Current)
	left := tree{"etc/hosts": "ours", "opt/app/run": "two", "opt/app/old/data": "the app's"}
	r.wantRunning(left)

	r.giveAll(nil)
	r.await("the deployment to be forgotten", func(report deployment.Report) bool { return report.State == "" })
	r.wantFiles(left)
	if _, err := os.Stat(r.own("")); err == nil {
		t.Error("the deployment's own folder is still there")
	}
}

func TestARollbackKeepsWhatTheAppWroteInANewFolder(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.onRestart = func() { r.edit("opt/app/sales.db", "sales") }
	r.start()
	r.deploy(r.order(tree{"opt/app/run": broken}), deployment.RolledBack)
	r.wantRunning(tree{"opt/app/sales.db": "sales"})
}

func TestModesAreGivenKeptAndPutBack(t *testing.T) {
	t.Parallel()
	r := startRig(t)
	wantMode := func(name string, want fs.FileMode) {
		t.Helper()
		info, err := os.Stat(r.path(name))
		if err != nil || info.Mode().Perm() != want {
			t.Fatalf("%s is %v (%v), want the mode %v", name, info, err, want)
		}
	}
	order := func(content string, mode fs.FileMode) *deployment.Order {
		o := r.order(tree{"etc/kept": content, "opt/app/run": "one"})
		o.Files[0].KeepMode, o.Trees[0].Mode = true, &mode
		o.Files = append(o.Files, deployment.File{Path: "/opt/app/data", Folder: true, Mode: mode})
		return o
	}
	tf.Write(t, r.path("etc/kept"), "private")
	for _, c := range []struct {
		order *deployment.Order
		state deployment.State
		mode  fs.FileMode
	}{
		{order("one", 0o775), deployment.Current, 0o775},
		{order("one", 0o750), deployment.Current, 0o750},
		{order(broken, 0o777), deployment.RolledBack, 0o750},
	} {
		r.deploy(c.order, c.state)
		wantMode("etc/kept", 0o600)
		wantMode("opt/app/run", c.mode)
		wantMode("opt/app/data", c.mode)
	}
}

func TestAnOrderWaitsForTheOwnersHoldAndCanBeTakenBackMeanwhile(t *testing.T) {
	t.Parallel()
	r := startRig(t)
	good := watched(r.order(first))
	r.deploy(good, deployment.Current)
	r.setPolicy("upgrades: {hold: true}")
	o := r.order(second)
	r.give(o)
	wantText(t, r.awaitState(o, deployment.Pending).Error, "on hold")
	r.give(&deployment.Order{Keep: true})
	r.awaitEnd(good, deployment.Current)
	r.give(o)
	r.awaitState(o, deployment.Pending)
	r.wantRunning(first)

	r.offline.Store(true) // it has fetched the files while it waited
	r.setPolicy("")
	r.awaitEnd(o, deployment.Current)
	r.wantRunning(second)
}

func TestADownloadThatBreaksIsTriedAgain(t *testing.T) {
	t.Parallel()
	r := startRig(t)
	r.offline.Store(true)
	o := r.order(first)
	r.give(o)
	r.await("the break", func(report deployment.Report) bool {
		return report.State == deployment.Downloading && report.Error != ""
	})
	r.offline.Store(false)
	r.awaitEnd(o, deployment.Current)
}

func TestANewerRevisionSupersedesOneOnProbation(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		next, want tree
		state      deployment.State
		restarts   int
	}{
		"a good one":              {tree{"opt/app/run": "three"}, tree{"opt/app/run": "three"}, deployment.Current, 3},
		"a bad one":               {tree{"opt/app/run": broken}, first, deployment.RolledBack, 4},
		"one with the same files": {second, second, deployment.Current, 2},
		"one with the old files":  {first, first, deployment.Current, 3},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := startRig(t)
			r.deploy(r.order(first), deployment.Current)
			slow := r.order(second)
			slow.Probation = time.Hour
			r.give(slow)
			r.awaitState(slow, deployment.Checking)
			r.deploy(r.order(c.next), c.state)
			r.wantRunning(c.want)
			r.wantRestarts(c.restarts)
		})
	}
}

func TestAFileMovesBetweenDeploymentsAndIsNeverInTwo(t *testing.T) {
	t.Parallel()
	r := startRig(t)
	other, app := r.order(tree{"etc/shop/a": "a", "etc/shop/moving": "other's"}), r.order(tree{"etc/shop/b": "b"})
	give := func() { r.giveAll(map[string]json.RawMessage{"app": app.Encode(), "other": other.Encode()}) }
	give()
	r.awaitEnd(app, deployment.Current)
	tf.Await(t, "the other deployment", func() bool { return r.report("other").State == deployment.Current })

	app = r.order(tree{"etc/shop/b": "b", "etc/shop/moving": "app's"})
	give()
	wantText(t, r.awaitState(app, deployment.Pending).Error, "/etc/shop/moving belongs to the deployment other")
	other = r.order(tree{"etc/shop/a": "a"})
	give()
	r.awaitEnd(app, deployment.Current)
	r.wantFiles(tree{"etc/shop/a": "a", "etc/shop/b": "b", "etc/shop/moving": "app's"})
}

func TestAnUpgradeOfTheBotWaitsForAnActivation(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	var quiesced atomic.Value
	r.onRestart = func() {
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		resume, err := r.host.Quiescers[0](ctx)
		resume()
		quiesced.Store(err == nil)
	}
	r.start()
	r.deploy(r.order(first), deployment.Current)
	if quiesced.Load() != false {
		t.Error("the part was quiet during an activation")
	}
	resume, err := r.host.Quiescers[0](t.Context())
	tf.Check(t, err)
	resume()
}
