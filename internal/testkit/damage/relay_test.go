//go:build unix

package damage_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
	"github.com/edgectl/edgectl/internal/testkit/damage"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
)

// Most files of a store only describe its blocks, so the sample takes more of the blocks than their share.
const relayBlockSample, relayOtherSample = 5, 2

// relayCase is one harm to one file or folder of a relay.
type relayCase struct {
	end, file string
	harm      damage.Harm
}

func (c relayCase) String() string {
	short := strings.TrimPrefix(c.file, "store/jetstream/$G/streams/edgectl_")
	return fmt.Sprintf("%s/%s/%s", c.end, c.harm, strings.ReplaceAll(short, "/", ","))
}

func relayBlock(part string) string {
	return "store/jetstream/$G/streams/edgectl_" + part + "/msgs/1.blk"
}

func TestARelayComesThroughHarmToAnyOfItsFiles(t *testing.T) {
	m := relaySetUp(t)
	saved := map[string]string{"killed": m.stop(true)}
	if !m.serve() {
		t.Fatal(m.relay.Printed())
	}
	saved["stopped"] = m.stop(false)
	logged := int64(len(tf.Read(m.log)))

	var blocks, others []relayCase
	for _, end := range []string{"killed", "stopped"} {
		tf.Check(t, fs.WalkDir(os.DirFS(filepath.Join(saved[end], "relay")), ".", func(file string, entry fs.DirEntry, err error) error {
			hasBytes := !entry.IsDir() && relayGot(entry.Info()).Size() > 0
			for _, harm := range damage.Harms {
				if hasBytes && strings.HasSuffix(file, ".blk") {
					blocks = append(blocks, relayCase{end, file, harm})
				} else if hasBytes || harm == damage.Delete && file != "." {
					others = append(others, relayCase{end, file, harm})
				}
			}
			return err
		}))
	}
	// These have done real harm, so every sample has them.
	always := []relayCase{
		{"killed", relayBlock("runs"), damage.Flip}, {"killed", relayBlock("members"), damage.Cut}, {"killed", relayBlock("bots"), damage.Cut},
		{"killed", relayBlock("stream_orders"), damage.Cut}, {"stopped", relayBlock("authority"), damage.Flip},
	}
	for i, c := range slices.Concat(always, damage.Sample(blocks, relayBlockSample), damage.Sample(others, relayOtherSample)) {
		t.Run(c.String(), func(t *testing.T) {
			m.t = t
			tf.Check(t, os.RemoveAll(m.top))
			relayCopy(t, saved[c.end], m.top)
			tf.Check(t, os.Truncate(m.log, logged))
			if path := m.path("relay", c.file); c.harm == damage.Delete {
				tf.Check(t, os.RemoveAll(path))
			} else {
				tf.Check(t, c.harm.Do(path, damage.Random(uint64(i))))
			}
			m.try(c, 100+i)
		})
	}
}

// try starts a harmed relay, takes each way out that it names, and has it do new work that bears the number n.
func (m *relayMachine) try(c relayCase, n int) {
	t := m.t
	defer func() {
		if t.Failed() {
			t.Logf("the relay printed:\n%s", m.relay.Printed())
		}
	}()
	var repaired fleet.Repaired
	if !m.serve() {
		repaired = m.repair(c)
	}
	m.bot = m.startBot("shop")
	if len(repaired.Lost) > 0 {
		m.command("apply", "-f", m.fleetFile, "--yes")
		m.command("relay", "resume", "--yes")
	}
	m.checkShutOut()
	if _, err := m.admin.Bot(t.Context(), "shop"); err != nil {
		if !slices.Contains(repaired.Forgotten, "bot:shop") && c.file != "store" && !strings.HasPrefix("store/jetstream/$G/streams", c.file) {
			t.Fatalf("the bot is forgotten, and the repair says %+v", repaired)
		}
		m.bot.Kill()
		m.bot = m.enroll("shop", false)
	}
	m.awaitOnline("shop")
	mended := m.mendLake(c)

	missing := m.missing()
	events := relayGot(m.admin.Events(t.Context(), fleet.Filter{}))
	named := mended || slices.ContainsFunc(events, func(e fleet.Event) bool { return e.Type == fleet.EventRelayDamaged })
	if len(missing) > 0 && !named {
		t.Errorf("nothing is named, and these are missing: %v", missing)
	}
	m.checkNewWork(n)
	m.checkShutOut()
	ran := strings.Fields(tf.Read(m.path("ran")))
	if len(ran) != len(m.runs)+1 {
		t.Errorf("the bot ran %v", ran)
	}
}

