package relay_test

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
	"github.com/edgectl/edgectl/internal/testkit/testnet"
)

func wantCounts(t *testing.T, run *fleet.Run, want string) {
	t.Helper()
	if got := run.Counts.String(); got != want {
		t.Fatalf("got %s, want %s: %s", got, want, fleet.Clip(fmt.Sprintf("%+v", run.Results), 2000))
	}
}

func wantProblem(t *testing.T, err error, status int, words string) {
	t.Helper()
	problem, ok := errors.AsType[*fleet.Problem](err)
	if !ok || problem.Status != status || !strings.Contains(problem.Error(), words) {
		t.Fatalf("got %#v (%v), want a problem of status %d that says %q", err, err, status, words)
	}
}

func args(t *testing.T, values map[string]string) fleet.Args {
	t.Helper()
	a, err := fleet.NewArgs(values)
	tf.Check(t, err)
	return a
}

// gate is a file that a script waits for. The script first adds a line to the file ran.
type gate struct{ ran, open string }

func newGate(t *testing.T) gate {
	dir := t.TempDir()
	return gate{filepath.Join(dir, "ran"), filepath.Join(dir, "open")}
}

func (g gate) request(target string) client.Request {
	return tf.Shell(target, `echo $$ >>"$1"; until [ -e "$2" ]; do sleep 0.02; done; echo through`, g.ran, g.open)
}

func (g gate) runs() int { return strings.Count(tf.Read(g.ran), "\n") }

func (g gate) awaitRuns(t *testing.T, n int) {
	t.Helper()
	tf.Await(t, fmt.Sprintf("%d runs to start", n), func() bool { return g.runs() >= n })
}

func start(t *testing.T, f *tf.Fleet, request client.Request) fleet.RunID {
	t.Helper()
	run, err := f.Start(t.Context(), request)
	tf.Check(t, err)
	return run.ID
}

func wait(t *testing.T, f *tf.Fleet, id fleet.RunID) *fleet.Run {
	t.Helper()
	run, err := f.Wait(t.Context(), id, client.Observer{})
	tf.Check(t, err)
	return run
}

func TestEveryCallerGetsItsOwnAnswer(t *testing.T) {
	tf.OnEachTransport(t, func(t *testing.T, f *tf.Fleet) {
		f.AddBot(tf.BotSpec{Name: "a"})
		if bot := f.AwaitStatus("a", fleet.BotOnline); bot.Transport != string(f.Transport) {
			t.Fatalf("it is linked over %s", bot.Transport)
		}
		var group errgroup.Group
		group.SetLimit(64)
		for i := range 500 {
			request := client.Request{Target: "a", Action: "ping", Args: args(t, map[string]string{"data": fmt.Sprint("n", i)})}
			group.Go(func() error {
				run, err := f.Send(t.Context(), request)
				if want := fmt.Sprintf(`{"data":"n%d"}`, i); err == nil && string(run.Results[0].Output) != want {
					err = fmt.Errorf("got %+v, want %s", run.Results[0], want)
				}
				return err
			})
		}
		tf.Check(t, group.Wait())
	})
}

func TestACommandsBytesAndExitCodeAreKeptExactly(t *testing.T) {
	tf.OnEachTransport(t, func(t *testing.T, f *tf.Fleet) {
		f.AddBot(tf.BotSpec{Name: "a", Policy: tf.AllowExec})
		sent := f.Must(tf.Shell("a", `printf 'out\377\n'; echo err >&2; exit 3`))
		f.RestartRelay()
		shown, err := f.Run(t.Context(), sent.ID)
		tf.Check(t, err)
		for _, run := range []*fleet.Run{sent, shown, wait(t, f, sent.ID)} {
			r := run.Results[0]
			if r.Bot != "a" || r.Status != fleet.Failed || r.Stdout != "out\xff\n" || r.Stderr != "err\n" || r.ExitCode == nil || *r.ExitCode != 3 {
				t.Fatalf("got %+v", r)
			}
		}
	})
}

// stepWriter calls step before each write, with how much came before.
type stepWriter struct {
	io.Writer
	written int
	step    func(written int)
}

func (w *stepWriter) Write(p []byte) (int, error) {
	w.step(w.written)
	w.written += len(p)
	return w.Writer.Write(p)
}

