package erasing_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
	"github.com/edgectl/edgectl/internal/testkit/released"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
	"github.com/edgectl/edgectl/relay/internal/store"
)

// sold is a record of the plain model.
type sold struct {
	who    string
	day, n int
	held   bool
}

func (w world) matches(model []sold) {
	w.T.Helper()
	var all, held []string
	sums, newest, want := map[string]int{}, map[string]sold{}, map[string]string{}
	for _, s := range model {
		all = append(all, sale(s.who, s.day, s.n))
		if s.held {
			held = append(held, sale(s.who, s.day, s.n))
		}
		sums["/person/"+s.who+"@example.com"] += s.n
		sums[fmt.Sprint("/shop/s", s.n%2)] += s.n
		if s.day >= newest[s.who].day {
			newest[s.who] = s
			sums["/town/of-"+s.who] = s.n
		}
	}
	for uri, sum := range sums {
		want[fleet.CleanURI(uri)] = fmt.Sprint(sum)
	}
	if got := w.read(client.ReadOptions{}); !slices.Equal(got, held) || w.stream().Records != uint64(len(held)) {
		w.T.Fatalf("the stream counts %d records, and has\n%v\nwant\n%v", w.stream().Records, got, held)
	}
	if got := w.totals(); !maps.Equal(got, want) {
		w.T.Fatalf("the entities are\n%v\nwant\n%v", got, want)
	}
	w.holds(all...)
}

func TestAnyMixOfWritesErasuresAndRestartsLeavesWhatAPlainListHas(t *testing.T) {
	w := start(t)
	w.MustApply(fmt.Sprintf(people, ""))
	random, names := rand.New(rand.NewPCG(1, 7)), []string{"ann", "bob", "cy", "di"}
	var model []sold
	for round, n := 0, 0; round < 14; round++ {
		for range 1 + random.IntN(3) {
			var lines []string
			for range 1 + random.IntN(8) {
				n++
				s := sold{names[random.IntN(len(names))], 1 + random.IntN(3), n, true}
				model, lines = append(model, s), append(lines, sale(s.who, s.day, s.n))
			}
			w.publish(lines...)
			if random.IntN(2) == 0 {
				w.flush()
			}
		}
		if round == 6 {
			w.emptyStream()
			for i := range model {
				model[i].held = false
			}
		}
		like, before := model[random.IntN(len(model))], len(model)
		where, picks := fmt.Sprintf("who == '%s@example.com'", like.who), func(s sold) bool { return s.who == like.who }
		if random.IntN(2) == 0 {
			where, picks = fmt.Sprintf("n %% 4 == %d", like.n%4), func(s sold) bool { return s.n%4 == like.n%4 }
		}
		model = slices.DeleteFunc(model, picks)
		if got := w.erase(where); got.Records != uint64(before-len(model)) || got.Searched != uint64(before) {
			t.Fatalf("%s took %d of %d, want %d of %d", where, got.Records, got.Searched, before-len(model), before)
		}
		if round%5 == 4 {
			w.RestartRelay()
		}
		w.matches(model)
	}
}

func TestAMendBringsNoErasedRowBackAndMissesNone(t *testing.T) {
	w := start(t)
	w.MustApply("streams: {app: {time: at}}")
	w.publish(sale("ann", 1, 1), sale("bob", 1, 2), sale("ann", 1, 3), sale("bob", 1, 4), sale("ann", 2, 5))
	w.flush()
	remove := func() {
		paths, _ := filepath.Glob(filepath.Join(w.Config.Data, "lake", "app", "date=2026-03-01", "*"))
		tf.Check(t, os.Remove(paths[0]))
	}
	remove()
	_, err := w.Erase(t.Context(), "app", fleet.EraseRequest{Where: ann})
	w.refuses(err, "is missing", "--mend")
	must[*fleet.LakeCheck](t)(w.MendLake(t.Context(), "app", false))

	result := w.erase(ann)
	if result.LakeRows != 3 || result.BytesUntil == nil || time.Until(*result.BytesUntil).Round(time.Hour) != 7*24*time.Hour {
		t.Errorf("the result is %+v", result)
	}
	remove()
	must[*fleet.LakeCheck](t)(w.MendLake(t.Context(), "app", false))
	w.holds(sale("bob", 1, 2), sale("bob", 1, 4))

	// Without its catalog, the lake must not take the erased numbers for rows that it has lost.
	w.MustApply(fmt.Sprintf(people, ""))
	w.emptyStream()
	w.whileStopped(func(s *store.Store) { tf.Check(t, store.Clear(t.Context(), s, "lake_files")) })
	w.holds(sale("bob", 1, 2), sale("bob", 1, 4))
}

