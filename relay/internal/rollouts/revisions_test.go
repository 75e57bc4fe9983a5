package rollouts

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/edgectl/edgectl/fleet"
)

const (
	running, halted, done = fleet.RolloutRunning, fleet.RolloutHalted, fleet.RolloutDone
	applied, rolledBack   = fleet.UpgradeApplied, fleet.UpgradeRolledBack
)

var oneThenAll, allAtOnce = fleet.Pace{Waves: "1,100%"}, fleet.Pace{Waves: "100%"}

// settled has every bot on revision 1.
func settled(t *testing.T, bots int) *rig {
	t.Parallel()
	g := newRig(t, bots)
	g.start(1, allAtOnce)
	for i := range bots {
		g.say(1, applied, botName(i))
	}
	return g
}

func TestEachBotHasTheRevisionThatHasReachedIt(t *testing.T) {
	g := settled(t, 3)
	g.want(done, "111 1")
	g.start(2, fleet.Pace{Canary: "b1", Waves: "2"})
	g.want(running, "121 1")
	g.say(2, applied, "b2") // it has not been reached
	g.say(1, applied, "b1") // that is old news
	g.restart()
	g.want(running, "121 1")
	if got := g.InUse(app); !slices.Equal(got, []int{1, 2}) {
		t.Errorf("in use are %v", got)
	}
	g.say(2, applied, "b1")
	g.want(running, "221 1")
	g.say(2, applied, "b0", "b2")
	g.want(done, "222 2")
	if got := g.InUse(app); !slices.Equal(got, []int{2}) {
		t.Errorf("in use are %v", got)
	}

	g.check(g.End(app, "admin"))
	g.restart()
	if g.served() != "000 0" || g.Latest(app) != nil || len(g.Subjects(app.Kind))+len(g.InUse(app)) > 0 {
		t.Errorf("once it has ended it serves %q", g.served())
	}
}

func TestANewRevisionSupersedesOneThatHaltedAndSparesTheRest(t *testing.T) {
	g := settled(t, 4)
	bad := g.start(2, fleet.Pace{Waves: "2"})
	g.say(2, rolledBack, "b0")
	g.want(halted, "2211 1")
	if again := g.start(2, allAtOnce); again.ID != bad.ID {
		t.Error("the same revision began a second rollout")
	}

	g.start(3, oneThenAll, "b0", "b2", "b3") // b1 has left the target, and must not fall back to 1
	g.want(running, "3311 1")
	old, err := g.show(g.admin, bad.ID, false)
	if err != nil || old.State != fleet.RolloutSuperseded || old.Counts.String() != "1 rolled-back, 3 skipped" {
		t.Errorf("the old one is %+v, %v", old, err)
	}
	g.say(3, applied, "b0", "b2", "b3")
	g.want(done, "3333 3")
}

func TestABotThatHasNotBegunIsSparedARevisionThatHalts(t *testing.T) {
	g := settled(t, 4)
	g.setOnline(g.Registry.Bot("b3"), false)
	g.start(2, allAtOnce)
	g.say(2, fleet.UpgradeWaiting, "b0")
	g.say(2, fleet.UpgradeProbation, "b1")
	g.want(running, "2222 1")
	g.say(2, rolledBack, "b2")
	g.want(halted, "1221 1")

	g.check(g.steer(g.admin, "resume"))
	g.say(2, fleet.UpgradeWaiting, "b0")
	g.say(2, applied, "b1")
	g.want(done, "2222 2")
	g.check(g.steer(g.admin, "abort"))
	g.want(fleet.RolloutAborted, "1221 2")
}

func TestARetryLetsAHaltedRolloutGoOnOnlyIfItSucceeds(t *testing.T) {
	g := settled(t, 2)
	g.start(2, oneThenAll)
	for range 2 {
		g.say(2, rolledBack, "b0")
		g.want(halted, "21 1")
		g.check(g.Retry(g.admin, app, []string{"b0", "b1", "later"}))
		g.want(running, "21 1")
	}
	g.say(2, applied, "b0", "b1")
	g.want(done, "22 2")
}

