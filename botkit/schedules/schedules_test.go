package schedules_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/edgectl/edgectl/botkit"
	"github.com/edgectl/edgectl/botkit/host"
	"github.com/edgectl/edgectl/botkit/schedules"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
)

// shop is a fleet with one till, whose action close notes each of its runs.
type shop struct {
	*tf.Fleet
	till *tf.Bot

	mu     sync.Mutex
	closed []botkit.Call
}

type closing struct {
	Hang     bool   `json:"hang,omitempty"`
	Fail     bool   `json:"fail,omitempty"`
	Password string `json:"password,omitempty"`
}

func open(t *testing.T, policy string) *shop {
	t.Parallel()
	s := &shop{Fleet: tf.Start(t)}
	closeDay := botkit.NewAction(botkit.Spec{Name: "close"}, func(ctx context.Context, call *botkit.Call, in closing) (string, error) {
		s.mu.Lock()
		s.closed = append(s.closed, *call)
		s.mu.Unlock()
		if in.Hang {
			<-ctx.Done()
			return "", ctx.Err()
		}
		if in.Fail {
			return "", errors.New("the drawer is open")
		}
		return "closed", nil
	})
	s.till = s.AddBot(tf.BotSpec{
		Name: "till", Labels: fleet.Labels{"role": "till"}, Policy: policy, Actions: []botkit.Action{closeDay}, Parts: []host.Part{schedules.Part},
	})
	return s
}

func (s *shop) calls() []botkit.Call {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.closed)
}

// awaitCalls waits for so many more runs of close.
func (s *shop) awaitCalls(more int) {
	s.T.Helper()
	want := len(s.calls()) + more
	tf.Await(s.T, "runs of the schedule", func() bool { return len(s.calls()) >= want })
}

// await waits until the first schedule of a bot passes a test.
func (s *shop) await(c *client.Client, bot string, done func(fleet.Schedule) bool) (found fleet.Schedule) {
	s.T.Helper()
	passed := false
	defer func() {
		if !passed {
			s.T.Logf("it was last %+v", found)
		}
	}()
	tf.Await(s.T, "the schedule of "+bot, func() bool {
		if all, _ := c.Schedules(s.T.Context(), bot); len(all) > 0 {
			found, passed = all[0], done(all[0])
		}
		return passed
	})
	return found
}

func (s *shop) awaitRuns(done func([]fleet.Run) bool) (runs []fleet.Run) {
	s.T.Helper()
	tf.Await(s.T, "the runs to reach the relay", func() bool {
		runs, _ = s.Runs(s.T.Context(), fleet.Filter{By: "schedule:nightly", Limit: 1000})
		return done(runs)
	})
	return runs
}

func TestAScheduleRunsWithNoRelayAndEachRunArrivesOnce(t *testing.T) {
	s := open(t, "")
	s.MustApply(`schedules: {nightly: {bots: role=till, cron: "@every 1s", do: close, args: {password: hunter2}}}`)
	s.await(s.Client, "till", func(row fleet.Schedule) bool {
		return row.Last != nil && row.Last.Status == fleet.OK && row.Next != nil
	})

	s.StopRelay()
	s.awaitCalls(1)
	s.till.Stop()
	s.till.Launch()
	s.awaitCalls(2)
	s.till.Stop()
	s.StartRelay()
	s.MustApply("schedules: {}")
	s.till.Start()
	// Once the bot has a fact of a later file, it has no schedule either.
	s.MustApply("facts: {alive: {bots: all, do: logs, args: {lines: 1}}}")
	s.AwaitBot("till", "to have the last file", func(b *fleet.Bot) bool { return b.Facts["alive"] != "" })

	arrived := func(runs []fleet.Run) bool {
		return !slices.ContainsFunc(s.calls(), func(call botkit.Call) bool {
			return !slices.ContainsFunc(runs, func(r fleet.Run) bool { return r.ID == call.ID })
		})
	}
	s.awaitRuns(arrived)
	s.RestartRelay()
	runs := s.awaitRuns(arrived)
	ids, dues := map[fleet.RunID]bool{}, map[time.Time]bool{}
	for _, r := range runs {
		if ids[r.ID] || r.Target != "till" || r.Args != "password=***" {
			t.Errorf("got %+v among %d runs", r, len(runs))
		}
		ids[r.ID] = true
	}
	for _, call := range s.calls() {
		if dues[call.Due] || call.Due.IsZero() {
			t.Errorf("the due time %v has a second run", call.Due)
		}
		dues[call.Due] = true
	}
	run, err := s.Run(t.Context(), s.calls()[0].ID)
	tf.Check(t, err)
	if run.By != "schedule:nightly" || string(run.Results[0].Output) != `"closed"` || !run.OK() {
		t.Errorf("got %+v", run)
	}
}

