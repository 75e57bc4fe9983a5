//go:build linux || darwin

package deploy_test

import (
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/edgectl/edgectl/internal/deployment"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
	"github.com/edgectl/edgectl/internal/testkit/testnet"
)

func (r *rig) keptEdits(name string) (contents []string) {
	kept, _ := filepath.Glob(r.own("edited/*/" + name))
	for _, path := range kept {
		contents = append(contents, tf.Read(path))
	}
	return contents
}

func (r *rig) awaitRepairs(n int) deployment.Report {
	r.t.Helper()
	return r.await("a repair", func(report deployment.Report) bool { return report.Repairs == n && report.State == deployment.Current })
}

// awaitDrift waits until drift is reported with a reason for which it stays.
func (r *rig) awaitDrift(reason string, paths ...string) {
	r.t.Helper()
	report := r.await("drift", func(report deployment.Report) bool {
		return report.State == deployment.Drifted && (report.Error != "" || reason == "")
	})
	wantText(r.t, report.Error, reason)
	if !slices.Equal(report.Drift, paths) || report.Drifted != len(paths) {
		r.t.Fatalf("the report is %+v, want the drift %q", report, paths)
	}
}

func TestDriftIsRepairedOfflineThreeTimesADayAndThenReported(t *testing.T) {
	t.Parallel()
	r := startRig(t)
	r.deploy(watched(r.order(first)), deployment.Current)
	r.offline.Store(true)
	for i, drift := range []func(){
		func() { r.edit("opt/app/run", "ONE") },
		func() { tf.Check(t, os.Rename(r.path("opt/app"), filepath.Join(r.root, "../moved"))) },
		func() { tf.Check(t, os.Chmod(r.path("etc/app/app.conf"), 0o666)) },
	} {
		drift()
		r.awaitRepairs(i + 1)
		r.wantRunning(first)
		r.wantRestarts(i + 2)
	}
	if kept := r.keptEdits("opt/app/run"); !slices.Equal(kept, []string{"ONE"}) {
		t.Errorf("the kept edits are %q", kept)
	}

	r.start()
	r.edit("opt/app/run", "again")
	r.awaitDrift("repaired 3 times", "/opt/app/run")
	r.wantRestarts(4)
	r.edit("opt/app/run", "one")
	r.awaitRepairs(3)
}

func TestDriftThatIsOnlyReportedStaysUntilTheNextRevision(t *testing.T) {
	t.Parallel()
	r := startRig(t)
	o := watched(r.order(first))
	o.OnlyReport = true
	r.deploy(o, deployment.Current)
	r.edit("opt/app/data", "the app's own is no drift")
	r.edit("etc/app/app.conf", "port=9")
	r.awaitDrift("", "/etc/app/app.conf")
	r.awaitLooks(1)
	r.wantRestarts(1)
	r.deploy(r.order(second), deployment.Current)
	if kept := r.keptEdits("etc/app/app.conf"); !slices.Equal(kept, []string{"port=9"}) {
		t.Errorf("the kept edits are %q", kept)
	}
}

func TestAFileThatWasGivenItsNewContentByHandIsStillActivated(t *testing.T) {
	t.Parallel()
	r := startRig(t)
	o := r.order(first)
	o.OnlyReport = true
	r.deploy(o, deployment.Current)
	r.edit("opt/app/run", "two")
	r.deploy(r.order(with(first, "opt/app/run", "two")), deployment.Current)
	r.wantRestarts(2)
}

func TestARepairWaitsForTheHoldAndForALostCopy(t *testing.T) {
	t.Parallel()
	r := startRig(t)
	r.deploy(watched(r.order(first)), deployment.Current)
	r.setPolicy("upgrades: {hold: true}")
	r.edit("opt/app/run", "edited")
	r.awaitDrift("on hold", "/opt/app/run")

	r.offline.Store(true)
	tf.Write(t, r.own("files/"+deployment.BlobOf([]byte("one")).SHA256), "0ne")
	r.setPolicy("")
	r.await("the loss", func(report deployment.Report) bool {
		return report.Error == "the bot has lost its copy of a file: the relay is away"
	})
	r.wantFiles(with(first, "opt/app/run", "edited"))
	r.offline.Store(false)
	r.awaitRepairs(1)
	r.wantRunning(first)
}

func TestARepairThatFailsItsCheckPutsTheEditBack(t *testing.T) {
	t.Parallel()
	r := startRig(t)
	r.deploy(r.order(first), deployment.Current)
	r.stop()
	r.edit("etc/surroundings", broken)
	r.edit("opt/app/run", "a fix")
	r.start()
	r.awaitDrift("the repair was undone: check (healthy) failed", "/opt/app/run")
	r.wantFiles(with(with(first, "opt/app/run", "a fix"), "etc/surroundings", broken))
}

func TestAnIdleDeploymentOfManyFilesWritesNothingAndReadsOnlyWhatWasTouched(t *testing.T) {
	t.Parallel()
	testnet.Slow(t)
	r := startRig(t)
	files := tree{}
	for i := range 10_000 {
		files[fmt.Sprintf("opt/app/%d/%d", i/200, i)] = fmt.Sprint("content ", i%10)
	}
	o := watched(r.order(files))
	o.OnlyReport, o.Activate, o.Check = true, nil, nil
	r.deploy(o, deployment.Current)
	// A file is read until it is old enough for its times to vouch for it.
	tf.Await(t, "a look that reads nothing", func() bool {
		before := r.count("read")
		r.awaitLooks(1)
		return r.count("read") == before
	})

	modified := func() map[string]time.Time {
		times := map[string]time.Time{}
		tf.Check(t, filepath.Walk(filepath.Dir(r.root), func(path string, info fs.FileInfo, err error) error {
			if err == nil {
				times[path] = info.ModTime()
			}
			return err
		}))
		return times
	}
	times, reads, logged := modified(), r.count("read"), r.log.String()
	r.awaitLooks(2)
	if r.count("read") != reads || r.log.String() != logged || !maps.Equal(times, modified()) {
		t.Fatalf("idle looks read %d files, or wrote to the disk or the log", r.count("read")-reads)
	}

	// An edit that keeps the size and the time is found too, and the others are still not read.
	edited := r.path("opt/app/7/1400")
	tf.Check(t, os.WriteFile(edited, []byte("CONTENT 0"), 0o644))
	tf.Check(t, os.Chtimes(edited, time.Time{}, times[edited]))
	looks := r.count("looked")
	r.awaitLooks(1)
	r.awaitDrift("", "/opt/app/7/1400")
	r.stop()
	if got := r.count("read") - reads; got > 100*(r.count("looked")-looks+1) {
		t.Errorf("one edit had %d files read", got)
	}
}
