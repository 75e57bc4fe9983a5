package lake_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/edgectl/edgectl/fleet/client"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
)

func TestAWrongPlaceIsNotWrittenOrSearchedUntilItIsACopyOrAdopted(t *testing.T) {
	w := start(t, "")
	records, home := numbered(1, 3, ""), w.dir
	move := func(place string) {
		w.Config.Lake, w.dir = place, place
		w.RestartRelay()
	}
	w.flush(records[0])
	move(t.TempDir())
	w.publish(records[1])
	_, flushing := w.FlushLake(t.Context(), "")
	_, listing := w.Lake(t.Context(), "")
	var searching error
	for _, searching = range w.Search(t.Context(), "app", client.SearchOptions{}) {
	}
	for _, err := range []error{flushing, listing, searching} {
		if err == nil || !strings.Contains(err.Error(), home) || !strings.Contains(err.Error(), "lake adopt") {
			t.Errorf("got %v", err)
		}
	}
	if left, _ := os.ReadDir(w.dir); len(left) > 0 {
		t.Errorf("the wrong place has %v", left)
	}

	copied := filepath.Join(t.TempDir(), "copy")
	tf.Check(t, os.CopyFS(copied, os.DirFS(home)))
	move(copied)
	if w.flush().Rows != 2 {
		t.Error("the copy was not taken for the lake")
	}

	move(t.TempDir())
	w.publish(records[2])
	if list, err := w.AdoptLake(t.Context()); err != nil || list[0].Rows != 3 {
		t.Errorf("adopting gave %+v, %v", list, err)
	}
	w.finds(client.SearchOptions{}, records...)
}
