//go:build linux || darwin

package terminal

import (
	"bufio"
	"bytes"
	"crypto/rand"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/edgectl/edgectl/internal/process"
)

func sh(script string) Spec { return Spec{Argv: []string{"sh", "-c", script}} }

func plain(script string) Spec { return Spec{Argv: sh(script).Argv, Plain: true} }

// pid reads a line that holds a process's id, and ends that process with the test.
func (c *console) pid() int {
	c.t.Helper()
	pid, err := strconv.Atoi(strings.TrimSpace(c.await("\n")))
	must(c.t, err)
	c.t.Cleanup(func() {
		if alive(pid) {
			_ = syscall.Kill(pid, syscall.SIGKILL)
		}
	})
	return pid
}

// alive does not count a zombie, which stays for good where nothing reaps orphans.
func alive(pid int) bool {
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	return syscall.Kill(pid, 0) == nil && !bytes.Contains(stat, []byte(") Z "))
}

func TestTheProgramHasATerminalThatIsResizedAndSendsSignals(t *testing.T) {
	spec := sh(`trap 'stty size' WINCH; echo $TERM; stty size </dev/tty; while :; do sleep 0.05; done`)
	spec.Term, spec.Size = "tmux-256color", Size{Columns: 132, Rows: 43}
	c := open(t, spec)
	c.await("tmux-256color\r\n43 132\r\n")
	must(t, c.Resize(Size{Columns: 100, Rows: 30}))
	c.await("30 100\r\n")

	c = open(t, Spec{Argv: []string{"cat"}})
	c.send("\x03")
	if _, code := c.finish(); code != 128+int(syscall.SIGINT) || c.Errors() != nil {
		t.Errorf("Ctrl-C ended it with %d", code)
	}
}

func TestATerminalHasDefaultsAndErasesWholeCharacters(t *testing.T) {
	spec := sh(`echo $TERM; stty size; read line; echo "<$line>"`)
	spec.Term = "../../tmp/x"
	c := open(t, spec)
	c.await("xterm\r\n24 80\r\n")
	must(t, c.CloseInput())
	c.send("aé\x7fb\r")
	c.await("<ab>")
}

func TestWithNoProgramTheAccountGetsALoginShell(t *testing.T) {
	own, err := findAccount(ownAccount(t))
	must(t, err)
	c := open(t, Spec{})
	c.send("echo \"<$0>\"; exit 7\r")
	if printed, code := c.finish(); !strings.Contains(printed, "<-"+filepath.Base(own.Shell)+">") || code != 7 {
		t.Errorf("got %d, %q", code, printed)
	}
}

func TestArgumentsArriveAsGiven(t *testing.T) {
	c := open(t, Spec{Argv: []string{"printf", "<%s>", "a b", "$HOME;*", "", "\xff"}, Plain: true})
	if printed, _ := c.finish(); printed != "<a b><$HOME;*><><\xff>" {
		t.Errorf("got %q", printed)
	}
}

func TestOutputIsWholeWhenItIsReadOnlyAfterTheExit(t *testing.T) {
	c := open(t, sh(`printf %0900d 0; exit 3`))
	c.Wait()
	if printed, code := c.finish(); len(printed) != 900 || code != 3 {
		t.Errorf("got %d, and %d bytes", code, len(printed))
	}
}

func TestOutputIsWholeAndEndsThoughAChildHoldsTheTerminal(t *testing.T) {
	for _, child := range []string{"true", "yes"} {
		c := open(t, sh(`trap '' HUP; sleep 600 & echo $!; read go; `+child+` & head -c 500000 /dev/zero`))
		pid := c.pid()
		c.send("\r")
		if printed, code := c.finish(); strings.Count(printed, "\x00") != 500000 || code != 0 {
			t.Errorf("beside %s, got %d and %d bytes", child, code, strings.Count(printed, "\x00"))
		}
		c.HangUp()
		c.Wait()
		must(t, process.Sweep(c.botDir))
		if !alive(pid) {
			t.Error("the daemon that the program left was ended")
		}
	}
}

func TestOutputGoesOnAfterTheProgramHasClosedItsDescriptors(t *testing.T) {
	c := open(t, sh(`exec <&- >&- 2>&-; sleep 0.05; echo back >/dev/tty`))
	c.await("back")
}

func TestPipesCarryEveryByteAndWaitForChildren(t *testing.T) {
	sent := make([]byte, 1<<20)
	rand.Read(sent)
	c := open(t, plain(`[ -t 0 ] || cat; echo "sorry$TERM" >&2; (while kill -0 $$; do sleep 0.01; done; printf late) 2>&- & exit 5`))
	go func() {
		_, _ = c.Write(sent)
		_ = c.CloseInput()
	}()
	if printed, code := c.finish(); printed != string(sent)+"late" || code != 5 {
		t.Errorf("got %d, and %d bytes", code, len(printed))
	}
	said, err := io.ReadAll(c.Errors())
	must(t, err)
	must(t, c.CloseInput())
	must(t, c.Resize(Size{}))
	if !strings.HasPrefix(string(said), "sorry") {
		t.Errorf("its errors are %q", said)
	}
}

