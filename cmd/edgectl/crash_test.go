//go:build unix

package main

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
	"github.com/edgectl/edgectl/internal/await"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
	"github.com/edgectl/edgectl/internal/testkit/testnet"
)

var (
	crashSeed = flag.Uint64("crash.seed", 1, "the seed of the crash test's faults")
	crashRuns = flag.Int("crash.runs", 3000, "how many runs the crash test sends")
)

// disagreement says what is wrong if a run with this status added its line so many times, or "".
func disagreement(status fleet.Status, times int) string {
	least, most := 0, 0
	switch status {
	case fleet.OK:
		least, most = 1, 1
	case fleet.Interrupted:
		most = 1
	case fleet.Offline, fleet.Expired:
	default:
		return "it ended as " + string(status)
	}
	if times < least || times > most {
		return fmt.Sprintf("it is %s, and ran %d times", status, times)
	}
	return ""
}

func TestTheCrashTestsCheckCanFail(t *testing.T) {
	for status, times := range map[fleet.Status]int{fleet.OK: 0, fleet.Interrupted: 2, fleet.Offline: 1, fleet.Running: 1, fleet.Unknown: 0} {
		if disagreement(status, times) == "" {
			t.Errorf("%s with %d lines passes", status, times)
		}
	}
}

func TestNoRunIsLostOrRepeatedWhileEverythingIsKilled(t *testing.T) {
	t.Parallel()
	binary, dir, address := tf.Binary(t), t.TempDir(), tf.FreeAddress(t)
	path := testnet.Forward(t, address)
	config, lines := filepath.Join(dir, "config"), filepath.Join(dir, "lines")
	argvs := [][]string{{binary, "relay", "serve", "--data", filepath.Join(dir, "relay"), "--listen", address, "--advertise", path.Addr()}}
	var processes []*tf.Process
	spawn := func(i int) *tf.Process { return tf.Spawn(t, []string{"EDGECTL_CONFIG=" + config}, argvs[i]...) }
	processes = append(processes, spawn(0))
	admin := tf.AwaitAdmin(t, config)

	names := []string{"h3", "h2", "sse", "poll"}
	token, err := admin.Enroll(t.Context(), fleet.TokenRequest{Uses: len(names)})
	tf.Check(t, err)
	for i, name := range names {
		argvs = append(argvs, []string{binary, "bot", "run", "--dir", filepath.Join(dir, name), "--name", name, "--transport", name, "--allow-exec", "--token", token.Token})
		processes = append(processes, spawn(i+1))
	}
	tf.Await(t, "the bots to link", func() bool {
		bots, _ := admin.Bots(t.Context(), "status=online")
		return len(bots) == len(names)
	})

	runs := make([]*fleet.Run, *crashRuns)
	var ended atomic.Int64
	var sent atomic.Bool
	senders, ctx := errgroup.WithContext(t.Context())
	senders.SetLimit(32)
	go func() {
		defer sent.Store(true)
		for n := range runs {
			senders.Go(func() (err error) {
				defer ended.Add(1)
				runs[n], err = sendOnce(ctx, admin, tf.Shell(names[n%len(names)], `echo $2 >>"$1"`, lines, strconv.Itoa(n)), n)
				return err
			})
		}
	}()

	// Faults are spaced by runs rather than by time, so that a slow machine meets as many.
	random, faults := rand.New(rand.NewPCG(*crashSeed, 0)), map[string]int{}
	for due := int64(50); due < int64(len(runs)) && ctx.Err() == nil; due += 20 + random.Int64N(130) {
		tf.Await(t, "runs to go on", func() bool { return ended.Load() >= due || ctx.Err() != nil })
		victim, fault := 0, []string{"relay", "bot", "bot", "links"}[random.IntN(4)]
		faults[fault]++
		if fault == "links" {
			path.Cut()
			// A cut QUIC link only goes silent, and everything waits until that is noticed. After the first, its bot dies too.
			victim = 1
			if faults[fault] == 1 {
				continue
			}
		} else if fault == "bot" {
			victim = 1 + random.IntN(len(names))
		}
		processes[victim].Kill()
		processes[victim] = spawn(victim)
	}
	tf.Await(t, "every run to be sent", sent.Load)
	tf.Check(t, senders.Wait())

	// What the relay says is read from its disk alone.
	processes[0].Kill()
	spawn(0)
	stored := make([]fleet.Status, len(runs))
	for n, run := range runs {
		tf.Await(t, fmt.Sprintf("run %d to have its true result", n), func() bool {
			if now, err := admin.Run(t.Context(), run.ID); err == nil {
				stored[n] = now.Results[0].Status
			}
			return stored[n] != "" && stored[n] != fleet.Unknown
		})
	}
	times, counts := map[string]int{}, fleet.Counts{}
	for line := range strings.FieldsSeq(tf.Read(lines)) {
		times[line]++
	}
	for n, status := range stored {
		counts[status]++
		if told := runs[n].Results[0].Status; told != status && told != fleet.Unknown {
			t.Errorf("run %d: its sender was told %s, and the relay now says %s", n, told, status)
		}
		if wrong := disagreement(status, times[strconv.Itoa(n)]); wrong != "" {
			t.Errorf("run %d: %s: %s", n, wrong, runs[n].Results[0].Error)
		}
	}
	t.Logf("seed %d, faults %v: %s", *crashSeed, faults, counts)
	if counts[fleet.OK] < len(runs)/2 || len(faults) < 3 {
		t.Error("too little happened to show anything")
	}
	bots, err := admin.Bots(t.Context(), "")
	tf.Check(t, err)
	for _, bot := range bots {
		if bot.Epoch != 1 || bot.Clone {
			t.Errorf("a crash was taken for a revert or a clone: %+v", bot)
		}
	}
}

// sendOnce sends as a careful script would: one that finds the relay down tries again, and half of them with a key.
func sendOnce(ctx context.Context, c *client.Client, request client.Request, n int) (*fleet.Run, error) {
	if n%8 < 4 {
		request.Key = strconv.Itoa(n)
	}
	for {
		run, err := c.Send(ctx, request)
		if _, neverSent := err.(*client.UnreachableError); !neverSent { //nolint:errorlint // wrapped, it says that the run may have been sent
			return run, err
		}
		if await.Sleep(ctx, 20*time.Millisecond) != nil {
			return nil, err
		}
	}
}
