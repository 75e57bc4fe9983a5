package testservers

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/edgectl/edgectl/internal/testkit/testnet"
)

// Postgres starts PostgreSQL, whose user may do anything.
func Postgres(t testing.TB, options ...Option) *Process {
	t.Helper()
	initdb := "initdb"
	if found, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb"); len(found) > 0 {
		initdb = found[len(found)-1]
	}
	bin, p := filepath.Dir(testnet.Need(t, initdb)), newProcess(t, options...)
	command := func(program string, args ...string) *exec.Cmd {
		args = append([]string{filepath.Join(bin, program), "-D", p.path("data")}, args...)
		if os.Geteuid() == 0 { // it will not run as root
			args = append([]string{testnet.Need(t, "setpriv"), "--reuid=65534", "--regid=65534", "--clear-groups"}, args...)
		}
		return exec.Command(args[0], args[1:]...)
	}
	p.run(command("initdb", "--no-sync", "--username=edge", "--auth=scram-sha-256", "--encoding=UTF8", "--locale=C", "--pwfile="+p.write("password", Password)))
	var secure []string
	if p.CA != "" {
		secure = []string{"-c", "ssl=on", "-c", "ssl_cert_file=" + p.path(certificateFile), "-c", "ssl_key_file=" + p.path(keyFile)}
		p.must(os.Chmod(p.path(keyFile), 0o600))
		if os.Geteuid() == 0 {
			p.must(os.Chown(p.path(keyFile), 65534, 65534))
		}
	}
	p.quit = os.Interrupt
	p.ready = func() bool {
		said, _ := os.ReadFile(p.path("log"))
		return strings.Contains(string(said), "ready to accept connections")
	}
	p.launch(func() *exec.Cmd {
		return command("postgres", append(secure, "-F", "-h", "127.0.0.1", "-p", p.port, "-k", p.dir, "-c", "shared_buffers=32MB", "-c", "dynamic_shared_memory_type=mmap")...)
	})
	p.SecureURL = p.setURL("postgres", "/postgres").URL + "?sslmode=verify-full"
	return p
}
