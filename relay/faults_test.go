package relay_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/shirou/gopsutil/v4/process"

	"github.com/edgectl/edgectl/botkit"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
	"github.com/edgectl/edgectl/internal/testkit/testnet"
	"github.com/edgectl/edgectl/internal/transport"
)

func impatient(f *tf.Fleet) { f.Config.Patience = 300 * time.Millisecond }

// onOneTransport is for a test that counts links: on a busy machine a bot can begin on a lesser transport, and link again.
func onOneTransport(f *tf.Fleet) { f.Transport = transport.H2 }

// refreshWait is how long the relay waits for a bot to say what it now offers.
const refreshWait = 2 * time.Second

// behind has bots that enrol from now on reach the relay through a forwarder. The admin does not.
func behind(f *tf.Fleet) *testnet.Forwarder {
	path := testnet.Forward(f.T, f.Config.Listen)
	f.Config.Advertise = []string{path.Addr()}
	f.RestartRelay()
	return path
}

func awaitCounts(t *testing.T, f *tf.Fleet, id fleet.RunID, want string) (run *fleet.Run) {
	t.Helper()
	tf.Await(t, "the run to be "+want, func() bool {
		run, _ = f.Run(t.Context(), id)
		return run != nil && run.Counts.String() == want
	})
	return run
}

func awaitEvent(t *testing.T, f *tf.Fleet, kind string) {
	t.Helper()
	tf.Await(t, "the event "+kind, func() bool { return hasEvent(t, f, kind) })
}

func hasEvent(t *testing.T, f *tf.Fleet, kind string) bool {
	events, _ := f.Events(t.Context(), fleet.Filter{Limit: 1000})
	return slices.ContainsFunc(events, func(e fleet.Event) bool { return e.Type == kind })
}

func copyOf(t *testing.T, dir string) string {
	t.Helper()
	image := filepath.Join(t.TempDir(), "image")
	tf.Check(t, os.CopyFS(image, os.DirFS(dir)))
	return image
}

func TestWhenTheUplinkDiesBothEndsNoticeAndTheTrueResultArrives(t *testing.T) {
	testnet.Slow(t)
	t.Parallel()
	test := func(t *testing.T, f *tf.Fleet) {
		path := behind(f)
		bot := f.AddBot(tf.BotSpec{Name: "a", Policy: tf.AllowExec})
		g, never := newGate(t), newGate(t)
		id := start(t, f, g.request("a"))
		g.awaitRuns(t, 1)

		path.BlackHole(true)
		tf.Write(t, g.open, "")
		lost := start(t, f, never.request("a"))
		f.AwaitStatus("a", fleet.BotOffline)
		bot.AwaitState(botkit.StateConnecting)
		awaitCounts(t, f, id, "1 unknown")
		awaitCounts(t, f, lost, "1 unknown")
		f.RestartRelay()

		path.Cut()
		path.BlackHole(false)
		if run := awaitCounts(t, f, id, "1 ok"); run.Results[0].Stdout != "through\n" || g.runs() != 1 {
			t.Fatalf("it ran %d times: %+v", g.runs(), run.Results)
		}
		awaitCounts(t, f, lost, "1 offline")
		if never.runs() != 0 {
			t.Fatal("a run was sent again after it had become unknown")
		}
		if b := f.AwaitStatus("a", fleet.BotOnline); b.Clone || b.Epoch != 1 {
			t.Fatalf("a bot that came back is taken for another: %+v", b)
		}
	}
	// Each spends its time waiting for silence to be noticed, so all four share one of the parallel tests' places.
	var all sync.WaitGroup
	for _, kind := range transport.Kinds() {
		all.Go(func() {
			t.Run(string(kind), func(t *testing.T) { test(t, tf.Start(t, impatient, func(f *tf.Fleet) { f.Transport = kind })) })
		})
	}
	all.Wait()
}

func TestARunOutlastsTheRelay(t *testing.T) {
	tf.OnEachTransport(t, func(t *testing.T, f *tf.Fleet) {
		f.AddBot(tf.BotSpec{Name: "a", Policy: tf.AllowExec})
		g := newGate(t)
		done := make(chan *fleet.Run)
		go func() {
			run, err := f.Send(t.Context(), g.request("a"))
			if err != nil {
				t.Error(err)
			}
			done <- run
		}()
		g.awaitRuns(t, 1)
		f.StopRelay()
		tf.Write(t, g.open, "")
		f.StartRelay()
		if run := <-done; run == nil || !run.OK() || g.runs() != 1 {
			t.Fatalf("it ran %d times: %+v", g.runs(), run)
		}
	})
}

