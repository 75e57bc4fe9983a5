//go:build unix

package released

import (
	"fmt"
	"os"
	"strings"
	"testing"

	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
)

// copySite has today's CLI, and two bots that share a folder.
func copySite(t *testing.T, relay, bot string) *site {
	s := newSite(t, TodayBinary(t))
	s.startRelay(relay)
	s.appendTo("kept", "kept")
	for _, name := range []string{"shop", "depot"} {
		s.setPolicy(name, `allow: {read: ["WORK"], write: ["WORK"]}`)
		s.startBot(bot, "run", name, "--token", s.run("enroll", name))
	}
	return s
}

// copyAndChange copies a folder to both bots and back, and again once it has changed.
func copyAndChange(s *site) {
	large := strings.Repeat(noise(), 4)
	for _, text := range []string{"first", "other"} {
		files := map[string]string{"inner/small": text, "large": large + text, "empty": ""}
		for name, content := range files {
			tf.Write(s.t, s.path("out", name), content)
		}
		tf.Check(s.t, os.Truncate(s.path("out", "empty"), 100<<10))
		files["empty"] = string(make([]byte, 100<<10))
		s.run("cp", s.path("out")+"/.", "shop,depot:"+s.work("copied"), "--yes")
		s.run("cp", "shop:"+s.work("copied")+"/.", s.path("back"))
		s.run("cp", s.path("out", "inner", "small"), "shop:"+s.work("small"))
		s.run("cp", "shop:"+s.work("small"), s.path("small"))
		s.is("a single file", tf.Read(s.path("small")), text)
		for name, content := range files {
			if tf.Read(s.path("back", name)) != content {
				s.t.Errorf("%s is not the file that was copied", name)
			}
		}
	}
}

func TestTodaysCLICopiesWithReleasedBotsWhichRefuseWhatTheyDoNotKnow(t *testing.T) {
	t.Parallel()
	s := copySite(t, TodayBinary(t), Binary(t))
	copyAndChange(s)
	refuses := func(from, to, flags string) {
		t.Helper()
		_, err := s.try("", append([]string{"cp", from, to}, strings.Fields(flags)...)...)
		_, missing := os.Stat(s.work("refused"))
		if !strings.Contains(fmt.Sprint(err), "refused: this bot's version does not know "+flags) || missing == nil {
			t.Errorf("cp %s ended with: %v", flags, err)
		}
	}
	for _, flags := range []string{"--delete", "--dry-run", "--mode 0600", "--owner 0"} {
		refuses(s.path("out"), "shop:"+s.work("refused"), flags)
	}
	for _, flags := range []string{"--delete", "--dry-run"} {
		refuses("shop:"+s.work("copied"), s.work("refused"), flags)
	}
}

func TestTodaysCLIAndBotsCopyThroughTheReleasedRelay(t *testing.T) {
	t.Parallel()
	copyAndChange(copySite(t, Binary(t), TodayBinary(t)))
}

func TestTheReleasedCLICopiesOverWhatTodaysBotsHave(t *testing.T) {
	t.Parallel()
	s := copySite(t, TodayBinary(t), TodayBinary(t))
	s.cli = Binary(t)
	copyAndChange(s)
}
