//go:build linux

package service_test

import (
	"strings"
	"testing"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
	"github.com/edgectl/edgectl/internal/testkit/released"
	"github.com/edgectl/edgectl/internal/testkit/testfleet"
)

func TestTheInstalledShellOfTheFirstReleaseIsRenewedFromAfar(t *testing.T) {
	t.Parallel()
	first := released.Binary(t)
	f, m := testfleet.Start(t), newMachine(t)
	f.SecretKey()
	m.outside("cp", first, "tmp/first")
	m.must(`/tmp/first bot install --token "$1" --allow-exec`, token(f, fleet.TokenRequest{}))
	succeeds(f, "till", `setsid sleep 12345 >/dev/null 2>&1 &`)

	// A custom bot, since it has more to do to stand in for edgectl as a service.
	_, err := f.PublishRelease(t.Context(), client.Publication{Files: []string{testfleet.Executable(t, "1.1.0")}, Version: "1.1.0"})
	testfleet.Check(t, err)
	f.AwaitUpgrade(f.Roll(fleet.RolloutRequest{Target: "till", Version: "1.1.0"}), "till", fleet.UpgradeDone, "")
	f.AwaitBot("till", "to have a new shell", func(b *fleet.Bot) bool { return b.Status == fleet.BotOnline && b.Facts["shell"] == "1.1.0" })
	if len(m.running("sleep 12345")) != 1 {
		t.Error("a daemon has ended with the old shell")
	}

	m.cutPower()
	m.boot()
	succeeds(f, "till", `[ "$HOME $USER $LOGNAME" = "/root root root" ]`)
	if said := m.must(`cd /var/lib/edgectl/bot; cmp bin/edgectl shell/edgectl; cat service.log`); !strings.Contains(said, "msg=started from=shell version=1.1.0") {
		t.Errorf("the service's log is:\n%s", said)
	}
}
