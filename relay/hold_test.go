//go:build unix

package relay_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/edgectl/edgectl/botkit"
	"github.com/edgectl/edgectl/data/connector/file"
	httpconnector "github.com/edgectl/edgectl/data/connector/http"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
	"github.com/edgectl/edgectl/internal/disk"
	"github.com/edgectl/edgectl/internal/identity"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
	"github.com/edgectl/edgectl/internal/testkit/testnet"
	"github.com/edgectl/edgectl/internal/transport"
	"github.com/edgectl/edgectl/relay"
)

// awaitWitness waits until a bot has a number of revocations on its disk.
func awaitWitness(t *testing.T, bot *tf.Bot, count int) {
	const recordSize = 108
	tf.Await(t, "the bot to keep the revocations", func() bool {
		return len(tf.Read(filepath.Join(bot.Dir, "revocations.1"))) == count*recordSize
	})
}

func TestARestoreDeletesNothingTakesNothingBackAndLetsNobodyInAgain(t *testing.T) {
	testnet.Slow(t)
	t.Parallel()
	ctx, log := t.Context(), tf.Write(t, filepath.Join(t.TempDir(), "app.log"), "")
	f := tf.Start(t, tf.Connectors(file.Kind()), func(f *tf.Fleet) { f.Config.Lake = t.TempDir() })
	bot := f.AddBot(tf.BotSpec{Name: "web", Policy: fmt.Sprintf("allow: {read: [%q]}", filepath.Dir(log)), Parts: f.Collecting()})
	f.AddBot(tf.BotSpec{Name: "stolen"}).Stop()
	f.AwaitStatus("stolen", fleet.BotOffline)
	leaver := f.Login(fleet.Grant{Name: "leaver", Role: fleet.RoleAdmin})
	fleetFile := func(retain, drop string) string {
		return fmt.Sprintf("streams: {app: {time: at%s}}\ncollectors: {users: {bots: web, stream: users, file: {path: %q, format: json}%s}}", retain, log, drop)
	}
	f.MustApply(fleetFile(", lake_retain: 30d", ""))
	saved := backUp(f)

	latest := fleetFile("", ", drop: [email]")
	f.MustApply(latest)
	f.AwaitCollector("web", "users", "to have the second revision", func(c *fleet.Collector) bool { return c.Revision == 2 })
	var days []byte
	for age := range 100 {
		days = fmt.Appendf(days, "{\"at\":%q,\"n\":%d}\n", time.Now().AddDate(0, 0, -age).Format(time.RFC3339), age)
	}
	got(f.Client.Publish(ctx, "app", days, ""))
	got(f.Client.Publish(ctx, "later", []byte(`{"n":1}`), ""))
	got(f.FlushLake(ctx, ""))
	got(f.RevokeAccess(ctx, "leaver"))
	got(f.RemoveBot(ctx, "stolen"))
	awaitWitness(t, bot, 2)

	_, admin := restoreHeld(f, saved)
	tf.Await(t, "the bot to be heard", func() bool { return got(admin.Hold(ctx)).Witnesses == 1 })
	report := got(admin.Hold(ctx))
	if fmt.Sprint(report.Hold.Revoked, report.Identities, report.Witnesses, report.TakenBack) != "[leaver bot:stolen] [admin recovery] 1 [{collectors [web] 2}]" {
		t.Errorf("the report is %+v, of %+v", report, report.Hold)
	}
	if old := report.LakeDeletions; len(old) != 1 || old[0].Stream != "app" || old[0].Rows < 68 || old[0].Rows > 70 {
		t.Errorf("it would delete %+v", old)
	}
	_, err := admin.Send(ctx, tf.Ping("web"))
	refusal(t, err, "sends its bots nothing")
	tf.Write(t, log, `{"email":"anna@example.com","n":7}`+"\n")
	found := func(stream string) (rows []string) {
		for record, err := range admin.Search(ctx, stream, client.SearchOptions{}) {
			if err != nil {
				return nil
			}
			rows = append(rows, string(record.Data))
		}
		return rows
	}
	tf.Await(t, "the bot's record", func() bool { return len(found("users")) > 0 })

	_, err = admin.Apply(ctx, fleet.ApplyRequest{Text: latest, Pace: fleet.Pace{Waves: "1,100%"}})
	refusal(t, err, "would go back to the backup's fleet file")
	got(admin.Apply(ctx, fleet.ApplyRequest{Text: latest}))
	if report := got(admin.Resume(ctx)); len(report.TakenBack)+len(report.LakeDeletions) > 0 {
		t.Errorf("with the latest fleet file the report is %+v", report)
	}
	got(admin.FlushLake(ctx, ""))
	if users, app, later := found("users"), found("app"), found("later"); !slices.Equal(users, []string{`{"n":7}`}) || len(app) != 100 || len(later) != 1 {
		t.Errorf("the lake has %v, %d days and %v", users, len(app), later)
	}
	_, err = leaver.Whoami(ctx)
	refusal(t, err, "revoked")
	if stolen := got(admin.Bots(ctx, "stolen"))[0]; stolen.Status != fleet.BotRevoked {
		t.Errorf("the removed bot is %s", stolen.Status)
	}
}