func TestARunThatAStopCutsShortIsInterruptedAndThoseDueMeanwhileAreCounted(t *testing.T) {
	s := open(t, "")
	s.MustApply(`schedules: {nightly: {bots: all, cron: "@every 1s", do: close, args: {hang: true}}}`)
	s.await(s.Client, "till", func(row fleet.Schedule) bool { return row.State == fleet.ScheduleRunning && row.Missed > 0 })
	tf.Await(t, "the run to begin", func() bool { return len(s.calls()) > 0 })
	if calls := s.calls(); len(calls) != 1 {
		t.Fatalf("%d runs overlap", len(calls))
	}
	s.till.Stop()
	s.await(s.Client, "till", func(row fleet.Schedule) bool { return row.State == fleet.ScheduleOffline })
	s.till.Start()

	tf.Await(t, "the next run", func() bool { return len(s.calls()) > 1 })
	calls := s.calls()
	runs := s.awaitRuns(func(runs []fleet.Run) bool { return len(runs) > 0 })
	if runs[0].ID != calls[0].ID || runs[0].Counts[fleet.Interrupted] != 1 || !calls[1].Due.After(calls[0].Due) {
		t.Errorf("got %+v after %+v", runs, calls)
	}
}

func TestAFailureIsAnEventAndItsReasonIsOnlyForThoseWhoMaySend(t *testing.T) {
	s := open(t, "")
	s.AddBot(tf.BotSpec{Name: "depot"})
	s.MustApply(`schedules: {nightly: {bots: till, cron: "@every 1s", do: close, args: {fail: true}}}`)
	row := s.await(s.Client, "till", func(row fleet.Schedule) bool { return row.Error == "the drawer is open" })
	tf.Await(t, "the event", func() bool {
		events, _ := s.Events(t.Context(), fleet.Filter{})
		return slices.ContainsFunc(events, func(e fleet.Event) bool {
			return e.Type == fleet.EventScheduleFailed && e.Run == row.Last.ID.String() && e.Detail == "nightly" && e.Bot == "till"
		})
	})

	viewer := s.Login(fleet.Grant{Name: "vi", Role: fleet.RoleViewer})
	seen := s.await(viewer, "till", func(row fleet.Schedule) bool { return row.Error != "" })
	run, err := viewer.Run(t.Context(), row.Last.ID)
	tf.Check(t, err)
	config, err := viewer.Config(t.Context(), 0)
	tf.Check(t, err)
	if shown := fmt.Sprint(seen.Error, run.Args, run.Results[0].Error, config.Text); strings.Contains(shown, "drawer") || strings.Contains(shown, "true") {
		t.Errorf("a viewer sees %s", shown)
	}
	run, err = s.Login(fleet.Grant{Name: "its-own", Role: fleet.RoleOperator, Bots: "till"}).Run(t.Context(), row.Last.ID)
	if err != nil || run.Target != "till" {
		t.Errorf("its own operator gets %+v and %v", run, err)
	}
	for _, grant := range []fleet.Grant{
		{Name: "other-bot", Role: fleet.RoleOperator, Bots: "depot"}, {Name: "other-action", Role: fleet.RoleOperator, Actions: []string{"ping"}},
	} {
		narrowed := s.Login(grant)
		rows, err := narrowed.Schedules(t.Context(), "")
		tf.Check(t, err)
		runs, err := narrowed.Runs(t.Context(), fleet.Filter{})
		tf.Check(t, err)
		_, err = narrowed.Run(t.Context(), row.Last.ID)
		if len(rows)+len(runs) > 0 || err == nil || fleet.AsProblem(err).Status != http.StatusNotFound {
			t.Errorf("%s sees %v and %v, and gets %v", grant.Name, rows, runs, err)
		}
	}
}

