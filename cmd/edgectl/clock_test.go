//go:build unix

package main

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
	"github.com/edgectl/edgectl/internal/testkit/testclock"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
)

const clockFleetFile = `
streams: {app: {retain: 1d, lake_retain: 30d}}
entities:
  /tills/:id: {from: app, expire: 7d, state: {count: "(state.count ?? 0) + 1"}}
datasets: {all: {stream: app}, copy: {stream: copy}}
jobs: {copy: {schedule: "@every 1s", steps: {only: {from: all, to: copy}}}}
`

func TestARelayThatStartsWithAWrongClockDeletesNothingAndRecovers(t *testing.T) {
	t.Parallel()
	binary, clock := testclock.Binary(t), testclock.New(t)
	ctx, dir, address := t.Context(), t.TempDir(), tf.FreeAddress(t)
	config := filepath.Join(dir, "config")
	var relay *tf.Process
	start := func(offset time.Duration) *client.Client {
		clock.Set(offset)
		relay = tf.Spawn(t, []string{"EDGECTL_CONFIG=" + config, clock.Env()}, binary, "relay", "serve", "--data", filepath.Join(dir, "relay"), "--listen", address)
		return tf.AwaitAdmin(t, config)
	}
	published := 0
	publish := func(admin *client.Client) {
		published++
		record := fmt.Sprintf(`{"id":1,"n":%d}`, published)
		_, err := admin.Publish(ctx, "app", []byte(record), "")
		tf.Check(t, err)
		tf.Await(t, fmt.Sprint("the entity to have record ", published), func() bool {
			e, err := admin.Entity(ctx, "/tills/1")
			return err == nil && string(e.Latest) == record && string(e.State["count"]) == fmt.Sprint(published)
		})
		_, err = admin.FlushLake(ctx, "app")
		tf.Check(t, err)
	}
	admin := start(0)
	_, err := admin.Apply(ctx, fleet.ApplyRequest{Text: clockFleetFile})
	tf.Check(t, err)
	publish(admin)

	for _, offset := range []time.Duration{2 * testclock.Year, 0, -2 * testclock.Year, 0} {
		relay.Kill()
		admin = start(offset)
		if offset != 0 {
			tf.Await(t, "a warning", func() bool { return strings.Contains(relay.Printed(), "nothing is deleted on the word of that") })
		}
		publish(admin)
		since := clock.Now()
		tf.Await(t, "the job to be started again", func() bool {
			runs, err := admin.JobRuns(ctx, "copy")
			tf.Check(t, err)
			return slices.ContainsFunc(runs, func(run fleet.JobRun) bool { return run.Started.After(since) && run.Started.Before(clock.Now()) })
		})
	}

	rows := 0
	for _, err := range admin.Search(ctx, "app", client.SearchOptions{}) {
		tf.Check(t, err)
		rows++
	}
	records := 0
	for _, err := range admin.Read(ctx, "app", client.ReadOptions{}) {
		tf.Check(t, err)
		records++
	}
	audit, err := admin.Audit(ctx, fleet.Filter{})
	tf.Check(t, err)
	hasFirstLine := slices.ContainsFunc(audit, func(e fleet.Event) bool { return e.Type == fleet.EventAccessGranted })
	if rows != published || records != published || !hasFirstLine {
		t.Errorf("of %d records the lake has %d and the stream %d, and the audit log is %v", published, rows, records, audit)
	}
}
