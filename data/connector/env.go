package connector

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/data/follow"
)

// Env is all that a connector may reach. On a bot it is the owner's policy, whose refusals are a *fleet.Problem with status 403.
type Env interface {
	// Connection returns a checked connection that has a URL.
	Connection(name string) (*Connection, error)
	// Dial connects on behalf of c, to its own address or one that its server named. network is tcp or unix.
	Dial(ctx context.Context, c *Connection, network, address string) (net.Conn, error)
	// AdmitListen refuses what Listen and ListenUDP would, for a source that has its port open already.
	AdmitListen(address string) error
	// Listen opens a TCP port.
	Listen(ctx context.Context, address string) (net.Listener, error)
	// ListenUDP opens a UDP port.
	ListenUDP(ctx context.Context, address string) (*net.UDPConn, error)
	// Open opens a regular file for reading.
	Open(path string) (*os.File, error)
	// Stat describes what path leads to.
	Stat(path string) (fs.FileInfo, error)
	// List calls each for what a folder holds, without following links, until it returns false.
	List(dir string, each func(fs.FileInfo) bool) error
	// Database returns the path of c's file, for a driver that must open it by itself.
	Database(c *Connection) (string, error)
	// Journal runs journalctl on the journal in dir, or on the system's, until it exits or ctx ends.
	Journal(ctx context.Context, dir string, args []string, stdout, stderr io.Writer) error
}

// DialTimeout bounds each step of connecting: the dial, TLS, and the login.
const DialTimeout = 15 * time.Second

// Machine is the Env that refuses nothing, as on the relay.
type Machine struct {
	follow.OS
	// Connections returns the fleet file's connection of that name, or nil. It may itself be nil.
	Connections func(name string) *Connection
}

// Connection implements Env.
func (m Machine) Connection(name string) (*Connection, error) {
	var c *Connection
	if m.Connections != nil {
		c = m.Connections(name)
	}
	if c == nil || c.URL == "" {
		return nil, fleet.NotFound("there is no connection %q here", fleet.Clip(name, 80)).WithHint("give it a url under `connections:`")
	}
	return c, c.Check()
}

// Dial implements Env.
func (Machine) Dial(ctx context.Context, _ *Connection, network, address string) (net.Conn, error) {
	return (&net.Dialer{Timeout: DialTimeout}).DialContext(ctx, network, address)
}

// AdmitListen implements Env.
func (Machine) AdmitListen(string) error { return nil }

// Listen implements Env.
func (Machine) Listen(ctx context.Context, address string) (net.Listener, error) {
	return new(net.ListenConfig).Listen(ctx, "tcp", address)
}

// ListenUDP implements Env.
func (Machine) ListenUDP(ctx context.Context, address string) (*net.UDPConn, error) {
	conn, err := new(net.ListenConfig).ListenPacket(ctx, "udp", address)
	udp, _ := conn.(*net.UDPConn)
	return udp, err
}

// Database implements Env.
func (Machine) Database(c *Connection) (string, error) { return c.Path(), nil }

// Journal implements Env.
func (Machine) Journal(ctx context.Context, dir string, args []string, stdout, stderr io.Writer) error {
	if dir != "" {
		args = append([]string{"--directory=" + dir}, args...)
	}
	cmd := exec.CommandContext(ctx, "journalctl", args...)
	cmd.Stdout, cmd.Stderr = stdout, stderr
	return cmd.Run()
}

// DialTLS dials as env does, and then starts TLS if secure is set, verifying the host in address.
func DialTLS(ctx context.Context, env Env, c *Connection, address string, secure bool) (net.Conn, error) {
	conn, err := env.Dial(ctx, c, "tcp", address)
	if err != nil || !secure {
		return conn, err
	}
	ctx, cancel := context.WithTimeout(ctx, DialTimeout)
	defer cancel()
	config := c.TLS()
	config.ServerName, _, _ = net.SplitHostPort(address)
	client := tls.Client(conn, config)
	if err := client.HandshakeContext(ctx); err != nil {
		_ = conn.Close()
		return nil, fmt.Errorf("start TLS with %s: %w", address, err)
	}
	return client, nil
}
