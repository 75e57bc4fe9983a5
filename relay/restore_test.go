//go:build unix

package relay_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/edgectl/edgectl/botkit/host"
	"github.com/edgectl/edgectl/botkit/jobs"
	"github.com/edgectl/edgectl/botkit/knowledge"
	"github.com/edgectl/edgectl/data/connector/file"
	httpconnector "github.com/edgectl/edgectl/data/connector/http"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
	"github.com/edgectl/edgectl/fleet/job"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
	"github.com/edgectl/edgectl/internal/testkit/testnet"
	"github.com/edgectl/edgectl/internal/testkit/testservers"
	"github.com/edgectl/edgectl/relay"
)

// got is the value of a call that must succeed.
func got[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func backUp(f *tf.Fleet) []byte {
	f.T.Helper()
	var saved bytes.Buffer
	_, err := f.Backup(f.T.Context(), &saved)
	tf.Check(f.T, err)
	return saved.Bytes()
}

// restore stops the relay, starts another from a backup at the same address, and resumes it.
func restore(f *tf.Fleet, saved []byte) *fleet.Restored {
	f.T.Helper()
	restored, admin := restoreHeld(f, saved)
	got(admin.Resume(f.T.Context()))
	tf.Await(f.T, "the relay to serve", func() bool {
		_, err := f.Whoami(f.T.Context())
		return err == nil
	})
	return restored
}

// restoreHeld leaves the relay held, and returns the only client that it serves.
func restoreHeld(f *tf.Fleet, saved []byte) (*fleet.Restored, *client.Client) {
	f.T.Helper()
	f.StopRelay()
	f.Config.Data = f.T.TempDir()
	restored, err := relay.Restore(f.T.Context(), bytes.NewReader(saved), f.Config)
	tf.Check(f.T, err)
	f.StartRelay()
	return restored, recoveryAdmin(f, restored)
}

func recoveryAdmin(f *tf.Fleet, restored *fleet.Restored) *client.Client {
	admin := got(client.Open(client.Options{Config: string(f.Config.Operator), Context: restored.Context}))
	f.T.Cleanup(func() { _ = admin.Close() })
	return admin
}

func publishNumbers(f *tf.Fleet, numbers ...int64) {
	for _, n := range numbers {
		got(f.Client.Publish(f.T.Context(), "app", fmt.Appendf(nil, `{"at":"2026-03-01","n":%d}`, n), ""))
	}
}

// history returns each record of app as _seq:n. A number that follows a restore's gap is written as "new".
func history(f *tf.Fleet) string {
	var rows []string
	for record, err := range f.Search(f.T.Context(), "app", client.SearchOptions{}) {
		tf.Check(f.T, err)
		_, n, _ := strings.Cut(string(record.Data), `"n":`)
		seq := fmt.Sprint(record.Seq)
		if record.Seq > 1000 {
			seq = "new"
		}
		rows = append(rows, seq+":"+strings.TrimSuffix(n, "}"))
	}
	slices.Sort(rows)
	return strings.Join(rows, " ")
}

func TestAfterARestoreNoNumberIsGivenAgainAndNoReaderMissesARecord(t *testing.T) {
	testnet.Slow(t)
	t.Parallel()
	var mu sync.Mutex
	keys := map[string]string{}
	target := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		mu.Lock()
		defer mu.Unlock()
		keys[r.Header.Get("Idempotency-Key")] = string(body)
	}))
	t.Cleanup(target.Close)
	delivered := func(count int) {
		tf.Await(t, fmt.Sprint(count, " keys at the sink"), func() bool {
			mu.Lock()
			defer mu.Unlock()
			return len(keys) == count
		})
	}
	ctx, older := t.Context(), filepath.Join(t.TempDir(), "older")
	f := tf.Start(t, tf.Connectors(httpconnector.Sink()), func(f *tf.Fleet) { f.Config.Lake = t.TempDir() })
	f.MustApply(fmt.Sprintf("streams: {app: {time: at}}\nconnections: {out: {url: %q}}\nsinks: {out: {from: app, connection: out}}", target.URL))
	expect := func(want string) {
		t.Helper()
		before := history(f)
		rows := got(f.FlushLake(ctx, "app"))[0].Rows
		if after := history(f); before != want || after != want || rows != int64(len(strings.Fields(want))) {
			t.Fatalf("search finds %s, and then %s of %d rows; want %s", before, after, rows, want)
		}
	}
	publishNumbers(f, 1)
	expect("1:1")
	tf.Check(t, os.CopyFS(older, os.DirFS(f.Config.Lake)))
	publishNumbers(f, 2)
	expect("1:1 2:2")
	publishNumbers(f, 3)
	saved := backUp(f)
	publishNumbers(f, 4, 5, 6)
	expect("1:1 2:2 3:3 4:4 5:5 6:6")
	delivered(6)
	f.AddBot(tf.BotSpec{Name: "late"}).Stop()
	events := got(f.Events(ctx, fleet.Filter{}))

	restore(f, saved)
	publishNumbers(f, 40, 50)
	expect("1:1 2:2 3:3 4:4 5:5 6:6 new:40 new:50")
	delivered(8)
	for record, err := range f.Read(ctx, "app", client.ReadOptions{After: 6, Follow: true}) {
		tf.Check(t, err)
		if record.Seq <= 6 || !strings.Contains(string(record.Data), `"n":40`) {
			t.Errorf("a reader who was ahead goes on with %d, %s", record.Seq, record.Data)
		}
		break
	}
	// The log grows past the id that a follower holds.
	for i := range len(events) {
		f.AddBot(tf.BotSpec{Name: fmt.Sprint("new", i)})
		got(f.Events(ctx, fleet.Filter{}))
	}
	var heard []string
	for e, err := range f.Follow(ctx, events[len(events)-1].ID) {
		tf.Check(t, err)
		if e.Type != fleet.EventFollowing {
			heard = append(heard, e.Type)
		}
		if len(heard) == 2 {
			break
		}
	}
	if !slices.Equal(heard, []string{fleet.EventGap, fleet.EventRelayRestored}) {
		t.Errorf("a follower who was ahead hears %v", heard)
	}

	restore(f, saved)
	publishNumbers(f, 400)
	expect("1:1 2:2 3:3 4:4 5:5 6:6 new:40 new:400 new:50")
	delivered(9)

	f.Config.Lake = older
	restore(f, saved)
	expect("1:1 2:2 3:3")
}

