//go:build unix

package cluster_test

import (
	"io"
	"net"
	"testing"

	"github.com/edgectl/edgectl/fleet"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
	"github.com/edgectl/edgectl/internal/transport"
)

func TestAConsoleAndAForwardThroughAFrontOutliveTheLead(t *testing.T) {
	for _, kind := range []transport.Kind{transport.H3, transport.H2} {
		t.Run(string(kind), func(t *testing.T) {
			w := start(t, 2)
			lead, fronts := w.roles()
			service := tf.ServeTCP(t, func(conn *net.TCPConn) { _, _ = io.Copy(conn, conn) })
			w.botAt(fronts[0], kind, "edge", tf.AllowConsole(t, service))
			operator := w.through(kind, fronts[0])
			started := eventually(w, "a console", func() (*fleet.Console, error) {
				return operator.StartConsole(t.Context(), "edge", tf.ConsoleScript("cat"))
			})
			console := tf.Attach(t, operator, started.ID)
			local, _ := tf.Forwarded(t, operator, "edge", service)
			console.Echo("before\n")
			tf.Await(t, "an answer through the forward", func() bool { return echoes(local) })

			lead.stop()
			console.Echo("after\n")
			tf.Await(t, "an answer through the next lead", func() bool { return echoes(local) })
			tf.Check(t, console.In.Close())
			if exitCode, err := console.Wait(); exitCode != 0 || err != nil {
				t.Fatalf("the console ended with %d, %v", exitCode, err)
			}
			w.AwaitExit(started.ID)
			if shown := console.Out.String(); shown != "before\nafter\n" {
				t.Errorf("the operator saw %q", shown)
			}
			if recorded := tf.Recorded(t, operator, started.ID); recorded != "before\r\nafter\r\n" {
				t.Errorf("the recording holds %q", recorded)
			}
		})
	}
}

// echoes tells whether a new connection gives back what it is sent.
func echoes(address string) bool {
	conn, err := net.Dial("tcp", address)
	if err != nil {
		return false
	}
	defer conn.Close()
	_, _ = io.WriteString(conn, "ping")
	answer, _ := io.ReadAll(io.LimitReader(conn, int64(len("ping"))))
	return string(answer) == "ping"
}