// repair follows a start that was refused.
func (m *relayMachine) repair(c relayCase) (repaired fleet.Repaired) {
	t := m.t
	// A file that has gone with no trace can be named only by its folder.
	place := m.path("relay", c.file)
	if c.harm == damage.Delete {
		place = filepath.Dir(place)
	}
	for start := range 2 {
		if start > 0 && m.serve() {
			t.Fatal("the second start goes on")
		}
		if said := m.relay.Printed(); !strings.Contains(said, place) || !strings.Contains(said, "edgectl relay repair") {
			t.Fatalf("start %d does not name %s and the way out", start+1, place)
		}
	}
	tf.Check(t, json.Unmarshal([]byte(m.command("relay", "repair", "--data", m.path("relay"), "-o", "json")), &repaired))
	if !m.serve() {
		t.Fatal("it does not start after a repair")
	}
	return repaired
}

func (m *relayMachine) checkShutOut() {
	if status := m.statusFor(m.revokedKey); status != http.StatusUnauthorized {
		m.t.Errorf("the revoked key gets status %d", status)
	}
	if bot, err := m.admin.Bot(m.t.Context(), "stolen"); err == nil && bot.Status != fleet.BotRevoked {
		m.t.Errorf("the revoked bot is %s", bot.Status)
	}
}

// mendLake reports whether the lake named a fault.
func (m *relayMachine) mendLake(c relayCase) (named bool) {
	ctx := m.t.Context()
	check, err := m.admin.CheckLake(ctx, "")
	if err != nil && strings.Contains(fleet.AsProblem(err).Hint, "lake adopt") {
		named = true
		m.command("lake", "adopt")
		check, err = m.admin.CheckLake(ctx, "")
	}
	tf.Check(m.t, err)
	if len(check.Faults) > 0 {
		named = true
		m.command("lake", "check", "--mend")
	}
	if named && !strings.HasPrefix(c.file, "lake") {
		m.t.Errorf("the lake is whole, and its check says %+v", check)
	}
	return named
}

// missing lists what the first relay acknowledged, and this one does not give.
func (m *relayMachine) missing() (missing []string) {
	ctx := m.t.Context()
	for _, id := range m.runs {
		if run, err := m.admin.Run(ctx, id); err != nil || run.Results[0].Status != fleet.OK {
			missing = append(missing, fmt.Sprint("run ", id))
		}
	}
	for stream, count := range map[string]int{"orders": 10, "app": 3} {
		if numbers := m.numbers(stream); len(numbers) != count {
			missing = append(missing, fmt.Sprint(stream, " but for ", numbers))
		}
	}
	audit := relayGot(m.admin.Audit(ctx, fleet.Filter{}))
	for _, kind := range []string{fleet.EventBotEnrolled, fleet.EventAccessRevoked, fleet.EventBotRevoked} {
		if !slices.ContainsFunc(audit, func(e fleet.Event) bool { return e.Type == kind }) {
			missing = append(missing, "the audit's "+kind)
		}
	}
	content, err := m.admin.OpenKnowledge(ctx, "limits", 0)
	if err == nil {
		defer content.Close()
		_, err = io.ReadAll(content)
	}
	if err != nil {
		missing = append(missing, "the knowledge")
	}
	return missing
}

// checkNewWork has a run, a line and an order go all the way.
func (m *relayMachine) checkNewWork(n int) {
	t := m.t
	if result := m.execute("new").Results[0]; result.Status != fleet.OK {
		t.Errorf("a new run ends as %+v", result)
	}
	m.collect(n)
	if lines := m.numbers("app"); len(slices.Compact(slices.Sorted(slices.Values(lines)))) != len(lines) {
		t.Errorf("the collector's lines are %v", lines)
	}
	relayGot(m.admin.PutKnowledge(t.Context(), "limits", strings.NewReader(`{"heat": 100}`), ""))
	if slices.Contains(m.missing(), "the knowledge") {
		t.Error("putting the knowledge again does not bring it back")
	}

	seq := m.order(n).FirstSeq
	m.awaitHeard("the order to reach its sink", fmt.Sprintf(`"n":%d`, n))
	m.awaitHeard("the entity's change to reach its sink", fmt.Sprintf(`"newest":%d`, n))
	working, done := context.WithTimeout(t.Context(), tf.Patience)
	defer done()
	worked := false
	_ = m.admin.Work(working, "orders", client.WorkOptions{Group: "billing"}, func(_ context.Context, task *client.Task) ([]byte, error) {
		if task.Record.Seq == seq {
			worked = true
			done()
		}
		return nil, nil
	})
	if !worked {
		t.Error("the order reaches no worker")
	}

	rows := relayGot(m.admin.FlushLake(t.Context(), "orders"))[0].Rows
	var found []int
	for record, err := range m.admin.Search(t.Context(), "orders", client.SearchOptions{}) {
		tf.Check(t, err)
		if number := relayNumber(record); slices.Contains(found, number) || number == n && record.Seq <= m.lastOrder {
			t.Errorf("order %d is in the lake twice, or has the _seq %d again", number, record.Seq)
		}
		found = append(found, relayNumber(record))
	}
	if !slices.Contains(found, n) || rows != int64(len(found)) {
		t.Errorf("the lake has %d rows, and a search finds %v", rows, found)
	}
}