func TestAHeldRelayServesOnlyItsOwnAdminAndFeedsNoSinkUntilItIsResumed(t *testing.T) {
	t.Parallel()
	var delivered atomic.Int64
	target := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { delivered.Add(1) }))
	t.Cleanup(target.Close)
	f, ctx := tf.Start(t, tf.Connectors(httpconnector.Sink())), t.Context()
	key := got(f.NewKey(ctx, fleet.Grant{Name: "ci", Role: fleet.RoleAdmin}))
	f.MustApply(fmt.Sprintf("streams: {app: {}}\nconnections: {out: {url: %q}}\nsinks: {out: {from: app, connection: out}}", target.URL))
	restoreHeld(f, backUp(f))
	f.RestartRelay()
	status := func(method, path string) int {
		request := got(http.NewRequestWithContext(ctx, method, f.URL(path), strings.NewReader("{}")))
		request.Header.Set("Authorization", "Bearer "+key.Key)
		response, err := f.HTTP().Do(request)
		tf.Check(t, err)
		defer response.Body.Close()
		return response.StatusCode
	}
	for _, asked := range []string{"GET /v1/bots", "POST /v1/streams/app", "POST /v1/hold/resume"} {
		if method, path, _ := strings.Cut(asked, " "); status(method, path) != http.StatusServiceUnavailable {
			t.Errorf("an admin of the backup is served %s", asked)
		}
	}

	// The context that the restore made is lost.
	tf.Check(t, os.RemoveAll(string(f.Config.Operator)))
	admin := got(client.Login(ctx, got(relay.AdminInvite(f.Config.Data, "")), client.Options{Config: t.TempDir()}))
	defer admin.Close()
	got(admin.Publish(ctx, "app", []byte(`{"n":1}`), ""))
	tf.Await(t, "the sink to say why it waits", func() bool { return strings.Contains(got(admin.Sinks(ctx))[0].Error, "relay resume") })
	if delivered.Load() != 0 {
		t.Error("a held relay fed its sink")
	}
	got(admin.Resume(ctx))
	tf.Await(t, "the sink's delivery", func() bool { return delivered.Load() == 1 })
	f.RestartRelay()
	if code := status(http.MethodGet, "/v1/bots"); code != http.StatusOK {
		t.Errorf("once resumed it answers %d", code)
	}
}

