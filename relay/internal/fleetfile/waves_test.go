package fleetfile_test

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/edgectl/edgectl/botkit/host"
	"github.com/edgectl/edgectl/botkit/rules"
	"github.com/edgectl/edgectl/data/connector/file"
	"github.com/edgectl/edgectl/data/connector/metrics"
	"github.com/edgectl/edgectl/fleet"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
	"github.com/edgectl/edgectl/relay/internal/store"
)

// paced is a fleet whose bots all run revision 1, which collects their health.
type paced struct {
	*tf.Fleet
	bots map[string]*tf.Bot
}

// startPaced starts a bot for each letter.
func startPaced(t *testing.T, names string) *paced {
	t.Parallel()
	p := &paced{tf.Start(t, tf.Connectors(file.Kind(), metrics.Kind())), map[string]*tf.Bot{}}
	for name := range strings.SplitSeq(names, "") {
		p.add(name)
	}
	p.MustApply(health("10s"))
	p.awaitRevisions(strings.Repeat("1", len(names)))
	return p
}

func (p *paced) add(name string) {
	p.bots[name] = p.AddBot(tf.BotSpec{Name: name, Parts: []host.Part{rules.Part(p.Config.Connectors...)}})
}

// roll applies a file at a pace, and returns its rollout's id.
func (p *paced) roll(text string, pace fleet.Pace) string {
	p.T.Helper()
	applied, err := p.Apply(p.T.Context(), fleet.ApplyRequest{Text: text, Pace: pace})
	tf.Check(p.T, err)
	if len(applied.Rollouts) != 1 || applied.Rollouts[0].Title() != fmt.Sprint("config revision ", applied.Revision) {
		p.T.Fatalf("it started %+v", applied.Rollouts)
	}
	return applied.Rollouts[0].ID
}

func (p *paced) await(id string, state fleet.RolloutState, counts string) *fleet.Rollout {
	p.T.Helper()
	return p.AwaitRollout(id, "to be "+string(state)+" with "+counts, func(r *fleet.Rollout) bool {
		return r.State == state && r.Counts.String() == counts
	})
}

// awaitRevisions waits until the bots, in order, run the health collector of the revisions that the digits name.
func (p *paced) awaitRevisions(want string) {
	p.T.Helper()
	tf.Await(p.T, "the revisions "+want, func() bool {
		all, _ := p.Collectors(p.T.Context(), "")
		var got string
		for _, c := range all {
			if c.Name == "health" && c.State == fleet.CollectorRunning {
				got += fmt.Sprint(c.Revision)
			}
		}
		return got == want
	})
}

const forbiddenLog = `
collectors:
  health: {bots: all, stream: host, metrics: {every: 10s}}
  log: {bots: all, stream: app, file: {path: /srv/app/app.log}}
`

func TestAFileThatTheCanaryRefusesReachesNoOtherBot(t *testing.T) {
	p := startPaced(t, "abc")
	_, err := p.Apply(t.Context(), fleet.ApplyRequest{Text: forbiddenLog, Pace: fleet.Pace{Canary: "nobody"}})
	refused(t, err, http.StatusNotFound, "nobody")
	_, err = p.Apply(t.Context(), fleet.ApplyRequest{Text: forbiddenLog, Pace: fleet.Pace{Waves: "2,1"}})
	refused(t, err, http.StatusBadRequest, "do not grow")

	id := p.roll(forbiddenLog, fleet.Pace{Canary: "b"})
	if r := p.await(id, fleet.RolloutHalted, "1 refused, 2 pending"); !strings.HasPrefix(r.Reason, "b: refused: the collector log: ") {
		t.Errorf("the reason is %q", r.Reason)
	}
	p.RestartRelay()
	p.add("d")
	p.awaitRevisions("1211")
	_, err = p.Login(fleet.Grant{Name: "ada", Role: fleet.RoleOperator}).ResumeRollout(t.Context(), id)
	refused(t, err, http.StatusForbidden, "needs the admin role")

	// What changes nothing on bots leaves the rollout as it is.
	if applied := p.MustApply(forbiddenLog + "streams: {other: }"); !strings.Contains(fmt.Sprint(applied.Warnings), "keep an earlier revision") {
		t.Errorf("the warnings are %q", applied.Warnings)
	}
	p.RestartRelay()
	p.awaitRevisions("1311")
	p.await(id, fleet.RolloutHalted, "1 refused, 2 pending")

	applied, err := p.Apply(t.Context(), fleet.ApplyRequest{Text: health("20s"), DryRun: true})
	if err != nil || !strings.Contains(fmt.Sprint(applied.Warnings), "at once") {
		t.Errorf("a file with no pace gives %+v, %v", applied, err)
	}
	_, err = p.Apply(t.Context(), fleet.ApplyRequest{Rollback: new(1)})
	tf.Check(t, err)
	p.awaitRevisions("4444")
	p.await(id, fleet.RolloutSuperseded, "1 refused, 2 skipped")
}

