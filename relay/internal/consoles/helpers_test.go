//go:build unix

package consoles_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
	"github.com/edgectl/edgectl/internal/transport"
)

// start returns a fleet on one transport, since a bot that moves to a better one breaks what it is starting.
func start(t *testing.T, options ...tf.Option) *tf.Fleet {
	t.Helper()
	t.Parallel()
	return tf.Start(t, append(options, func(f *tf.Fleet) { f.Transport = transport.H2 })...)
}

func addBot(f *tf.Fleet, name string, forwards ...string) *tf.Bot {
	f.T.Helper()
	return f.AddBot(tf.BotSpec{Name: name, Policy: tf.AllowConsole(f.T, forwards...)})
}

func awaitLink(f *tf.Fleet, bot string) {
	f.T.Helper()
	tf.Await(f.T, bot+" to answer", func() bool { return f.Must(tf.Ping(bot)).OK() })
}

func operator(f *tf.Fleet, name string, actions ...string) *client.Client {
	f.T.Helper()
	return f.Login(fleet.Grant{Name: name, Role: fleet.RoleOperator, Actions: actions})
}

func got[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func failure[T any](_ T, err error) error { return err }

func wantProblem(t *testing.T, err error, status int, words string) {
	t.Helper()
	problem, ok := errors.AsType[*fleet.Problem](err)
	if !ok || problem.Status != status || !strings.Contains(problem.Error(), words) {
		t.Fatalf("got %#v (%v), want a problem of status %d that says %q", err, err, status, words)
	}
}

// echoing is a console that repeats what is typed, with its user attached.
type echoing struct {
	*tf.Attached
	id  string
	pid int
}

func startEchoing(t *testing.T, c *client.Client, bot string) *echoing {
	t.Helper()
	id := tf.StartConsole(t, c, bot, tf.ConsoleScript("echo $$; exec cat"))
	attached := tf.Attach(t, c, id)
	attached.Await("\n")
	return &echoing{attached, id, got(strconv.Atoi(strings.TrimSpace(attached.Out.String())))}
}

func (e *echoing) awaitGone(t *testing.T) {
	t.Helper()
	tf.Await(t, "the console's process to end", func() bool { return errors.Is(syscall.Kill(e.pid, 0), syscall.ESRCH) })
}

// echoService repeats what it is sent.
type echoService struct {
	address string
	// endings has how each connection ended, which is nil for a clean end.
	endings chan error
}

func startEchoService(t *testing.T) *echoService {
	s := &echoService{endings: make(chan error, 2*fleet.MaxForwardedOnBot)}
	// The TeeReader keeps io.Copy from splicing, which would not report a reset as a read does.
	s.address = tf.ServeTCP(t, func(conn *net.TCPConn) { s.endings <- failure(io.Copy(conn, io.TeeReader(conn, io.Discard))) })
	return s
}

func (s *echoService) awaitReset(t *testing.T) {
	t.Helper()
	select {
	case err := <-s.endings:
		wantReset(t, err)
	case <-time.After(tf.Patience):
		t.Fatal("the service's connection is still open")
	}
}

func wantReset(t *testing.T, err error) {
	t.Helper()
	if !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("the connection ended with %v, and should have been reset", err)
	}
}

func dial(t *testing.T, address string) *net.TCPConn {
	t.Helper()
	conn, err := net.Dial("tcp", address)
	tf.Check(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	tf.Check(t, conn.SetDeadline(time.Now().Add(tf.SessionPatience)))
	return conn.(*net.TCPConn)
}

// dialEcho returns a connection that has reached an echoService.
func dialEcho(t *testing.T, address string) *net.TCPConn {
	t.Helper()
	conn := dial(t, address)
	tf.Check(t, failure(conn.Write([]byte{1})))
	tf.Check(t, failure(conn.Read([]byte{0})))
	return conn
}

// carry returns how a forward ends a connection that sends nothing.
func carry(t *testing.T, forward *client.Forward) error {
	t.Helper()
	return forward.Carry(dial(t, tf.ServeTCP(t, func(conn *net.TCPConn) {
		_ = conn.CloseWrite()
		_, _ = io.Copy(io.Discard, conn)
	})))
}

func auditText(f *tf.Fleet) string {
	var text strings.Builder
	for _, e := range got(f.Audit(f.T.Context(), fleet.Filter{Limit: 1000})) {
		fmt.Fprintf(&text, "%s %s %v %s\n", e.Type, e.By, e.Statuses, e.Detail)
	}
	return text.String()
}

// awaitText waits until a log has each of some texts.
func awaitText(t *testing.T, log func() string, wanted ...string) {
	t.Helper()
	for _, text := range wanted {
		tf.Await(t, fmt.Sprintf("%q in the log", text), func() bool { return strings.Contains(log(), text) })
	}
}

func awaitAudit(t *testing.T, f *tf.Fleet, wanted ...string) {
	t.Helper()
	awaitText(t, func() string { return auditText(f) }, wanted...)
}

func backUp(f *tf.Fleet) *bytes.Reader {
	var saved bytes.Buffer
	got(f.Backup(f.T.Context(), &saved))
	return bytes.NewReader(saved.Bytes())
}
