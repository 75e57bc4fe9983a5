package testnet

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// NearIP is the address of a Network's own namespace, on each of its paths. The range is reserved for benchmarks.
const NearIP = "198.18.0.1"

// packetsInFlight bounds what one direction holds, in the device and again on the line.
const packetsInFlight = 16384

// Network is the new network namespace that this process was started in, as by `unshare --net`.
type Network struct{ paths atomic.Int32 }

// ClaimNetwork brings up loopback and NearIP. It refuses a namespace that is in use, such as a machine's own.
func ClaimNetwork() (*Network, error) {
	interfaces, err := net.Interfaces()
	if err != nil {
		return nil, err
	}
	for _, each := range interfaces {
		if each.Flags&net.FlagUp != 0 {
			return nil, fmt.Errorf("%s is up, so this is not a new namespace", each.Name)
		}
	}
	if err := configure("link set lo up", "address add "+NearIP+"/32 dev lo"); err != nil {
		return nil, err
	}
	return &Network{}, nil
}

// Path joins this process's namespace, the near end, to a new one, the far end, which has no other way out.
// Every IP packet between them passes through this process, so TCP and QUIC meet the same Line.
//
// TCP uses Cubic at both ends, whatever the machine's default. That is a setting of the route, which Linux applies as a
// connection is made: a socket that wants another must choose it after connect or accept.
type Path struct {
	// Number counts the Network's paths from 1.
	Number int
	// FarIP is the far end's address.
	FarIP string

	device    string
	namespace *os.File
	near, far *os.File
	out, back direction
	closed    chan struct{}
	work      sync.WaitGroup
}

// NewPath makes a far end, and the path to it. A Network may have many.
func (n *Network) NewPath(line Line) (*Path, error) {
	number := int(n.paths.Add(1))
	p := &Path{Number: number, FarIP: fmt.Sprintf("198.19.%d.%d", number/250, 1+number%250), device: fmt.Sprint("path", number), closed: make(chan struct{})}
	p.Set(line)
	if err := p.connect(); err != nil {
		p.Close()
		return nil, fmt.Errorf("make a path between network namespaces: %w", err)
	}
	p.carry(&p.out, p.near, p.far)
	p.carry(&p.back, p.far, p.near)
	return p, nil
}

func (p *Path) connect() (err error) {
	if p.namespace, err = newNamespace(); err != nil {
		return err
	}
	up := fmt.Sprintf("link set %s txqueuelen %d up", p.device, packetsInFlight)
	if p.near, err = openTUN(p.device); err != nil {
		return err
	}
	if err := configure(up); err != nil {
		return err
	}
	err = p.AtFar(func() (err error) {
		if p.far, err = openTUN(p.device); err != nil {
			return err
		}
		return configure("link set lo up", "address add "+p.FarIP+"/32 dev "+p.device, up)
	})
	if err != nil {
		return err
	}
	return p.SetCongestionControl("cubic")
}

// SetCongestionControl gives the TCP connections that are made from now on another default, such as "bbr", at both ends.
func (p *Path) SetCongestionControl(name string) error {
	route := func(from, to string) error {
		return configure(fmt.Sprintf("route replace %s dev %s src %s congctl %s", to, p.device, from, name))
	}
	return errors.Join(route(NearIP, p.FarIP), p.AtFar(func() error { return route(p.FarIP, NearIP) }))
}

// Set changes the line, for the packets that are sent from now on.
func (p *Path) Set(line Line) {
	p.out.set(line, 1)
	p.back.set(line, 2)
}

// FromNear returns what the near end has sent so far.
func (p *Path) FromNear() Traffic { return p.out.counted() }

// FromFar returns what the far end has sent so far.
func (p *Path) FromFar() Traffic { return p.back.counted() }

// Bytes returns the IP bytes that both ends have sent so far.
func (p *Path) Bytes() int64 { return p.FromNear().Bytes + p.FromFar().Bytes }

// AtFar calls do at the far end. The sockets that do opens and the programs that it starts stay there.
// Goroutines that it starts are at the near end, so it suits a listener better than a client that dials for itself.
func (p *Path) AtFar(do func() error) error { return inNamespace(p.namespace, do) }

// FarArgv returns the command line that runs a program at the far end. The process that it starts becomes that program.
func (p *Path) FarArgv(argv ...string) []string {
	return append([]string{"nsenter", fmt.Sprintf("--net=/proc/%d/fd/%d", os.Getpid(), p.namespace.Fd())}, argv...)
}

// Close removes the path. The far namespace goes with its last socket and process.
func (p *Path) Close() {
	close(p.closed)
	for _, file := range []*os.File{p.near, p.far, p.namespace} {
		_ = file.Close() // it is nil if connect failed
	}
	p.work.Wait()
}

// carry takes packets from one device to the other, until the path is closed.
func (p *Path) carry(way *direction, from, to *os.File) {
	flying := make(chan packet, packetsInFlight)
	p.work.Go(func() {
		defer close(flying)
		buffer := make([]byte, 64<<10)
		for {
			n, err := from.Read(buffer)
			if err != nil {
				return
			}
			// The kernel looks for IPv6 routers of its own accord, which is nobody's traffic.
			if n < ipv4HeaderSize || buffer[0]>>4 != 4 {
				continue
			}
			if due, arrives := way.admit(buffer[:n], time.Now()); arrives {
				flying <- packet{bytes.Clone(buffer[:n]), due}
			}
		}
	})
	p.work.Go(func() {
		for next := range flying {
			if wait := time.Until(next.due); wait > 0 {
				select {
				case <-time.After(wait):
				case <-p.closed:
				}
			}
			if time.Since(next.due) > tolerance {
				way.countLate()
			}
			_, _ = to.Write(next.data) // it fails only once the path is closed
		}
	})
}

// configure runs commands of `ip` in the calling thread's namespace.
func configure(commands ...string) error {
	program, err := lookPath("ip")
	if err != nil {
		return err
	}
	ip := exec.Command(program, "-batch", "-")
	ip.Stdin = strings.NewReader(strings.Join(commands, "\n") + "\n")
	if said, err := ip.CombinedOutput(); err != nil {
		return fmt.Errorf("ip %s: %w: %s", strings.Join(commands, "; "), err, said)
	}
	return nil
}