func TestLiveOutputIsWholeAcrossARelayRestart(t *testing.T) {
	tf.OnEachTransport(t, func(t *testing.T, f *tf.Fleet) {
		f.AddBot(tf.BotSpec{Name: "a", Policy: tf.AllowExec})
		content := make([]byte, 12<<20)
		_, _ = rand.NewChaCha8([32]byte{1}).Read(content)
		request := tf.Shell("a", `cat "$1"`, tf.Write(t, filepath.Join(t.TempDir(), "big"), string(content)))
		hash, restarted := sha256.New(), false
		request.Stdout = &stepWriter{Writer: hash, step: func(written int) {
			if written > 2<<20 && !restarted {
				restarted = true
				f.RestartRelay()
			}
		}}
		run := f.Must(request)
		wantCounts(t, run, "1 ok")
		if want := sha256.Sum256(content); !restarted || !bytes.Equal(hash.Sum(nil), want[:]) {
			t.Fatal("the output differs from the file")
		}
		if r := run.Results[0]; r.Stdout != string(content[:fleet.MaxStdout]) || int(r.StdoutCut) != len(content)-fleet.MaxStdout {
			t.Fatalf("the result kept %d bytes and says that %d were cut", len(r.Stdout), r.StdoutCut)
		}
	})
}

func TestOutputArrivesWhileTheCommandRuns(t *testing.T) {
	t.Parallel()
	f := tf.Start(t)
	f.AddBot(tf.BotSpec{Name: "a", Policy: tf.AllowExec})
	open := filepath.Join(t.TempDir(), "open")
	request := tf.Shell("a", `echo first; until [ -e "$1" ]; do sleep 0.02; done; echo second; echo aside >&2`, open)
	var stdout, stderr bytes.Buffer
	request.Stdout, request.Stderr = &stepWriter{Writer: &stdout, step: func(int) { tf.Write(t, open, "") }}, &stderr
	wantCounts(t, f.Must(request), "1 ok")
	if stdout.String() != "first\nsecond\n" || stderr.String() != "aside\n" {
		t.Fatalf("got %q and %q", &stdout, &stderr)
	}
}

func TestAStalledReaderDelaysNobodyElse(t *testing.T) {
	tf.OnEachTransport(t, func(t *testing.T, f *tf.Fleet) {
		f.AddBot(tf.BotSpec{Name: "a", Policy: tf.AllowExec})
		request := tf.Shell("a", `head -c 20000000 /dev/zero`)
		out := &stepWriter{Writer: io.Discard}
		out.step = func(written int) {
			for i := 0; written == 0 && i < 50; i++ {
				if run, err := f.Send(t.Context(), tf.Shell("a", "true")); err != nil || !run.OK() {
					t.Errorf("beside a stalled reader: %+v, %v", run, err)
				}
			}
		}
		request.Stdout = out
		wantCounts(t, f.Must(request), "1 ok")
		if out.written != 20000000 {
			t.Fatalf("got %d bytes", out.written)
		}
	})
}

func TestEndingTheContextCancelsTheRun(t *testing.T) {
	tf.OnEachTransport(t, func(t *testing.T, f *tf.Fleet) {
		f.AddBot(tf.BotSpec{Name: "a", Policy: tf.AllowExec})
		g := newGate(t)
		ctx, cancel := context.WithCancel(t.Context())
		go func() { g.awaitRuns(t, 1); cancel() }()
		run, err := f.Send(ctx, g.request("a"))
		if !errors.Is(err, context.Canceled) {
			t.Fatalf("got %v", err)
		}
		wantCounts(t, wait(t, f, run.ID), "1 cancelled")
	})
}

func TestABadSendIsRefusedAndLeavesNoRun(t *testing.T) {
	t.Parallel()
	f := tf.Start(t)
	f.AddBot(tf.BotSpec{Name: "shop-1", Labels: fleet.Labels{"region": "eu"}, Policy: tf.AllowExec})
	f.AddBot(tf.BotSpec{Name: "shop-2", Policy: tf.AllowExec})
	with := func(r client.Request, o fleet.SendOptions) client.Request { r.SendOptions = o; return r }
	for _, c := range []struct {
		request client.Request
		status  int
		words   string
	}{
		{tf.Ping("shop-3"), http.StatusNotFound, "did you mean shop-1"},
		{tf.Ping("shop-1,shpo-2"), http.StatusNotFound, "did you mean shop-2"},
		{tf.Ping("region=ue"), http.StatusNotFound, "did you mean region=eu"},
		{tf.Ping(""), http.StatusBadRequest, "empty"},
		{client.Request{Target: "all", Action: "pign"}, http.StatusBadRequest, "did you mean ping"},
		{client.Request{Target: "all", Action: "ping", Args: args(t, map[string]string{"date": "x"})}, http.StatusBadRequest, "did you mean data"},
		{client.Request{Target: "shop-1", Action: "exec"}, http.StatusBadRequest, "needs the argument argv"},
		{client.Request{Target: "all", Action: "ping", Args: args(t, map[string]string{"data": strings.Repeat("x", fleet.MaxArgs)})}, http.StatusBadRequest, "limit"},
		{with(tf.Ping("all"), fleet.SendOptions{Batch: "0"}), http.StatusBadRequest, "batch size"},
		{with(tf.Ping("all"), fleet.SendOptions{Queue: 2 * fleet.MaxWait}), http.StatusBadRequest, "365d"},
		{with(tf.Shell("all", "true"), fleet.SendOptions{MaxChanged: 1}), http.StatusPreconditionRequired, "2 bots"},
	} {
		_, err := f.Send(t.Context(), c.request)
		wantProblem(t, err, c.status, c.words)
	}
	if runs, err := f.Runs(t.Context(), fleet.Filter{}); err != nil || len(runs) != 0 {
		t.Fatalf("got %+v, %v", runs, err)
	}
}

