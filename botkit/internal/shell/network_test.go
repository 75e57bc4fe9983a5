//go:build linux

package shell_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/edgectl/edgectl/fleet"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
	"github.com/edgectl/edgectl/internal/traffic"
)

func TestAMeteredBotIsUpgradedUnderItsRateAndTheShellsBytesAreCounted(t *testing.T) {
	f, s := start(t)
	s.SetPolicy("network: {metered: true, rate: 20MB/s}")
	s.Start()
	f.PublishScript("1.1.0")
	f.AwaitUpgrade(f.Roll(to("1.1.0")), name, fleet.UpgradeDone, "")
	if _, err := os.Stat(filepath.Join(s.Dir, traffic.ShellFile)); err != nil {
		t.Error(err)
	}
	tf.Await(t, "the shell to give the rate back", func() bool { return traffic.BotShare(s.Dir) == 1 })
}