func TestHangUpEndsEveryProcessAndUnblocksEverything(t *testing.T) {
	const script = `stty raw 2>&-; set -m 2>&-; (trap '' HUP; exec sh -c 'echo $$; while :; do sleep 600; done') & wait`
	for name, spec := range map[string]Spec{"terminal": sh(script), "pipes": plain(script), "pipes after the exit": plain(script + " $$ 2>&-")} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := open(t, spec)
			deaf := c.pid()
			if name == "pipes after the exit" {
				c.Wait()
			}
			written := make(chan error)
			go func() {
				_, err := c.Write(make([]byte, 1<<20))
				written <- err
			}()
			c.HangUp()
			c.HangUp()
			c.finish()
			if err := <-written; err == nil || alive(deaf) {
				t.Errorf("the write ended with %v; alive: %v", err, alive(deaf))
			}
			if records, _ := filepath.Glob(filepath.Join(c.botDir, "*", "*")); len(records) > 0 {
				t.Errorf("%s is left", records)
			}
		})
	}
}

func TestHangUpAsksWithSIGHUP(t *testing.T) {
	for _, isPlain := range []bool{false, true} {
		c := open(t, Spec{Argv: []string{"sleep", "600"}, Plain: isPlain})
		c.HangUp()
		if _, code := c.finish(); code != 128+int(syscall.SIGHUP) {
			t.Errorf("got %d", code)
		}
	}
}

func TestAnExitUnblocksAWrite(t *testing.T) {
	c := open(t, sh(`stty raw -echo; echo ready; head -c 1 >/dev/null`))
	c.await("ready")
	if _, err := c.Write(make([]byte, 1<<20)); err == nil {
		t.Error("all was written")
	}
}

func TestWhatCannotRunIsNamed(t *testing.T) {
	dir := t.TempDir()
	must(t, os.WriteFile(dir+"/text", nil, 0o600))
	must(t, os.WriteFile(dir+"/script", []byte("#!/no/such\n"), 0o700))
	t.Setenv("PATH", dir+":"+os.Getenv("PATH"))
	for want, spec := range map[string]Spec{
		"no program `ls -l`, with spaces": {Argv: []string{"ls -l"}},
		"no program `ls /`, with spaces":  {Argv: []string{"ls /"}},
		"no program text on the PATH":     {Argv: []string{"text"}, Plain: true},
		"permission denied":               {Argv: []string{dir + "/text"}},
		"no such file":                    {Argv: []string{dir + "/none"}},
		"its interpreter does not exist":  {Argv: []string{dir + "/script"}},
		"no program is named":             {Argv: []string{""}},
		"zero byte":                       {Argv: []string{"a\x00"}},
		"has no account no-such-account":  {Account: "no-such-account"},
		"has no account 0":                {Account: "0"},
		"has no account -s":               {Account: "-s"},
	} {
		wantRefusal(t, spec, want)
	}
}

func TestAnAccountWithNoShellIsToldWhatToDo(t *testing.T) {
	a, err := parseAccount("till:x:1001:1001::/none:/usr/sbin/nologin\n")
	must(t, err)
	if _, err := newLogin(&Spec{}, a); !strings.Contains(fmt.Sprint(err), "has no login shell") {
		t.Errorf("got %v", err)
	}
}

func FuzzParseAccount(f *testing.F) {
	f.Add("till:x:1001:1001:Till:/home/till:/bin/sh")
	f.Add("nobody:*:-2:-2::0:0:Unprivileged User:/var/empty:/usr/bin/false")
	f.Add("wraps:x:4294967296:-1:::")
	f.Add("stays:x:4294967295:0:::")
	f.Fuzz(func(t *testing.T, line string) {
		a, err := parseAccount(line)
		if err != nil {
			return
		}
		written, _ := strconv.ParseInt(strings.Split(line, ":")[2], 10, 64)
		if id := int32(a.UID); id == -1 || id == 0 && written != 0 {
			t.Fatalf("%q would stay root", line)
		}
	})
}

// TestMain stands in for a bot, if it is asked to: it runs its arguments in a console, and copies the output.
func TestMain(m *testing.M) {
	botDir := os.Getenv("TEST_BOT_DIR")
	if botDir == "" {
		os.Exit(m.Run())
	}
	if uid, err := strconv.Atoi(os.Getenv("TEST_BOT_UID")); err == nil && syscall.Setuid(uid) != nil {
		os.Exit(1)
	}
	p, err := Start(Spec{BotDir: botDir, Account: os.Args[1], Argv: os.Args[2:], Env: []string{"LANG=C.UTF-8", "HOME=/elsewhere"}})
	if err != nil {
		fmt.Println(err)
		os.Exit(1)
	}
	_, _ = io.Copy(os.Stdout, p.Output())
	os.Exit(p.Wait())
}