func TestAFleetThatWaitsForItsWindowDoesNotAllBecomeTheFirstWave(t *testing.T) {
	g := settled(t, 6)
	g.start(2, oneThenAll)
	g.say(2, fleet.UpgradeWaiting, "b0", "b1", "b2", "b3", "b4", "b5")
	g.want(running, "222111 1")
	if !g.Latest(app).Blocked {
		t.Error("it is not blocked")
	}
	g.say(2, applied, "b1")
	g.want(running, "222222 1")
}

func TestOnlyWhoeverCouldHaveStartedARolloutSteersIt(t *testing.T) {
	g := settled(t, 2)
	g.start(2, oneThenAll)
	for _, grant := range []fleet.Grant{{Actions: []string{"upgrade"}}, {Actions: []string{"deploy:other"}}, {Bots: "b0"}} {
		grant.Name, grant.Role = "ci", fleet.RoleOperator
		if err := g.steer(g.caller(grant), "pause"); err == nil || fleet.AsProblem(err).Status != http.StatusForbidden {
			t.Errorf("%+v got %v", grant, err)
		}
	}
	g.check(g.steer(g.caller(fleet.Grant{Name: "ci", Role: fleet.RoleOperator, Actions: []string{"deploy:*"}}), "pause"))

	orphan, err := g.Start(Change{Subject: app, Revision: 3, Bots: g.Registry.All(), By: "revoked"})
	if err != nil || orphan.State != fleet.RolloutPaused {
		t.Errorf("that of a revoked identity is %+v, %v", orphan, err)
	}
	g.want(fleet.RolloutPaused, "21 1")
}

func TestTheNewestRolloutOfASubjectOutlastsPruning(t *testing.T) {
	g := settled(t, 2)
	g.start(2, oneThenAll)
	g.say(2, rolledBack, "b0")
	g.check(g.steer(g.admin, "abort"))
	for revision := range maxRollouts + 5 {
		_, err := g.Start(Change{Subject: Subject{fleet.RolloutPolicy, "busy"}, Revision: revision + 1, By: "admin"})
		g.check(err)
	}
	g.restart()
	g.want(fleet.RolloutAborted, "21 1")
	if all, _ := g.list(t.Context(), g.admin, nil); len(all) != maxRollouts+2 {
		t.Errorf("%d rollouts are kept", len(all))
	}
}

func TestARestoreHoldsARevisionWhereItWas(t *testing.T) {
	g := settled(t, 2)
	id := g.start(2, oneThenAll).ID
	g.say(2, fleet.UpgradeProbation, "b0")
	g.restore(id)
	g.say(2, applied, "b0")
	g.want(fleet.RolloutPaused, "21 1")
	g.check(g.steer(g.admin, "resume"))
	g.want(running, "22 1")
}

