//go:build unix

package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
)

func TestABackupTakenDuringWritesIsRestoredOntoAnEmptyDisk(t *testing.T) {
	t.Parallel()
	binary, dir, address := tf.Binary(t), t.TempDir(), tf.FreeAddress(t)
	config, data, file := filepath.Join(dir, "config"), filepath.Join(dir, "relay"), filepath.Join(dir, "fleet.backup")
	spawn := func(args ...string) *tf.Process {
		return tf.Spawn(t, []string{"EDGECTL_CONFIG=" + config}, append([]string{binary}, args...)...)
	}
	run := func(says string, args ...string) {
		t.Helper()
		if p := spawn(args...); p.Wait() != nil || !strings.Contains(p.Printed(), says) {
			t.Fatalf("%v printed:\n%s", args, p.Printed())
		}
	}
	relay := spawn("relay", "serve", "--data", data, "--listen", address)
	admin := tf.AwaitAdmin(t, config)
	token, err := admin.Enroll(t.Context(), fleet.TokenRequest{})
	tf.Check(t, err)
	spawn("bot", "run", "--dir", filepath.Join(dir, "bot"), "--name", "shop", "--token", token.Token)
	answers := func() bool {
		run, _ := admin.Send(t.Context(), tf.Ping("shop"))
		return run != nil && run.OK()
	}
	tf.Await(t, "the bot to answer", answers)

	// Each number goes to one stream, then to knowledge, then to another stream. So one moment has them in that order.
	var acknowledged atomic.Int64
	var writing sync.WaitGroup
	ctx, stop := context.WithCancel(t.Context())
	defer writing.Wait()
	defer stop()
	writing.Go(func() {
		for n := int64(1); ctx.Err() == nil; n++ {
			record := fmt.Sprintf(`{"n":%d}`, n)
			_, err := admin.Publish(ctx, "first", []byte(record), "")
			if err == nil {
				_, err = admin.PutKnowledge(ctx, "second", strings.NewReader(record), "")
			}
			if err == nil {
				_, err = admin.Publish(ctx, "a-third", []byte(record), "")
			}
			if err != nil {
				return
			}
			acknowledged.Store(n)
		}
	})
	tf.Await(t, "some writes", func() bool { return acknowledged.Load() >= 5 })
	run("first", "lake", "flush")
	before := acknowledged.Load()
	run("keep it secret", "relay", "backup", file)
	after := acknowledged.Load()
	tf.Await(t, "writes after the backup", func() bool { return acknowledged.Load() > after+1 })
	stop()
	writing.Wait()
	if info, err := os.Stat(file); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("the file is %v, %v", info, err)
	}

	relay.Kill()
	tf.Check(t, os.RemoveAll(data))
	run("The relay is held", "relay", "restore", file, "--data", data)
	spawn("relay", "serve", "--data", data, "--listen", address)
	// The relay resumes without a bot that takes too long to come back.
	recovery := tf.AwaitAdmin(t, config)
	tf.Await(t, "the bot to link", func() bool {
		bot, err := recovery.Bot(t.Context(), "shop")
		return err == nil && bot.Status == fleet.BotOnline
	})
	run("first", "lake", "adopt")
	run("Revocations were checked against 1 bot", "relay", "resume", "--yes")
	tf.Await(t, "the bot to answer the restored relay", answers)
	count := func(stream string) (n int64) {
		for record, err := range admin.Search(t.Context(), stream, client.SearchOptions{}) {
			n++
			if err != nil || string(record.Data) != fmt.Sprintf(`{"n":%d}`, n) {
				t.Fatalf("record %d of %s is %s, %v", n, stream, record.Data, err)
			}
		}
		return n
	}
	second, err := admin.Knowledge(t.Context(), "second")
	tf.Check(t, err)
	if first, version, third := count("first"), int64(second.Version), count("a-third"); third < before || version < third || first < version || first > third+1 {
		t.Errorf("%d were acknowledged before the backup, and it has %d, %d and %d", before, first, version, third)
	}
}
