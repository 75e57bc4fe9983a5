//go:build unix

package released

import (
	"slices"
	"strings"
	"testing"

	"github.com/edgectl/edgectl/fleet"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
)

func TestAReleasedBotIsReportedAsTooOldForAManagedPolicy(t *testing.T) {
	t.Parallel()
	s := newSite(t, TodayBinary(t))
	s.startRelay(TodayBinary(t))
	s.startBot(Binary(t), "run", "old", "--token", s.run("enroll", "old"))
	s.startBot(TodayBinary(t), "run", "new", "--token", s.run("enroll", "new"), "--managed", "tills")
	pushed := show[fleet.PolicyPushed](s, "policy", "push", "tills", tf.Write(t, s.work("tills.yaml"), tf.AllowExec))
	if !slices.Equal(pushed.TooOld, []string{"old"}) || pushed.Rollout.Counts[fleet.UpgradeApplied] != 1 {
		t.Errorf("got %+v", pushed)
	}
	if said := s.fails(1, "policy", "show", "old", "-o", "json"); !strings.Contains(said, "too old") {
		t.Errorf("got %q", said)
	}
}
