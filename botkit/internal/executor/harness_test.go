package executor

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/wire"
)

// rig is an executor on a real journal. The test plays the relay.
//
// The bot offers "change", "repeatable" (idempotent) and "look" (read-only). Each runs until finish is called.
type rig struct {
	*Executor
	t       *testing.T
	dir     string
	actions map[string]*Action
	link    *link
	finish  func()
	starts  atomic.Int64
}

// scenario runs a subtest on fake time.
func scenario(t *testing.T, name string, script func(*rig)) {
	t.Run(name, func(t *testing.T) { onFakeTime(t, script) })
}

func onFakeTime(t *testing.T, script func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{t: t, dir: t.TempDir(), actions: map[string]*Action{}}
		finished := make(chan struct{})
		r.finish = sync.OnceFunc(func() {
			close(finished)
			synctest.Wait()
		})
		run := func(ctx context.Context, _ *Call) (json.RawMessage, error) {
			select {
			case <-finished:
				return nil, nil
			case <-ctx.Done():
				return nil, ctx.Err()
			}
		}
		r.offer(fleet.Action{Name: "change"}, run)
		r.offer(fleet.Action{Name: "repeatable", Idempotent: true}, run)
		r.offer(fleet.Action{Name: "look", ReadOnly: true}, run)
		r.open()
		t.Cleanup(func() { r.check(r.Close()) })
		script(r)
	})
}

type runFunc = func(context.Context, *Call) (json.RawMessage, error)

// offer adds an action whose starts are counted.
func (r *rig) offer(described fleet.Action, run runFunc) {
	r.actions[described.Name] = &Action{Action: described, Run: func(ctx context.Context, call *Call) (json.RawMessage, error) {
		r.starts.Add(1)
		return run(ctx, call)
	}}
}

// forbid has the owner's policy refuse an action from now on.
func (r *rig) forbid(name string) {
	r.actions[name].Admit = func(fleet.Args) error { return Refuse("the owner forbids it") }
}

func (r *rig) config() Config {
	lookup := func(name string) (*Action, error) {
		if action := r.actions[name]; action != nil {
			return action, nil
		}
		return nil, errors.New("there is no such action")
	}
	admitPeer := func(caller *fleet.Bot, _ string) error {
		if caller.Name != "friend" {
			return errors.New("it is not a friend")
		}
		return nil
	}
	return Config{Dir: r.dir, Lookup: lookup, AdmitPeer: admitPeer, Log: slog.New(slog.DiscardHandler)}
}

func (r *rig) open() {
	r.t.Helper()
	executor, err := Open(r.config())
	r.check(err)
	r.Executor = executor
	r.relink()
}

func (r *rig) relink() {
	r.link = &link{}
	r.Attach(r.link)
}

// restart stops the bot in good order, and starts it again.
func (r *rig) restart() {
	synctest.Wait()
	r.check(r.Close())
	r.open()
}

// crash starts the bot again on what its disk holds at this moment.
func (r *rig) crash() {
	synctest.Wait()
	stored, err := os.ReadFile(r.storePath())
	r.check(err)
	r.check(r.Close())
	r.check(os.WriteFile(r.storePath(), stored, 0o600))
	r.open()
}

func (r *rig) storePath() string { return filepath.Join(r.dir, StoreFile) }

// request returns the frame by which the relay would send an action.
func request(name string) *wire.Action {
	return &wire.Action{ID: fleet.NewRunID(), Name: name, By: "ada", Timeout: time.Hour, ReadOnly: name == "look", Keep: fleet.MaxStdout}
}

// handle gives the executor a frame, and waits for what it causes.
func (r *rig) handle(frame wire.Frame) {
	r.Handle(frame)
	synctest.Wait()
}

func (r *rig) send(name string) *wire.Action {
	asked := request(name)
	r.handle(asked)
	return asked
}

// link keeps what the executor sends.
type link struct {
	mu          sync.Mutex
	results     []*wire.Result
	journalSeqs []uint64
}

func (l *link) Send(frame wire.Frame) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch f := frame.(type) {
	case *wire.Result:
		l.results = append(l.results, f)
	case *wire.Journalled:
		l.journalSeqs = append(l.journalSeqs, f.JournalSeq)
	}
}

func (l *link) takeResults() []*wire.Result {
	synctest.Wait()
	l.mu.Lock()
	defer l.mu.Unlock()
	results := l.results
	l.results = nil
	return results
}

// want checks the statuses of the results that have been sent since the last check, and returns those results.
func (r *rig) want(statuses string) []*wire.Result {
	r.t.Helper()
	results := r.link.takeResults()
	var got []string
	for _, result := range results {
		got = append(got, string(result.Status))
	}
	equal(r, "results", strings.Join(got, " "), statuses)
	return results
}

func (r *rig) wantStarts(want int64) {
	r.t.Helper()
	synctest.Wait()
	equal(r, "starts", r.starts.Load(), want)
}

func (r *rig) check(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

// equal ends the test unless got and want print alike.
func equal[T any](r *rig, what string, got, want T) {
	r.t.Helper()
	if fmt.Sprint(got) != fmt.Sprint(want) {
		r.t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

// pass lets fake time go by, and waits for what that causes.
func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}
