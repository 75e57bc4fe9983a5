//go:build linux || darwin

package deploy_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/edgectl/edgectl/botkit/deploy"
	"github.com/edgectl/edgectl/botkit/host"
	"github.com/edgectl/edgectl/botkit/internal/executor"
	"github.com/edgectl/edgectl/botkit/internal/localruns"
	"github.com/edgectl/edgectl/botkit/policy"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/deployment"
	"github.com/edgectl/edgectl/internal/digest"
	"github.com/edgectl/edgectl/internal/disk"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
	"github.com/edgectl/edgectl/internal/wire"
)

// tree is what lies under a folder, by path. A value is a file's content, isFolder, or a link's target after an arrow.
type tree map[string]string

const (
	isFolder = "(folder)"
	arrow    = "-> "
	// broken in any file makes the app's check fail.
	broken = "BROKEN"
)

// rig is the part on a real executor, policy and disk. The test plays the relay, and can kill the part at any of its points.
//
// The bot may write under /opt and /etc of its root. It offers "restart", which notes the files
// that the app then runs with, and "healthy", which fails if one of those is broken.
type rig struct {
	t         *testing.T
	dir, root string
	host      *host.Host
	stop      func()
	log       tf.Transcript

	// dieIn counts down the points until the part is killed. died says that it has been.
	dieIn   atomic.Int64
	died    atomic.Bool
	offline atomic.Bool
	// onRestart, if set, is a part of the app's restart.
	onRestart func()

	mu       sync.Mutex
	blobs    map[string][]byte
	reports  deployment.Reports
	points   map[string]int
	running  tree
	restarts int
	revision int
}

// newRig returns a bot that has not been started.
func newRig(t *testing.T) *rig { return newRigIn(t, t.TempDir()) }

func newRigIn(t *testing.T, base string) *rig {
	base, err := filepath.EvalSymlinks(base)
	tf.Check(t, err)
	r := &rig{
		t: t, dir: filepath.Join(base, "bot"), root: filepath.Join(base, "machine"),
		stop: func() {}, blobs: map[string][]byte{}, points: map[string]int{},
	}
	for _, dir := range []string{r.dir, r.path("opt"), r.path("etc")} {
		tf.Check(t, os.MkdirAll(dir, 0o755))
	}
	r.setPolicy("")
	t.Cleanup(func() {
		r.stop()
		if t.Failed() {
			lines := strings.SplitAfter(r.log.String(), "\n")
			t.Logf("the last report: %+v\nthe end of the log:\n%s", r.report("app"), strings.Join(lines[max(len(lines)-20, 0):], ""))
		}
	})
	return r
}

func startRig(t *testing.T) *rig {
	r := newRig(t)
	r.start()
	return r
}

func (r *rig) path(name string) string { return filepath.Join(r.root, name) }

func (r *rig) own(name string) string { return filepath.Join(r.dir, deploy.Folder, "app", name) }

// setPolicy writes the usual policy, and then more.
func (r *rig) setPolicy(more string) {
	r.writePolicy(fmt.Sprintf("allow:\n  write: [%q, %q]\n%s\n", r.path("opt"), r.path("etc"), more))
}

func (r *rig) writePolicy(text string) {
	tf.Check(r.t, disk.Write(filepath.Join(r.dir, policy.File), []byte(text), 0o600))
}

func (r *rig) start() {
	r.stop()
	r.died.Store(false)
	r.mu.Lock()
	r.reports = nil
	r.mu.Unlock()
	source, err := policy.Open(r.dir)
	tf.Check(r.t, err)
	log := slog.New(slog.NewTextHandler(&r.log, nil))
	r.host = &host.Host{Dir: r.dir, Policy: source, Log: log, Services: map[string]host.Service{}}
	ctx, cancel := context.WithCancel(context.Background())
	run := deploy.NewRigged(r.host, r.root, r.content, func(point string) {
		r.mu.Lock()
		r.points[point]++
		r.mu.Unlock()
		if point != "read" && point != "looked" && r.dieIn.Add(-1) == 0 {
			cancel()
			r.died.Store(true)
			runtime.Goexit()
		}
	})
	exec, err := executor.Open(executor.Config{Dir: r.dir, Lookup: r.lookup, Log: log})
	tf.Check(r.t, err)
	runs, err := localruns.Open(r.dir, func(string) {})
	tf.Check(r.t, err)
	r.host.Executor, r.host.LocalRuns = exec, runs
	r.host.SetLink(&host.Link{Frames: r})
	var running sync.WaitGroup
	running.Go(func() { run(ctx) })
	r.stop = sync.OnceFunc(func() {
		cancel()
		exec.Stop()
		running.Wait()
		_ = errors.Join(exec.Close(), runs.Close()) // some tests spoil its disk
	})
}

