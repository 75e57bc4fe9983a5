//go:build unix

package released

import (
	"strings"
	"testing"

	"github.com/edgectl/edgectl/fleet"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
)

func TestAReleasedBotIsReportedAsTooOldForSchedulesAndFacts(t *testing.T) {
	t.Parallel()
	s := newSite(t, TodayBinary(t))
	s.startRelay(TodayBinary(t))
	s.startBot(Binary(t), "run", "shop", "--token", s.run("enroll", "shop"), "--transport", "h2")
	admin := tf.AwaitAdmin(t, s.operator)
	applied, err := admin.Apply(t.Context(), fleet.ApplyRequest{
		Text: "schedules: {s: {bots: all, cron: '@daily', do: ping}}\nfacts: {f: {bots: all, do: ping}}",
	})
	tf.Check(t, err)
	if strings.Count(strings.Join(applied.Warnings, "\n"), "shop is too old") != 2 {
		t.Errorf("the warnings are %q", applied.Warnings)
	}
	// New labels come in a second welcome, which must not upset it.
	s.run("bots", "label", "shop", "role=till")
	s.run("send", "shop", "ping")
	rows, err := admin.Schedules(t.Context(), "")
	if err != nil || len(rows) != 1 || rows[0].State != fleet.ScheduleRefused || !strings.Contains(rows[0].Error, "too old") {
		t.Errorf("got %+v and %v", rows, err)
	}
}
