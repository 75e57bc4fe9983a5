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
	p := newProcess(t, options...)
	p.run(p.postgresCommand("initdb", "--no-sync", "--username=edge", "--auth=scram-sha-256", "--encoding=UTF8", "--locale=C", "--pwfile="+p.write("password", Password)))
	return p.servePostgres()
}

// PostgresReplica starts a hot standby of a PostgreSQL.
func PostgresReplica(t testing.TB, primary *Process) *Process {
	t.Helper()
	p := newProcess(t)
	p.run(p.postgresCommand("pg_basebackup", "--no-sync", "--checkpoint=fast", "--write-recovery-conf", "--dbname="+primary.URL))
	return p.servePostgres()
}

func (p *Process) postgresCommand(program string, args ...string) *exec.Cmd {
	p.t.Helper()
	initdb := "initdb"
	if found, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb"); len(found) > 0 {
		initdb = found[len(found)-1]
	}
	args = append([]string{filepath.Join(filepath.Dir(testnet.Need(p.t, initdb)), program), "-D", p.path("data")}, args...)
	if os.Geteuid() == 0 { // it will not run as root
		args = append([]string{testnet.Need(p.t, "setpriv"), "--reuid=65534", "--regid=65534", "--clear-groups"}, args...)
	}
	return exec.Command(args[0], args[1:]...)
}

func (p *Process) servePostgres() *Process {
	p.t.Helper()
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
		return strings.Contains(string(said), "ready to accept")
	}
	p.launch(func() *exec.Cmd {
		return p.postgresCommand("postgres", append(secure, "-F", "-h", "127.0.0.1", "-p", p.port, "-k", p.dir, "-c", "shared_buffers=32MB", "-c", "dynamic_shared_memory_type=mmap")...)
	})
	p.SecureURL = p.setURL("postgres", "/postgres").URL + "?sslmode=verify-full"
	return p
}