func (r *rig) lookup(name string) (*executor.Action, error) {
	action := &executor.Action{Action: fleet.Action{Name: name, ReadOnly: name == "healthy"}}
	action.Run = func(_ context.Context, call *executor.Call) (json.RawMessage, error) {
		if name == "restart" && r.onRestart != nil {
			r.onRestart()
		}
		r.mu.Lock()
		defer r.mu.Unlock()
		if name == "restart" {
			r.restarts++
			r.running = r.files()
			maps.DeleteFunc(r.running, func(path, _ string) bool { return strings.Contains(path, ".edgectl-") })
			return nil, nil
		}
		for _, content := range r.running {
			if strings.Contains(content, broken) {
				fmt.Fprintln(call.Stderr, "cannot parse", content)
				return nil, errors.New("cannot parse " + content)
			}
		}
		return nil, nil
	}
	if name != "restart" && name != "healthy" {
		return nil, fleet.UnknownAction(name, nil)
	}
	return action, nil
}

func (r *rig) content(digest string) ([]byte, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.offline.Load() {
		return nil, deploy.ErrOffline
	}
	return r.blobs[digest], nil
}

// Send takes what the bot tells the relay.
func (r *rig) Send(frame wire.Frame) {
	var reports deployment.Reports
	_ = json.Unmarshal(frame.(*wire.Holding).Status, &reports) // it is empty at first
	r.mu.Lock()
	defer r.mu.Unlock()
	r.reports = reports
}

func (r *rig) report(name string) deployment.Report {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.reports[name]
}

func (r *rig) count(point string) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.points[point]
}

func (r *rig) blob(data []byte) deployment.Blob {
	blob := deployment.BlobOf(data)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.blobs[blob.SHA256] = data
	return blob
}

// order returns the next revision. What is under opt/app is a tree, and the other files are inline.
func (r *rig) order(files tree) *deployment.Order {
	r.revision++
	o := &deployment.Order{Revision: r.revision, Activate: &deployment.Call{Action: "restart"}, Check: &deployment.Call{Action: "healthy"}}
	var manifest deployment.Manifest
	for path, content := range files {
		f := deployment.File{Path: "/" + path, Mode: 0o644}
		inside, isInTree := strings.CutPrefix(path, "opt/app/")
		target, isLink := strings.CutPrefix(content, arrow)
		switch {
		case content == isFolder:
			f.Folder, f.Mode = true, 0o755
		case isLink:
			f.Link = target
		case isInTree:
			f.Blob = r.blob([]byte(content))
		default:
			f.Blob, f.Inline = deployment.BlobOf([]byte(content)), []byte(content)
		}
		if isInTree {
			f.Path = inside
			manifest.Files = append(manifest.Files, f)
		} else {
			o.Files = append(o.Files, f)
		}
	}
	if len(manifest.Files) > 0 {
		o.Trees = []deployment.Tree{{Path: "/opt/app", Manifest: r.blob(manifest.Encode())}}
	}
	return o
}

// give sends the bot an order for the deployment "app".
func (r *rig) give(o *deployment.Order) { r.giveAll(map[string]json.RawMessage{"app": o.Encode()}) }

func (r *rig) giveAll(orders map[string]json.RawMessage) {
	data, err := json.Marshal(deployment.Slice{Deployments: orders})
	tf.Check(r.t, err)
	r.host.Receive(&wire.Document{Name: deployment.Document, Revision: digest.Short(data), Data: data})
}

// await waits for a report on "app" that passes a test.
func (r *rig) await(what string, done func(deployment.Report) bool) (report deployment.Report) {
	r.t.Helper()
	tf.Await(r.t, what, func() bool {
		report = r.report("app")
		return done(report)
	})
	return report
}

