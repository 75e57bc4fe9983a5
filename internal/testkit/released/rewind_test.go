//go:build unix

package released

import (
	"fmt"
	"testing"

	"github.com/edgectl/edgectl/fleet"
)

func TestTheReleasedBotIsReportedAsTooOldToRewindAndCollectsOn(t *testing.T) {
	t.Parallel()
	s := newSite(t, TodayBinary(t))
	s.startRelay(TodayBinary(t))
	s.appendTo("app.log", `{"n":0}`)
	s.setPolicy("shop", `allow: {read: ["WORK"]}`)
	s.startBot(Binary(t), "run", "shop", "--token", s.run("enroll", "shop"))
	s.apply(`collectors: {app: {bots: all, stream: app, file: {path: "WORK/app.log", format: json}}}`)
	s.awaitRecords("app", "n", "0")

	outcome := decode[fleet.Rewind](t, s.fails(exitFailed, "collectors", "rewind", "app", "--yes", "-o", "json"))[0].Machines[0]
	s.is("the outcome", fmt.Sprintf("%s %s %.13s", outcome.Bot, outcome.State, outcome.Detail), "shop refused it is too old")
	s.appendTo("app.log", `{"n":1}`)
	s.awaitRecords("app", "n", "0 1")
}