func TestARefusalShowsBeforeTheScheduleIsDue(t *testing.T) {
	s := open(t, "")
	s.AddBot(tf.BotSpec{Name: "plain"})
	applied := s.MustApply(`schedules: {nightly: {bots: all, cron: "0 0 29 2 *", do: exec, args: {argv: ["true"]}}}`)
	warned := strings.Join(applied.Warnings, "\n")
	if applied.Bots != 2 || !strings.Contains(warned, "the schedule nightly: plain is too old") || !strings.Contains(warned, "till is going to refuse exec") {
		t.Errorf("got %+v", applied)
	}
	refusedFor := func(reason string) func(fleet.Schedule) bool {
		return func(row fleet.Schedule) bool {
			return row.State == fleet.ScheduleRefused && strings.Contains(row.Error, reason)
		}
	}
	s.await(s.Client, "plain", refusedFor("too old"))
	s.await(s.Client, "till", refusedFor("exec"))
	s.till.SetPolicy(tf.AllowExec)
	s.await(s.Client, "till", func(row fleet.Schedule) bool { return row.State == fleet.ScheduleWaiting && row.Error == "" })
}

func TestAScheduleThatItsCanaryRefusesGoesNoFurther(t *testing.T) {
	s := open(t, "")
	s.AddBot(tf.BotSpec{Name: "web", Policy: tf.AllowExec, Parts: []host.Part{schedules.Part}})
	applied, err := s.Apply(t.Context(), fleet.ApplyRequest{
		Text: `schedules: {nightly: {bots: all, cron: "0 0 29 2 *", do: exec, args: {argv: ["true"]}}}`,
		Pace: fleet.Pace{Waves: "1,100%", Canary: "till"},
	})
	tf.Check(t, err)
	s.AwaitRollout(applied.Rollouts[0].ID, "to halt", func(r *fleet.Rollout) bool { return r.State == fleet.RolloutHalted })
	if rows, err := s.Schedules(t.Context(), ""); err != nil || len(rows) != 1 || rows[0].Bot != "till" {
		t.Errorf("got %+v and %v", rows, err)
	}
}

func TestAFactOutlastsItsBotsAbsenceAndLeavesWithItsEntry(t *testing.T) {
	version := tf.Write(t, filepath.Join(t.TempDir(), "version"), "4.1\r\n")
	s := open(t, fmt.Sprintf("commands: {version: {run: [cat, %q], read_only: true}}", version))
	s.MustApply("facts: {app: {bots: role=till, do: version}}")
	s.AwaitBot("till", "to have the fact", func(b *fleet.Bot) bool { return b.Facts["app"] == "4.1" })
	s.till.Stop()
	s.RestartRelay()
	if bots, err := s.Bots(t.Context(), "facts.app=4.1"); err != nil || len(bots) != 1 || bots[0].Status != fleet.BotOffline {
		t.Fatalf("got %+v and %v", bots, err)
	}

	tf.Write(t, version, "4.2")
	s.till.Start()
	s.AwaitBot("till", "to gather it again", func(b *fleet.Bot) bool { return b.Facts["app"] == "4.2" })
	s.MustApply("facts: {}")
	s.AwaitBot("till", "to lose the fact", func(b *fleet.Bot) bool { return b.Facts["app"] == "" && b.Facts["os"] != "" })
}

func TestNothingRunsThatCannotBeWrittenDownFirst(t *testing.T) {
	s := open(t, "")
	store := filepath.Join(s.till.Dir, schedules.StoreFile)
	tf.Write(t, filepath.Join(store, "in-the-way"), "")
	s.MustApply(`schedules: {nightly: {bots: all, cron: "@every 1s", do: close}}`)
	s.await(s.Client, "till", func(row fleet.Schedule) bool {
		return row.State == fleet.ScheduleRefused && strings.Contains(row.Error, "cannot write") && time.Since(*row.Next) > time.Second
	})
	if calls := s.calls(); len(calls) > 0 {
		t.Fatalf("it ran %d times", len(calls))
	}
	tf.Check(t, os.RemoveAll(store))
	s.awaitCalls(1)

	s.till.Stop()
	tf.Write(t, store, strings.Replace(tf.Read(store), "20", "19", 1))
	s.till.Start()
	s.AwaitBot("till", "to warn of its store", func(b *fleet.Bot) bool { return strings.Contains(fmt.Sprint(b.Warnings), "damaged") })
	s.awaitCalls(1)
}