func TestWhateverHappensNoBotIsServedARevisionThatIsFreedOrHasNotReachedIt(t *testing.T) {
	t.Parallel()
	const bots = 6
	g, random := newRig(t, bots), rand.New(rand.NewPCG(1, 2))
	states := []fleet.UpgradeState{applied, applied, applied, applied, rolledBack, fleet.UpgradeWaiting, fleet.UpgradeDownloading, fleet.UpgradeProbation}
	revision, completed := 1, 0
	g.start(revision, oneThenAll)
	for turn := range 400 {
		name, before, stood := botName(random.IntN(bots)), g.served(), g.Latest(app)
		switch pick := random.IntN(100); {
		case pick < 70:
			g.say(revision, states[random.IntN(len(states))], name)
		case pick < 80:
			g.setOnline(g.Registry.Bot(name), g.away[name])
		case pick < 89:
			_ = g.steer(g.admin, []string{"pause", "resume", "resume", "resume", "abort"}[random.IntN(5)]) // it may not apply
		case pick < 93:
			g.check(g.Retry(g.admin, app, []string{name}))
		case pick < 99:
			revision++
			g.start(revision, fleet.Pace{Waves: "1,3", MaxFailures: random.IntN(3)})
		default:
			g.restart()
			if g.served() != before {
				t.Fatalf("turn %d: a restart changed %q to %q", turn, before, g.served())
			}
		}
		g.check(g.step(nil))
		r := g.Latest(app)
		if r.State == done {
			completed = revision
		}
		if got := g.Revision(app, "later"); got != completed {
			t.Fatalf("turn %d: a new bot gets %d, and the newest completed is %d", turn, got, completed)
		}
		for i := range bots {
			has := g.Revision(app, botName(i))
			place, _ := g.Place(app, botName(i))
			if has != 0 && !slices.Contains(g.InUse(app), has) || has == revision && place.Wave > r.Wave || place.State.OK() && has != revision {
				t.Fatalf("turn %d: %+v has %d of %v, in wave %d of revision %d", turn, place, has, g.InUse(app), r.Wave, revision)
			}
		}
		if stood.ID == r.ID && stood.State == halted && r.State == halted && stood.Wave != r.Wave {
			t.Fatalf("turn %d: a halted rollout went from wave %d to %d", turn, stood.Wave, r.Wave)
		}
	}
	if completed == 0 {
		t.Error("no rollout was ever done, so little was shown")
	}
}

func TestALargeWaveIsReachedAsItsBotsFinishDownloading(t *testing.T) {
	t.Parallel()
	const bots = 2*maxFetching + pageSize/2
	g := newRig(t, bots)
	g.start(1, allAtOnce)
	for _, want := range []int{maxFetching, 2 * maxFetching, bots} {
		var reached []string
		for _, bot := range g.Registry.All() {
			if g.Revision(app, bot.Name) == 1 {
				reached = append(reached, bot.Name)
			}
		}
		if len(reached) != want {
			t.Fatalf("%d bots have been reached, want %d", len(reached), want)
		}
		for _, name := range reached {
			g.Report(app, name, 1, fleet.UpgradeProbation, "")
		}
		g.restart()
	}
	if r := g.Latest(app); r.Counts[fleet.UpgradeProbation] != bots {
		t.Errorf("the bots are %s", r.Counts)
	}
}

func TestAStepIsAskedForOnlyWhenItHasWork(t *testing.T) {
	r := &rollout{awaited: maxFetching, queued: 10 * maxFetching}
	r.State = running
	for i := 1; i <= maxFetching/2; i++ {
		if urgent := r.countReport(fleet.UpgradePending, applied); urgent != (i == maxFetching/2) {
			t.Fatalf("after %d reports it is urgent: %v", i, urgent)
		}
	}
	r.awaited, r.queued = 1, 0
	if r.countReport(fleet.UpgradePending, fleet.UpgradeProbation) || !r.countReport(fleet.UpgradeProbation, applied) {
		t.Error("the end of a wave, and only that, must be urgent")
	}
}

// BenchmarkARevision times the relay's share of a rollout in three waves, to bots that answer at once.
func BenchmarkARevision(b *testing.B) {
	for _, bots := range []int{20, 2000, 20000} {
		b.Run(fmt.Sprint(bots), func(b *testing.B) {
			g := newRig(b, bots)
			for revision := 1; b.Loop(); revision++ {
				g.start(revision, fleet.Pace{})
				for _, bot := range g.Registry.All() {
					for g.Revision(app, bot.Name) != revision {
						time.Sleep(100 * time.Microsecond)
					}
					g.Report(app, bot.Name, revision, applied, "")
				}
				for g.Revision(app, "later") != revision {
					time.Sleep(100 * time.Microsecond)
				}
			}
		})
	}
}
