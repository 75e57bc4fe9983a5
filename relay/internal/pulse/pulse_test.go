package pulse_test

import (
	"context"
	"fmt"
	"iter"
	"maps"
	"slices"
	"testing"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
	"github.com/edgectl/edgectl/internal/identity"
	"github.com/edgectl/edgectl/internal/testkit/testfleet"
	"github.com/edgectl/edgectl/internal/testkit/testnet"
)

// picture is the fleet as a follower has been told it.
type picture struct {
	t     *testing.T
	next  func() (fleet.Pulse, error, bool)
	bots  map[string]fleet.Bot
	beats map[string]fleet.Beat
	// ever has every name that was mentioned.
	ever map[string]bool
}

func follow(t *testing.T, c *client.Client) *picture {
	ctx, cancel := context.WithTimeout(t.Context(), 2*testfleet.Patience)
	next, stop := iter.Pull2(c.Pulse(ctx))
	t.Cleanup(func() { cancel(); stop() })
	return &picture{t, next, map[string]fleet.Bot{}, map[string]fleet.Beat{}, map[string]bool{}}
}

func (p *picture) until(what string, done func() bool) {
	p.t.Helper()
	for !done() {
		pulse, _, ok := p.next()
		if !ok {
			p.t.Fatalf("the pulse ended before %s: %v", what, p.bots)
		}
		maps.DeleteFunc(p.bots, func(name string, _ fleet.Bot) bool { return pulse.First || slices.Contains(pulse.Gone, name) })
		for _, name := range pulse.Gone {
			p.ever[name] = true
		}
		for _, b := range pulse.Bots {
			p.bots[b.Name], p.ever[b.Name] = b, true
		}
		for _, b := range pulse.Beats {
			p.beats[b.Bot], p.ever[b.Bot] = b, true
		}
	}
}

func TestAFollowerSeesBotsComeBeatAndGoAcrossARestart(t *testing.T) {
	testnet.Slow(t)
	testfleet.OnEachTransport(t, func(t *testing.T, f *testfleet.Fleet) {
		bot := f.AddBot(testfleet.BotSpec{Name: "shop-1"})
		p := follow(t, f.Client)
		p.until("a heartbeat", func() bool { b := p.beats["shop-1"]; return b.LatencyMS > 0 && len(b.CPU) > 0 })
		if b := p.beats["shop-1"]; b.Memory[0] < 1 || b.Memory[0] > 100 || b.CPU[0] < 0 || b.CPU[0] > 100 {
			t.Errorf("the beat is %+v", b)
		}
		bot.Stop()
		p.until("it is offline", func() bool { return p.bots["shop-1"].Status == fleet.BotOffline })
		f.RestartRelay()
		f.AwaitStatus("shop-1", fleet.BotOffline)
		f.AddBot(testfleet.BotSpec{Name: "shop-2"})
		p.until("another is online", func() bool { return p.bots["shop-2"].Status == fleet.BotOnline && len(p.bots) == 2 })
		_, err := f.RemoveBot(t.Context(), "shop-1")
		testfleet.Check(t, err)
		p.until("it is gone", func() bool { return len(p.bots) == 1 })
	})
}

func TestANarrowedFollowerHearsOnlyOfItsBots(t *testing.T) {
	testnet.Slow(t)
	t.Parallel()
	f := testfleet.Start(t)
	for name, region := range map[string]string{"hidden": "us", "first": "eu", "second": "us"} {
		f.AddBot(testfleet.BotSpec{Name: name, Labels: fleet.Labels{"region": region}})
	}
	p := follow(t, f.Login(fleet.Grant{Name: "vera", Role: fleet.RoleViewer, Bots: "region=eu"}))
	p.until("a heartbeat", func() bool { return len(p.beats["first"].CPU) > 0 })
	for name, region := range map[string]string{"hidden": "asia", "first": "us", "second": "eu"} {
		_, err := f.Label(t.Context(), fleet.LabelChange{Target: name, Set: fleet.Labels{"region": region}})
		testfleet.Check(t, err)
	}
	p.until("they change places", func() bool { return len(p.bots) == 1 && p.bots["second"].Name != "" })
	if p.ever["hidden"] {
		t.Error("it heard of a bot outside its grant")
	}
}

func TestAFleetThatTakesSeveralMessagesArrivesAsOnePulse(t *testing.T) {
	testnet.Slow(t)
	t.Parallel()
	const bots = 200
	f := testfleet.Start(t)
	made, err := f.Enroll(t.Context(), fleet.TokenRequest{Uses: bots})
	testfleet.Check(t, err)
	token, err := identity.ParseToken(made.Token)
	testfleet.Check(t, err)
	for i := range bots {
		_, err := identity.Enroll(t.Context(), t.TempDir()+"/"+identity.BotFile, identity.Enrollment{Token: token, Name: fmt.Sprint("shop-", i)})
		testfleet.Check(t, err)
	}
	if pulse, err, _ := follow(t, f.Client).next(); err != nil || !pulse.First || len(pulse.Bots) != bots {
		t.Fatalf("the first pulse has %d bots: %v", len(pulse.Bots), err)
	}
}
