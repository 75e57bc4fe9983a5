//go:build unix

package console_test

import (
	"bytes"
	"encoding/json"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/edgectl/edgectl/fleet"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
	"github.com/edgectl/edgectl/internal/testkit/testnet"
	"github.com/edgectl/edgectl/internal/testkit/testterm"
)

func (s *shop) command(args ...string) *exec.Cmd {
	cmd := exec.CommandContext(s.t.Context(), tf.Binary(s.t), args...)
	cmd.Env = append(os.Environ(), s.env...)
	return cmd
}

// run runs edgectl with no terminal, and checks its exit code.
func (s *shop) run(code int, input string, args ...string) (stdout, stderr string) {
	s.t.Helper()
	var out, errs bytes.Buffer
	cmd := s.command(args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(input), &out, &errs
	if err := cmd.Run(); cmd.ProcessState.ExitCode() != code {
		s.t.Fatalf("%q ended with %v, not %d: %s", args, err, code, &errs)
	}
	return out.String(), errs.String()
}

func TestWithNoTerminalAConsoleIsAPipeOfExactBytes(t *testing.T) {
	s, _ := startShop(t)
	noise := make([]byte, 3<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	input := "~.\n" + string(noise)
	stdout, stderr := s.run(9, input, "console", "till", "--", "sh", "-c", "cat; echo apart >&2; exit 9")
	if stdout != input || stderr != "apart\n" {
		t.Errorf("%d bytes of %d came back, and stderr has %q", len(stdout), len(input), stderr)
	}
	if stdout, _ := s.run(0, "", "console", "till", "-t", "--", "sh", "-c", "test -t 0 && echo terminal"); !strings.Contains(stdout, "terminal\r\n") {
		t.Errorf("with -t it printed %q", stdout)
	}

	// On a terminal, the bot's control characters are shown and not obeyed.
	x := s.script(`test -t 0 || printf '\033[2Jready\n'; exec sleep 600`, "-T")
	x.See(`\\x1b\[2Jready`)
	x.Lacks("recorded")
	x.Press("\x03")
	x.Exits(130)
	s.awaitNewest("ended", isEnded)
}

func TestAReaderThatLeavesEndsTheConsole(t *testing.T) {
	s, _ := startShop(t)
	cmd := s.command("console", "till", "--", "yes")
	out, err := cmd.StdoutPipe()
	tf.Check(t, err)
	tf.Check(t, cmd.Start())
	_, err = io.ReadFull(out, make([]byte, 10))
	tf.Check(t, err)
	tf.Check(t, out.Close())
	if err := cmd.Wait(); cmd.ProcessState.ExitCode() != 255 {
		t.Errorf("it ended with %v", err)
	}
	s.awaitNewest("ended", isEnded)
}

func TestMistakesAreExplained(t *testing.T) {
	s, f := startShop(t)
	f.AddBot(tf.BotSpec{Name: "strict"})
	f.AddBot(tf.BotSpec{Name: "gone"}).Stop()
	f.AwaitStatus("gone", fleet.BotOffline)
	for _, mistake := range []struct {
		line string
		code int
		want string
	}{
		{"shell till", 2, "did you mean console?"},
		{"ssh till -t", 2, "did you mean console?"},
		{"console till top", 255, "goes after --"},
		{"console till ls -l", 255, "goes after --"},
		{"console all", 255, "name one of gone, strict, till"},
		{"console root@till", 255, "console till --user root"},
		{"console gone", 255, "gone is offline\nhint: it was last seen"},
		{"console strict", 255, "does not allow a console"},
		{"console till -t -T", 255, "leave one out"},
		{"console till --escape ab", 255, "cannot be the escape key"},
		{"consoles attach nothing", 255, "there is no console"},
		{"consoles export nothing", 1, "there is no console"},
		{"consoles play nothing --speed NaN", 2, "is not a number from"},
		{"relay serve --recordings-quota 20", 2, "is not a size"},
	} {
		if _, stderr := s.run(mistake.code, "", strings.Fields(mistake.line)...); !strings.Contains(stderr, mistake.want) {
			t.Errorf("%s: it said %q", mistake.line, stderr)
		}
	}
}

// record runs a script on a terminal, and returns its console's id once all of it can be exported.
func (s *shop) record(script, last string) string {
	s.t.Helper()
	s.run(0, "", "console", "till", "-t", "--", "sh", "-c", script)
	id := s.newest().ID
	tf.Await(s.t, "the recording", func() bool {
		cast, _ := s.run(0, "", "consoles", "export", id)
		_, events, _ := strings.Cut(cast, "\n")
		return strings.Contains(events, last)
	})
	return id
}

func TestARecordingIsListedAndPlayedWithoutReachingBeyondTheScreen(t *testing.T) {
	s, _ := startShop(t)
	id := s.record("# \x1b]0;in the command\a\n"+`printf '\033]52;c;c2VjcmV0\007\033[6n\302\2336n\033[?25l\033[31mred\n'; echo last`, "last")
	s.awaitNewest("ended", isEnded)
	var listed []fleet.Console
	stdout, _ := s.run(0, "", "consoles", "--bots", "till", "-o", "json")
	tf.Check(t, json.Unmarshal([]byte(stdout), &listed))
	if len(listed) != 1 || listed[0].ID != id || listed[0].User != ownAccount(t) {
		t.Errorf("the list is %s", stdout)
	}
	if stdout, _ := s.run(0, "", "consoles"); !strings.Contains(stdout, "exit 0") || strings.ContainsAny(stdout, "\x1b\a") {
		t.Errorf("the list is %q", stdout)
	}
	if stdout, _ := s.run(0, "", "__complete", "consoles", "play", ""); !strings.Contains(stdout, id) {
		t.Errorf("it completes %q", stdout)
	}

	x := s.terminal("consoles", "play", id)
	x.Exits(0)
	x.See("last")
	if written := x.Written(); !strings.HasPrefix(written, "6n\x1b[?25l\x1b[31mred\r\nlast\r\n") {
		t.Errorf("playing wrote %q", written)
	}
	x = s.terminal("consoles", "export", id)
	x.Exits(0)
	awaitWritten(t, x, "\"]\r\n", "red")
	if written := x.Written(); strings.ContainsAny(written, "\x1b\a\u009b") {
		t.Errorf("exporting wrote %q", written)
	}
}

func TestAKeyStopsThePlaying(t *testing.T) {
	s, _ := startShop(t)
	id := s.record(`printf '\033[?1049hfirst'; sleep 2; echo last`, "last")
	for key, code := range map[string]int{"\x03": 130, "q": 0} {
		x := s.terminal("consoles", "play", id, "--speed", "0.1")
		x.See("first")
		x.Press(key)
		x.Exits(code)
		if strings.Contains(x.Written(), "last") {
			t.Errorf("%q did not stop it", key)
		}
	}
}

func TestAsciinemaPlaysAnExport(t *testing.T) {
	asciinema := testnet.Need(t, "asciinema")
	s, _ := startShop(t)
	cast, _ := s.run(0, "", "consoles", "export", s.record(`printf '\033[1mgrüße\033[m \377\n'; echo last`, "last"))
	dir := t.TempDir()
	file := tf.Write(t, filepath.Join(dir, "till.cast"), cast)
	x := testterm.StartProgram(t, []string{"ASCIINEMA_CONFIG_HOME=" + dir, "LC_ALL=C.UTF-8"}, exec.Command(asciinema, "play", "-i", "0.1", file))
	x.Exits(0)
	x.See("grüße", "last")
}
