package terminal

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"os/user"
	"strings"
	"testing"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func ownAccount(t *testing.T) string {
	t.Helper()
	own, err := user.Current()
	must(t, err)
	return own.Username
}

// console is a started program, as a test drives it.
type console struct {
	*Process
	t      *testing.T
	botDir string
	output *bufio.Reader
}

// open starts spec, by default as the test's own account, and hangs up when the test ends.
func open(t *testing.T, spec Spec) *console {
	t.Helper()
	spec.BotDir, spec.Account = t.TempDir(), cmp.Or(spec.Account, ownAccount(t))
	p, err := Start(spec)
	must(t, err)
	t.Cleanup(func() {
		p.HangUp()
		p.Wait()
	})
	return &console{p, t, spec.BotDir, bufio.NewReader(p.Output())}
}

func wantRefusal(t *testing.T, spec Spec, want string) {
	t.Helper()
	spec.BotDir, spec.Account = t.TempDir(), cmp.Or(spec.Account, ownAccount(t))
	if _, err := Start(spec); !strings.Contains(fmt.Sprint(err), want) {
		t.Errorf("got %v, and want %q", err, want)
	}
}

func (c *console) send(keys string) {
	c.t.Helper()
	_, err := io.WriteString(c, keys)
	must(c.t, err)
}

// await reads up to the end of text, and returns what it read.
func (c *console) await(text string) string {
	c.t.Helper()
	var read strings.Builder
	for !strings.HasSuffix(read.String(), text) {
		b, err := c.output.ReadByte()
		if err != nil {
			c.t.Fatalf("the output ended without %q: %q", text, read.String())
		}
		read.WriteByte(b)
	}
	return read.String()
}

// finish returns the rest of the output, and the exit code.
func (c *console) finish() (string, int) {
	c.t.Helper()
	rest, err := io.ReadAll(c.output)
	must(c.t, err)
	return string(rest), c.Wait()
}
