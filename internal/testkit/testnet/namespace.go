package testnet

import (
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"testing"
)

const (
	isolatedVariable = "TESTNET_ISOLATED"
	tunDevice        = "/dev/net/tun"
)

// Namespace is a network namespace that has only loopback, and that the whole test runs in.
type Namespace struct {
	t       *testing.T
	network *Network
}

// NeedNamespaces is Need for the right to make namespaces, and the programs that manage them. It returns unshare.
func NeedNamespaces(t testing.TB) string {
	t.Helper()
	NeedRoot(t)
	unshare := Need(t, "unshare")
	Need(t, "ip")
	Need(t, "nft")
	if said, err := exec.Command(unshare, "--net", "true").CombinedOutput(); err != nil {
		lack(t, "this test needs a network namespace: "+string(said))
	}
	return unshare
}

// Isolate runs the test again, alone, in a process with a network namespace of its own.
// There it returns the Namespace. Here it returns nil once that run has passed:
//
//	ns := testnet.Isolate(t)
//	if ns == nil {
//		return
//	}
func Isolate(t *testing.T) *Namespace {
	t.Helper()
	unshare := NeedNamespaces(t)
	if os.Getenv(isolatedVariable) == t.Name() {
		network, err := ClaimNetwork()
		check(t, err)
		return &Namespace{t, network}
	}
	self, err := os.Executable()
	check(t, err)
	pattern := "^" + strings.ReplaceAll(regexp.QuoteMeta(t.Name()), "/", "$/^") + "$"
	again := exec.CommandContext(t.Context(), unshare, "--net", self, "-test.v", "-test.timeout=5m", "-test.run="+pattern)
	again.Env = append(os.Environ(), isolatedVariable+"="+t.Name())
	if said, err := again.CombinedOutput(); err != nil || !strings.Contains(string(said), "--- PASS: "+t.Name()+" ") {
		t.Fatalf("in its namespace: %v\n%s", err, said)
	}
	return nil
}

// Path makes a Path from this namespace, which ends with the test.
func (n *Namespace) Path(line Line) *Path {
	n.t.Helper()
	NeedFile(n.t, tunDevice)
	path, err := n.network.NewPath(line)
	check(n.t, err)
	n.t.Cleanup(path.Close)
	return path
}

// SetMTU limits the size of packets.
func (n *Namespace) SetMTU(bytes int) {
	n.t.Helper()
	n.run("ip", "link", "set", "lo", "mtu", strconv.Itoa(bytes))
}

// DropUDP has the firewall drop all UDP while on, without a word to the sender.
func (n *Namespace) DropUDP(on bool) {
	n.t.Helper()
	rules := "add table inet testnet; flush table inet testnet"
	if on {
		rules += "; add chain inet testnet in { type filter hook input priority 0; }; add rule inet testnet in meta l4proto udp drop"
	}
	n.run("nft", rules)
}

func (n *Namespace) run(program string, args ...string) {
	n.t.Helper()
	if said, err := exec.Command(Need(n.t, program), args...).CombinedOutput(); err != nil {
		n.t.Fatalf("%s %s: %v\n%s", program, strings.Join(args, " "), err, said)
	}
}
