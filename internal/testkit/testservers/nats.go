package testservers

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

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
	build := exec.Command("go", "tool", "-n", "nats-server")
	build.Env = append(os.Environ(), "CGO_ENABLED=0", "GOFLAGS="+strings.ReplaceAll(os.Getenv("GOFLAGS"), "-race", ""))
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
	for i, deadline := 0, time.Now().Add(4*time.Minute); i < count; {
		if response, err := http.Get("http://" + monitors[i] + "/healthz"); err == nil && response.Body.Close() == nil && response.StatusCode == http.StatusOK {
			i++
		} else if time.Sleep(50 * time.Millisecond); time.Now().After(deadline) {
			n.Servers[i].failed()
		}
	}
	return n
}
