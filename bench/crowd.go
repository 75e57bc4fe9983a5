package main

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	ps "github.com/shirou/gopsutil/v4/process"
	"golang.org/x/sync/errgroup"

	"github.com/edgectl/edgectl/internal/testkit/crowd"
	"github.com/edgectl/edgectl/internal/transport"
)

const (
	// perLoad is the most clients in one load process, and minLoads the fewest processes.
	perLoad, minLoads = 15_000, 2
	// wholeMark starts the line that a load process prints each time that its last client has connected.
	wholeMark = "whole:"
	// crowdTime is how long a crowd has to connect.
	crowdTime = 10 * time.Minute
)

// setting returns the number in an environment variable, or usual.
func setting(variable string, usual int) int {
	if n, err := strconv.Atoi(os.Getenv(variable)); err == nil && n > 0 {
		return n
	}
	return usual
}

// dialsAtOnce is how many clients of one load process may be connecting.
func dialsAtOnce() int { return setting("BENCH_DIALS", 64) }

// botCrowd is a load process of simulated bots.
func botCrowd(ctx context.Context, token, kind, prefix, size string) error {
	config := crowd.Config{
		Token: token, Transport: transport.Kind(kind), Prefix: prefix, Dials: dialsAtOnce(),
		Whole: func(t crowd.Tally) { fmt.Printf("%s %+v\n", wholeMark, t) },
	}
	config.Size, _ = strconv.Atoi(size)
	c, err := crowd.New(config)
	if err != nil {
		return err
	}
	return c.Run(ctx)
}

// natsCrowd is a load process of NATS clients, which reconnect as they do by default, but for ever.
func natsCrowd(ctx context.Context, dir, address, prefix, size string) error {
	config, err := peerTLS(dir)
	if err != nil {
		return err
	}
	count, _ := strconv.Atoi(size)
	var connected atomic.Int64
	up := func(conn *nats.Conn) {
		// The server has the subscriptions once it has answered this.
		_ = conn.Flush()
		if connected.Add(1) == int64(count) {
			fmt.Println(wholeMark)
		}
	}
	var clients errgroup.Group
	clients.SetLimit(dialsAtOnce())
	for n := range count {
		clients.Go(func() error {
			conn, err := nats.Connect("tls://"+address, nats.Secure(config), nats.Timeout(peerTimeout), nats.MaxReconnects(-1),
				nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}), // or each timeout is printed
				nats.ReconnectHandler(up), nats.DisconnectErrHandler(func(*nats.Conn, error) { connected.Add(-1) }))
			for _, subject := range []string{"all", prefix + strconv.Itoa(n)} {
				if err == nil {
					_, err = conn.Subscribe(subject, func(m *nats.Msg) { _ = m.Respond(m.Data) })
				}
			}
			if err == nil {
				up(conn)
			}
			return err
		})
	}
	if err = clients.Wait(); err == nil {
		<-ctx.Done()
	}
	return err
}

// natsHub is a NATS server with no store that, like a relay, asks each client for a certificate.
func natsHub(ctx context.Context, dir, address string) error {
	config, err := peerTLS(dir)
	if err != nil {
		return err
	}
	config.ClientAuth = tls.RequireAnyClientCert
	at := netip.MustParseAddrPort(address)
	s, err := server.NewServer(&server.Options{
		Host: at.Addr().String(), Port: int(at.Port()), TLSConfig: config, TLSTimeout: peerTimeout.Seconds(), AuthTimeout: peerTimeout.Seconds(), NoSigs: true,
	})
	if err == nil {
		s.Start()
		<-ctx.Done()
	}
	return err
}

// loads are the processes that hold a server's clients.
type loads struct {
	bench     *bench
	processes []*process
	wholes    []int // how often each had been whole when it was last waited for
}

// startLoads shares size clients among processes. Those of the first are named a-0, a-1 and so on.
func (b *bench) startLoads(size int, role string, args ...string) (*loads, error) {
	count := max(minLoads, (size+perLoad-1)/perLoad)
	l := &loads{bench: b, wholes: make([]int, count)}
	for i := range count {
		share := (size + i) / count
		p, err := b.spawn(nil, append(b.childArgv(role, args...), fmt.Sprintf("%c-", 'a'+i), strconv.Itoa(share))...)
		if err != nil {
			return nil, err
		}
		l.processes = append(l.processes, p)
	}
	return l, nil
}

// mark makes awaitWhole ignore what has happened so far.
func (l *loads) mark() {
	for i, p := range l.processes {
		text, _ := os.ReadFile(p.log)
		l.wholes[i] = bytes.Count(text, []byte(wholeMark))
	}
}

// awaitWhole waits until, since the last mark, each process has had all of its clients connected.
func (l *loads) awaitWhole() error {
	deadline := time.After(crowdTime)
	for i := 0; i < len(l.processes); {
		p := l.processes[i]
		text, _ := os.ReadFile(p.log)
		if lines := strings.Split(string(text), wholeMark); len(lines)-1 > l.wholes[i] {
			if tally := strings.TrimSpace(lines[len(lines)-1]); tally != "" {
				l.bench.notef("    load %d so far: %s", i, tally)
			}
			i++
			continue
		}
		select {
		case <-p.exited:
			text, _ = os.ReadFile(p.log)
			return fmt.Errorf("a load process exited: %s", text)
		case <-deadline:
			return errors.New("the clients did not all connect")
		case <-time.After(20 * time.Millisecond):
		}
	}
	return nil
}

// usage is what a process holds, and has used.
type usage struct {
	resident float64 // bytes
	cpu      time.Duration
}

func (p *process) usage() (usage, error) {
	handle, err := ps.NewProcess(int32(p.Process.Pid))
	if err != nil {
		return usage{}, err
	}
	times, err := handle.Times()
	if err != nil {
		return usage{}, err
	}
	memory, err := handle.MemoryInfo()
	if err != nil {
		return usage{}, err
	}
	return usage{float64(memory.RSS), time.Duration((times.User + times.System) * float64(time.Second))}, nil
}

// stop ends a process as a service manager would.
func (p *process) stop() {
	_ = p.Process.Signal(syscall.SIGTERM)
	<-p.exited
}

// again starts a process that has ended with the same arguments.
func (b *bench) again(p *process) (*process, error) { return b.spawn(p.Env, p.Args...) }
