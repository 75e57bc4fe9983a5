//go:build linux

package shell_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
	"github.com/edgectl/edgectl/internal/disk"
	"github.com/edgectl/edgectl/internal/release"
	"github.com/edgectl/edgectl/internal/supervision"
	"github.com/edgectl/edgectl/internal/testkit/damage"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
	"github.com/edgectl/edgectl/internal/testkit/testnet"
)

// awaitWarning waits until the bot is online with a warning that has some text, or for "" with none.
func awaitWarning(f *tf.Fleet, text string) {
	f.T.Helper()
	f.AwaitBot(name, "to have the warning "+text, func(b *fleet.Bot) bool {
		has := slices.ContainsFunc(b.Warnings, func(warning string) bool { return strings.Contains(warning, text) })
		return b.Status == fleet.BotOnline && has == (text != "")
	})
}

func upgradeTo(f *tf.Fleet, version string) {
	f.T.Helper()
	f.AwaitUpgrade(f.Roll(to(version)), name, fleet.UpgradeDone, "")
	f.AwaitVersion(name, version)
}

func publishWithFloor(f *tf.Fleet, version, floor string) {
	f.T.Helper()
	_, err := f.PublishRelease(f.T.Context(), client.Publication{Files: []string{tf.Executable(f.T, version)}, Version: version, MinVersion: floor})
	tf.Check(f.T, err)
}

// restart stops the shell, and starts it again after meanwhile.
func restart(f *tf.Fleet, s *supervised, meanwhile func()) {
	f.T.Helper()
	s.Stop()
	f.AwaitStatus(name, fleet.BotOffline)
	meanwhile()
	s.Launch()
}

func TestWithADamagedExecutableThePreviousOneRunsUntilAnUpgrade(t *testing.T) {
	f, s := start(t)
	s.Start()
	f.Publish("1.1.0")
	upgradeTo(f, "1.1.0")
	for i, harm := range damage.Harms {
		restart(f, s, func() { tf.Check(t, harm.Do(supervision.Executable(s.Dir), damage.Random(uint64(i)))) })
		awaitWarning(f, "so version 1.0.0 runs in its place")
		f.AwaitVersion(name, tf.FirstVersion)
		upgradeTo(f, "1.1.0")
		awaitWarning(f, "")
	}
}

func TestAFailedUpgradeOfADamagedBotGoesBackToTheWholeExecutable(t *testing.T) {
	f, s := start(t)
	s.Start()
	f.PublishScript("1.1.0")
	f.PublishScript("1.2.0 crash")
	upgradeTo(f, "1.1.0")
	restart(f, s, func() { tf.Check(t, os.Truncate(supervision.Executable(s.Dir), 0)) })
	f.AwaitUpgrade(f.Roll(to("1.2.0")), name, fleet.UpgradeRolledBack, "")
	f.AwaitVersion(name, tf.FirstVersion)
}

func TestWithBothExecutablesDamagedOnAReadOnlyDiskTheShellsOwnRuns(t *testing.T) {
	testnet.NeedRoot(t)
	unshare := testnet.Need(t, "unshare")
	f, s := start(t)
	s.Start()
	f.Publish("1.1.0")
	upgradeTo(f, "1.1.0")
	s.Stop()
	for _, path := range []string{supervision.Executable(s.Dir), supervision.Executable(s.Dir) + ".old"} {
		tf.Check(t, os.Truncate(path, 5))
	}
	tf.Spawn(t, nil, unshare, "--mount", "sh", "-ec", `mount --bind -o ro "$1" "$1"; exec "$0" bot shell --dir "$1"`, tf.Executable(t, "0.9.0"), s.Dir)
	awaitWarning(f, "is damaged")
	f.AwaitVersion(name, "0.9.0")
}

func TestABotThatCannotStartIsStoodInForButNeverBelowTheLowestVersion(t *testing.T) {
	t.Parallel()
	for _, floor := range []string{"", "1.1.0"} {
		t.Run("floor="+floor, func(t *testing.T) {
			f, s := start(t)
			s.Start()
			publishWithFloor(f, "1.1.0", floor)
			upgradeTo(f, "1.1.0")
			restart(f, s, func() { tf.Check(t, os.Rename(tf.Executable(t, "1.1.1 crash"), supervision.Executable(s.Dir))) })
			if floor == "" {
				awaitWarning(f, "1.1.1 does not start, so 1.0.0 runs in its place")
				return
			}
			b := f.AwaitBot(name, "to have a warning", func(b *fleet.Bot) bool { return len(b.Warnings) > 0 })
			if b.Status != fleet.BotOffline || !strings.Contains(b.Warnings[0], "1.1.1 has failed to start") {
				t.Errorf("the bot is %+v", b)
			}
		})
	}
}

