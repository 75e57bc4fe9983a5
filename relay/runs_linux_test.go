package relay_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/edgectl/edgectl/fleet"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
	"github.com/edgectl/edgectl/internal/testkit/testnet"
)

func TestARelayOnASmallDiskKeepsEveryStatusAndStartsWhenThatIsFull(t *testing.T) {
	testnet.Slow(t)
	t.Parallel()
	small := filepath.Join(t.TempDir(), "small")
	testnet.SmallDisk(t, small, "40m")
	f := tf.Start(t, func(f *tf.Fleet) { f.Config.Data = small })
	addBots(f, 1)
	var ids []fleet.RunID
	for range 44 {
		ids = append(ids, f.Must(tf.Shell("b0", "head -c 1000000 /dev/zero")).ID)
	}
	if kept := wait(t, f, ids[43]).Results[0].Stdout; len(kept) != 1000000 {
		t.Errorf("the newest run has %d bytes of output", len(kept))
	}

	f.StopRelay()
	filler := filepath.Join(small, "filler")
	if os.WriteFile(filler, make([]byte, 40<<20), 0o600) == nil {
		t.Fatal("the disk is not full")
	}
	f.StartRelay()
	for _, id := range ids {
		wantCounts(t, wait(t, f, id), "1 ok")
	}
	if why := wait(t, f, ids[0]).Results[0].Error; !strings.Contains(why, "its output was let go") {
		t.Errorf("the oldest run says %q", why)
	}
	f.Must(tf.Shell("b0", "true"))
}
