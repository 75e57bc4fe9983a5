package revocation_test

import (
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/edgectl/edgectl/internal/revocation"
	"github.com/edgectl/edgectl/internal/testkit/property"
	"github.com/edgectl/edgectl/internal/wire"
)

func TestTwoListsAgreeExactlyWhenTheyHaveTheSameRevocations(t *testing.T) {
	item := rapid.Custom(func(t *rapid.T) wire.Revocation {
		return wire.Revocation{Serial: rapid.Uint64Range(1, 6).Draw(t, "serial"), Admission: [32]byte{rapid.ByteMax(1).Draw(t, "admission")}}
	})
	property.Check(t, func(t *rapid.T) {
		a, b := revocation.List{Keep: revocation.Window}, revocation.List{Keep: revocation.Window}
		for _, list := range []*revocation.List{&a, &b} {
			for _, items := range rapid.SliceOf(rapid.SliceOf(item)).Draw(t, "batches") {
				list.Add(items)
			}
		}
		if same := slices.Equal(a.All(), b.All()); same != (a.Summary(6) == b.Summary(6)) {
			t.Fatalf("%v and %v are summed up as %v and %v", a.All(), b.All(), a.Summary(6), b.Summary(6))
		}
		a.Add(b.All())
		b.Add(a.All())
		if a.Summary(a.Last()) != b.Summary(b.Last()) {
			t.Fatal("they differ after an exchange")
		}
	})
}

func TestABotsListStaysBoundedAndInStepWithTheRelays(t *testing.T) {
	relay, bot := revocation.List{Keep: 2 * revocation.Window}, revocation.List{Keep: revocation.Window}
	for serial := uint64(1); serial <= 3*revocation.Window; serial++ {
		relay.Add([]wire.Revocation{{Serial: serial}})
		if serial%7_500 != 0 {
			continue
		}
		if relay.Summary(bot.Last()) != bot.Summary(bot.Last()) {
			t.Fatalf("at %d the relay takes the bot's list for another", serial)
		}
		for page := relay.Page(bot.Last()); len(page) > 0; page = relay.Page(bot.Last()) {
			bot.Add(page)
		}
	}
	if len(bot.All()) != revocation.Window || len(relay.All()) != 2*revocation.Window || bot.Last() != relay.Last() {
		t.Errorf("the bot keeps %d up to %d, and the relay %d", len(bot.All()), bot.Last(), len(relay.All()))
	}
}