func TestALakeThatIsCopiedBackFromBeforeAnErasureGivesNoErasedRow(t *testing.T) {
	w := start(t)
	w.MustApply("streams: {app: {time: at}}")
	w.publish(sale("ann", 1, 1), sale("bob", 1, 2), sale("ann", 1, 3), sale("ann", 2, 4), sale("ann", 3, 5), sale("bob", 3, 6))
	w.flush()
	copies := map[string]string{}
	for _, path := range must[[]string](t)(filepath.Glob(filepath.Join(w.Config.Data, "lake", "app", "date=*", "*"))) {
		copies[path] = tf.Read(path)
	}
	w.erase(ann)
	// The copy of the first day lacks this row, though it has no fewer than the file.
	w.publish(sale("bob", 1, 7))
	w.flush()
	for path, content := range copies {
		tf.Check(t, os.MkdirAll(filepath.Dir(path), 0o755))
		tf.Write(t, path, content)
	}
	download := must[*fleet.LakeDownload](t)(w.DownloadLake(t.Context(), "app", t.TempDir(), client.DownloadOptions{}))
	if download.Bytes != 0 || len(download.Faults) != 3 {
		t.Fatalf("the download is %+v", download)
	}
	must[*fleet.LakeCheck](t)(w.MendLake(t.Context(), "app", false))
	w.holds(sale("bob", 1, 2), sale("bob", 3, 6), sale("bob", 1, 7))
}

func TestRowsThatOnlyTheLakeOfAnotherFleetHasAreErasedToo(t *testing.T) {
	first := start(t)
	first.publish(sale("ann", 1, 1), sale("bob", 1, 2))
	first.flush()
	first.StopRelay()
	w := world{tf.Start(t, func(f *tf.Fleet) { f.Config.Lake = filepath.Join(first.Config.Data, "lake") })}
	w.flush()
	w.publish(sale("cy", 1, 3), sale("ann", 1, 4))
	if got := w.erase(ann); got.Records != 2 {
		t.Errorf("the result is %+v", got)
	}
	w.holds(sale("bob", 1, 2), sale("cy", 1, 3))
}

func TestASlipInTheConditionErasesNothingAndSaysSo(t *testing.T) {
	w := start(t)
	w.publish(sale("ann", 1, 1), sale("bob", 1, 2))
	for where, words := range map[string]string{
		"": "needs a condition", "who = 'x'": "not valid", "whoo != 'ann'": "did you mean who", "who.name == 'ann'": "has the field who.name",
		"who != 'anm'": "--all", "who contains ''": "--all", "who == 'Ann@example.com'": "none of the 2", "n == '1'": "another type", "who > 5": "failed on some",
	} {
		_, err := w.Erase(t.Context(), "app", fleet.EraseRequest{Where: where})
		w.refuses(err, words)
	}
	_, err := w.Login(fleet.Grant{Name: "op", Role: fleet.RoleOperator}).Erase(t.Context(), "app", fleet.EraseRequest{Where: ann})
	w.refuses(err, "admin")
	_, err = w.Erase(t.Context(), fleet.EventsStream, fleet.EraseRequest{Where: ann})
	w.refuses(err, "relay's own")
	if plan := must[*fleet.Erased](t)(w.Erase(t.Context(), "app", fleet.EraseRequest{Where: ann, DryRun: true})); plan.Records != 1 {
		t.Errorf("the dry run gives %+v", plan)
	}
	w.holds(sale("ann", 1, 1), sale("bob", 1, 2))

	w.whileStopped(func(s *store.Store) { tf.Check(t, s.PutOnHold(t.Context(), fleet.Hold{Reason: "restored"})) })
	_, err = w.Erase(t.Context(), "app", fleet.EraseRequest{Where: ann})
	w.refuses(err, "held")
	_, err = w.DeleteStream(t.Context(), "app", false)
	w.refuses(err, "held")
}

