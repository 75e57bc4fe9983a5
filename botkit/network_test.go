package botkit_test

import (
	"crypto/rand"
	"path/filepath"
	"strings"
	"testing"

	"github.com/edgectl/edgectl/botkit"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
)

func TestABotFollowsItsNetworkAndCountsItsBytesAcrossARestart(t *testing.T) {
	t.Parallel()
	f, there := tf.Start(t), t.TempDir()
	allow := "allow: {write: ['" + there + "']}\n"
	bot := f.AddBot(tf.BotSpec{Name: "till", Policy: allow})
	bot.SetPolicy(allow + "network: {metered: true, rate: 2MB/s}\n")
	want := fleet.Network{Metered: true, Rate: 2_000_000}
	tf.Await(t, "a new link", func() bool {
		return strings.Count(bot.Logged(), "msg=linked") >= 2 && strings.Contains(bot.Logged(), "has changed in bot.yaml")
	})
	f.AwaitBot("till", "to show its network", func(b *fleet.Bot) bool { return b.Status == fleet.BotOnline && *b.Network == want })
	f.Must(tf.Ping("till"))

	const size = 300_000
	var text strings.Builder
	for text.Len() < 2*size { // base32 shrinks to no less than five eighths
		text.WriteString(rand.Text())
	}
	local := tf.Write(t, filepath.Join(t.TempDir(), "file"), text.String())
	_, err := f.CopyTo(t.Context(), client.CopyRequest{Target: "till", Local: local, Remote: filepath.Join(there, "file")})
	tf.Check(t, err)
	if tf.Read(filepath.Join(there, "file")) != text.String() {
		t.Fatal("the copy did not arrive whole")
	}

	// The sum holds even if a month ends during the test.
	hasCopy := func(c *fleet.Traffic) bool { return c != nil && c.Month.Plus(c.LastMonth).Received > size }
	bot.Stop()
	status, err := botkit.ReadStatus(bot.Dir)
	if err != nil || *status.Network != want || !hasCopy(status.Traffic) {
		t.Fatalf("its status has %+v and %+v, %v", status.Network, status.Traffic, err)
	}
	f.RestartRelay()
	bot.Start()
	f.AwaitBot("till", "to tell its count", func(b *fleet.Bot) bool { return hasCopy(b.Traffic) })
}