func TestAfterARestoreNothingRunsTwiceAndNoStatusLies(t *testing.T) {
	t.Parallel()
	f, ctx, dir := tf.Start(t), t.Context(), t.TempDir()
	away := f.AddBot(tf.BotSpec{Name: "away", Policy: tf.AllowExec, Parts: []host.Part{jobs.Part(job.Drivers{})}})
	busy := f.AddBot(tf.BotSpec{Name: "busy", Policy: tf.AllowExec})
	away.Stop()
	f.AwaitStatus("away", fleet.BotOffline)
	request := tf.Shell("away", `echo ran >> "$1"/away`, dir)
	request.Queue = time.Hour
	queued := got(f.Start(ctx, request))
	running := got(f.Start(ctx, tf.Shell("busy", `echo ran >> "$1"/busy; until [ -e "$1"/go ]; do sleep 0.05; done`, dir)))
	tf.Await(t, "the run to start", func() bool { return tf.Read(filepath.Join(dir, "busy")) != "" })
	token := got(f.Enroll(ctx, fleet.TokenRequest{}))
	f.PublishScript("1.1.0")
	rollout := f.Roll(fleet.RolloutRequest{Target: "away", Version: "1.1.0"})
	f.MustApply("streams: {app: {}}\ndatasets: {a: {stream: app}, b: {stream: other}}\njobs: {j: {steps: {s: {bot: away, from: a, to: b}}}}")
	publishNumbers(f, 1)
	begun := got(f.StartJob(ctx, "j", false))
	saved := backUp(f)

	// The queued run happens, and its bot keeps only its status.
	away.Start()
	if run := got(f.Wait(ctx, queued.ID, client.Observer{})); !run.OK() {
		t.Fatalf("the queued run gave %+v", run.Results)
	}
	f.Must(tf.Ping("away"))
	away.Stop()

	restored := restore(f, saved)
	if !slices.Contains(restored.Runs, queued.ID.String()) || !slices.Contains(restored.Runs, running.ID.String()) ||
		fmt.Sprint(restored.Jobs, restored.Rollouts, restored.Tokens) != "[j] ["+rollout+"] 1" {
		t.Errorf("the restore says %+v", restored)
	}
	f.RestartRelay()
	away.Start()
	f.AwaitStatus(busy.Name, fleet.BotOnline)
	tf.Write(t, filepath.Join(dir, "go"), "")
	tf.Await(t, "the true result", func() bool { return got(f.Run(ctx, running.ID)).OK() })
	if run := f.Must(tf.Shell("away", "true")); !run.OK() {
		t.Errorf("a new run gives %+v", run.Results)
	}
	tf.Await(t, "the bot's memory of the queued run", func() bool { return got(f.Run(ctx, queued.ID)).OK() })
	if ran := tf.Read(filepath.Join(dir, "away")) + tf.Read(filepath.Join(dir, "busy")); ran != "ran\nran\n" {
		t.Errorf("the actions wrote %q", ran)
	}
	if r := got(f.Rollout(ctx, rollout)); r.State != fleet.RolloutPaused || got(f.ResumeRollout(ctx, rollout)).State == fleet.RolloutPaused {
		t.Errorf("the rollout is %+v", r)
	}
	if run := got(f.WaitJob(ctx, begun.ID, nil)); run.Status != fleet.Unknown || got(f.StartJob(ctx, "j", true)).ID != begun.ID {
		t.Errorf("the job is %+v", run)
	}
	late := f.BotIn(t.TempDir(), "late")
	late.Token = token.Token
	if _, err := late.Enroll(ctx); err == nil {
		t.Error("a token from before the backup still enrols")
	}
}