func TestTheValuesLeaveEveryFileOfTheRelayAndAnOlderOneRefusesTheStore(t *testing.T) {
	w := start(t)
	w.MustApply(fmt.Sprintf(people, ""))
	w.publish(sale("ann", 1, 1), sale("bob", 1, 2))
	w.flush()
	w.totals()
	filesWith := func(text string) []string {
		return slices.DeleteFunc(filesIn(w.Config.Data), func(path string) bool { return !strings.Contains(tf.Read(path), text) })
	}
	if len(filesWith("ann@")) == 0 {
		t.Fatal("no file shows the address, so the test would prove nothing")
	}
	w.erase(ann + " || who == 'only-in-the-condition'")
	if got := w.audited(fleet.EventStreamErased); !slices.Equal(got, []string{"app: 1 of 2 records and 0 dead letters, through _seq 2"}) {
		t.Errorf("the audit log has %q", got)
	}
	if paths := filesWith("only-in-the-condition"); len(paths) > 0 {
		t.Errorf("the condition is in %v", paths)
	}
	w.emptyStream()
	w.RestartRelay()
	w.holds(sale("bob", 1, 2))
	w.StopRelay()
	if paths := filesWith("ann@"); len(paths) > 0 {
		t.Errorf("the address is still in %v", paths)
	}
	old := tf.Spawn(t, []string{"EDGECTL_CONFIG=" + t.TempDir()}, released.Binary(t), "relay", "serve", "--data", w.Config.Data, "--listen", tf.FreeAddress(t))
	tf.Await(t, "the released version to refuse", func() bool { return strings.Contains(old.Printed(), "the stream app has format 2") })
}

func TestDeadLettersGoTooAndAReplayBringsNoneBack(t *testing.T) {
	w := start(t)
	log := tf.Write(t, filepath.Join(t.TempDir(), "app.log"),
		sale("bob", 1, 1)+"\n"+`{"who":"ann@example.com"}`+"\n"+`{"who":"bob@example.com"}`+"\n"+`{"who":"ann@example.com", `+"\n"+`{"who":"joann@example.com", `+"\n")
	const file = "streams: {app: {%s}}\ncollectors: {app: {file: {path: %q, format: json}, stream: app}}"
	w.MustApply(fmt.Sprintf(file, "schema: {required: [shop]}", log))
	tf.Await(t, "dead letters", func() bool { return w.stream().Dead == 4 })
	if got := w.erase(ann); got.Records != 0 || got.DeadLetters != 2 || len(got.Warnings) != 1 || got.DeadBytesUntil == nil {
		t.Errorf("the result is %+v", got)
	}
	w.MustApply(fmt.Sprintf(file, "", log))
	if dead := w.read(client.ReadOptions{Dead: true}); len(dead) != 2 || w.stream().Dead != 2 || strings.Contains(fmt.Sprint(dead), `"ann@`) {
		t.Errorf("the dead letters are %v", dead)
	}
	if got := must[*fleet.Replayed](t)(w.ReplayDead(t.Context(), "app")); got.Replayed != 1 || got.Kept != 1 {
		t.Errorf("the replay gives %+v", got)
	}
	w.holds(sale("bob", 1, 1), `{"who":"bob@example.com"}`)
}

func TestAGroupGivesNoWorkerAnErasedRecordThatItHadTaken(t *testing.T) {
	w := start(t)
	w.publish(sale("ann", 1, 1), sale("bob", 1, 2), sale("ann", 1, 3), sale("bob", 1, 4), sale("ann", 1, 5))
	work := func(until func(fleet.Group) bool, failure error) (seen []uint64) {
		ctx, stop := context.WithCancel(t.Context())
		var working sync.WaitGroup
		working.Go(func() {
			options := client.WorkOptions{Group: "g", Concurrency: 1, MaxAttempts: 1000, Backoff: 20 * time.Millisecond}
			_ = w.Work(ctx, "app", options, func(_ context.Context, task *client.Task) ([]byte, error) {
				seen = append(seen, task.Record.Seq)
				return nil, failure
			})
		})
		tf.Await(t, "the group", func() bool {
			groups, _ := w.Groups(t.Context(), "app")
			return len(groups) == 1 && until(groups[0])
		})
		stop()
		working.Wait()
		slices.Sort(seen)
		return seen
	}
	work(func(g fleet.Group) bool { return g.Retrying+g.Running == 5 }, errors.New("not yet"))
	w.erase(ann)
	if seen := work(func(g fleet.Group) bool { return g.Lag == 0 }, nil); !slices.Equal(seen, []uint64{2, 4}) {
		t.Errorf("the worker was given %v", seen)
	}
}

