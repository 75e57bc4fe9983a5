//go:build unix

package rollouts_test

import (
	"flag"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
)

// These tests mostly wait for timers, so more of them than there are cores can run at once.
func TestMain(m *testing.M) {
	testing.Init()
	_ = flag.Set("test.parallel", "6")
	m.Run()
}

const next = "1.1.0"

// brief has the relay give up at once on a bot that goes away.
func brief(f *tf.Fleet) { f.Config.Patience = time.Millisecond }

// shops starts a bot under a shell for each letter, and publishes the next version.
func shops(t *testing.T, names string, options ...tf.Option) (*tf.Fleet, map[string]*tf.Supervised) {
	t.Helper()
	t.Parallel()
	f, bots := tf.Start(t, options...), map[string]*tf.Supervised{}
	for name := range strings.SplitSeq(names, "") {
		bots[name] = f.AddSupervised(tf.BotSpec{Name: name, Labels: fleet.Labels{"shop": name}})
	}
	f.PublishScript(next)
	return f, bots
}

func await(f *tf.Fleet, id string, state fleet.RolloutState, counts string) *fleet.Rollout {
	f.T.Helper()
	return f.AwaitRollout(id, "to be "+string(state)+" with "+counts, func(r *fleet.Rollout) bool {
		return r.State == state && r.Counts.String() == counts
	})
}

func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T { t.Helper(); tf.Check(t, err); return value }
}

func refused(t *testing.T, err error, status int, text string) {
	t.Helper()
	if err == nil || fleet.AsProblem(err).Status != status || !strings.Contains(err.Error(), text) {
		t.Errorf("want %d and %q, got %v", status, text, err)
	}
}

func TestARolloutGoesWaveByWaveThroughRestartsAndCanBeUndone(t *testing.T) {
	f, bots := shops(t, "abc")
	id := f.Roll(fleet.RolloutRequest{Target: "all", Version: next, Canary: "c", Waves: "2,100%"})
	f.RestartRelay()
	f.AwaitUpgrade(id, "c", fleet.UpgradeDone, "")
	f.RestartRelay()
	r := await(f, id, fleet.RolloutDone, "3 upgraded")

	// Each began only once the one before it had passed.
	var before string
	for i, name := range []string{"c", "a", "b"} {
		if r.Bots[i].Bot != name || r.Bots[i].Wave != i+1 || r.Bots[i].From != tf.FirstVersion {
			t.Errorf("the bots are %+v", r.Bots)
		}
		if began := loggedAt(t, bots[name], "msg=downloading"); began < before {
			t.Errorf("%s began at %s, before %s", name, began, before)
		}
		before = loggedAt(t, bots[name], `msg="probation passed"`)
	}

	await(f, f.Roll(fleet.RolloutRequest{Target: "all", Version: "v" + next}), fleet.RolloutDone, "3 current")
	f.PublishScript(tf.FirstVersion)
	await(f, f.Roll(fleet.RolloutRequest{Target: "all", Version: tf.FirstVersion, Waves: "100%"}), fleet.RolloutDone, "3 upgraded")
	f.AwaitVersion("b", tf.FirstVersion)
}

func loggedAt(t *testing.T, s *tf.Supervised, message string) string {
	t.Helper()
	for line := range strings.Lines(s.ShellLog()) {
		if strings.Contains(line, message) {
			return strings.Fields(line)[0]
		}
	}
	t.Fatalf("%s never logged %s", s.Name, message)
	return ""
}

func TestASoakHoldsTheNextWaveAndAnAbortSkipsIt(t *testing.T) {
	f, _ := shops(t, "ab")
	id := f.Roll(fleet.RolloutRequest{Target: "all", Version: next, Soak: "1h"})
	soaking := f.AwaitRollout(id, "to soak", func(r *fleet.Rollout) bool { return !r.SoakUntil.IsZero() })
	f.RestartRelay()
	// The time that the relay was off is added to the soak.
	if r := await(f, id, fleet.RolloutRunning, "1 upgraded, 1 pending"); r.Wave != 1 || r.SoakUntil.Before(soaking.SoakUntil) {
		t.Fatalf("it is %+v", r)
	}
	_, err := f.Upgrade(t.Context(), fleet.RolloutRequest{Target: "b", Version: next})
	refused(t, err, http.StatusConflict, "b is in rollout "+id)

	must(f.AbortRollout(t.Context(), id))(t)
	await(f, id, fleet.RolloutAborted, "1 upgraded, 1 skipped")
	_, err = f.ResumeRollout(t.Context(), id)
	refused(t, err, http.StatusConflict, "nothing to resume")
	f.AwaitVersion("b", tf.FirstVersion)
}

