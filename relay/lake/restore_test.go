package lake_test

import (
	"bytes"
	"fmt"
	"testing"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
	"github.com/edgectl/edgectl/internal/testkit/testnet"
	"github.com/edgectl/edgectl/relay"
)

func (w *world) backUp() []byte {
	w.T.Helper()
	var saved bytes.Buffer
	_, err := w.Backup(w.T.Context(), &saved)
	tf.Check(w.T, err)
	return saved.Bytes()
}

// restore leaves the relay held, and the world with the client that it serves.
func (w *world) restore(saved []byte) {
	w.T.Helper()
	w.StopRelay()
	w.Config.Data = w.T.TempDir()
	restored, err := relay.Restore(w.T.Context(), bytes.NewReader(saved), w.Config)
	tf.Check(w.T, err)
	w.StartRelay()
	admin, err := client.Open(client.Options{Config: string(w.Config.Operator), Context: restored.Context})
	tf.Check(w.T, err)
	w.T.Cleanup(func() { _ = admin.Close() })
	w.Client = admin
}

func (w *world) resume() {
	w.T.Helper()
	_, err := w.Resume(w.T.Context())
	tf.Check(w.T, err)
}

func TestAHeldRelayKeepsAndSearchesWhatItsRetentionWouldDelete(t *testing.T) {
	testnet.Slow(t)
	w, ctx := start(t, "lake_retain: 30d"), t.Context()
	saved := w.backUp()
	w.MustApply("streams: {app: {time: at}}")
	var records []string
	for _, days := range []int{100, 50, 10} {
		records = append(records, fmt.Sprintf(`{"at":%d}`, time.Now().AddDate(0, 0, -days).Unix()))
	}
	w.flush(records...)

	w.restore(saved)
	w.isWhole(records...)
	overdue, err := w.Relay.Lake().Overdue(ctx)
	if err != nil || len(overdue) != 1 || overdue[0].Keep != "30d" || overdue[0].Files != 2 || overdue[0].Rows != 2 || len(w.files()) != 3 {
		t.Fatalf("overdue is %+v, %v, of %v", overdue, err, w.files())
	}
	w.resume()
	tf.Await(t, "the old days to go", func() bool { return len(w.files()) == 1 })
	w.isWhole(records[2])
}

func TestAStreamThatOnlyTheLakeHasIsListedSearchedAndGoesOn(t *testing.T) {
	t.Parallel()
	place := t.TempDir()
	w := &world{tf.Start(t, func(f *tf.Fleet) { f.Config.Lake = place }), place}
	saved, records := w.backUp(), numbered(1, 3, "")
	w.flush(records[:2]...)

	w.restore(saved)
	// A search waits only a few seconds for the first survey of the lake.
	tf.Await(t, "the stream to be listed", func() bool {
		list, err := w.Streams(t.Context())
		tf.Check(t, err)
		return len(list) > 0 && list[0].Name == "app"
	})
	w.isWhole(records[:2]...)
	w.resume()
	w.flush(records[2])
	w.isWhole(records...)
	w.finds(client.SearchOptions{Where: "_seq > 2"}, records[2])
}

func TestADaysRowsComeAsTheyArrivedThroughEveryRestore(t *testing.T) {
	testnet.Slow(t)
	w := start(t, "")
	records := numbered(1, 9, `,"at":"2026-03-01"`)
	for n := 0; n < len(records); n += 3 {
		w.flush(records[n])
		saved := w.backUp()
		w.flush(records[n+1]) // which the restore takes from the stream
		w.restore(saved)
		w.finds(client.SearchOptions{}, records[:n+2]...)
		w.resume()
		w.flush(records[n+2])
		w.finds(client.SearchOptions{}, records[:n+3]...)
	}
	w.finds(client.SearchOptions{Filter: fleet.Filter{Since: march(1)}}, records...)
}
