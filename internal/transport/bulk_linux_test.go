package transport

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/edgectl/edgectl/internal/testkit/testnet"
)

func TestOnALongLossyPathBulkTakesBBRAtBothEndsOrElseTheLink(t *testing.T) {
	ns := testnet.Isolate(t)
	if ns == nil {
		return
	}
	line := testnet.Line{BitsPerSecond: 100e6, RoundTrip: 5 * longPath, Loss: 0.01, Seed: 1}
	path := ns.Path(line)
	var listener *Listener
	if err := path.AtFar(func() (err error) {
		listener, err = Listen(path.FarIP+":0", "")
		return err
	}); err != nil {
		t.Fatal(err)
	}
	r := serve(t, listener, newCertificate())
	r.serveWay()
	conn, _ := r.linkBy(t, H3, r.Addr())

	const size = 500_000
	stream := openBulk(t, conn, AnySize, "/echo")
	bounceUntilMoved(t, stream)
	out, back := path.FromNear().TCPBytes, path.FromFar().TCPBytes
	mustBounce(t, stream, size)
	out, back = path.FromNear().TCPBytes-out, path.FromFar().TCPBytes-back
	if out < size || back < size {
		t.Errorf("of %d bytes each way, TCP carried %d out and %d back", size, out, back)
	}
	allowed, _ := os.ReadFile("/proc/sys/net/ipv4/tcp_allowed_congestion_control")
	if len(allowed) == 0 {
		allowed, _ = os.ReadFile("/proc/sys/net/ipv4/tcp_available_congestion_control")
	}
	sockets := []string{testnet.Need(t, "ss"), "--tcp", "--info", "--numeric", "state", "established"}
	for _, argv := range [][]string{sockets, path.FarArgv(sockets...)} {
		said := string(must(exec.CommandContext(t.Context(), argv[0], argv[1:]...).Output()))
		if strings.Contains(string(allowed), "bbr") && !strings.Contains(said, "bbr") {
			t.Errorf("%s says:\n%s", argv, said)
		}
	}

	line.DropTCP = true
	path.Set(line)
	conn, _ = r.linkBy(t, H3, r.Addr())
	mustBounce(t, openBulk(t, conn, size, "/echo"), size)
	if way := wayOf(t, conn.Bulk(minBulk)); way != "link" {
		t.Errorf("with TCP dropped, a request went by a %s", way)
	}
}
