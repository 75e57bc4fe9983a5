package testfleet

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os/user"
	"strings"
	"sync"
	"testing"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
)

// SessionPatience is how long a test may use one console or connection, which spans several waits.
const SessionPatience = 3 * Patience

// OwnAccount is the only account that a bot in a test is sure to be able to offer.
func OwnAccount(t testing.TB) string {
	t.Helper()
	own, err := user.Current()
	Check(t, err)
	return own.Username
}

// AllowConsole is the policy of a bot that allows consoles as OwnAccount, and forwards to some addresses.
func AllowConsole(t testing.TB, forwards ...string) string {
	t.Helper()
	listed, _ := json.Marshal(append([]string{}, forwards...)) // strings always encode
	return fmt.Sprintf("allow: {console: [%q], forward: %s}\n", OwnAccount(t), listed)
}

// ConsoleScript asks for a console with no terminal that runs a script with sh. Its words are $1, $2 and so on.
func ConsoleScript(script string, words ...string) fleet.ConsoleRequest {
	return fleet.ConsoleRequest{Argv: append([]string{"sh", "-c", script, "sh"}, words...)}
}

// StartConsole starts a console, and returns its id.
func StartConsole(t testing.TB, c *client.Client, bot string, request fleet.ConsoleRequest) string {
	t.Helper()
	started, err := c.StartConsole(t.Context(), bot, request)
	Check(t, err)
	return started.ID
}

// Transcript is text that one goroutine may write while another reads it.
type Transcript struct {
	mu   sync.Mutex
	text strings.Builder
}

func (s *Transcript) Write(data []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.Write(data)
}

func (s *Transcript) String() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.String()
}

// Attached is an operator at a console.
type Attached struct {
	In           *io.PipeWriter
	Out, Notices Transcript

	t        testing.TB
	leave    func()
	ended    context.Context
	exitCode int
	err      error
}

// Attach attaches to a console until the test ends. It does not wait for the bot.
func Attach(t testing.TB, c *client.Client, id string) *Attached {
	ctx, leave := context.WithTimeout(t.Context(), SessionPatience)
	ended, end := context.WithCancel(context.Background())
	typed, in := io.Pipe()
	a := &Attached{In: in, t: t, leave: leave, ended: ended}
	go func() {
		defer end()
		a.exitCode, a.err = c.AttachConsole(ctx, id, client.Attachment{
			In: typed, Out: &a.Out, OnNotice: func(text string) { _, _ = fmt.Fprintln(&a.Notices, text) },
		})
		_ = typed.CloseWithError(a.err)
	}()
	t.Cleanup(a.Detach)
	return a
}

// Wait returns what AttachConsole does.
func (a *Attached) Wait() (exitCode int, err error) {
	<-a.ended.Done()
	return a.exitCode, a.err
}

// Detach leaves the console running.
func (a *Attached) Detach() {
	a.leave()
	<-a.ended.Done()
}

// Await waits until the output has some text. It ends the test at once if the attaching ends first.
func (a *Attached) Await(text string) {
	a.t.Helper()
	Await(a.t, fmt.Sprintf("the console to print %q", text), func() bool {
		isOver := a.ended.Err() != nil
		isPrinted := strings.Contains(a.Out.String(), text)
		if isOver && !isPrinted {
			a.t.Fatalf("the console ended (%v) before it printed %q", a.err, text)
		}
		return isPrinted
	})
}

// Echo types some text, and waits until it comes back.
func (a *Attached) Echo(text string) {
	a.t.Helper()
	_, err := io.WriteString(a.In, text)
	Check(a.t, err)
	a.Await(text)
}

// AwaitConsole waits until the relay's view of a console passes a test.
func (f *Fleet) AwaitConsole(id, what string, done func(*fleet.Console) bool) (console *fleet.Console) {
	f.T.Helper()
	Await(f.T, "the console "+what, func() bool {
		console, _ = f.Console(f.T.Context(), id)
		return console != nil && done(console)
	})
	return console
}

// AwaitExit waits until the relay has a console's exit code, and so all of its output.
func (f *Fleet) AwaitExit(id string) *fleet.Console {
	f.T.Helper()
	return f.AwaitConsole(id, "to exit", func(c *fleet.Console) bool { return c.ExitCode != nil })
}

// Recorded returns what a console's recording would print.
func Recorded(t testing.TB, c *client.Client, id string) string {
	t.Helper()
	body, err := c.Recording(t.Context(), id)
	Check(t, err)
	defer body.Close()
	lines := bufio.NewReader(body)
	_, err = lines.ReadString('\n')
	Check(t, err)
	var printed strings.Builder
	for events := json.NewDecoder(lines); events.More(); {
		var seconds float64
		var code, text string
		Check(t, events.Decode(&[]any{&seconds, &code, &text}))
		if code == "o" {
			printed.WriteString(text)
		}
	}
	return printed.String()
}

// ServeTCP serves each connection to a loopback port until the test ends, and returns the address.
func ServeTCP(t testing.TB, serve func(*net.TCPConn)) string {
	t.Helper()
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	Check(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			conn, err := listener.AcceptTCP()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				serve(conn)
			}()
		}
	}()
	return listener.Addr().String()
}

// Forwarded returns a local address that leads through a bot to another.
func Forwarded(t testing.TB, c *client.Client, bot, address string) (local string, forward *client.Forward) {
	t.Helper()
	forward, err := c.OpenForward(t.Context(), bot, address, nil)
	Check(t, err)
	t.Cleanup(forward.Close)
	return ServeTCP(t, func(conn *net.TCPConn) { _ = forward.Carry(conn) }), forward
}
