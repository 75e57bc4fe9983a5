package hub_test

import (
	"testing"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/wire"
	ht "github.com/edgectl/edgectl/relay/internal/hub/hubtest"
)

func TestABotIsHeldToThePaceThatItAnnounced(t *testing.T) {
	for _, c := range []struct {
		name  string
		quiet time.Duration
		then  func(*rig, *ht.Bot)
		limit time.Duration
	}{
		{"it is idle", 55 * time.Second, func(*rig, *ht.Bot) {}, 70 * time.Second},
		{"it asks for too much", time.Hour, func(*rig, *ht.Bot) {}, wire.MaxQuiet + wire.Lateness},
		{"it is sent work", 55 * time.Second, func(r *rig, _ *ht.Bot) { r.link().Send(&wire.Action{}) }, wire.Silence},
		{"it has work", 55 * time.Second, func(_ *rig, bot *ht.Bot) { bot.Send(&wire.Beat{Quiet: wire.Heartbeat}) }, wire.Silence},
		{"it has answered", 55 * time.Second, func(r *rig, bot *ht.Bot) {
			r.link().Send(&wire.Action{})
			bot.Send(&wire.Alive{})
		}, 70 * time.Second},
	} {
		scenario(t, c.name, func(r *rig) {
			bot := r.linked()
			bot.Freeze()
			bot.Send(&wire.Beat{Quiet: c.quiet})
			c.then(r, bot)
			ht.Pass(c.limit - time.Second)
			r.wantHeard("up")
			ht.Pass(3 * time.Second)
			r.wantHeard("up down")
			ht.Equal(r.t, "the reason", r.Events()[1].Detail, "it was silent for "+fleet.FormatDuration(c.limit))
		})
	}
}

func TestTrafficShowsWithoutAWriteAndOnlyForABotThatCounts(t *testing.T) {
	onFakeTime(t, func(r *rig) {
		bot := r.linked()
		bot.Send(&wire.Report{Network: &fleet.Network{Metered: true}})
		ht.Equal(r.t, "the traffic before a count", r.Registry.Bot("a").Describe().Traffic, nil)
		before := r.Writes()
		counted := fleet.Traffic{Date: "2027-01-04", Day: fleet.Bytes{Sent: 1, Received: 2}, Month: fleet.Bytes{Sent: 3, Received: 1 << 40}}
		bot.Send(&wire.Traffic{Traffic: counted})
		bot.Send(&wire.Traffic{Traffic: fleet.Traffic{Date: "\x1b[2J"}})
		ht.Equal(r.t, "the traffic", *r.Registry.Bot("a").Describe().Traffic, counted)
		ht.Equal(r.t, "writes", r.Writes(), before)
		bot.Send(&wire.Report{Version: "0.1.0"})
		ht.Equal(r.t, "the traffic after a rollback", r.Registry.Bot("a").Describe().Traffic, nil)
	})
}
