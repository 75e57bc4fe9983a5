package testnet

import (
	"bytes"
	"io"
	"math/rand/v2"
	"net"
	"os/exec"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// connectAcross returns both ends of a TCP connection over the path.
func connectAcross(t *testing.T, path *Path) (near, far net.Conn) {
	var listener net.Listener
	check(t, path.AtFar(func() (err error) {
		listener, err = net.Listen("tcp", path.FarIP+":0")
		return err
	}))
	defer listener.Close()
	near, err := net.Dial("tcp", listener.Addr().String())
	check(t, err)
	far, err = listener.Accept()
	check(t, err)
	t.Cleanup(func() { _, _ = near.Close(), far.Close() })
	return near, far
}

// congestionControl chooses one for conn, unless choice is empty, and returns the one in use.
func congestionControl(t *testing.T, conn net.Conn, choice string) (name string) {
	raw, err := conn.(*net.TCPConn).SyscallConn()
	check(t, err)
	check(t, raw.Control(func(fd uintptr) {
		if choice != "" {
			check(t, unix.SetsockoptString(int(fd), unix.IPPROTO_TCP, unix.TCP_CONGESTION, choice))
		}
		name, err = unix.GetsockoptString(int(fd), unix.IPPROTO_TCP, unix.TCP_CONGESTION)
		check(t, err)
	}))
	return name
}

func TestAPathReallyDropsPacketsAndCountsThem(t *testing.T) {
	ns := Isolate(t)
	if ns == nil {
		return
	}
	path := ns.Path(Line{BitsPerSecond: 100e6, RoundTrip: 2 * time.Millisecond, Loss: 0.02})
	near, far := connectAcross(t, path)
	for _, conn := range []net.Conn{near, far} {
		if got := congestionControl(t, conn, ""); got != "cubic" {
			t.Errorf("%s starts with %s", conn.LocalAddr(), got)
		}
	}
	if got := congestionControl(t, near, "reno"); got != "reno" {
		t.Errorf("a socket that chose reno has %s", got)
	}

	sent := make([]byte, 500_000)
	_, _ = rand.NewChaCha8([32]byte{}).Read(sent)
	go func() { _, _ = near.Write(sent) }()
	got := make([]byte, len(sent))
	_, err := io.ReadFull(far, got)
	check(t, err)
	if !bytes.Equal(got, sent) {
		t.Error("the bytes that arrived differ")
	}
	if out := path.FromNear(); out.Lost == 0 || out.TCPBytes <= int64(len(sent)) || out.UDPBytes != 0 {
		t.Errorf("counted %+v", out)
	}

	argv := path.FarArgv(Need(t, "ip"), "address")
	said, err := exec.Command(argv[0], argv[1:]...).CombinedOutput()
	if err != nil || !strings.Contains(string(said), path.FarIP) {
		t.Errorf("a program at the far end: %v\n%s", err, said)
	}
}

func TestAPathBlocksOneProtocolAndPassesTheOther(t *testing.T) {
	ns := Isolate(t)
	if ns == nil {
		return
	}
	path := ns.Path(Line{})
	nearTCP, farTCP := connectAcross(t, path)
	var farUDP *net.UDPConn
	check(t, path.AtFar(func() (err error) {
		farUDP, err = net.ListenUDP("udp", &net.UDPAddr{IP: net.ParseIP(path.FarIP)})
		return err
	}))
	defer farUDP.Close()
	nearUDP, err := net.Dial("udp", farUDP.LocalAddr().String())
	check(t, err)
	defer nearUDP.Close()

	// Packets keep their order, so the second's arrival shows that the first has met its fate.
	send := func(blocked, passing, receiver net.Conn, letter byte) {
		t.Helper()
		before := path.FromNear().Blocked
		for _, conn := range []net.Conn{blocked, passing} {
			_, err := conn.Write([]byte{letter})
			check(t, err)
		}
		got := make([]byte, 1)
		_, err := receiver.Read(got)
		check(t, err)
		if got[0] != letter || path.FromNear().Blocked == before {
			t.Errorf("sent %c, got %s, and counted %+v", letter, got, path.FromNear())
		}
	}
	path.Set(Line{DropUDP: true})
	send(nearUDP, nearTCP, farTCP, 'a')
	path.Set(Line{DropTCP: true})
	send(nearTCP, nearUDP, farUDP, 'b')
	if got := path.FromNear().UDPBytes; got != 2*(ipv4HeaderSize+8+1) {
		t.Errorf("two datagrams of a byte came to %d", got)
	}
}

func TestANamespaceInUseIsNotClaimed(t *testing.T) {
	if Isolate(t) == nil {
		return
	}
	if _, err := ClaimNetwork(); err == nil || !strings.Contains(err.Error(), "not a new namespace") {
		t.Errorf("got %v", err)
	}
}
