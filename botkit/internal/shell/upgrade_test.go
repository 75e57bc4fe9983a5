//go:build linux

package shell_test

import (
	"context"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/edgectl/edgectl/botkit"
	"github.com/edgectl/edgectl/botkit/internal/shell"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
	"github.com/edgectl/edgectl/internal/supervision"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
	"github.com/edgectl/edgectl/internal/testkit/testnet"
	"github.com/edgectl/edgectl/internal/transfer"
	"github.com/edgectl/edgectl/internal/transport"
	"github.com/edgectl/edgectl/internal/wire"
)

func note(file, line, until string) client.Request {
	args, _ := fleet.NewArgs(map[string]string{"file": file, "line": line, "until": until}) // strings always encode
	return client.Request{Target: name, Action: "note", Args: args}
}

// install gives a bot that is not running a real executable of the first version.
func install(t *testing.T, s *supervised) {
	t.Helper()
	tf.Check(t, os.Rename(tf.Executable(t, tf.FirstVersion), supervision.Executable(s.Dir)))
}

func TestAGoodUpgradeLosesAndRepeatsNoAction(t *testing.T) {
	f, s := start(t)
	install(t, s)
	s.Start()
	f.Publish(tf.FirstVersion)
	f.Publish("1.1.0")

	lines := filepath.Join(t.TempDir(), "lines")
	var sent, onOld, onNew atomic.Int64
	var upgraded atomic.Bool
	var senders errgroup.Group
	for range 4 {
		senders.Go(func() error {
			for !upgraded.Load() || onNew.Load() < 20 {
				run, err := f.Send(t.Context(), note(lines, strconv.FormatInt(sent.Add(1), 10), ""))
				if err != nil {
					return err
				} else if result := run.Results[0]; !run.OK() {
					return fleet.Conflict("a run ended as %s: %s", result.Status, result.Error)
				} else if string(result.Output) == `"1.1.0"` {
					onNew.Add(1)
				} else {
					onOld.Add(1)
				}
			}
			return nil
		})
	}
	tf.Await(t, "actions to flow", func() bool { return onOld.Load() >= 20 })
	done := f.AwaitUpgrade(f.Roll(to("1.1.0")), name, fleet.UpgradeDone, "")
	upgraded.Store(true)
	tf.Check(t, senders.Wait())

	times := map[string]int{}
	for line := range strings.FieldsSeq(tf.Read(lines)) {
		times[line]++
	}
	for n := range sent.Load() {
		if got := times[strconv.FormatInt(n+1, 10)]; got != 1 {
			t.Errorf("action %d ran %d times", n+1, got)
		}
	}
	if !done.Delta || done.Fetched == 0 || done.Fetched > 10_000 {
		t.Errorf("it should have fetched a small delta: %+v", done)
	}
}

func TestAnUpgradeWaitsForARunningActionAndHoldsBackNewOnes(t *testing.T) {
	f, s := start(t)
	s.Start()
	f.PublishScript("1.1.0")
	lines, gate := filepath.Join(t.TempDir(), "lines"), filepath.Join(t.TempDir(), "gate")
	long, err := f.Start(t.Context(), note(lines, "long", gate))
	tf.Check(t, err)
	tf.Await(t, "the action to start", func() bool { return tf.Read(lines) != "" })
	id := f.Roll(to("1.1.0"))
	tf.Await(t, "the shell to wait", func() bool { return strings.Contains(s.ShellLog(), "waiting for running actions") })
	f.AwaitVersion(name, tf.FirstVersion)
	next, err := f.Start(t.Context(), note(lines, "next", ""))
	tf.Check(t, err)
	tf.Write(t, gate, "")
	f.AwaitUpgrade(id, name, fleet.UpgradeDone, "")
	for _, run := range []*fleet.Run{long, next} {
		run, err = f.Wait(t.Context(), run.ID, client.Observer{})
		if err != nil || !run.OK() {
			t.Fatalf("%+v, %v", run, err)
		}
	}
	if got := tf.Read(lines); got != "long\nnext\n" {
		t.Errorf("the actions wrote %q", got)
	}
}

