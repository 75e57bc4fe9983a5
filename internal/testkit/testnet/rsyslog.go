package testnet

import (
	"fmt"
	"net"
	"os/exec"
	"path/filepath"
	"testing"
)

// Rsyslog starts a real rsyslogd that takes TCP on loopback and follows the rules, and returns its address. It ends with the test.
func Rsyslog(t testing.TB, rules string) string {
	t.Helper()
	rsyslogd, dir := Need(t, "rsyslogd"), newFolder(t)
	return dir.serve(func(address string) *exec.Cmd {
		host, port, _ := net.SplitHostPort(address)
		config := fmt.Sprintf(`
global(workDirectory=%q net.enableDNS="off")
module(load="imtcp")
input(type="imtcp" address=%q port=%q ruleset="test")
ruleset(name="test") { %s }
action(type="omfile" file=%q)
`, dir.path, host, port, rules, filepath.Join(dir.path, "own.log"))
		// Without -d it ignores the interrupt that ends a test's servers.
		return exec.Command(rsyslogd, "-n", "-d", "-i", "NONE", "-f", dir.write("rsyslog.conf", config))
	})
}