func TestThePolicyRefusesByDefaultAndFollowsEdits(t *testing.T) {
	t.Parallel()
	f := tf.Start(t)
	bot := f.AddBot(tf.BotSpec{Name: "a"})
	run := f.Must(tf.Shell("a", "true"))
	wantCounts(t, run, "1 refused")
	if !strings.Contains(run.Results[0].Error, "exec: true") {
		t.Fatalf("the refusal does not name the line to add: %s", run.Results[0].Error)
	}
	bot.SetPolicy("commands:\n  hello: {run: [echo, hello], read_only: true}\n")
	tf.Within(t, refreshWait, func() (err error) {
		run, err = f.Send(t.Context(), client.Request{Target: "a", Action: "hello"})
		return err
	})
	if run.Results[0].Stdout != "hello\n" || !run.ReadOnly {
		t.Fatalf("got %+v", run)
	}
	tf.Await(t, "the bot's log to have both", func() bool {
		return strings.Contains(bot.Logged(), "run refused") && strings.Contains(bot.Logged(), "action=hello by=admin")
	})
}

func TestAKeyMakesARepeatReturnTheFirstRun(t *testing.T) {
	t.Parallel()
	f := tf.Start(t)
	f.AddBot(tf.BotSpec{Name: "a", Policy: tf.AllowExec})
	g := newGate(t)
	tf.Write(t, g.open, "")
	request := g.request("a")
	request.Key = "deploy-7"
	first := f.Must(request)
	f.RestartRelay()
	if again := f.Must(request); again.ID != first.ID || again.Results[0].Stdout != "through\n" || g.runs() != 1 {
		t.Fatalf("it ran %d times: %+v", g.runs(), again)
	}
	other := tf.Shell("a", "false")
	other.Key = request.Key
	_, err := f.Send(t.Context(), other)
	wantProblem(t, err, http.StatusUnprocessableEntity, first.ID.String())
}

func addBots(f *tf.Fleet, n int) (bots []*tf.Bot) {
	f.T.Helper()
	for i := range n {
		bots = append(bots, f.AddBot(tf.BotSpec{Name: fmt.Sprint("b", i), Policy: tf.AllowExec}))
	}
	return bots
}

func TestABatchHoldsAcrossARelayRestart(t *testing.T) {
	t.Parallel()
	f := tf.Start(t)
	addBots(f, 5)
	g := newGate(t)
	request := g.request("all")
	request.Batch = "40%"
	id := start(t, f, request)
	g.awaitRuns(t, 2)
	f.RestartRelay()
	wantCounts(t, f.Must(tf.Ping("all")), "5 ok")
	run, err := f.Run(t.Context(), id)
	tf.Check(t, err)
	wantCounts(t, run, "2 running, 3 queued")
	tf.Write(t, g.open, "")
	wantCounts(t, wait(t, f, id), "5 ok")
	if g.runs() != 5 {
		t.Fatalf("it ran %d times", g.runs())
	}
}

func TestAWaitTellsOfEachStartEvenOneWhileTheConnectionWasBroken(t *testing.T) {
	t.Parallel()
	f := tf.Start(t)
	addBots(f, 3)
	g := newGate(t)
	// Each bot closes the gate behind itself, so opening it lets one bot end and the next start.
	request := tf.Shell("all", `echo $$ >>"$1"; until rm "$2" 2>/dev/null; do sleep 0.02; done`, g.ran, g.open)
	request.Batch = "1"
	id := start(t, f, request)
	g.awaitRuns(t, 1)

	// A start that is not told leaves the gate closed for good.
	ctx, cancel := context.WithTimeout(t.Context(), tf.Patience)
	defer cancel()
	var queued, started []string
	run, err := f.Wait(ctx, id, client.Observer{
		OnStart: func(run *fleet.Run) {
			for _, result := range run.Results {
				if result.Status == fleet.Queued {
					queued = append(queued, result.Bot)
				}
			}
			// The wait cannot connect again until this returns.
			f.RestartRelay()
			tf.Write(t, g.open, "")
			g.awaitRuns(t, 2)
		},
		OnRunning: func(bot string) {
			started = append(started, bot)
			tf.Write(t, g.open, "")
		},
	})
	tf.Check(t, err)
	wantCounts(t, run, "3 ok")
	slices.Sort(started)
	if len(queued) != 2 || !slices.Equal(started, queued) {
		t.Fatalf("%v were queued, and it told of the starts of %v", queued, started)
	}
}