func TestAPausedRolloutStartsNoBotUntilItIsResumed(t *testing.T) {
	f, bots := shops(t, "ab")
	bots["a"].SetPolicy("upgrades: {hold: true}")
	id := f.Roll(fleet.RolloutRequest{Target: "a", Version: next})
	f.AwaitUpgrade(id, "a", fleet.UpgradeWaiting, "on hold")
	must(f.PauseRollout(t.Context(), id))(t)
	f.RestartRelay()
	bots["a"].SetPolicy("")
	await(f, id, fleet.RolloutPaused, "1 pending")

	// Another bot's whole upgrade is time enough for this one to have begun.
	f.AwaitUpgrade(f.Roll(fleet.RolloutRequest{Target: "b", Version: next}), "b", fleet.UpgradeDone, "")
	if strings.Contains(bots["a"].ShellLog(), "downloading") {
		t.Fatal("it began during the pause")
	}
	must(f.ResumeRollout(t.Context(), id))(t)
	await(f, id, fleet.RolloutDone, "1 upgraded")
}

func TestFailuresBeyondTheAllowanceHaltARolloutUntilItIsResumed(t *testing.T) {
	f, _ := shops(t, "abc")
	f.PublishScript("2.0.0 crash")
	id := f.Roll(fleet.RolloutRequest{Target: "all", Version: "2.0.0", Waves: "1,2,3", MaxFailures: 1})
	await(f, id, fleet.RolloutHalted, "2 rolled-back, 1 pending")
	f.RestartRelay()
	if r := must(f.Rollout(t.Context(), id))(t); r.State != fleet.RolloutHalted || !strings.HasPrefix(r.Reason, "b: rolled-back: it exited") {
		t.Fatalf("it is %+v", r)
	}
	must(f.ResumeRollout(t.Context(), id))(t)
	await(f, id, fleet.RolloutDone, "3 rolled-back")
	audit := must(f.Audit(t.Context(), fleet.Filter{}))(t)
	for _, want := range []string{fleet.EventReleasePublished, fleet.EventRolloutStarted, fleet.EventRolloutResumed} {
		if !slices.ContainsFunc(audit, func(e fleet.Event) bool { return e.Type == want && e.By != "" }) {
			t.Errorf("the audit log has no %s", want)
		}
	}
}

func TestABotThatFailsTheCheckGoesBack(t *testing.T) {
	f, _ := shops(t, "a")
	f.PublishScript("2.0.0 unwell")
	f.AwaitUpgrade(f.Roll(fleet.RolloutRequest{Target: "a", Version: "2.0.0", Check: "health"}), "a", fleet.UpgradeRolledBack, "the till does not answer")
	viewer := f.Login(fleet.Grant{Name: "vera", Role: fleet.RoleViewer})
	rollout := must(viewer.Rollout(t.Context(), must(viewer.Rollouts(t.Context()))(t)[0].ID))(t)
	seen := fmt.Sprint(rollout, must(viewer.Events(t.Context(), fleet.Filter{}))(t), must(viewer.Bots(t.Context(), ""))(t))
	if strings.Contains(seen, "the till") || !strings.Contains(seen, "health ended as failed") {
		t.Errorf("one who may not send the check sees %s", seen)
	}
	f.AwaitVersion("a", tf.FirstVersion)
	f.AwaitUpgrade(f.Roll(fleet.RolloutRequest{Target: "a", Version: next, Check: "health"}), "a", fleet.UpgradeDone, "")
}

func TestOfflineBotsCatchUpAndOneWithNoShellIsReported(t *testing.T) {
	f, bots := shops(t, "ab", brief)
	f.AddBot(tf.BotSpec{Name: "alone"})
	bots["a"].Stop()
	f.AwaitStatus("a", fleet.BotOffline)
	id := f.Roll(fleet.RolloutRequest{Target: "all", Version: next})
	await(f, id, fleet.RolloutDone, "1 upgraded, 1 no-shell, 1 offline")
	f.AwaitUpgrade(id, "alone", fleet.UpgradeNoShell, "`bot install`")
	f.RestartRelay()
	bots["a"].Start()
	f.AwaitUpgrade(id, "a", fleet.UpgradeDone, "")
}

func TestABotThatReturnsStandsInForAnAbsentOneButNotForACanary(t *testing.T) {
	f, bots := shops(t, "abc", brief)
	for name, bot := range bots {
		bot.Stop()
		f.AwaitStatus(name, fleet.BotOffline)
	}
	id := f.Roll(fleet.RolloutRequest{Target: "all", Version: next})
	if r := must(f.WaitRollout(t.Context(), id, nil))(t); !r.Blocked || r.Bots[0].Bot != "a" || r.Bots[1].Wave != 2 {
		t.Fatalf("it is %+v", r)
	}
	bots["c"].Start()
	if r := await(f, id, fleet.RolloutDone, "1 upgraded, 2 offline"); r.Blocked || r.Bots[1].Bot != "c" || r.Bots[1].Wave != 1 {
		t.Fatalf("it is %+v", r)
	}

	f.PublishScript("1.2.0")
	later := f.Roll(fleet.RolloutRequest{Target: "a,c", Version: "1.2.0", Canary: "a"})
	if r := await(f, later, fleet.RolloutRunning, "1 offline, 1 pending"); !r.Blocked {
		t.Fatalf("it is %+v", r)
	}
	f.AwaitUpgrade(id, "a", fleet.UpgradeSkipped, "a later rollout")
}

