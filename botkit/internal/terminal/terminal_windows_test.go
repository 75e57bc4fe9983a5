package terminal

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/windows"
	"golang.org/x/term"
)

// TestMain stands in for a console's program, if its first argument asks for that.
func TestMain(m *testing.M) {
	if len(os.Args) < 3 || os.Args[1] != "act" {
		os.Exit(m.Run())
	}
	switch os.Args[2] {
	case "size":
		for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
			columns, rows, _ := term.GetSize(int(os.Stdout.Fd()))
			fmt.Printf("<%dx%d>\n", columns, rows)
		}
	case "interrupt":
		interrupts := make(chan os.Signal, 1)
		signal.Notify(interrupts, os.Interrupt)
		fmt.Println("<ready>")
		<-interrupts
		fmt.Println("<interrupted>")
	case "echo":
		_, _ = io.Copy(os.Stdout, os.Stdin)
		fmt.Fprintf(os.Stderr, "%q %s,%s", os.Args[3:], os.Getenv("SECRET"), os.Getenv("LANG"))
	case "parent":
		child := exec.Command(os.Args[0], "act", "sleep")
		_ = child.Start()
		fmt.Printf("<%d>\n", child.Process.Pid)
		_ = child.Wait()
	case "sleep":
		time.Sleep(10 * time.Minute)
	}
	os.Exit(7)
}

func acting(t *testing.T, args ...string) Spec {
	t.Helper()
	own, err := os.Executable()
	must(t, err)
	return Spec{Argv: append([]string{own, "act"}, args...)}
}

func TestWithNoProgramTheAccountGetsItsCommandPrompt(t *testing.T) {
	c := open(t, Spec{})
	c.await(">")
	c.send("exit 7\r")
	if printed, code := c.finish(); code != 7 {
		t.Errorf("got %d, %q", code, printed)
	}
}

func TestTheConsoleHasItsSize(t *testing.T) {
	spec := acting(t, "size")
	spec.Size = Size{Columns: 132, Rows: 43}
	c := open(t, spec)
	c.send("\r")
	c.await("<132x43>")
}

func TestTheConsoleIsResized(t *testing.T) {
	c := open(t, acting(t, "size"))
	must(t, c.Resize(Size{Columns: 100, Rows: 30}))
	// The size travels apart from the keys, and may come after them.
	for c.send("\r"); !strings.HasSuffix(c.await(">"), "<100x30>"); {
		c.send("\r")
	}
}

func TestCtrlCInterruptsAndTheLastOutputArrives(t *testing.T) {
	c := open(t, acting(t, "interrupt"))
	c.await("<ready>")
	c.send("\x03")
	if printed, code := c.finish(); !strings.Contains(printed, "<interrupted>") || code != 7 {
		t.Errorf("got %d, %q", code, printed)
	}
}

func TestPipesCarryBytesAndArgumentsAndNothingOfTheBots(t *testing.T) {
	t.Setenv("SECRET", "1")
	spec := acting(t, "echo", `a "b" & c`, "")
	spec.Plain, spec.Env = true, []string{"LANG=C"}
	c := open(t, spec)
	c.send("\x00\xff\r\n\x1a")
	must(t, c.CloseInput())
	printed, code := c.finish()
	said, err := io.ReadAll(c.Errors())
	must(t, err)
	if printed != "\x00\xff\r\n\x1a" || code != 7 || string(said) != `["a \"b\" & c" ""] ,C` {
		t.Errorf("got %d, %q, %q", code, printed, said)
	}
}

func TestHangUpEndsEveryProcess(t *testing.T) {
	for _, isPlain := range []bool{false, true} {
		spec := acting(t, "parent")
		spec.Plain = isPlain
		c := open(t, spec)
		c.await("<")
		pid, err := strconv.Atoi(strings.TrimSuffix(c.await(">"), ">"))
		must(t, err)
		child, err := windows.OpenProcess(windows.SYNCHRONIZE, false, uint32(pid))
		must(t, err)
		c.HangUp()
		c.finish()
		_, err = windows.WaitForSingleObject(child, windows.INFINITE)
		must(t, err)
		must(t, windows.CloseHandle(child))
	}
}

func TestWhatCannotRunIsNamed(t *testing.T) {
	batch := filepath.Join(t.TempDir(), "a.bat")
	must(t, os.WriteFile(batch, nil, 0o600))
	wantRefusal(t, Spec{Argv: []string{batch, "a&b"}}, "the arguments of a batch file")
	wantRefusal(t, Spec{Argv: []string{"no-such-program"}}, "no program no-such-program on the PATH")
	wantRefusal(t, Spec{Account: "no-such-account"}, "it offers only its own account")
}