func TestRevocationsFromBeforeAndAfterARestoreMeetOnTheBots(t *testing.T) {
	t.Parallel()
	f, ctx := tf.Start(t), t.Context()
	bot := f.AddBot(tf.BotSpec{Name: "witness"})
	first := f.Login(fleet.Grant{Name: "first", Role: fleet.RoleViewer})
	second := f.Login(fleet.Grant{Name: "second", Role: fleet.RoleViewer})
	bot.Stop()
	f.AwaitStatus(bot.Name, fleet.BotOffline)
	f.RestartRelay() // which stores that it has gone, so that the restored relay does not wait for it
	saved := backUp(f)
	got(f.RevokeAccess(ctx, "first"))
	bot.Start()
	awaitWitness(t, bot, 1)
	bot.Stop()

	// With its witness away, the restored relay gives the same serial to another revocation.
	restore(f, saved)
	got(f.RevokeAccess(ctx, "second"))
	bot.Start()
	awaitWitness(t, bot, 2)
	for _, revoked := range []*client.Client{first, second} {
		_, err := revoked.Whoami(ctx)
		refusal(t, err, "revoked")
	}
	// One who is let in afresh under the same name stays.
	again := f.Login(fleet.Grant{Name: "first", Role: fleet.RoleViewer})
	f.RestartRelay()
	got(again.Whoami(ctx))
}

func TestABotThatIsYoungerThanTheBackupIsLetInAgainWithNoVisit(t *testing.T) {
	t.Parallel()
	f, ctx := tf.Start(t), t.Context()
	saved := backUp(f)
	young, removed := f.AddBot(tf.BotSpec{Name: "young"}), f.AddBot(tf.BotSpec{Name: "removed"})
	got(f.Label(ctx, fleet.LabelChange{Target: "young", Set: fleet.Labels{"region": "eu"}}))
	holds := func(bot *tf.Bot, text string) {
		tf.Await(t, "a voucher with "+text, func() bool {
			stored, err := disk.ReadJSON[struct{ Data []byte }](filepath.Join(bot.Dir, "documents", "admission.json"), 1)
			return err == nil && strings.Contains(string(stored.Data), text)
		})
	}
	holds(young, "region")
	holds(removed, "removed")
	removed.Stop()
	got(f.RemoveBot(ctx, "removed"))
	awaitWitness(t, young, 1)

	_, admin := restoreHeld(f, saved)
	tf.Await(t, "the bot to ask", func() bool { return slices.Equal(got(admin.Hold(ctx)).Returning, []string{"young"}) })
	if bots := got(admin.Bots(ctx, "")); len(bots) > 0 {
		t.Errorf("with no admin's word there are %v", bots)
	}
	got(admin.Resume(ctx))
	f.AwaitStatus("young", fleet.BotOnline)
	if !f.Must(tf.Ping("region=eu")).OK() {
		t.Error("it does not answer under its label")
	}
	removed.Launch()
	removed.AwaitState(botkit.StateRefused)
	if waiting := got(admin.Resume(ctx)).Returning; len(waiting) > 0 {
		t.Errorf("%v would be let in", waiting)
	}

	// A start with no witness holds the bots against the audit log, which must not take this one for replaced.
	f.StopRelay()
	tf.Check(t, os.Remove(filepath.Join(f.Config.Data, "store", "witness")))
	f.StartRelay()
	if bot := got(f.Bots(ctx, "young"))[0]; bot.Status == fleet.BotRevoked {
		t.Error("it was revoked")
	}
}

func TestARelayWhoseLakeIsOutOfReachDoesNotResume(t *testing.T) {
	t.Parallel()
	ctx, lake := t.Context(), t.TempDir()
	f := tf.Start(t, func(f *tf.Fleet) { f.Config.Lake = lake })
	f.MustApply("streams: {app: {time: at}}")
	publishNumbers(f, 1)
	got(f.FlushLake(ctx, ""))
	saved := backUp(f)

	f.Config.Lake = ""
	_, admin := restoreHeld(f, saved)
	_, err := admin.Resume(ctx)
	refusal(t, err, "the fleet's lake is in "+lake)
	// Even its own admin adds no record, whose number the lake may have already.
	profile := got(identity.LoadProfile(f.Config.Operator.Path(admin.Context())))
	if status, text := through(t, connect(t, profile), transport.Origin).text(http.MethodPost, "/v1/streams/app", "{}"); status != http.StatusServiceUnavailable {
		t.Errorf("to publish gave %d: %s", status, text)
	}
	f.Config.Lake = lake
	f.RestartRelay()
	tf.Await(t, "it to resume", func() bool {
		_, err := admin.Resume(ctx)
		return err == nil
	})
}
