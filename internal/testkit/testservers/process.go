// Package testservers starts real servers on loopback, for as long as a test runs.
package testservers

import (
	"net"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/edgectl/edgectl/internal/testkit/testnet"
)

// Password is that of each server's user. Its signs all need escaping in a URL.
const Password = "s3cr@t/pa?ss"

// Process is a server that a test started.
type Process struct {
	// Address is its host and port, and URL that of a connection to it.
	Address, URL string
	// With the option TLS, SecureURL is that of a connection on TLS, whose certificate is CA.
	SecureURL, CA string

	t    testing.TB
	dir  string
	port string
	// settings are more lines for a broker's configuration file.
	settings string
	// quit is the signal that stops it.
	quit    os.Signal
	command func() *exec.Cmd
	ready   func() bool
	stop    func()
	exited  <-chan struct{}
}

// Option changes a server before it starts.
type Option func(*Process)

// TLS has a server take connections on TLS as well, with a certificate that nobody trusts.
func TLS(p *Process) {
	certificate, key := testnet.Certify(p.t)
	p.CA = string(certificate)
	p.write(certificateFile, p.CA)
	p.write(keyFile, p.CA+string(key))
}

// Setting adds a line to the configuration of Mosquitto or RabbitMQ.
func Setting(line string) Option { return func(p *Process) { p.settings += line + "\n" } }

// The key's file has the certificate too, as MongoDB wants it.
const certificateFile, keyFile = "certificate.pem", "key.pem"

// newProcess makes a folder that, unlike t.TempDir, a server can use after it has dropped root.
func newProcess(t testing.TB, options ...Option) *Process {
	t.Helper()
	dir, err := os.MkdirTemp("", "testservers")
	p := &Process{t: t, dir: dir, quit: os.Kill, stop: func() {}}
	p.must(err)
	t.Cleanup(func() {
		p.Stop()
		_ = os.RemoveAll(dir)
	})
	p.must(os.Chmod(dir, 0o777))
	p.ready = func() bool {
		conn, err := net.Dial("tcp", p.Address)
		return err == nil && conn.Close() == nil
	}
	for _, option := range options {
		option(p)
	}
	return p
}

func (p *Process) must(err error) {
	p.t.Helper()
	if err != nil {
		p.t.Fatal(err)
	}
}

func (p *Process) path(name string) string { return filepath.Join(p.dir, name) }

func (p *Process) write(name, text string) string {
	p.must(os.WriteFile(p.path(name), []byte(text), 0o644))
	return p.path(name)
}

func (p *Process) run(cmd *exec.Cmd) {
	p.t.Helper()
	cmd.Dir = p.dir
	if said, err := cmd.CombinedOutput(); err != nil {
		p.t.Fatalf("%s: %v\n%s", cmd.Path, err, said)
	}
}

func (p *Process) freePort() string {
	_, port, _ := net.SplitHostPort(testnet.FreeAddress(p.t))
	return port
}

// launch starts the server on a free port. Another program can take the port first, so it tries a few.
func (p *Process) launch(command func() *exec.Cmd) {
	p.t.Helper()
	p.command = command
	for range 3 {
		p.port = p.freePort()
		p.Address = "127.0.0.1:" + p.port
		if p.start() {
			return
		}
	}
	p.failed()
}

func (p *Process) failed() {
	p.t.Helper()
	said, _ := os.ReadFile(p.path("log"))
	p.t.Fatalf("the server did not start:\n%s", said)
}

func (p *Process) start() bool {
	log, err := os.Create(p.path("log"))
	p.must(err)
	defer log.Close()
	cmd, exited := p.command(), make(chan struct{})
	cmd.Dir, cmd.Stdout, cmd.Stderr = p.dir, log, log
	p.must(cmd.Start())
	go func() {
		_ = cmd.Wait()
		close(exited)
	}()
	p.stop = func() {
		_ = cmd.Process.Signal(p.quit)
		<-exited
	}
	p.exited = exited
	return p.await(p.ready)
}

// await waits for a condition of the running server. It returns false if the server exits first.
func (p *Process) await(holds func() bool) bool {
	for deadline := time.Now().Add(4 * time.Minute); time.Now().Before(deadline); {
		select {
		case <-p.exited:
			return false
		case <-time.After(50 * time.Millisecond):
		}
		if holds() {
			return true
		}
	}
	p.failed()
	return false
}

// Stop ends the server.
func (p *Process) Stop() { p.stop() }

// Start starts a stopped server again, with its data and on its port.
func (p *Process) Start() {
	p.t.Helper()
	if !p.start() {
		p.failed()
	}
}

func (p *Process) setURL(scheme, path string) *Process {
	p.URL = loginURL(scheme, p.Address, path)
	return p
}

func loginURL(scheme, address, path string) string {
	return (&url.URL{Scheme: scheme, User: url.UserPassword("edge", Password), Host: address, Path: path}).String()
}
