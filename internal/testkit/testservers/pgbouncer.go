package testservers

import (
	"fmt"
	"os"
	"os/exec"
	"testing"

	"github.com/edgectl/edgectl/internal/testkit/testnet"
)

// PgBouncer starts that pooler before a PostgreSQL, in transaction mode. It has several
// connections to the server and takes them in turn, so a client seldom gets the same one twice running.
func PgBouncer(t testing.TB, postgres *Process) *Process {
	t.Helper()
	program, p := testnet.Need(t, "pgbouncer"), newProcess(t)
	users := p.write("users", fmt.Sprintf("%q %q\n", "edge", Password))
	p.launch(func() *exec.Cmd {
		settings := p.write("pgbouncer.ini", fmt.Sprintf(`[databases]
postgres = host=127.0.0.1 port=%s
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = %s
unix_socket_dir =
auth_type = scram-sha-256
auth_file = %s
pool_mode = transaction
min_pool_size = 4
server_round_robin = 1
`, postgres.port, p.port, users))
		if os.Geteuid() == 0 { // it will not run as root
			return exec.Command(program, "--user=nobody", settings)
		}
		return exec.Command(program, settings)
	})
	return p.setURL("postgres", "/postgres")
}
