package collect_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/edgectl/edgectl/botkit/internal/spool"
	"github.com/edgectl/edgectl/fleet"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
	"github.com/edgectl/edgectl/internal/testkit/testnet"
)

func TestAFullDiskPausesCollectingUntilItIsFreed(t *testing.T) {
	testnet.NeedRoot(t)
	t.Parallel()
	s := newShop(t, tf.Start(t, connectors()), "")
	small := filepath.Join(s.Dir, spool.Folder)
	testnet.SmallDisk(t, small, "4m")
	s.open().awaitEachOnce()

	filler := filepath.Join(small, "filler")
	if os.WriteFile(filler, make([]byte, 5<<20), 0o600) == nil {
		t.Fatal("the disk did not fill")
	}
	s.write(2000, 4)
	s.await(fleet.CollectorPaused, "no space left")
	s.awaitEvent(fleet.EventSpoolFull)

	tf.Check(t, os.Remove(filler))
	s.awaitEachOnce()
	s.f.AwaitCollector("shop", "log", "to be well", func(c *fleet.Collector) bool { return c.State == fleet.CollectorRunning && c.Error == "" })
}
