package queues_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
	"github.com/edgectl/edgectl/internal/testkit/testnet"
)

// queue is the stream "jobs" of a fleet.
type queue struct {
	*tf.Fleet
	published int
}

func start(t *testing.T) *queue {
	t.Parallel()
	return &queue{Fleet: tf.Start(t)}
}

func (q *queue) publish(count int) {
	var lines []byte
	for range count {
		q.published++
		lines = fmt.Appendf(lines, "{\"n\":%d}\n", q.published)
	}
	_, err := q.Client.Publish(q.T.Context(), "jobs", lines, "")
	tf.Check(q.T, err)
}

// worker has a client of its own, and notes each record that it is given.
type worker struct {
	stop  context.CancelFunc
	ended func() error

	mu    sync.Mutex
	given []string
}

func (q *queue) work(o client.WorkOptions, handle client.Handler) *worker {
	ctx, stop := context.WithCancel(context.Background())
	c, ended, joined := q.Open(string(q.Config.Operator)), make(chan error, 1), make(chan struct{})
	w := &worker{stop: stop, ended: sync.OnceValue(func() error { return <-ended })}
	join := sync.OnceFunc(func() { close(joined) })
	o.OnLink = func(error) { join() }
	go func() {
		defer join()
		ended <- c.Work(ctx, "jobs", o, func(ctx context.Context, task *client.Task) ([]byte, error) {
			w.mu.Lock()
			w.given = append(w.given, string(task.Record.Data))
			w.mu.Unlock()
			return handle(ctx, task)
		})
	}()
	q.T.Cleanup(func() { _ = w.leave() })
	<-joined
	return w
}

func (w *worker) leave() error {
	w.stop()
	return w.ended()
}

func (w *worker) had() []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.given)
}

func succeed(context.Context, *client.Task) ([]byte, error) { return nil, nil }