func TestABotThatIsAheadOfTheBackupIsBroughtIntoLineAndGoesOnCollecting(t *testing.T) {
	testnet.Slow(t)
	t.Parallel()
	f, ctx, log := tf.Start(t, tf.Connectors(file.Kind())), t.Context(), tf.Write(t, filepath.Join(t.TempDir(), "app.log"), "")
	bot := f.AddBot(tf.BotSpec{
		Name: "web", Policy: fmt.Sprintf("allow: {read: [%q]}", filepath.Dir(log)), Parts: append(f.Collecting(), knowledge.Part(func(string) {})),
	})
	collector := fmt.Sprintf("collectors: {app: {bots: all, stream: app, file: {path: %q, format: json}", log)
	put := func(value string) { got(f.PutKnowledge(ctx, "limits", strings.NewReader(value), "all")) }
	holds := func(value string) {
		tf.Await(t, "the bot to hold "+value, func() bool {
			held, _ := knowledge.Read(bot.Dir, "limits")
			return string(held) == value
		})
	}
	write := func(n, count int) {
		out := got(os.OpenFile(log, os.O_APPEND|os.O_WRONLY, 0))
		got(fmt.Fprintf(out, "{\"n\":%d}\n", n))
		tf.Check(t, out.Close())
		f.AwaitRecords("app", count)
	}
	f.MustApply(collector + "}}")
	put("1")
	write(1, 1)
	saved := backUp(f)
	write(2, 2)
	f.MustApply(collector + `, where: "n > 100"}}`)
	f.AwaitCollector("web", "app", "to have the second revision", func(c *fleet.Collector) bool { return c.Revision == 2 })
	put("2")
	holds("2")

	restore(f, saved)
	holds("1")
	f.AwaitCollector("web", "app", "to have the first revision", func(c *fleet.Collector) bool { return c.Revision == 1 })
	put("3")
	holds("3")
	write(3, 2)
	tf.Await(t, "the new line", func() bool { return strings.HasSuffix(history(f), ":3") })
}

// failing is a backup that can be checked, and then fails part of the way through its second reading.
type failing struct {
	*bytes.Reader
	again bool
	fail  func()
}

func (r *failing) Seek(offset int64, whence int) (int64, error) {
	r.again = true
	return r.Reader.Seek(offset, whence)
}

func (r *failing) Read(p []byte) (int, error) {
	if r.again && r.Len() < 1000 {
		r.fail()
		return 0, errors.New("the disk failed")
	}
	return r.Reader.Read(p[:min(len(p), 500)])
}

