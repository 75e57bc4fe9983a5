//go:build unix

package released

import (
	"fmt"
	"strings"
	"testing"

	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
)

func TestTheReleasedBotGoesOnFromALargePositionOrSaysThatItCannot(t *testing.T) {
	t.Parallel()
	released, today := Binary(t), TodayBinary(t)
	s := newSite(t, today)
	s.startRelay(today)
	for i := range 20 {
		s.appendTo(fmt.Sprintf("%c.log", 'a'+i), fmt.Sprintf(`{"old":%d}`, i))
	}
	s.setPolicy("shop", `allow: {read: ["WORK"]}`)
	bot := s.startBot(released, "run", "shop", "--token", s.run("enroll", "shop"))
	s.apply(`collectors: {app: {bots: all, stream: app, file: {path: "WORK/*.log", format: json}}}`)
	want := strings.Fields(strings.Repeat("<nil> ", 20))
	s.awaitRecords("app", "n", strings.Join(want, " "))
	collectLine := func() {
		n := fmt.Sprint(len(want))
		s.appendTo("c.log", `{"n":`+n+`}`)
		want = append(want, n)
		s.awaitRecords("app", "n", strings.Join(want, " "))
	}
	startBot := func(executable string) { bot = s.spawn(executable, "bot", "run", "--dir", s.botDir("shop")) }

	t.Log("each version stops cleanly, and the other goes on")
	for _, executable := range []string{today, released, today} {
		bot.stop()
		startBot(executable)
		collectLine()
	}

	t.Log("today's bot is killed, so its last entry has only a change")
	tf.Check(t, bot.Process.Process.Kill())
	_ = bot.Wait()
	startBot(released)
	s.awaitPrinted(bot, "the saved position is not in format 1")
	bot.stop()
	startBot(today)
	collectLine()
}