// bot returns a stand-in that is started as badly as a service can be: with a secret, a umask, ignored signals and an open file.
func bot(dir, account string, argv ...string) *exec.Cmd {
	const script = `umask 077; trap '' HUP INT QUIT TSTP TTOU PIPE; exec "$@" 7<"$0"`
	cmd := exec.Command("sh", append([]string{"-c", script, os.Args[0], os.Args[0], account}, argv...)...)
	cmd.Env = append(os.Environ(), "TEST_BOT_DIR="+dir, "SECRET=1")
	return cmd
}

func printedBy(cmd *exec.Cmd) string {
	printed, _ := cmd.CombinedOutput()
	return strings.TrimSpace(strings.ReplaceAll(string(printed), "\r", ""))
}

func TestNothingOfTheBotsReachesTheProgram(t *testing.T) {
	own, err := findAccount(ownAccount(t))
	must(t, err)
	var names []string
	env := printedBy(bot(t.TempDir(), own.Name, "env"))
	for line := range strings.Lines(env) {
		name, _, _ := strings.Cut(line, "=")
		names = append(names, name)
	}
	if got := strings.Join(names, " "); got != "EDGECTL_GROUP LANG HOME TERM USER LOGNAME SHELL PATH" || !strings.Contains(env, "HOME="+own.Home+"\n") {
		t.Errorf("the environment is\n%s", env)
	}
	got := printedBy(bot(t.TempDir(), own.Name, "sh", "-c", `umask; for fd in 3 4 5 6 7 8 9; do [ -e /dev/fd/$fd ] && echo $fd; done; grep SigIgn /proc/$$/status 2>&-`))
	// The signals from 32 up are the C library's, which ignores them in some programs that it starts.
	if !regexp.MustCompile(`^0022(\nSigIgn:\t\w{8}[08]0{7})?$`).MatchString(got) {
		t.Errorf("the umask, open files and ignored signals are\n%s", got)
	}
}

func nobody(t *testing.T) *user.User {
	t.Helper()
	account, err := user.Lookup("nobody")
	if err != nil || os.Geteuid() != 0 {
		t.Skip("this needs root, and the account nobody")
	}
	return account
}

func TestAnotherAccountHasOnlyItsOwnGroupsAndOwnsItsTerminal(t *testing.T) {
	account := nobody(t)
	cmd := bot(t.TempDir(), "nobody", "sh", "-c", `id -u; id -ru; id -G; echo $USER $HOME; [ -O "$(tty)" ] && echo owned >/dev/tty; [ "$PWD" = "$HOME" ] || pwd`)
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Groups: []uint32{0, 4242}}}
	want := fmt.Sprintf("%s\n%[1]s\n%s\nnobody %s\nowned", account.Uid, printedBy(exec.Command("id", "-G", "nobody")), account.HomeDir)
	// A home that is missing, or closed to the account, leaves the program in the root.
	if info, err := os.Stat(account.HomeDir); err != nil || info.Mode()&0o001 == 0 {
		want += "\n/"
	}
	if got := printedBy(cmd); got != want {
		t.Errorf("got\n%s\nand want\n%s", got, want)
	}

	spec := plain(`echo reopened >/dev/stdout`)
	spec.Account = "nobody"
	open(t, spec).await("reopened")
}

func TestABotThatIsNotRootOffersOnlyItsOwnAccount(t *testing.T) {
	cmd := bot(t.TempDir(), "root", "true")
	if os.Geteuid() == 0 {
		cmd.Env = append(cmd.Env, "TEST_BOT_UID="+nobody(t).Uid)
	}
	if got := printedBy(cmd); !strings.Contains(got, "cannot run as root: the bot does not run as root, so it offers only its own account") {
		t.Errorf("got %q", got)
	}
}

func TestTheNextBotEndsWhatAKilledOneLeft(t *testing.T) {
	dir := t.TempDir()
	cmd := bot(dir, ownAccount(t), "sh", "-c", `trap '' HUP; sleep 600 & echo $!; wait`)
	stdout, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	deaf := (&console{t: t, output: bufio.NewReader(stdout)}).pid()
	must(t, cmd.Process.Kill())
	_ = cmd.Wait()
	if !alive(deaf) {
		t.Fatal("nothing was left to sweep")
	}
	must(t, process.Sweep(dir))
	if alive(deaf) {
		t.Error("it lives on")
	}
}