func TestAWrongRequestStartsNothing(t *testing.T) {
	f, _ := shops(t, "ab")
	for _, c := range []struct {
		status  int
		text    string
		request fleet.RolloutRequest
	}{
		{http.StatusPreconditionRequired, "can change 2 bots", fleet.RolloutRequest{Target: "all", Version: next}},
		{http.StatusNotFound, "has not been published", fleet.RolloutRequest{Target: "a", Version: "9.9.9"}},
		{http.StatusNotFound, "nobody", fleet.RolloutRequest{Target: "nobody", Version: next}},
		{http.StatusBadRequest, "do not grow", fleet.RolloutRequest{Target: "a", Version: next, Waves: "50%,10%"}},
		{http.StatusBadRequest, "at most", fleet.RolloutRequest{Target: "a", Version: next, Probation: "2d"}},
		{http.StatusBadRequest, "no bot of the canary", fleet.RolloutRequest{Target: "a", Version: next, Canary: "b"}},
	} {
		_, err := f.Upgrade(t.Context(), c.request)
		refused(t, err, c.status, c.text)
	}
	if list := must(f.Rollouts(t.Context()))(t); len(list) > 0 {
		t.Errorf("there are rollouts: %+v", list)
	}
}

func TestANarrowedRoleSeesAndSteersOnlyItsOwnBots(t *testing.T) {
	f, _ := shops(t, "ab")
	login := func(name, bots string, actions ...string) *client.Client {
		return f.Login(fleet.Grant{Name: name, Role: fleet.RoleOperator, Bots: bots, Actions: actions})
	}
	ofB, pinger, upgrader := login("bea", "shop=b"), login("pia", "", "ping"), login("uma", "", "upgrade")
	_, err := ofB.Upgrade(t.Context(), fleet.RolloutRequest{Target: "a", Version: next})
	refused(t, err, http.StatusNotFound, "")
	_, err = pinger.Upgrade(t.Context(), fleet.RolloutRequest{Target: "a", Version: next})
	refused(t, err, http.StatusForbidden, "needs upgrade")
	_, err = upgrader.Upgrade(t.Context(), fleet.RolloutRequest{Target: "a", Version: next, Check: "restart"})
	refused(t, err, http.StatusForbidden, "needs restart")

	both := f.Roll(fleet.RolloutRequest{Target: "a,b", Version: next, Soak: "1h"})
	if r := must(ofB.Rollout(t.Context(), both))(t); r.Total != 1 || len(r.Bots) != 1 || r.Bots[0].Bot != "b" || r.Target != "" {
		t.Errorf("she sees %+v", r)
	}
	for _, who := range []*client.Client{ofB, pinger} {
		_, err = who.AbortRollout(t.Context(), both)
		refused(t, err, http.StatusForbidden, "")
	}
	must(upgrader.AbortRollout(t.Context(), both))(t)
	_, err = ofB.Rollout(t.Context(), f.Roll(fleet.RolloutRequest{Target: "a", Version: next}))
	refused(t, err, http.StatusNotFound, "no rollout")
	if list := must(ofB.Rollouts(t.Context()))(t); len(list) != 1 {
		t.Errorf("she sees %+v", list)
	}
}

func TestAllWhoSeeARolloutHearOfItsStepsAndOfNoOtherBot(t *testing.T) {
	f, _ := shops(t, "abc")
	id := f.Roll(fleet.RolloutRequest{Target: "a,b", Version: next, Soak: "1h"})
	must(f.PauseRollout(t.Context(), id))(t)
	for name, bots := range map[string]string{"all": "", "bea": "shop=b", "cy": "shop=c"} {
		viewer := f.Login(fleet.Grant{Name: "of-" + name, Role: fleet.RoleViewer, Bots: bots})
		heard := map[string]string{}
		for _, e := range must(viewer.Events(t.Context(), fleet.Filter{Limit: 1000}))(t) {
			heard[e.Type] = e.Detail
		}
		paused := heard[fleet.EventRolloutPaused]
		ok := map[string]bool{"all": strings.HasPrefix(paused, id+": "), "bea": paused == id, "cy": paused == ""}
		if !ok[name] || heard[fleet.EventReleasePublished] != next {
			t.Errorf("a viewer of %q hears %v", bots, heard)
		}
	}
}