func TestABadBuildIsRolledBackAndTheRolloutHaltsWithTheReason(t *testing.T) {
	t.Parallel()
	for fault, reason := range map[string]string{
		"crash":       "panic: broken on purpose",
		"crash-later": "panic: broken later on purpose",
		"hang":        "it hung, with no heartbeat",
		"unlinked":    "though the old version links",
	} {
		t.Run(fault, func(t *testing.T) {
			f, s := start(t)
			install(t, s)
			if fault == "hang" || fault == "unlinked" {
				s.Config.Patience = impatient
			}
			s.Start()
			f.AddSupervised(tf.BotSpec{Name: "till-2"})
			f.Publish("1.1.0 " + fault)
			id := f.Roll(fleet.RolloutRequest{Target: "all", Version: "1.1.0", Canary: name, Probation: "1h"})
			f.AwaitUpgrade(id, name, fleet.UpgradeRolledBack, reason)
			r := f.AwaitRollout(id, "to halt", func(r *fleet.Rollout) bool { return r.State == fleet.RolloutHalted })
			if !strings.Contains(r.Reason, reason) || r.Bots[1].State != fleet.UpgradePending {
				t.Errorf("the rollout is %+v", r)
			}
			f.AwaitVersion(name, tf.FirstVersion)
			f.AwaitVersion("till-2", tf.FirstVersion)
		})
	}
}

func TestASecondUpgradeGoesBackToTheFirstsVersion(t *testing.T) {
	f, s := start(t)
	s.Start()
	f.PublishScript("1.1.0")
	f.PublishScript("1.2.0 crash")
	f.AwaitUpgrade(f.Roll(to("1.1.0")), name, fleet.UpgradeDone, "")
	f.AwaitUpgrade(f.Roll(to("1.2.0")), name, fleet.UpgradeRolledBack, "")
	f.AwaitVersion(name, "1.1.0")
}

func TestAnOrderThatComesDuringProbationLeavesAGoodVersionToGoBackTo(t *testing.T) {
	f, s := start(t)
	s.Start()
	f.PublishScript("1.1.0 crash-later")
	f.PublishScript("1.2.0 crash")
	first := f.Roll(fleet.RolloutRequest{Target: name, Version: "1.1.0", Probation: "1h"})
	f.AwaitRollout(first, "to swap", func(r *fleet.Rollout) bool { return r.Bots[0].State.Swapping() || r.Bots[0].State.Ended() })
	_, err := f.AbortRollout(t.Context(), first)
	tf.Check(t, err)
	f.AwaitUpgrade(f.Roll(to("1.2.0")), name, fleet.UpgradeRolledBack, "broken on purpose")
	f.AwaitUpgrade(first, name, fleet.UpgradeRolledBack, "broken later")
	f.AwaitVersion(name, tf.FirstVersion)
}

// overload takes the place of the fleet's stopped relay, and answers 429 to everything until stop is called.
func overload(t *testing.T, f *tf.Fleet) (asked *atomic.Int64, stop func()) {
	t.Helper()
	l, err := transport.Listen(f.Config.Listen, "")
	tf.Check(t, err)
	ctx, cancel := context.WithCancel(t.Context())
	asked, done := new(atomic.Int64), make(chan error, 1)
	go func() {
		done <- l.Serve(ctx, transport.ServeConfig{
			TLS: f.Relay.TLS(),
			Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				asked.Add(1)
				w.WriteHeader(http.StatusTooManyRequests)
			}),
		})
	}()
	return asked, func() { cancel(); tf.Check(t, <-done) }
}