func TestABotReturnsToHTTP3WithItsRunInFlight(t *testing.T) {
	testnet.Slow(t)
	t.Parallel()
	f := tf.Start(t)
	path := behind(f)
	path.DropUDP(true)
	f.AddBot(tf.BotSpec{Name: "a", Policy: tf.AllowExec})
	f.AwaitBot("a", "to be on h2", func(b *fleet.Bot) bool { return b.Transport == "h2" })
	g := newGate(t)
	id := start(t, f, g.request("a"))
	g.awaitRuns(t, 1)
	path.DropUDP(false)
	bot := f.AwaitBot("a", "to be on h3", func(b *fleet.Bot) bool { return b.Transport == "h3" && b.Status == fleet.BotOnline })
	tf.Write(t, g.open, "")
	wantCounts(t, wait(t, f, id), "1 ok")
	if g.runs() != 1 || bot.Clone {
		t.Fatalf("it ran %d times on %+v", g.runs(), bot)
	}
}

func TestBotsLearnWhereTheRelayIsGoing(t *testing.T) {
	t.Parallel()
	f := tf.Start(t)
	old := behind(f)
	bot := f.AddBot(tf.BotSpec{Name: "a"})
	next := behind(f)
	tf.Await(t, "the bot to learn the address", func() bool { return bot.AwaitState(botkit.StateLinked).Relay[0] == next.Addr() })
	bot.Stop()
	tf.Check(t, old.Close())
	bot.Start()
	wantCounts(t, f.Must(tf.Ping("a")), "1 ok")
}

func TestABotThatIsLongGoneIsInEveryReport(t *testing.T) {
	t.Parallel()
	f := tf.Start(t, impatient)
	addBots(f, 2)[1].Stop()
	f.AwaitStatus("b1", fleet.BotOffline)
	f.RestartRelay()
	f.AwaitStatus("b0", fleet.BotOnline)
	wantCounts(t, f.Must(tf.Ping("all")), "1 ok, 1 offline")
	wantCounts(t, f.Must(tf.Shell("all", "true")), "1 ok, 1 offline")
	queued := tf.Shell("b1", "true")
	queued.Queue = 50 * time.Millisecond
	wantCounts(t, f.Must(queued), "1 expired")
	if bot := f.AwaitStatus("b1", fleet.BotOffline); bot.LastSeen == nil || bot.Facts["os"] == "" {
		t.Fatalf("got %+v", bot)
	}
}

func TestABotThatHasJustGoneIsWaitedFor(t *testing.T) {
	t.Parallel()
	f := tf.Start(t)
	bot := addBots(f, 1)[0]
	bot.Stop()
	f.AwaitStatus("b0", fleet.BotOffline)
	id := start(t, f, tf.Shell("b0", "true"))
	bot.Start()
	wantCounts(t, wait(t, f, id), "1 ok")
}

func TestQueuedRunsStartInTheOrderSent(t *testing.T) {
	t.Parallel()
	f := tf.Start(t, impatient)
	bot := addBots(f, 1)[0]
	bot.Stop()
	f.AwaitStatus("b0", fleet.BotOffline)
	file := filepath.Join(t.TempDir(), "order")
	var ids []fleet.RunID
	var want string
	for i := range 12 {
		request := tf.Shell("b0", `echo $2 >>"$1"`, file, strconv.Itoa(i))
		request.Queue = time.Hour
		ids = append(ids, start(t, f, request))
		if i != 3 {
			want += fmt.Sprintln(i)
		}
	}
	_, err := f.Cancel(t.Context(), ids[3])
	tf.Check(t, err)
	f.RestartRelay()
	bot.Start()
	wantCounts(t, wait(t, f, ids[len(ids)-1]), "1 ok")
	wantCounts(t, wait(t, f, ids[3]), "1 cancelled")
	if tf.Read(file) != want {
		t.Fatalf("they ran as %q", tf.Read(file))
	}
}

func TestATimeoutEndsGrandchildrenToo(t *testing.T) {
	testnet.Slow(t)
	t.Parallel()
	f := tf.Start(t)
	addBots(f, 1)
	file := filepath.Join(t.TempDir(), "pid")
	request := tf.Shell("b0", `sh -c 'trap "" TERM; sleep 600 & echo $! >"$1"; wait' sh "$1" & wait`, file)
	// On a slow machine the deadline can come before the grandchild does.
	for request.Timeout = 500 * time.Millisecond; tf.Read(file) == ""; request.Timeout *= 2 {
		if run := wait(t, f, start(t, f, request)); tf.Read(file) != "" {
			awaitCounts(t, f, run.ID, "1 timeout")
		} else if request.Timeout > tf.Patience {
			t.Fatalf("it never started: %+v", run.Results)
		}
	}
	pid, err := strconv.ParseInt(strings.TrimSpace(tf.Read(file)), 10, 32)
	tf.Check(t, err)
	if p, err := process.NewProcess(int32(pid)); err == nil {
		if state, err := p.Status(); err == nil && !slices.Contains(state, process.Zombie) {
			t.Fatalf("the grandchild is still %s", state)
		}
	}
}

