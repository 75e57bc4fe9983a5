package botkit_test

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/edgectl/edgectl/botkit/host"
	"github.com/edgectl/edgectl/botkit/internal/executor"
	"github.com/edgectl/edgectl/botkit/rules"
	"github.com/edgectl/edgectl/data/connector/file"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
	"github.com/edgectl/edgectl/internal/disk"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
	"github.com/edgectl/edgectl/internal/testkit/testnet"
)

func TestABotAnswersOnADiskThatTakesNoWritesAndRecoversWithIt(t *testing.T) {
	testnet.Slow(t)
	testnet.NeedRoot(t)
	readOnly := func(t *testing.T, dir string) (mend func()) {
		// A command that another test is starting holds this process's files for a moment.
		tf.Await(t, "the disk to have no writer", func() bool { return syscall.Mount("", dir, "", syscall.MS_REMOUNT|syscall.MS_RDONLY, "") == nil })
		return func() { tf.Check(t, syscall.Mount("", dir, "", syscall.MS_REMOUNT, "")) }
	}
	full := func(t *testing.T, dir string) (mend func()) {
		filler := filepath.Join(dir, "filler")
		if os.WriteFile(filler, make([]byte, 5<<20), 0o600) == nil {
			t.Fatal("the disk did not fill")
		}
		return func() { tf.Check(t, os.Remove(filler)) }
	}
	for name, c := range map[string]struct {
		spoil       func(*testing.T, string) func()
		reason      string
		storeLost   bool
		whileSpoilt fleet.Status
	}{
		"read-only":                   {readOnly, "read-only file system", false, fleet.Refused},
		"read-only with a bad store":  {readOnly, "read-only file system", true, fleet.Refused},
		"full with room in its store": {full, "no space left", false, fleet.OK},
		"full with a bad store":       {full, "no space left", true, fleet.Refused},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := tf.Start(t, tf.Connectors(file.Kind()))
			log := tf.Write(t, filepath.Join(t.TempDir(), "app.log"), "{\"n\":1}\n")
			f.MustApply("collectors: {in: {bots: all, stream: app, file: {path: " + log + ", format: json}}}\n" +
				"rules: {r: {bots: all, from: app, key: n, when: n > 0, emit: alerts}}")
			bot := f.NewBot(tf.BotSpec{Name: "shop", Parts: []host.Part{rules.Part(file.Kind())}})
			bot.Dir = filepath.Join(t.TempDir(), "disk")
			testnet.SmallDisk(t, bot.Dir, "4m")
			bot.SetPolicy("allow: {exec: true, read: [" + filepath.Dir(log) + "]}\n")
			bot.Start()
			f.AwaitRecords("alerts", 1)
			for range 3 {
				wantExec(f, fleet.OK, "")
			}
			epoch := awaitWarning(f, "").Epoch
			bot.Stop()
			tf.Check(t, os.Remove(filepath.Join(bot.Dir, disk.LockFile)))
			if c.storeLost {
				tf.Write(t, filepath.Join(bot.Dir, executor.StoreFile), "")
			}
			mend := c.spoil(t, bot.Dir)
			tf.Write(t, log, "{\"n\":1}\n{\"n\":2}\n")

			for start := range 2 {
				bot.Stop()
				f.AwaitStatus("shop", fleet.BotOffline)
				bot.Launch()
				if warned := awaitWarning(f, c.reason); c.storeLost {
					epoch = warned.Epoch
				}
				if run := f.Must(client.Request{Target: "shop", Action: "facts"}); !run.OK() {
					t.Fatalf("at start %d, facts gives %+v", start, run.Results)
				}
				if c.whileSpoilt == fleet.Refused {
					wantExec(f, fleet.Refused, c.reason)
				} else {
					wantExec(f, fleet.OK, "")
				}
			}

			mend()
			wantExec(f, fleet.OK, "")
			f.AwaitRecords("alerts", 2)
			if !c.storeLost {
				awaitWarning(f, "")
			}
			bot.Stop()
			bot.Start()
			if after := awaitWarning(f, ""); after.Epoch != epoch || after.Clone || len(f.AwaitRecords("app", 2)) != 2 {
				t.Errorf("its epoch was %d, and it is %+v", epoch, after)
			}
		})
	}
}
