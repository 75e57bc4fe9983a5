package relay_test

import (
	"context"
	"io/fs"
	"path/filepath"
	"testing"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
	"github.com/edgectl/edgectl/internal/commit"
	"github.com/edgectl/edgectl/internal/testkit/crowd"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
	"github.com/edgectl/edgectl/internal/testkit/testnet"
)

// bytesUnder returns the size of a folder's files.
func bytesUnder(dir string) (size int64) {
	_ = filepath.WalkDir(dir, func(_ string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			if info, err := entry.Info(); err == nil {
				size += info.Size()
			}
		}
		return nil
	})
	return size
}

func TestACrowdBeatsWithNoWriteAndReturnsAfterARestart(t *testing.T) {
	testnet.Slow(t)
	t.Parallel()
	const size = 200
	f := tf.Start(t)
	token, err := f.Enroll(t.Context(), fleet.TokenRequest{Uses: size})
	tf.Check(t, err)
	bots, err := crowd.New(crowd.Config{Token: token.Token, Prefix: "b", Size: size, Dials: 4})
	tf.Check(t, err)
	ctx, stop := context.WithCancel(t.Context())
	ended := make(chan error)
	go func() { ended <- bots.Run(ctx) }()
	defer func() {
		stop()
		tf.Check(t, <-ended)
	}()
	// Each bot has the test's whole patience, so that a starved machine is only slow.
	awaitAll := func() {
		for n := range size {
			tf.Await(t, "the next bot", func() bool { return bots.Linked() > n })
		}
	}
	awaitAll()

	// The first round may see the last of the enrolments being written.
	tf.Await(t, "a round of heartbeats with no write", func() bool {
		written, beats := bytesUnder(f.Config.Data), bots.Heartbeats()
		tf.Await(t, "heartbeats", func() bool { return bots.Heartbeats() >= beats+size/4 })
		time.Sleep(2 * commit.LazyDelay) // what they caused would have been written by now
		return bytesUnder(f.Config.Data) == written
	})

	f.StopRelay()
	tf.Await(t, "the bots to notice", func() bool { return bots.Linked() == 0 })
	f.StartRelay()
	awaitAll()
	run, err := f.Send(t.Context(), client.Request{Target: "all", Action: crowd.Change})
	tf.Check(t, err)
	wantCounts(t, run, "200 ok")
}