// until returns a handler that succeeds once the gate is closed.
func until(gate <-chan struct{}) client.Handler {
	return func(ctx context.Context, _ *client.Task) ([]byte, error) {
		select {
		case <-gate:
			return nil, nil
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (q *queue) await(name string, holds func(fleet.Group) bool) (last fleet.Group) {
	q.T.Helper()
	defer func() {
		if q.T.Failed() {
			q.T.Logf("the group was last %+v", last)
		}
	}()
	tf.Await(q.T, "the group "+name, func() bool {
		groups, _ := q.Groups(q.T.Context(), "jobs")
		at := slices.IndexFunc(groups, func(g fleet.Group) bool { return g.Name == name })
		if at >= 0 {
			last = groups[at]
		}
		return at >= 0 && holds(last)
	})
	return last
}

func (q *queue) awaitDone(name string, done int) fleet.Group {
	q.T.Helper()
	return q.await(name, func(g fleet.Group) bool { return g.Lag == 0 && int(g.Done) == done })
}

func (q *queue) eachOnce(workers ...*worker) {
	q.T.Helper()
	var all []string
	for _, w := range workers {
		all = append(all, w.had()...)
	}
	slices.Sort(all)
	if given := len(all); given != q.published || len(slices.Compact(all)) != given {
		q.T.Errorf("%d records were handed out %d times", q.published, given)
	}
}

func TestWorkersShareTheRecordsAndEachGroupGetsThemAll(t *testing.T) {
	tf.OnEachTransport(t, func(t *testing.T, f *tf.Fleet) {
		q, gate := &queue{Fleet: f}, make(chan struct{})
		a, b := q.work(client.WorkOptions{Group: "bill", Concurrency: 3}, until(gate)), q.work(client.WorkOptions{Group: "bill", Concurrency: 2}, until(gate))
		q.publish(200)
		q.await("bill", func(g fleet.Group) bool { return g.Workers == 2 && g.Running == 5 && g.Lag == 200 })
		tf.Await(t, "each to be at its limit", func() bool { return len(a.had()) == 3 && len(b.had()) == 2 })
		close(gate)
		q.awaitDone("bill", 200)
		q.eachOnce(a, b)

		lone := q.work(client.WorkOptions{Group: "ship"}, succeed)
		late := q.work(client.WorkOptions{Group: "late", FromEnd: true}, succeed)
		q.publish(1)
		q.awaitDone("ship", 201)
		q.awaitDone("late", 1)
		for i, record := range lone.had() {
			if record != fmt.Sprintf(`{"n":%d}`, i+1) {
				t.Fatalf("a lone worker's record %d is %s", i+1, record)
			}
		}
		if got := fmt.Sprint(late.had()); got != `[{"n":201}]` {
			t.Errorf("the group that began at the end had %s", got)
		}
	})
}

func TestRecordsWaitWhileWorkersAreRedeployed(t *testing.T) {
	testnet.Slow(t)
	q, gate := start(t), make(chan struct{})
	old := q.work(client.WorkOptions{Group: "g", Concurrency: 2}, until(gate))
	q.publish(10)
	tf.Await(t, "it to be busy", func() bool { return len(old.had()) == 2 })
	old.stop()
	close(gate)
	if err := old.ended(); !errors.Is(err, context.Canceled) {
		t.Fatal(err)
	}
	q.publish(10)
	q.RestartRelay()
	q.await("g", func(g fleet.Group) bool { return g.Workers == 0 && g.Lag == 18 && g.Done == 2 })
	next := q.work(client.WorkOptions{Group: "g", MaxAttempts: 1}, succeed)
	q.awaitDone("g", 20)
	q.eachOnce(old, next)
}

func TestWorkUnderWayIsNotRepeatedAfterTheRelayRestarts(t *testing.T) {
	q, gate := start(t), make(chan struct{})
	w := q.work(client.WorkOptions{Group: "g", Concurrency: 4}, until(gate))
	q.publish(50)
	tf.Await(t, "it to be busy", func() bool { return len(w.had()) == 4 })
	q.StopRelay()
	close(gate)
	q.StartRelay()
	q.awaitDone("g", 50)
	q.eachOnce(w)
}

func TestARecordThatItsWorkerCouldNotFinishGoesToAnother(t *testing.T) {
	q := start(t)
	stuck := q.work(client.WorkOptions{Group: "g", MaxAttempts: 1, Drain: time.Millisecond}, until(nil))
	q.publish(1)
	tf.Await(t, "it to be busy", func() bool { return len(stuck.had()) == 1 })
	other := q.work(client.WorkOptions{Group: "g", MaxAttempts: 1}, succeed)
	_ = stuck.leave()
	q.awaitDone("g", 1)
	q.eachOnce(other)
}

func TestARecordThatKeepsFailingIsADeadLetterAndIsReplayedToItsGroupAlone(t *testing.T) {
	q := start(t)
	const backoff = 20 * time.Millisecond
	var tries []time.Time
	picky := q.work(client.WorkOptions{Group: "picky", MaxAttempts: 3, Backoff: backoff}, func(_ context.Context, task *client.Task) ([]byte, error) {
		if task.Record.Seq != 2 {
			return nil, nil
		}
		tries = append(tries, time.Now())
		return nil, fmt.Errorf("no stock, in attempt %d", task.Attempt)
	})
	other := q.work(client.WorkOptions{Group: "other"}, succeed)
	q.publish(4)
	if g := q.awaitDone("picky", 3); g.Dead != 1 || g.LastError != "no stock, in attempt 3" {
		t.Errorf("it is %+v", g)
	}
	_ = picky.leave()
	if len(tries) != 3 || tries[1].Sub(tries[0]) < backoff || tries[2].Sub(tries[1]) < 2*backoff {
		t.Errorf("it was tried at %v", tries)
	}
	var letters []fleet.DeadLetter
	for record, err := range q.Read(t.Context(), "jobs", client.ReadOptions{Dead: true}) {
		letters = append(letters, fleet.DeadLetter{})
		tf.Check(t, errors.Join(err, json.Unmarshal(record.Data, &letters[len(letters)-1])))
	}
	if !slices.Equal(letters, []fleet.DeadLetter{{Reason: "no stock, in attempt 3", Text: `{"n":2}`, Group: "picky", Seq: 2, Attempts: 3}}) {
		t.Errorf("the dead letters are %+v", letters)
	}

	mended := q.work(client.WorkOptions{Group: "picky"}, succeed)
	if result, err := q.ReplayDead(t.Context(), "jobs"); err != nil || result.Replayed != 1 {
		t.Fatalf("got %+v, %v", result, err)
	}
	q.publish(1)
	q.awaitDone("picky", 5)
	q.awaitDone("other", 5)
	q.eachOnce(other)
	if got := fmt.Sprint(mended.had()); got != `[{"n":2} {"n":5}]` || len(q.AwaitRecords("jobs", 5)) != 5 {
		t.Errorf("the mended worker had %s", got)
	}
}

func TestARecordThatWaitsForItsRetryKeepsItsAttemptsAcrossARestart(t *testing.T) {
	testnet.Slow(t)
	q := start(t)
	options := client.WorkOptions{Group: "g", Backoff: 3 * time.Second}
	failing := q.work(options, func(context.Context, *client.Task) ([]byte, error) { return nil, errors.New("not yet") })
	q.publish(1)
	q.await("g", func(g fleet.Group) bool { return g.Retrying == 1 })
	_ = failing.leave()
	q.RestartRelay()
	q.work(options, func(_ context.Context, task *client.Task) ([]byte, error) {
		if want := len(failing.had()) + 1; task.Attempt != want || string(task.Record.Data) != `{"n":1}` {
			t.Errorf("got %+v, want attempt %d", task, want)
		}
		return nil, nil
	})
	q.awaitDone("g", 1)
}

func TestEachReplyReachesItsOwnRequest(t *testing.T) {
	q := start(t)
	for _, group := range []string{"a", "a", "b"} {
		q.work(client.WorkOptions{Group: group, Concurrency: 8, MaxAttempts: 1}, func(_ context.Context, task *client.Task) ([]byte, error) {
			if string(task.Record.Data) == "{}" {
				return nil, errors.New("it is empty")
			}
			return append([]byte(group), task.Record.Data...), nil
		})
	}
	var asking sync.WaitGroup
	for n := range 100 {
		asking.Go(func() {
			record, group := fmt.Sprintf(`{"n":%d}`, n), []string{"a", "b", ""}[n%3]
			reply, err := q.Ask(t.Context(), "jobs", []byte(record), client.AskOptions{Group: group, Timeout: tf.Patience})
			if err != nil || reply.Output != reply.Group+record || !strings.HasPrefix(reply.Group, group) {
				t.Errorf("%s of %q gets %+v, %v", record, group, reply, err)
			}
		})
	}
	asking.Wait()
	if reply, err := q.Ask(t.Context(), "jobs", []byte("{}"), client.AskOptions{Timeout: tf.Patience}); err != nil || reply.Error != "it is empty" {
		t.Errorf("a request that fails gets %+v, %v", reply, err)
	}
	if _, err := q.Ask(t.Context(), "jobs", []byte("{}{}"), client.AskOptions{}); err == nil || !strings.Contains(err.Error(), "one record") {
		t.Errorf("two records get %v", err)
	}
}

func TestARequestOutlastsARestartAndOneThatTimesOutStaysInTheStream(t *testing.T) {
	q := start(t)
	if _, err := q.Ask(t.Context(), "jobs", []byte(`{"n":1}`), client.AskOptions{Timeout: time.Millisecond}); err == nil || fleet.AsProblem(err).Status != http.StatusGatewayTimeout {
		t.Fatalf("with no worker: %v", err)
	}
	var asking sync.WaitGroup
	asking.Go(func() {
		if reply, err := q.Ask(t.Context(), "jobs", []byte(`{"n":2}`), client.AskOptions{Timeout: tf.Patience}); err != nil || reply.Output != `{"n":2}` {
			t.Errorf("got %+v, %v", reply, err)
		}
	})
	q.published = len(q.AwaitRecords("jobs", 2))
	q.RestartRelay()
	w := q.work(client.WorkOptions{Group: "g"}, func(_ context.Context, task *client.Task) ([]byte, error) { return task.Record.Data, nil })
	asking.Wait()
	q.awaitDone("g", 2)
	q.eachOnce(w)
}

func TestDeletingAGroupEndsItsWorkersAndIsAudited(t *testing.T) {
	q := start(t)
	w := q.work(client.WorkOptions{Group: "g"}, until(nil))
	q.publish(3)
	if was, err := q.DeleteGroup(t.Context(), "jobs", "g"); err != nil || was.Lag != 3 {
		t.Fatalf("got %+v, %v", was, err)
	}
	if err := w.ended(); err == nil || !strings.Contains(err.Error(), "deleted the group") {
		t.Errorf("its worker ended with %v", err)
	}
	q.RestartRelay()
	admin := q.Open(string(q.Config.Operator))
	groups, err := admin.Groups(t.Context(), "")
	tf.Check(t, err)
	if audit, err := admin.Audit(t.Context(), fleet.Filter{}); len(groups) > 0 || !strings.Contains(fmt.Sprint(audit), "g of jobs, with 3 records unfinished") {
		t.Errorf("the groups are %v, and the audit log %v: %v", groups, audit, err)
	}
}

func TestOnlyAnOperatorOfAWholeStreamWorksOnIt(t *testing.T) {
	q := start(t)
	q.work(client.WorkOptions{Group: "g"}, succeed)
	for _, grant := range []fleet.Grant{
		{Name: "viewer", Role: fleet.RoleViewer},
		{Name: "by-bot", Role: fleet.RoleOperator, Bots: "shop-1"},
		{Name: "by-stream", Role: fleet.RoleOperator, Streams: []string{"other"}},
	} {
		c := q.Login(grant)
		_, deleted := c.DeleteGroup(t.Context(), "jobs", "g")
		for _, err := range []error{deleted, c.Work(t.Context(), "jobs", client.WorkOptions{Group: "g"}, succeed)} {
			if err == nil || fleet.AsProblem(err).Status != http.StatusForbidden {
				t.Errorf("%s gets %v", grant.Name, err)
			}
		}
		if groups, _ := c.Groups(t.Context(), ""); (len(groups) == 1) != (grant.Name == "viewer") {
			t.Errorf("%s sees %v", grant.Name, groups)
		}
	}
}
