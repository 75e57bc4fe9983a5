package main

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os/user"
	"strings"
	"time"

	"github.com/creack/pty"
)

// console measures the echo of a key beside ssh, and a forward beside ssh -L, as whole processes.
func console(b *bench) error {
	own, err := user.Current()
	if err != nil {
		return err
	}
	c := &consoleBench{bench: b, noise: make([]byte, 1<<20), repeats: sized(b, 1000, 200), rounds: sized(b, 5, 3)}
	_, _ = rand.NewChaCha8([32]byte{}).Read(c.noise) // it does not compress
	if c.service, err = c.startService(); err != nil {
		return err
	}
	if c.relay, err = b.startRelay(""); err != nil {
		return err
	}
	policy := fmt.Sprintf("allow: {console: [%q], forward: [%q]}\n", own.Username, c.service)
	bots, err := c.relay.addBots(botSpec{prefix: "console", count: 1, policy: policy})
	if err != nil {
		return err
	}
	c.bot = bots[0].name
	if c.ssh, err = b.startSSH(); err != nil {
		return err
	}
	if err := c.echoOfAKey(); err != nil {
		return err
	}
	return c.forwards()
}

type consoleBench struct {
	*bench
	relay *relay
	ssh   *sshServer
	bot   string
	// service is the address that is forwarded to. Each connection carries noise, repeats times over.
	service         string
	noise           []byte
	repeats, rounds int
}

func (c *consoleBench) echoOfAKey() error {
	const echo = "stty raw -echo; printf ready; exec cat"
	ours, err := c.typingAt(c.edgectl, "console", c.bot, "--", "sh", "-c", echo)
	if err != nil {
		return err
	}
	// Later versions of ssh hold each key back for up to 20 ms, unless told not to.
	theirs, err := c.typingAt("ssh", "-F", c.ssh.config, "-t", "-o", "IgnoreUnknown=ObscureKeystrokeTiming", "-o", "ObscureKeystrokeTiming=no", "host", echo)
	if err != nil {
		return err
	}
	length := sized(c.bench, time.Second, time.Second/2)
	times, err := alternate(c.rounds, latencyOf(length, ours), latencyOf(length, theirs))
	if err != nil {
		return err
	}
	c.less(row{Name: "console: echo of a key", Unit: "µs", Ours: times[0], Peer: times[1], PeerName: "ssh", Target: 0.5})
	return nil
}

// typingAt starts a program in a terminal, and returns the call that types a key at it and waits for the echo.
func (c *consoleBench) typingAt(argv ...string) (call, error) {
	cmd := c.command(c.relay.env, argv...)
	terminal, err := pty.StartWithSize(cmd, &pty.Winsize{Cols: 80, Rows: 24})
	if err != nil {
		return nil, err
	}
	c.onCleanUp(func() { _, _, _ = cmd.Process.Kill(), cmd.Wait(), terminal.Close() })
	screen := bufio.NewReader(terminal)
	for shown := ""; !strings.HasSuffix(shown, "ready"); {
		next, err := screen.ReadByte()
		if err != nil {
			return nil, fmt.Errorf("%s did not start: %s", argv[0], shown)
		}
		shown += string(next)
	}
	return func(n int) error {
		key := []byte{byte('a' + n%26)}
		if _, err := terminal.Write(key); err != nil {
			return err
		}
		echoed, err := screen.ReadByte()
		return errors.Join(err, checkEcho([]byte{echoed}, key))
	}, nil
}

// The first byte of a connection to the service says which way the noise goes.
const upward, downward = 'u', 'd'

func toOrFrom(way byte) string { return map[byte]string{upward: "to", downward: "from"}[way] }

// startService answers noise with whether it was whole, and sends noise when asked to.
func (c *consoleBench) startService() (address string, err error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	c.onCleanUp(func() { _ = listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			// The caller finds out if any of this fails.
			way := make([]byte, 1)
			_, _ = conn.Read(way)
			if way[0] == downward {
				_ = c.sendNoise(conn)
			} else if way[0] == upward && c.receiveNoise(conn) == nil {
				_, _ = conn.Write(way)
			}
			_ = conn.Close()
		}
	}()
	return listener.Addr().String(), nil
}

func (c *consoleBench) sendNoise(to io.Writer) error {
	for range c.repeats {
		if _, err := to.Write(c.noise); err != nil {
			return err
		}
	}
	return nil
}

func (c *consoleBench) receiveNoise(from io.Reader) error {
	got := make([]byte, len(c.noise))
	for range c.repeats {
		if _, err := io.ReadFull(from, got); err != nil {
			return err
		}
		if !bytes.Equal(got, c.noise) {
			return errors.New("the bytes that came through differ")
		}
	}
	return nil
}

func (c *consoleBench) forwards() error {
	ours, err := c.startForward(func(route string) []string { return []string{c.edgectl, "forward", c.bot, route} })
	if err != nil {
		return err
	}
	theirs, err := c.startForward(func(route string) []string { return []string{"ssh", "-F", c.ssh.config, "-N", "-L", route, "host"} })
	if err != nil {
		return err
	}
	// A jump host stands where the relay does. It is there to show what the second hop costs, and has no target.
	jumping, err := c.startForward(func(route string) []string {
		return []string{"ssh", "-F", c.ssh.config, "-J", "jump", "-N", "-L", route, "host"}
	})
	if err != nil {
		return err
	}
	for _, way := range []byte{upward, downward} {
		rates, err := alternate(c.rounds, c.carrying(ours, way), c.carrying(theirs, way), c.carrying(jumping, way))
		if err != nil {
			return err
		}
		name := "forward " + toOrFrom(way) + " a bot"
		c.more(row{Name: name, Unit: "MB/s", Ours: rates[0], Peer: rates[1], PeerName: "ssh -L", Target: 0.8})
		c.more(row{Name: name + ", two hops each", Unit: "MB/s", Ours: rates[0], Peer: rates[2], PeerName: "ssh -J -L"})
	}
	return nil
}

// startForward runs the command that forwards LOCAL:HOST:PORT, and returns the local address.
func (c *consoleBench) startForward(command func(route string) []string) (string, error) {
	address, err := freeAddress()
	if err != nil {
		return "", err
	}
	_, port, _ := net.SplitHostPort(address)
	forward, err := c.spawn(c.relay.env, command(port+":"+c.service)...)
	if err != nil {
		return "", err
	}
	return address, c.awaitPort(forward, address)
}

// carrying is the trial of one new connection's megabytes a second.
func (c *consoleBench) carrying(address string, way byte) trial {
	return func() (float64, error) {
		start := time.Now()
		conn, err := net.Dial("tcp", address)
		if err != nil {
			return 0, err
		}
		defer conn.Close()
		first := []byte{way}
		if _, err = conn.Write(first); err != nil {
			return 0, err
		}
		if way == downward {
			err = c.receiveNoise(conn)
		} else if err = c.sendNoise(conn); err == nil {
			_, err = io.ReadFull(conn, first)
		}
		return float64(c.repeats*len(c.noise)) / 1e6 / time.Since(start).Seconds(), err
	}
}