func refusal(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Fatalf("want an error with %q, got %v", text, err)
	}
}

func TestARestoreThatIsCutShortIsNeverServedAndCanBeRepeated(t *testing.T) {
	t.Parallel()
	f, ctx, crashed := tf.Start(t), t.Context(), filepath.Join(t.TempDir(), "crashed")
	saved := backUp(f)
	f.StopRelay()
	_, err := relay.Restore(ctx, bytes.NewReader(saved), f.Config)
	refusal(t, err, "is not empty")

	f.Config.Data = filepath.Join(t.TempDir(), "new")
	_, err = relay.Restore(ctx, bytes.NewReader(saved[:len(saved)-1]), f.Config)
	refusal(t, err, "cut short or damaged")
	if !errors.Is(os.Remove(f.Config.Data), os.ErrNotExist) {
		t.Error("a damaged file left a folder")
	}
	_, err = relay.Restore(ctx, &failing{Reader: bytes.NewReader(saved), fail: sync.OnceFunc(func() {
		tf.Check(t, os.MkdirAll(filepath.Join(crashed, got(os.ReadDir(f.Config.Data))[1].Name(), "jetstream"), 0o700))
	})}, f.Config)
	refusal(t, err, "the disk failed")

	f.Config.Data = crashed
	_, err = relay.Open(ctx, f.Config)
	refusal(t, err, "has not finished")
	restored := got(relay.Restore(ctx, bytes.NewReader(saved), f.Config))
	f.StartRelay()
	got(recoveryAdmin(f, restored).Whoami(ctx))
}

func TestAFleetMovesToAClusterAndBackWithNoNewEnrolment(t *testing.T) {
	t.Parallel()
	f, ctx := tf.Start(t), t.Context()
	f.AddBot(tf.BotSpec{Name: "shop"})
	large := strings.Repeat("edgectl ", 1<<18)
	got(f.PutKnowledge(ctx, "large", strings.NewReader(large), ""))
	got(f.NewBot(tf.BotSpec{Name: "gone"}).Enroll(ctx))
	got(f.RemoveBot(ctx, "gone"))
	publishNumbers(f, 1)
	saved := backUp(f)
	check := func(records string) {
		t.Helper()
		f.AwaitStatus("shop", fleet.BotOnline)
		value := got(f.OpenKnowledge(ctx, "large", 0))
		defer value.Close()
		if string(got(io.ReadAll(value))) != large || history(f) != records || len(got(f.Bots(ctx, ""))) != 1 || !f.Must(tf.Ping("shop")).OK() {
			t.Fatalf("the fleet is not as it was: the records are %s", history(f))
		}
	}

	f.StopRelay()
	f.Config.NATS.URL = testservers.StartNATS(t).URL
	patient, cancel := context.WithTimeout(ctx, 2*tf.Patience)
	defer cancel()
	_, err := relay.Open(patient, f.Config)
	refusal(t, err, "holds none") // which must leave the cluster empty
	f.Config.Data = t.TempDir()
	_, err = relay.Restore(ctx, &failing{Reader: bytes.NewReader(saved), fail: func() {}}, f.Config)
	refusal(t, err, "the disk failed")
	_, err = relay.Open(patient, f.Config)
	refusal(t, err, "has not finished")
	restore(f, saved)
	_, err = relay.Restore(ctx, bytes.NewReader(saved), f.Config)
	refusal(t, err, "holds a fleet already")
	publishNumbers(f, 2)
	check("1:1 new:2")
	_, err = f.FlushLake(ctx, "")
	refusal(t, err, "--lake s3://")
	if !errors.Is(os.Remove(filepath.Join(f.Config.Data, "lake")), os.ErrNotExist) {
		t.Error("a cluster's relay made a lake in its own folder")
	}
	f.Config.Lake = t.TempDir()
	f.RestartRelay()
	check("1:1 new:2")
	if rows := got(f.FlushLake(ctx, "app"))[0].Rows; rows != 2 {
		t.Errorf("the lake has %d of the records that waited", rows)
	}

	saved, f.Config.NATS.URL = backUp(f), ""
	restore(f, saved)
	check("1:1 new:2")
}