func TestRulesGoOutInWavesAndAnOfflineBotCatchesUp(t *testing.T) {
	p := startPaced(t, "abc")
	withRule := func(limit int) string {
		return health("10s") + fmt.Sprintf("\nrules: {hot: {bots: all, from: host, when: 'cpu > %d', emit: alerts}}", limit)
	}
	first := p.roll(withRule(101), fleet.Pace{Waves: "1,100%", Soak: "1h"})
	p.await(first, fleet.RolloutRunning, "1 applied, 2 pending")
	running, err := p.Rules(t.Context(), "")
	if err != nil || len(running) != 1 || running[0].Bot != "a" || running[0].State != "running" {
		t.Errorf("the rules are %+v, %v", running, err)
	}

	p.bots["c"].Stop()
	p.Config.Patience = time.Millisecond
	p.RestartRelay()
	p.AwaitStatus("a", fleet.BotOnline)
	p.AwaitStatus("b", fleet.BotOnline)
	second := p.roll(withRule(102), fleet.Pace{Waves: "1,100%"})
	p.await(first, fleet.RolloutSuperseded, "1 applied, 2 skipped")
	if r := p.await(second, fleet.RolloutDone, "2 applied, 1 offline"); r.Bots[0].From != "2" || r.Bots[1].From != "1" {
		t.Errorf("the bots are %+v", r.Bots)
	}
	p.bots["c"].Start()
	p.add("d")
	p.await(second, fleet.RolloutDone, "3 applied")
	p.awaitRevisions("3333")
}

func TestARevisionWhoseRolloutWasLostInACrashStillGoesInWaves(t *testing.T) {
	p := startPaced(t, "ab")
	lost := p.roll(health("20s"), fleet.Pace{Canary: "b", Soak: "1h"})
	p.StopRelay()
	s, err := store.Open(filepath.Join(p.Config.Data, "store"), slog.New(slog.DiscardHandler))
	tf.Check(t, err)
	table, err := store.OpenTable[json.RawMessage](t.Context(), s, "rollouts")
	tf.Check(t, err)
	rows, err := table.Rows(t.Context())
	tf.Check(t, err)
	for _, row := range rows {
		tf.Check(t, table.Delete(row.Revision))
	}
	s.Close()

	p.StartRelay()
	all, err := p.Rollouts(t.Context())
	if err != nil || len(all) != 1 || all[0].ID == lost || all[0].By != "admin" {
		t.Fatalf("the rollouts are %+v, %v", all, err)
	}
	p.await(all[0].ID, fleet.RolloutRunning, "1 applied, 1 pending")
	p.awaitRevisions("12")
}

func TestABotThatCannotTakeItsPartIsReportedAndHaltsNothing(t *testing.T) {
	p := startPaced(t, "a")
	p.AddBot(tf.BotSpec{Name: "bare"})
	r := p.await(p.roll(health("20s"), fleet.Pace{Waves: "100%"}), fleet.RolloutDone, "1 applied, 1 too-old")
	if !slices.ContainsFunc(r.Bots, func(b fleet.Upgrade) bool { return b.Bot == "bare" && strings.Contains(b.Detail, "collectors") }) {
		t.Errorf("the bots are %+v", r.Bots)
	}
}
