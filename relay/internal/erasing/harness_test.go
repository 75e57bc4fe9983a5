package erasing_test

import (
	"fmt"
	"io/fs"
	"iter"
	"log/slog"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/edgectl/edgectl/data/connector/all"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
	"github.com/edgectl/edgectl/relay/internal/store"
)

const ann = `who == "ann@example.com"`

// people has a stream whose own time is in at, and an entity for each who and each shop.
const people = `
streams: {app: {time: at%s}}
entities:
  /person/:who: {from: app, groups: {"/town/:town": {}}, state: {total: "(state.total ?? 0) + n"}}
  /town/:town: {aggregates: {last: {sum: n}}}
  /shop/:shop: {from: app, state: {total: "(state.total ?? 0) + n"}}
`

// world is a relay, and its stream app.
type world struct{ *tf.Fleet }

func start(t *testing.T) world {
	t.Parallel()
	return world{tf.Start(t, tf.Connectors(all.Kinds()...))}
}

func must[T any](t testing.TB) func(T, error) T {
	return func(value T, err error) T {
		t.Helper()
		tf.Check(t, err)
		return value
	}
}

func sale(who string, day, n int) string {
	return fmt.Sprintf(`{"at":"2026-03-%02d","who":"%s@example.com","town":"of-%[2]s","shop":"s%d","n":%d}`, day, who, n%2, n)
}

func (w world) publish(records ...string) {
	w.T.Helper()
	must[*fleet.Published](w.T)(w.Client.Publish(w.T.Context(), "app", []byte(strings.Join(records, "\n")), ""))
}

func (w world) flush() fleet.LakeStream {
	w.T.Helper()
	return must[[]fleet.LakeStream](w.T)(w.FlushLake(w.T.Context(), "app"))[0]
}

func (w world) erase(where string) *fleet.Erased {
	w.T.Helper()
	result := must[*fleet.Erased](w.T)(w.Erase(w.T.Context(), "app", fleet.EraseRequest{Where: where, All: true}))
	if result.Unfinished != "" {
		w.T.Fatal(result.Unfinished)
	}
	return result
}

func (w world) texts(records iter.Seq2[fleet.Record, error]) (texts []string) {
	w.T.Helper()
	for record, err := range records {
		tf.Check(w.T, err)
		texts = append(texts, string(record.Data))
	}
	return texts
}

func (w world) read(o client.ReadOptions) []string { return w.texts(w.Read(w.T.Context(), "app", o)) }

// stream returns the zero value if there is none.
func (w world) stream() fleet.Stream {
	for _, s := range must[[]fleet.Stream](w.T)(w.Streams(w.T.Context())) {
		if s.Name == "app" {
			return s
		}
	}
	return fleet.Stream{}
}

// holds checks that a search finds just these, and that the lake's files are whole and have no other row.
func (w world) holds(want ...string) {
	w.T.Helper()
	rows := w.flush().Rows
	found := w.texts(w.Search(w.T.Context(), "app", client.SearchOptions{}))
	slices.Sort(found)
	if want = slices.Sorted(slices.Values(want)); !slices.Equal(found, want) || rows != int64(len(want)) {
		w.T.Fatalf("the lake has %d rows, and a search finds\n%.3000v\nwant %d\n%.3000v", rows, found, len(want), want)
	}
	if check := must[*fleet.LakeCheck](w.T)(w.CheckLake(w.T.Context(), "app")); len(check.Faults) > 0 {
		w.T.Fatalf("the lake has the faults %+v", check.Faults)
	}
}

// totals returns the state of each entity, and the aggregate of each group, once they have caught up.
func (w world) totals() map[string]string {
	tf.Await(w.T, "entities to catch up", func() bool {
		kinds, _ := w.EntityKinds(w.T.Context())
		return len(kinds) > 0 && !slices.ContainsFunc(kinds, func(k fleet.EntityKind) bool { return k.Backlog > 0 || k.Rebuilding })
	})
	totals := map[string]string{}
	for _, e := range must[*fleet.EntityPage](w.T)(w.Entities(w.T.Context(), fleet.EntityQuery{})).Entities {
		totals[e.URI] = string(e.State["total"])
		if last := e.Aggregates["last"]; last != nil {
			totals[e.URI] = fmt.Sprint(*last)
		}
	}
	return totals
}

// emptyStream leaves the records in the lake alone.
func (w world) emptyStream() {
	w.flush()
	w.MustApply(fmt.Sprintf(people, ", retain: 1s"))
	tf.Await(w.T, "the stream to empty", func() bool { return w.stream().Bytes == 0 })
	w.MustApply(fmt.Sprintf(people, ""))
}

func (w world) audited(eventType string) (details []string) {
	for _, e := range must[[]fleet.Event](w.T)(w.Audit(w.T.Context(), fleet.Filter{})) {
		if e.Type == eventType {
			details = append(details, e.Detail)
		}
	}
	return details
}

func (w world) refuses(err error, words ...string) {
	w.T.Helper()
	for _, word := range words {
		if err == nil || !strings.Contains(fleet.AsProblem(err).Detail+" "+fleet.AsProblem(err).Hint, word) {
			w.T.Fatalf("got %v, want a refusal with %q", err, word)
		}
	}
}

// whileStopped changes the store between two starts of the relay.
func (w world) whileStopped(change func(*store.Store)) {
	w.StopRelay()
	s := must[*store.Store](w.T)(store.Open(filepath.Join(w.Config.Data, "store"), slog.New(slog.DiscardHandler)))
	change(s)
	s.Close()
	w.StartRelay()
}

func filesIn(dir string) (paths []string) {
	_ = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			paths = append(paths, path)
		}
		return nil
	})
	return paths
}
