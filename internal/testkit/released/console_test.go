//go:build unix

package released

import (
	"fmt"
	"strings"
	"testing"

	"github.com/edgectl/edgectl/fleet"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
)

func TestAReleasedBotSaysThatItHasNoConsolesAndNoForwards(t *testing.T) {
	t.Parallel()
	s := newSite(t, TodayBinary(t))
	s.startRelay(TodayBinary(t))
	s.startBot(Binary(t), "run", "shop", "--token", s.run("enroll", "shop"), "--transport", "h2")
	admin := tf.AwaitAdmin(t, s.operator)
	_, consoleErr := admin.StartConsole(t.Context(), "shop", fleet.ConsoleRequest{})
	_, forwardErr := admin.OpenForward(t.Context(), "shop", tf.FreeAddress(t), nil)
	for service, err := range map[string]error{"console": consoleErr, "forward": forwardErr} {
		if !strings.Contains(fmt.Sprint(err), "the bot has no "+service+" service") || fleet.AsProblem(err).Hint != "upgrade it" {
			t.Errorf("a %s got %v", service, err)
		}
	}
	if listed, err := admin.Consoles(t.Context(), fleet.Filter{}); err != nil || len(listed) > 0 {
		t.Errorf("got %+v and %v", listed, err)
	}
}