func TestFailuresHaltARunAndRetryTakesItUp(t *testing.T) {
	t.Parallel()
	f := tf.Start(t)
	addBots(f, 5)
	g := newGate(t)
	// The first bot succeeds, and the others fail until the gate is open.
	request := tf.Shell("all", `[ ! -s "$1" ] || [ -e "$2" ]; ok=$?; echo x >>"$1"; exit $ok`, g.ran, g.open)
	request.Batch, request.MaxFailures = "1", new(1)
	run := f.Must(request)
	wantCounts(t, run, "1 ok, 2 failed, 2 cancelled")
	if g.runs() != 3 {
		t.Fatalf("it ran %d times", g.runs())
	}
	tf.Write(t, g.open, "")
	again, err := f.Retry(t.Context(), run.ID, client.Request{})
	tf.Check(t, err)
	wantCounts(t, again, "4 ok")
	_, err = f.Retry(t.Context(), again.ID, client.Request{})
	wantProblem(t, err, http.StatusConflict, "no bot to try again")
}

func TestAnyPicksTheLeastBusyBot(t *testing.T) {
	t.Parallel()
	f := tf.Start(t)
	addBots(f, 3)[2].Stop()
	f.AwaitStatus("b2", fleet.BotOffline)
	g := newGate(t)
	start(t, f, g.request("b0"))
	request := tf.Shell("all", "true")
	request.Any, request.MaxChanged = true, 1
	for range 6 {
		if run := f.Must(request); len(run.Results) != 1 || run.Results[0].Bot != "b1" {
			t.Fatalf("got %+v", run.Results)
		}
	}
}

func TestOldRunsAreDroppedButUnfinishedOnesNever(t *testing.T) {
	testnet.Slow(t)
	t.Parallel()
	f := tf.Start(t, func(f *tf.Fleet) { f.Config.HistoryRuns = 10 })
	bots := addBots(f, 2)
	bots[1].Stop()
	f.AwaitStatus("b1", fleet.BotOffline)
	g := newGate(t)
	tf.Write(t, g.open, "")
	request := g.request("all")
	request.Queue = time.Hour
	queued := start(t, f, request)
	g.awaitRuns(t, 1)
	oldest := f.Must(tf.Shell("b0", "true")).ID
	for range 2 {
		for range 20 {
			f.Must(tf.Shell("b0", "true"))
		}
		tf.Await(t, "the history to shrink", func() bool {
			runs, err := f.Runs(t.Context(), fleet.Filter{})
			return err == nil && len(runs) <= 10
		})
	}
	f.RestartRelay()
	_, err := f.Run(t.Context(), oldest)
	wantProblem(t, err, http.StatusNotFound, "no run")
	bots[1].Start()
	wantCounts(t, wait(t, f, queued), "2 ok")
	if g.runs() != 2 {
		t.Fatalf("it ran %d times", g.runs())
	}
}

func TestABotWithTooManyUnfinishedRunsRefusesMoreAndOthersDoNot(t *testing.T) {
	t.Parallel()
	f := tf.Start(t)
	f.AddBot(tf.BotSpec{Name: "here"})
	away := f.AddBot(tf.BotSpec{Name: "away"})
	away.Stop()
	f.AwaitStatus("away", fleet.BotOffline)
	queued := tf.Ping("away")
	queued.Queue = time.Hour
	var senders errgroup.Group
	senders.SetLimit(500)
	for range fleet.MaxPending {
		senders.Go(func() error {
			_, err := f.Start(t.Context(), queued)
			return err
		})
	}
	tf.Check(t, senders.Wait())

	queued.Target = "all"
	run := f.Must(queued)
	wantCounts(t, run, "1 ok, 1 refused")
	if !strings.Contains(run.Results[0].Error, "10000 unfinished runs, which is the limit") {
		t.Errorf("the refusal is %q", run.Results[0].Error)
	}

	queued.Target = "away"
	run, err := f.Login(fleet.Grant{Name: "another", Role: fleet.RoleOperator}).Start(t.Context(), queued)
	tf.Check(t, err)
	wantCounts(t, run, "1 queued")
}
