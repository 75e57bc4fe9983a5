//go:build linux

package shell_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/edgectl/edgectl/botkit/internal/shell"
	"github.com/edgectl/edgectl/fleet"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
)

// A shell that starts with the old state holds the probation again, and may then go back on a bot that is listed as upgraded.
func TestABotIsNotUpgradedUntilThatIsOnItsDisk(t *testing.T) {
	f, s := start(t)
	state := filepath.Join(s.Dir, shell.Folder, "state.json")
	s.Config.Log = at("probation passed", func() {
		// No file can be renamed over a folder, even by root.
		if os.Remove(state) != nil || os.Mkdir(state, 0o700) != nil {
			t.Error("the state could not be made unwritable")
		}
	})
	s.Start()
	f.PublishScript("1.1.0")
	id := f.Roll(to("1.1.0"))
	f.AwaitUpgrade(id, s.Name, fleet.UpgradeWaiting, "cannot be saved")
	f.AwaitVersion(s.Name, "1.1.0")

	tf.Check(t, os.Remove(state))
	f.AwaitUpgrade(id, s.Name, fleet.UpgradeDone, "")
}
