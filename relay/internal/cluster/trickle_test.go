package cluster_test

import (
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/edgectl/edgectl/data/connector/file"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
	"github.com/edgectl/edgectl/internal/testkit/testnet"
	"github.com/edgectl/edgectl/internal/transport"
)

func TestATrickleAndABulkCopyPassAFrontAndOutliveTheLead(t *testing.T) {
	testnet.Slow(t)
	w := start(t, 2, tf.Connectors(file.Kind()))
	lead, fronts := w.roles()
	dir := t.TempDir()
	log, err := os.Create(filepath.Join(dir, "app.log"))
	tf.Check(t, err)
	defer log.Close()
	eventually(w, "a collector", func() (*fleet.Applied, error) {
		return w.Apply(t.Context(), fleet.ApplyRequest{Text: fmt.Sprintf("collectors: {log: {bots: all, stream: app, file: {path: %q}}}", log.Name())})
	})
	w.botAt(fronts[0], transport.Auto, "shop", fmt.Sprintf("allow: {read: [%q], write: [%[1]q]}", dir), w.Collecting()...)
	operator := w.through(transport.Auto, fronts[0])
	written := 0
	drip := func() {
		for range 5 {
			written++
			_, err := fmt.Fprintf(log, "line %d.\n", written)
			tf.Check(t, err)
			var lines []string
			tf.Await(t, "the line", func() bool {
				lines = nil
				for record, err := range w.Read(t.Context(), "app", client.ReadOptions{}) {
					if err != nil {
						return false // the lead is changing
					}
					lines = append(lines, string(record.Data))
				}
				return len(lines) >= written
			})
			if len(lines) != written || !strings.Contains(lines[written-1], fmt.Sprintf("line %d.", written)) {
				t.Fatalf("after %d lines the stream has %q", written, lines)
			}
		}
	}
	drip()

	content := strings.Repeat(rand.Text(), 100_000)
	local, remote, back := tf.Write(t, filepath.Join(dir, "local"), content), filepath.Join(dir, "remote"), filepath.Join(dir, "back")
	eventually(w, "a copy to the bot", func() ([]fleet.Copied, error) {
		return operator.CopyTo(t.Context(), client.CopyRequest{Target: "shop", Local: local, Remote: remote})
	})
	eventually(w, "a copy from the bot", func() ([]fleet.Copied, error) {
		return operator.CopyFrom(t.Context(), client.CopyRequest{Target: "shop", Local: back, Remote: remote})
	})
	if tf.Read(back) != content {
		t.Error("the copy differs")
	}

	lead.stop()
	drip()
}
