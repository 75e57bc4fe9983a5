//go:build unix

package relay_test

import (
	"slices"
	"testing"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/testkit/testclock"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
	"github.com/edgectl/edgectl/internal/testkit/testnet"
)

func TestTokensAndTheAuditComeThroughAClockThatWasTwoYearsOut(t *testing.T) {
	testnet.Slow(t)
	t.Parallel()
	binary, clock, config, ctx := testclock.Binary(t), testclock.New(t), t.TempDir(), t.Context()
	tf.Spawn(t, []string{clock.Env(), "EDGECTL_CONFIG=" + config}, binary, "relay", "serve", "--data", t.TempDir(), "--listen", tf.FreeAddress(t))
	admin := tf.AwaitAdmin(t, config)
	issue := func(name, ttl string) { got(admin.Enroll(ctx, fleet.TokenRequest{Name: name, TTL: ttl})) }
	await := func(name, state string) {
		t.Helper()
		tf.Await(t, "the token "+name+" to be "+state, func() bool {
			return slices.ContainsFunc(got(admin.Tokens(ctx)), func(token fleet.Token) bool { return token.Name == name && token.State == state })
		})
	}
	issue("long", "30d")
	issue("short", "1s")
	await("short", "expired")

	clock.Set(2 * testclock.Year)
	issue("long-ahead", "30d")
	issue("short-ahead", "1s")
	await("long-ahead", "active")
	clock.Set(0)
	await("short-ahead", "expired")
	await("long-ahead", "active")
	await("long", "active")

	clock.Set(-2 * testclock.Year)
	issue("behind", "30d")
	await("behind", "active")
	await("short", "expired")
	clock.Set(0)

	recent := got(admin.Audit(ctx, fleet.Filter{Since: time.Now().Add(-time.Hour)}))
	if !slices.ContainsFunc(recent, func(e fleet.Event) bool { return e.Type == fleet.EventAccessGranted }) {
		t.Errorf("what came before the jumps is missing from %+v", recent)
	}
}