func TestOnlyActionsThatSaySoRunAgainAfterTheBotStops(t *testing.T) {
	t.Parallel()
	f := tf.Start(t)
	specs := []botkit.Spec{{Name: "once"}, {Name: "again", Idempotent: true}, {Name: "look", ReadOnly: true}}
	starts := make([]atomic.Int32, len(specs))
	var actions []botkit.Action
	for i, spec := range specs {
		actions = append(actions, botkit.NewAction(spec, func(ctx context.Context, _ *botkit.Call, _ struct{}) (int32, error) {
			if starts[i].Add(1) == 1 {
				<-ctx.Done()
			}
			return starts[i].Load(), ctx.Err()
		}))
	}
	bot := f.AddBot(tf.BotSpec{Name: "a", Actions: actions})
	var ids []fleet.RunID
	for i, spec := range specs {
		ids = append(ids, start(t, f, client.Request{Target: "a", Action: spec.Name, SendOptions: fleet.SendOptions{Timeout: time.Hour}}))
		tf.Await(t, spec.Name+" to start", func() bool { return starts[i].Load() == 1 })
	}
	bot.Stop()
	bot.Start()
	for i, want := range []string{"1 interrupted", "1 ok", "1 ok"} {
		wantCounts(t, wait(t, f, ids[i]), want)
		if starts[i].Load() != int32(min(i+1, 2)) {
			t.Fatalf("%s started %d times", specs[i].Name, starts[i].Load())
		}
	}
}

func TestRestartAnswersAndComesBack(t *testing.T) {
	t.Parallel()
	f := tf.Start(t, onOneTransport)
	bot := addBots(f, 1)[0]
	wantCounts(t, f.Must(client.Request{Target: "b0", Action: "restart"}), "1 ok")
	wantCounts(t, f.Must(tf.Shell("b0", "true")), "1 ok")
	tf.Await(t, "a second link", func() bool { return strings.Count(bot.Logged(), "msg=linked") == 2 })
	if starts := strings.Count(bot.Logged(), "msg=started"); starts != 2 || f.AwaitStatus("b0", fleet.BotOnline).Epoch != 1 {
		t.Fatalf("it started %d times", starts)
	}
}

func TestARevertedMachineLinksAndRepeatsNoRun(t *testing.T) {
	t.Parallel()
	f := tf.Start(t)
	path := behind(f)
	bot := addBots(f, 1)[0]
	snapshot := copyOf(t, bot.Dir) // taken while it runs, so only the journal's mark tells the two apart
	g := newGate(t)
	id := start(t, f, g.request("b0"))
	g.awaitRuns(t, 1)
	wantCounts(t, f.Must(tf.Shell("b0", "true")), "1 ok")
	path.BlackHole(true)
	bot.Stop()
	f.RestartRelay()
	path.Cut()
	path.BlackHole(false)

	f.BotIn(snapshot, "b0").Start()
	wantCounts(t, wait(t, f, id), "1 unknown")
	wantCounts(t, f.Must(tf.Shell("b0", "true")), "1 ok")
	if now := f.AwaitStatus("b0", fleet.BotOnline); now.Epoch != 2 || now.Clone || g.runs() != 1 {
		t.Fatalf("it ran %d times on %+v", g.runs(), now)
	}
	awaitEvent(t, f, fleet.EventBotEpoch)
}

func TestADamagedStoreStartsANewEpoch(t *testing.T) {
	t.Parallel()
	f := tf.Start(t)
	bot := addBots(f, 1)[0]
	store := filepath.Join(bot.Dir, "store.db")
	for i, damage := range []func(string) string{
		func(whole string) string { return whole[:9000] },
		func(whole string) string { return strings.Repeat("x", len(whole)) },
	} {
		wantCounts(t, f.Must(tf.Shell("b0", "true")), "1 ok")
		bot.Stop()
		tf.Write(t, store, damage(tf.Read(store)))
		bot.Start()
		f.AwaitBot("b0", "to say so", func(b *fleet.Bot) bool {
			return b.Epoch == uint64(i+2) && strings.Contains(strings.Join(b.Warnings, ""), "set aside")
		})
	}
}