func TestAGoodBuildIsNotBlamedForARelayThatIsDownOrBusy(t *testing.T) {
	t.Parallel()
	for _, trouble := range []string{"down", "429"} {
		t.Run(trouble, func(t *testing.T) {
			f, s := start(t)
			reached, troubled := make(chan struct{}), make(chan struct{})
			s.Config.Patience, s.Config.Log = impatient, at("msg=swapped", func() {
				close(reached)
				select {
				case <-troubled:
				case <-t.Context().Done():
				}
			})
			s.Start()
			f.PublishScript("1.1.0")
			id := f.Roll(to("1.1.0"))
			f.AwaitUpgrade(id, name, fleet.UpgradeInstalling, "")
			<-reached
			f.StopRelay()
			asked, relieve := new(atomic.Int64), func() {}
			if trouble == "429" {
				asked, relieve = overload(t, f)
			}
			close(troubled)
			tf.Await(t, "the old version to run again", func() bool { return strings.Contains(s.ShellLog(), `msg="rolled back"`) })
			relieve()
			if trouble == "429" && asked.Load() == 0 {
				t.Error("nothing was answered with 429")
			}
			f.StartRelay()
			f.AwaitUpgrade(id, name, fleet.UpgradeDone, "")
			f.AwaitVersion(name, "1.1.0")
		})
	}
}

// watcher is a log that calls a function at the first line with some text.
type watcher struct {
	text string
	call func()
	seen atomic.Bool
}

func at(text string, call func()) *watcher { return &watcher{text: text, call: call} }

func (w *watcher) Write(line []byte) (int, error) {
	if strings.Contains(string(line), w.text) && !w.seen.Swap(true) {
		w.call()
	}
	return len(line), nil
}

func firstByteAskedFor(request *http.Request) int64 {
	sent, _ := request.GetBody() // it is in memory
	body, _ := io.ReadAll(sent)
	asks, _ := transfer.ParseAsks(body)
	if len(asks) == 0 || len(asks[0].Spans) == 0 {
		return 0
	}
	return asks[0].Spans[0].Start
}

func TestOnAFullDiskTheOldVersionRunsOnAndTheUpgradeResumes(t *testing.T) {
	testnet.NeedRoot(t)
	f, s := start(t)
	small := filepath.Join(s.Dir, shell.Folder)
	testnet.SmallDisk(t, small, "32m")
	filler := tf.Write(t, filepath.Join(small, "filler"), string(make([]byte, 31<<20)))
	var resumed atomic.Bool
	through(s, func(request *http.Request, body []byte) []byte {
		if request.URL.Path == wire.FetchPath && firstByteAskedFor(request) > 0 {
			resumed.Store(true)
		}
		return body
	})
	s.Start()
	f.Publish("1.1.0")
	id := f.Roll(to("1.1.0"))
	f.AwaitUpgrade(id, name, fleet.UpgradeWaiting, "no space left")
	f.AwaitVersion(name, tf.FirstVersion)
	tf.Check(t, os.Remove(filler))
	f.AwaitUpgrade(id, name, fleet.UpgradeDone, "")
	if !resumed.Load() {
		t.Error("the download began again at its top")
	}
}

func TestTheOwnersHoldAndWindowAreKept(t *testing.T) {
	f, s := start(t)
	s.SetPolicy("upgrades: {hold: true}")
	s.Start()
	f.PublishScript("1.1.0")
	id := f.Roll(to("1.1.0"))
	f.AwaitUpgrade(id, name, fleet.UpgradeWaiting, "on hold")
	window := func(from, until time.Duration) {
		text := time.Now().Add(from).Format("15:04") + "-" + time.Now().Add(until).Format("15:04")
		tf.Check(t, os.Rename(tf.Write(t, filepath.Join(s.Dir, "next"), `upgrades: {window: "`+text+`"}`), filepath.Join(s.Dir, "bot.yaml")))
	}
	window(3*time.Hour, 4*time.Hour)
	f.AwaitUpgrade(id, name, fleet.UpgradeWaiting, "only during")
	s.AwaitState(botkit.StateLinked)
	if strings.Contains(s.ShellLog(), "downloading") {
		t.Fatal("it did not wait")
	}
	window(-2*time.Hour, 2*time.Hour)
	f.AwaitUpgrade(id, name, fleet.UpgradeDone, "")
}
