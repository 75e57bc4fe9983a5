package testservers

import (
	"os"
	"os/exec"
	"testing"

	"github.com/edgectl/edgectl/internal/testkit/testnet"
)

// Mosquitto starts an MQTT broker that queues without limit, and forgets its sessions when it stops.
func Mosquitto(t testing.TB, options ...Option) *Process {
	t.Helper()
	server, passwd, p := testnet.Need(t, "mosquitto"), testnet.Need(t, "mosquitto_passwd"), newProcess(t, options...)
	p.run(exec.Command(passwd, "-c", "-b", p.path("passwords"), "edge", Password))
	p.must(os.Chmod(p.path("passwords"), 0o644))
	var secure string
	if p.CA != "" {
		port := p.freePort()
		p.SecureURL = loginURL("mqtts", "127.0.0.1:"+port, "")
		secure = "listener " + port + " 127.0.0.1\ncertfile " + p.path(certificateFile) + "\nkeyfile " + p.path(keyFile) + "\n"
	}
	p.launch(func() *exec.Cmd {
		return exec.Command(server, "-c", p.write("mosquitto.conf",
			secure+"listener "+p.port+" 127.0.0.1\npassword_file "+p.path("passwords")+"\nmax_queued_messages 0\nset_tcp_nodelay true\n"+p.settings))
	})
	return p.setURL("mqtt", "")
}

// MosquittoRights limits the user to these lines of an acl_file.
func MosquittoRights(lines string) Option {
	return func(p *Process) { p.settings += "acl_file " + p.write("rights", "user edge\n"+lines+"\n") + "\n" }
}
