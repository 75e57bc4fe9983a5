package testservers

import (
	"fmt"
	"net/http"
	"os/exec"
	"strings"
	"testing"

	"github.com/edgectl/edgectl/internal/testkit/testnet"
)

// NATS is a JetStream cluster.
type NATS struct {
	Servers []*Process
	// URL names every server, with the user's password.
	URL string
}

// NATSProgram returns the nats-server executable, which is built from the Go module.
func NATSProgram(t testing.TB) string {
	t.Helper()
	testnet.Slow(t)
	build := testnet.Go("", nil, "tool", "-n", "nats-server")
	build.Stderr = t.Output()
	program, err := build.Output()
	if err != nil {
		t.Fatalf("build nats-server: %v", err)
	}
	return strings.TrimSpace(string(program))
}

// StartNATS starts three servers, and waits until they have a leader.
func StartNATS(t testing.TB) *NATS {
	return StartNATSWith(t, 3, fmt.Sprintf("authorization { user: edge, password: %q, timeout: 30 }", Password))
}

// StartNATSWith starts any number of servers, with access as the part of their configuration that says who may connect.
func StartNATSWith(t testing.TB, count int, access string) *NATS {
	t.Helper()
	program, n := NATSProgram(t), new(NATS)
	var routes, monitors, urls []string
	for range count {
		p := newProcess(t)
		n.Servers = append(n.Servers, p)
		routes, monitors = append(routes, "127.0.0.1:"+p.freePort()), append(monitors, "127.0.0.1:"+p.freePort())
	}
	for i, p := range n.Servers {
		config := fmt.Sprintf("server_name: n%d\nhttp: %s\njetstream { store_dir: data, sync_interval: always }\n", i, monitors[i]) + access
		if count > 1 {
			config += fmt.Sprintf("\ncluster { name: test, listen: %s, no_advertise: true, routes: [nats://%s] }\n", routes[i], strings.Join(routes, ", nats://"))
		}
		file := p.write("nats.conf", config)
		p.launch(func() *exec.Cmd {
			return exec.Command(program, "-c", file, "-a", "127.0.0.1", "-p", p.port)
		})
		urls = append(urls, p.setURL("nats", "").URL)
	}
	n.URL = strings.Join(urls, ",")
	// A server is healthy only once most of them run, so all are started before any is waited for.
	for i, p := range n.Servers {
		if !p.await(func() bool { return natsIsHealthy(monitors[i]) }) {
			p.failed()
		}
	}
	return n
}

func natsIsHealthy(monitor string) bool {
	response, err := http.Get("http://" + monitor + "/healthz")
	if err != nil {
		return false
	}
	defer response.Body.Close()
	return response.StatusCode == http.StatusOK
}
