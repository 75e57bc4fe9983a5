package cluster_test

import (
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
)

func TestWhatOneLeadErasedOrDeletedStaysGoneUnderTheNext(t *testing.T) {
	w := start(t, 2)
	ctx := t.Context()
	lead, _ := w.roles()
	for _, stream := range []string{"app", "wrong"} {
		eventually(w, "records", func() (*fleet.Published, error) {
			return w.Client.Publish(ctx, stream, []byte(`[{"who":"ann"},{"who":"bob"}]`), "once")
		})
	}
	eventually(w, "the lake", func() ([]fleet.LakeStream, error) { return w.FlushLake(ctx, "") })
	// A repeat finds nothing, if the lead changed during the first.
	done := func(err error) bool { return err == nil || fleet.AsProblem(err).Status == http.StatusNotFound }
	tf.Await(t, "the erasure", func() bool {
		_, err := w.Erase(ctx, "app", fleet.EraseRequest{Where: "who == 'ann'"})
		return done(err)
	})
	tf.Await(t, "the deletion", func() bool {
		_, err := w.DeleteStream(ctx, "wrong", false)
		return done(err)
	})
	lead.stop()

	tf.Await(t, "one row in the lake", func() bool {
		lake, _ := w.Lake(ctx, "")
		left, _ := filepath.Glob(filepath.Join(w.Config.Lake, "wrong", "*", "*"))
		return len(lake) == 1 && lake[0].Rows == 1 && len(lake[0].Faults)+len(left) == 0
	})
	for record, err := range w.Read(ctx, "app", client.ReadOptions{}) {
		if err != nil || strings.Contains(string(record.Data), "ann") {
			t.Errorf("the stream gives %s, %v", record.Data, err)
		}
	}
	again := eventually(w, "a new stream", func() (*fleet.Published, error) { return w.Client.Publish(ctx, "wrong", []byte("{}"), "once") })
	if again.FirstSeq != 1 {
		t.Errorf("the new stream begins at %d", again.FirstSeq)
	}
}