func TestDamageToTheStateNeverLowersTheLowestVersion(t *testing.T) {
	f, s := start(t)
	s.Start()
	f.PublishScript("1.0.0")
	f.PublishScript("1.1.0")
	publishWithFloor(f, "1.2.0", "1.1.0")
	upgradeTo(f, "1.2.0")
	state := filepath.Join(s.Dir, "shell", "state.json")
	for i, harm := range damage.Harms {
		restart(f, s, func() { tf.Check(t, harm.Do(state, damage.Random(uint64(i)))) })
		f.AwaitVersion(name, "1.2.0")
		f.AwaitUpgrade(f.Roll(to("1.0.0")), name, fleet.UpgradeRefused, "1.0.0 is below 1.1.0")
	}
	awaitWarning(f, "second copy")

	restart(f, s, func() { tf.Check(t, os.RemoveAll(filepath.Dir(state))) })
	awaitWarning(f, "the lowest version that releases allow was lost")
	f.AwaitUpgrade(f.Roll(to("1.1.0")), name, fleet.UpgradeRefused, "1.1.0 is below 1.2.0")
}

func TestDamageToTheKeysRecordNeverBringsAnOldKeyBackInSilence(t *testing.T) {
	t.Parallel()
	f := tf.Start(t)
	f.SecretKey()
	b := f.AddBot(tf.BotSpec{Name: name})
	rotate := func() {
		_, err := f.RotateReleaseKey(t.Context(), client.KeyFile{}, client.KeyFile{})
		tf.Check(t, err)
	}
	rotate()
	record := filepath.Join(b.Dir, "release-key.json")
	tf.Await(t, "the bot to hear of the rotation", func() bool { return tf.Read(disk.Spare(record)) != "" })
	b.Stop()
	present := f.SecretKey()
	for i, harm := range damage.Harms {
		tf.Check(t, harm.Do(record, damage.Random(uint64(i))))
		if key, err := release.Trusted(b.Dir, nil); err != nil || key.ID() != present.ID() {
			t.Fatalf("after a %s the bot obeys %s: %v", harm, release.KeyID(key), err)
		}
	}

	tf.Write(t, record, "")
	tf.Write(t, disk.Spare(record), "")
	b.Start()
	awaitWarning(f, "has learned its release key from the relay again")
	rotate()
	awaitWarning(f, "")
}

const repeatedKey = "allow: {exec: true}\nallow: {exec: false}\n"

func TestAVersionThatCouldNotReadThePolicyIsRefusedBeforeTheSwap(t *testing.T) {
	f, s := start(t)
	s.SetPolicy("allow: {exec: true}\n")
	s.Start()
	f.PublishScript("1.1.0")
	restart(f, s, func() { s.SetPolicy(repeatedKey) })
	f.AwaitVersion(name, tf.FirstVersion)
	f.AwaitUpgrade(f.Roll(to("1.1.0")), name, fleet.UpgradeRefused, "version 1.1.0 could not read the bot's policy: "+filepath.Join(s.Dir, "bot.yaml"))
	if strings.Contains(s.ShellLog(), "swapping") {
		t.Error("the bot was stopped for it")
	}
}

func TestAFailedVersionStaysIfThePreviousOneCouldNotReadThePolicy(t *testing.T) {
	f, s := start(t)
	s.SetPolicy("allow: {exec: true}\n")
	s.Config.Log = at("probation failed", func() { s.SetPolicy(repeatedKey) })
	s.Start()
	f.PublishScript("1.1.0 unwell")
	id := f.Roll(fleet.RolloutRequest{Target: name, Version: "1.1.0", Check: "health"})
	f.AwaitUpgrade(id, name, fleet.UpgradeFailed, "not rolled back, since version 1.0.0 could not read")
	f.AwaitVersion(name, "1.1.0")
}
