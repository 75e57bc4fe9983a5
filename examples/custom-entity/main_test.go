package main

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"

	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
)

func TestEachTripIsPublishedOnceAcrossRestarts(t *testing.T) {
	f, path := tf.Start(t), filepath.Join(t.TempDir(), "state.json")
	f.MustApply("streams: {vehicles: {}, trips: {}}")
	runUntil := func(trips int, positions string) string {
		_, err := f.Client.Publish(t.Context(), "vehicles", []byte(positions), "")
		tf.Check(t, err)
		ctx, stop := context.WithCancel(t.Context())
		ended := make(chan error)
		go func() { ended <- run(ctx, f.Client, path) }()
		all := f.AwaitRecords("trips", trips)
		stop()
		<-ended
		return string(all[trips-1].Data)
	}
	runUntil(1, `{"id":"a","speed":30,"km":100} {"id":"b","speed":70,"km":5} {"id":"a","speed":0,"km":104}`)
	if got := runUntil(2, `{"id":"b","speed":0,"km":11}`); !strings.Contains(got, `"km":6,"top_speed":70`) {
		t.Errorf("the second trip is %s", got)
	}
	_ = os.Remove(path) // as if it had crashed before it ever saved
	if got := runUntil(3, `{"id":"c","speed":9,"km":1} {"id":"c","speed":0,"km":2}`); !strings.Contains(got, `"id":"c"`) {
		t.Errorf("the third trip is %s", got)
	}
}