func TestAnImageBootedTwiceIsFlaggedAndTheTwoDoNotFight(t *testing.T) {
	t.Parallel()
	f := tf.Start(t, onOneTransport)
	first := addBots(f, 1)[0]
	first.Stop()
	second := f.BotIn(copyOf(t, first.Dir), "b0")
	first.Start()
	second.Launch()
	// If the first is too slow to answer the relay, it is the one that comes second.
	tf.Await(t, "one to be refused", func() bool {
		first, second = second, first
		status, _ := botkit.ReadStatus(second.Dir)
		return status != nil && status.State == botkit.StateRefused
	})
	if status := second.AwaitState(botkit.StateRefused); !strings.Contains(status.Error, "copy") {
		t.Fatalf("got %+v", status)
	}
	if bot := f.AwaitStatus("b0", fleet.BotOnline); !bot.Clone || len(bot.Warnings) == 0 {
		t.Fatalf("got %+v", bot)
	}
	awaitEvent(t, f, fleet.EventBotClone)
	wantCounts(t, f.Must(tf.Ping("b0")), "1 ok")
	wantCounts(t, f.Must(tf.Shell("b0", "true")), "1 refused")

	second.Stop()
	token, err := f.Enroll(t.Context(), fleet.TokenRequest{Name: "b1"})
	tf.Check(t, err)
	second.Name, second.Token = "b1", token.Token
	second.Start()
	wantCounts(t, f.Must(tf.Shell("all", "true")), "2 ok")
	if links := strings.Count(first.Logged(), "msg=linked"); links > 3 {
		t.Fatalf("the first machine had to link %d times", links)
	}
}

func TestRevokingTakesEffectOnAnOpenLink(t *testing.T) {
	tf.OnEachTransport(t, func(t *testing.T, f *tf.Fleet) {
		bot := f.AddBot(tf.BotSpec{Name: "a", Labels: fleet.Labels{"site": "x"}, Policy: tf.AllowExec})
		g := newGate(t)
		id := start(t, f, g.request("a"))
		g.awaitRuns(t, 1)
		_, err := f.RevokeBot(t.Context(), "a")
		tf.Check(t, err)
		if status := bot.AwaitState(botkit.StateRefused); !strings.Contains(status.Error, "revoked") {
			t.Fatalf("got %+v", status)
		}
		wantCounts(t, wait(t, f, id), "1 unknown")
		wantCounts(t, f.Must(tf.Ping("all")), "1 offline")

		_, err = f.Enroll(t.Context(), fleet.TokenRequest{Name: "a"})
		wantProblem(t, err, http.StatusConflict, "--replace")
		token, err := f.Enroll(t.Context(), fleet.TokenRequest{Name: "a", Replace: true})
		tf.Check(t, err)
		next := f.BotIn(t.TempDir(), "a")
		next.Token = token.Token
		next.Start()
		wantCounts(t, f.Must(tf.Ping("site=x")), "1 ok")
	})
}

func TestBotsCallEachOtherOnlyAsTheCalleeAllows(t *testing.T) {
	tf.OnEachTransport(t, func(t *testing.T, f *tf.Fleet) {
		gateway := f.AddBot(tf.BotSpec{Name: "gw", Labels: fleet.Labels{"role": "gateway"}})
		other := f.AddBot(tf.BotSpec{Name: "other"})
		till := f.AddBot(tf.BotSpec{Name: "till", Policy: tf.AllowExec})
		request := client.Request{Target: "till", Action: "ping", Args: fleet.Args{{Name: "data", Value: json.RawMessage("7")}}}
		_, err := gateway.Send(t.Context(), request)
		wantProblem(t, err, http.StatusForbidden, "peers")

		till.SetPolicy("allow: {exec: true, peers: {role=gateway: [ping]}}\n")
		var run *fleet.Run
		tf.Within(t, refreshWait, func() error {
			run, err = gateway.Send(t.Context(), request)
			return err
		})
		if string(run.Results[0].Output) != `{"data":7}` || run.By != "bot:gw" {
			t.Fatalf("got %+v", run)
		}
		run, err = gateway.Send(t.Context(), tf.Ping("all"))
		if err != nil || len(run.Results) != 1 {
			t.Fatalf("got %+v, %v", run, err)
		}
		_, err = gateway.Send(t.Context(), tf.Shell("till", "true"))
		wantProblem(t, err, http.StatusForbidden, "peers")
		_, err = other.Send(t.Context(), request)
		wantProblem(t, err, http.StatusForbidden, "peers")

		// The relay still has the old policy, and the callee has the last word.
		till.SetPolicy("")
		if run, err = gateway.Send(t.Context(), request); err == nil {
			wantCounts(t, run, "1 refused")
		} else {
			wantProblem(t, err, http.StatusForbidden, "peers")
		}
	})
}
