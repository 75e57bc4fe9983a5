package testservers

import (
	"os"
	"os/exec"
	"syscall"
	"testing"

	"github.com/edgectl/edgectl/internal/testkit/testnet"
)

// RabbitMQ starts an AMQP broker, with a port mapper of its own.
func RabbitMQ(t testing.TB, options ...Option) *Process {
	t.Helper()
	// The one on Debian's PATH is a wrapper that uses the system's folders.
	program := "/usr/lib/rabbitmq/bin/rabbitmq-server"
	if _, err := os.Stat(program); err != nil {
		program = "rabbitmq-server"
	}
	server, epmd, mapper, p := testnet.Need(t, program), testnet.Need(t, "epmd"), newProcess(t), newProcess(t, options...)
	mapper.launch(func() *exec.Cmd { return exec.Command(epmd, "-address", "127.0.0.1", "-port", mapper.port) })
	var secure string
	if p.CA != "" {
		address := testnet.FreeAddress(t)
		p.SecureURL = loginURL("amqps", address, "")
		secure = "listeners.ssl.1 = " + address + "\nssl_options.certfile = " + p.path(certificateFile) + "\nssl_options.keyfile = " + p.path(keyFile) + "\n"
	}
	p.quit = syscall.SIGTERM
	p.launch(func() *exec.Cmd {
		cmd := exec.Command(server)
		cmd.Env = append(os.Environ(), "HOME="+p.dir, "ERL_EPMD_PORT="+mapper.port, "ERL_EPMD_ADDRESS=127.0.0.1",
			"RABBITMQ_NODENAME=test@localhost", "RABBITMQ_DIST_PORT="+p.freePort(), "RABBITMQ_LOGS=-",
			"RABBITMQ_MNESIA_BASE="+p.path("data"), "RABBITMQ_LOG_BASE="+p.dir, "RABBITMQ_CONF_ENV_FILE="+p.path("none"),
			"RABBITMQ_ENABLED_PLUGINS_FILE="+p.write("plugins", "[].\n"),
			"RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS=+S 1:1 +sbwt none +sbwtdcpu none +sbwtdio none -start_epmd false -kernel inet_dist_use_interface {127,0,0,1}",
			"RABBITMQ_CONFIG_FILE="+p.write("rabbitmq.conf", secure+"listeners.tcp.1 = "+p.Address+"\nhandshake_timeout = 120000\ndefault_user = edge\ndefault_pass = "+Password+"\n"+p.settings))
		return cmd
	})
	return p.setURL("amqp", "")
}