func hasEnded(o *deployment.Order, report deployment.Report) bool {
	ended := report.State == deployment.Current || report.State == deployment.RolledBack || report.State == deployment.Refused
	return ended && report.Order == deployment.ID(o.Encode())
}

// awaitEnd waits until the bot is done with an order, which must be in a state.
func (r *rig) awaitEnd(o *deployment.Order, want deployment.State) deployment.Report {
	r.t.Helper()
	report := r.await("the order to end", func(report deployment.Report) bool { return hasEnded(o, report) })
	if report.State != want {
		r.t.Fatalf("revision %d is %s, want %s: %s", o.Revision, report.State, want, report.Error)
	}
	return report
}

func (r *rig) awaitState(o *deployment.Order, want deployment.State) deployment.Report {
	r.t.Helper()
	return r.await("the order to be "+string(want), func(report deployment.Report) bool {
		return report.Order == deployment.ID(o.Encode()) && report.State == want
	})
}

func (r *rig) deploy(o *deployment.Order, want deployment.State) deployment.Report {
	r.t.Helper()
	r.give(o)
	return r.awaitEnd(o, want)
}

// watched returns an order whose drift is looked for as often as can be.
func watched(o *deployment.Order) *deployment.Order {
	o.Every = time.Nanosecond
	return o
}

// awaitLooks waits until the bot has made n whole looks for drift.
func (r *rig) awaitLooks(n int) {
	r.t.Helper()
	enough := r.count("looked") + n + 1
	tf.Await(r.t, "more looks", func() bool { return r.count("looked") >= enough })
}

// edit replaces a file in one step, so that no look sees half of it.
func (r *rig) edit(name, content string) {
	draft := tf.Write(r.t, filepath.Join(filepath.Dir(r.root), "draft"), content)
	tf.Check(r.t, os.Chmod(draft, 0o644))
	tf.Check(r.t, os.MkdirAll(filepath.Dir(r.path(name)), 0o755))
	tf.Check(r.t, os.Rename(draft, r.path(name)))
}

// files returns all that is on the machine, but for /opt and /etc themselves.
func (r *rig) files() tree {
	files := tree{}
	_ = filepath.WalkDir(r.root, func(path string, entry fs.DirEntry, err error) error {
		name := strings.TrimPrefix(path, r.root+"/")
		switch {
		case err != nil, path == r.root, name == "opt", name == "etc":
		case entry.IsDir():
			files[name] = isFolder
		case entry.Type() == fs.ModeSymlink:
			target, _ := os.Readlink(path)
			files[name] = arrow + target
		case entry.Type().IsRegular():
			files[name] = tf.Read(path)
		}
		return nil
	})
	return files
}

// withFolders returns a tree with the folders that its files lie in.
func withFolders(files tree) tree {
	all := tree{}
	for path, content := range files {
		all[path] = content
		for dir := filepath.Dir(path); strings.Contains(dir, "/"); dir = filepath.Dir(dir) {
			all[dir] = isFolder
		}
	}
	return all
}

func (r *rig) wantFiles(want tree) {
	r.t.Helper()
	if got := r.files(); !maps.Equal(got, withFolders(want)) {
		r.t.Fatalf("the machine has\n%q, want\n%q", got, withFolders(want))
	}
}

// wantRunning is wantFiles, and wants the app to have been restarted with those files.
func (r *rig) wantRunning(want tree) {
	r.t.Helper()
	r.wantFiles(want)
	r.mu.Lock()
	defer r.mu.Unlock()
	// A folder that leaves is removed after the commit.
	running, files := maps.Clone(r.running), maps.Clone(want)
	for _, t := range []tree{running, files} {
		maps.DeleteFunc(t, func(_, content string) bool { return content == isFolder })
	}
	if !maps.Equal(running, files) {
		r.t.Fatalf("the app runs with\n%q, want\n%q", running, files)
	}
}

func (r *rig) wantRestarts(want int) {
	r.t.Helper()
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.restarts != want {
		r.t.Fatalf("the app was restarted %d times, want %d", r.restarts, want)
	}
}

func wantText(t *testing.T, got, want string) {
	t.Helper()
	if !strings.Contains(got, want) {
		t.Fatalf("got %q, want it to have %q", got, want)
	}
}
