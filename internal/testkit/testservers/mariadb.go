package testservers

import (
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/edgectl/edgectl/internal/testkit/testnet"
)

// MariaDB starts MariaDB, whose user may do anything.
func MariaDB(t testing.TB, with ...Option) *Process {
	t.Helper()
	server, install, p := testnet.Need(t, "mariadbd"), testnet.Need(t, "mariadb-install-db"), newProcess(t, with...)
	options := []string{"--no-defaults", "--datadir=" + p.path("data"), "--tmpdir=" + p.dir, "--innodb-log-file-size=8M", "--innodb-buffer-pool-size=64M",
		"--innodb-flush-log-at-trx-commit=0", "--innodb-use-native-aio=0", "--debug-no-sync", "--skip-name-resolve",
		"--connect-timeout=120", "--net-read-timeout=120"}
	if os.Geteuid() == 0 {
		options = append(options, "--user=root")
	}
	p.run(exec.Command(install, append(options, "--skip-test-db")...))
	setup := p.write("setup.sql", "CREATE DATABASE IF NOT EXISTS edge CHARACTER SET utf8mb4;\nGRANT ALL ON *.* TO edge@'%' IDENTIFIED BY '"+Password+"';\n")
	if p.CA != "" {
		options = append(options, "--ssl-cert="+p.path(certificateFile), "--ssl-key="+p.path(keyFile))
	}
	p.quit = syscall.SIGTERM
	p.ready = func() bool {
		said, _ := os.ReadFile(p.path("log"))
		return strings.Contains(string(said), "ready for connections")
	}
	p.launch(func() *exec.Cmd {
		return exec.Command(server, append(options, "--bind-address=127.0.0.1", "--port="+p.port, "--socket="+p.path("socket"), "--init-file="+setup)...)
	})
	p.SecureURL = p.setURL("mysql", "/edge").URL + "?sslmode=verify-full"
	return p
}
