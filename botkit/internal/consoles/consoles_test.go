//go:build unix

package consoles_test

import (
	"context"
	"errors"
	"io"
	"net"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/edgectl/edgectl/botkit/host"
	"github.com/edgectl/edgectl/botkit/internal/consoles"
	"github.com/edgectl/edgectl/fleet"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
	"github.com/edgectl/edgectl/internal/transport"
)

var cat = tf.ConsoleScript("cat")

func start(t *testing.T) *tf.Fleet {
	t.Parallel()
	return tf.Start(t, func(f *tf.Fleet) { f.Transport = transport.H2 })
}

// addBot adds the bot "a", with time limits of the test's choice.
func addBot(f *tf.Fleet, linger, upgradeWait time.Duration, forwards ...string) *host.Host {
	hosts := make(chan *host.Host, 1)
	f.AddBot(tf.BotSpec{Name: "a", Policy: tf.AllowConsole(f.T, forwards...), Parts: []host.Part{func(h *host.Host) (func(context.Context), error) {
		hosts <- h
		return consoles.PartWithin(h, linger, upgradeWait), nil
	}}})
	return <-hosts
}

func wantError(t *testing.T, err error, words string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), words) {
		t.Fatalf("got %v, want an error that says %q", err, words)
	}
}

func TestTheLingerEndsOnlyAConsoleThatNobodyIsAttachedTo(t *testing.T) {
	const linger = time.Second
	f := start(t)
	addBot(f, linger, time.Hour)
	var attached *tf.Attached
	tf.Within(t, linger, func() error {
		began := time.Now()
		attached = tf.Attach(t, f.Client, tf.StartConsole(t, f.Client, "a", cat))
		_, err := io.WriteString(attached.In, "here")
		if time.Since(began) >= linger {
			return errors.New("the linger may have ended it first")
		}
		return err
	})
	left := tf.StartConsole(t, f.Client, "a", cat)
	// On a busy machine the bot may have forgotten it before the relay asks, and then says the same in other words.
	ended := f.AwaitConsole(left, "to end", func(c *fleet.Console) bool { return c.Ended != nil })
	if !strings.Contains(ended.Reason, "nobody was attached for 1s") {
		t.Errorf("got %+v", ended)
	}
	attached.Echo("still here")
}

func TestTheLingerResetsAConnectionWhoseOperatorIsGone(t *testing.T) {
	f, accepted, ending := start(t), make(chan struct{}), make(chan error, 1)
	service := tf.ServeTCP(t, func(conn *net.TCPConn) {
		_, _ = conn.Read([]byte{0})
		close(accepted)
		_, err := io.ReadAll(conn)
		ending <- err
	})
	addBot(f, 2*time.Second, time.Hour, service)
	local, _ := tf.Forwarded(t, f.Client, "a", service)
	conn, err := net.Dial("tcp", local)
	tf.Check(t, err)
	defer conn.Close()
	_, err = conn.Write([]byte{1})
	tf.Check(t, err)
	<-accepted
	f.StopRelay()
	if err := <-ending; !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("the service's connection ended with %v", err)
	}
}

func TestAnUpgradeWaitsForAConsoleWarnsItAndHoldsNoActionBack(t *testing.T) {
	f := start(t)
	f.AddSupervised(tf.BotSpec{Name: "a", Policy: strings.Replace(tf.AllowConsole(t), "{", "{exec: true, ", 1)})
	attached := tf.Attach(t, f.Client, tf.StartConsole(t, f.Client, "a", cat))
	f.PublishScript("2.0.0")
	f.Roll(fleet.RolloutRequest{Target: "a", Version: "2.0.0"})
	tf.Await(t, "the warning", func() bool {
		return strings.Contains(attached.Notices.String(), "an upgrade of a is waiting for this console")
	})
	if run := f.Must(tf.Shell("a", "true")); !run.OK() {
		t.Errorf("got %+v", run)
	}
	attached.Echo("still here")
	tf.Check(t, attached.In.Close())
	_, err := attached.Wait()
	tf.Check(t, err)
	f.AwaitVersion("a", "2.0.0")
}

func TestAnUpgradeEndsAConsoleAtItsLimitAndALaterOneGetsTheWholeWait(t *testing.T) {
	const limit = 500 * time.Millisecond
	f := start(t)
	h := addBot(f, time.Hour, limit)
	for range 2 {
		attached := tf.Attach(t, f.Client, tf.StartConsole(t, f.Client, "a", cat))
		attached.Echo("here")
		began := time.Now()
		resume, err := h.Quiesce(t.Context())
		tf.Check(t, err)
		if waited := time.Since(began); waited < limit {
			t.Errorf("it waited only %s", waited)
		}
		_, err = attached.Wait()
		wantError(t, err, "the bot is being upgraded")
		_, err = f.StartConsole(t.Context(), "a", cat)
		wantError(t, err, "about to restart")
		resume()
	}
}