func TestSinksThatWereDownSendNothingOfWhatWasErased(t *testing.T) {
	w := start(t)
	var mu sync.Mutex
	received, up := map[string]string{}, false
	target := httptest.NewServer(http.HandlerFunc(func(out http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		mu.Lock()
		defer mu.Unlock()
		if !up {
			out.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		received[r.URL.Path] += string(body)
	}))
	defer target.Close()
	w.MustApply(fmt.Sprintf(people+`
connections: {a: {url: "%s/records"}, b: {url: "%[2]s/people"}, c: {url: "%[2]s/shops"}}
sinks:
  records: {from: app, connection: a}
  people: {from: "/person/:who", on: change, connection: b}
  shops: {from: "/shop/:shop", on: change, connection: c}
`, "", target.URL))
	w.publish(sale("bob", 1, 2), sale("ann", 2, 4))
	each := func(what string, holds func(fleet.Sink) bool) {
		tf.Await(t, "the sinks "+what, func() bool {
			sinks, _ := w.Sinks(t.Context())
			return len(sinks) == 3 && holds(sinks[0]) && holds(sinks[1]) && holds(sinks[2])
		})
	}
	each("to fail", func(s fleet.Sink) bool { return s.State == fleet.SinkFailing && s.Lag > 0 })
	result := w.erase(ann)
	if result.EntitiesRemoved != 2 || result.EntitiesRebuilt != 1 || !strings.Contains(fmt.Sprint(result.Unreached), "the sink shops has sent to c") {
		t.Errorf("the result is %+v", result)
	}
	mu.Lock()
	up = true
	mu.Unlock()
	each("to catch up", func(s fleet.Sink) bool { return s.Sent > 0 && s.Lag == 0 })
	mu.Lock()
	defer mu.Unlock()
	for _, path := range []string{"/records", "/people", "/shops"} {
		if !strings.Contains(received[path], "bob@") || strings.Contains(received[path], "ann") {
			t.Errorf("%s received %s", path, received[path])
		}
	}
}

func TestAnErasureThatAKillCutsShortIsFinishedByTheNextStart(t *testing.T) {
	t.Parallel()
	binary, config, data, address := tf.Binary(t), t.TempDir(), t.TempDir(), tf.FreeAddress(t)
	serve := func() (*tf.Process, world) {
		relay := tf.Spawn(t, []string{"EDGECTL_CONFIG=" + config, "EDGECTL_CONTEXT="}, binary, "relay", "serve", "--data", data, "--listen", address)
		return relay, world{&tf.Fleet{T: t, Client: tf.AwaitAdmin(t, config)}}
	}
	relay, w := serve()
	w.MustApply(fmt.Sprintf(people, ""))
	var lines []string
	var model []sold
	for day := 1; day <= 31; day++ {
		lines = append(lines, sale("ann", day, 2*day), sale("bob", day, 2*day))
		model = append(model, sold{"bob", day, 2 * day, true})
	}
	w.publish(lines...)
	w.flush()
	w.totals()
	sizes := func() (sum int) {
		for _, path := range filesIn(filepath.Join(data, "lake", "app", "date=2026-03-02")) {
			sum += len(tf.Read(path))
		}
		return sum
	}
	before := sizes()
	var asking sync.WaitGroup
	ctx, leave := context.WithTimeout(t.Context(), time.Minute)
	asking.Go(func() { _, _ = w.Erase(ctx, "app", fleet.EraseRequest{Where: ann}) })
	for sizes() == before && ctx.Err() == nil {
		runtime.Gosched() // a pause would let it finish
	}
	relay.Kill()
	leave()
	asking.Wait()

	_, w = serve()
	if found := w.texts(w.Search(t.Context(), "app", client.SearchOptions{Text: "ann"})); len(found) > 0 {
		t.Errorf("a search finds %v", found)
	}
	tf.Await(t, "the erasure to finish", func() bool { return len(w.stream().Warnings) == 0 })
	w.matches(model)
	if got := w.audited(fleet.EventStreamErased); len(got) != 1 {
		t.Errorf("the audit log has %q", got)
	}
}
