// Package access makes the owner's policy the environment of a bot's connectors.
package access

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"

	"github.com/edgectl/edgectl/botkit/policy"
	"github.com/edgectl/edgectl/data/connector"
	"github.com/edgectl/edgectl/fleet"
)

// journalFolder is what allow.read must cover for the system's journal to be read.
const journalFolder = "/var/log/journal"

// New returns an Env that asks the policy in force at each step. fleets returns the fleet
// file's connection of a name, or nil, and may itself be nil. What is open already stays
// open, so the caller restarts its sources when the policy changes.
func New(source *policy.Source, fleets func(name string) *connector.Connection) connector.Env {
	return &env{source, connector.Machine{Connections: fleets}}
}

type env struct {
	source  *policy.Source
	machine connector.Machine
}

func (e *env) policy() *policy.Policy {
	p, _ := e.source.Current() // after a bad edit, the last good one
	return p
}

func (e *env) Connection(name string) (*connector.Connection, error) {
	p := e.policy()
	if own, found := p.Connection(name); found {
		c := &connector.Connection{URL: own.URL, Private: true, Write: own.Write, Headers: own.Headers, CA: own.CA}
		if err := c.Check(); err != nil {
			return nil, fmt.Errorf("the connection %s in %s: %w", fleet.PrintableLine(name), p, err)
		}
		return c, nil
	}
	shared, err := e.machine.Connection(name)
	if shared == nil {
		return nil, fleet.Denied("this machine has no connection %q", fleet.Clip(name, 80)).
			WithHint("%s", p.ConnectionHint(name))
	}
	if err != nil {
		return nil, err
	}
	c := *shared
	c.Private = false // only the owner's word makes it so
	if c.Scheme() == "sqlite" {
		_, err = e.Database(&c)
	} else {
		err = p.AdmitConnect(c.Address())
	}
	if err != nil {
		return nil, err
	}
	return &c, nil
}

func (e *env) Dial(ctx context.Context, c *connector.Connection, network, address string) (net.Conn, error) {
	if !c.Private {
		if network != "tcp" {
			return nil, fleet.Denied("the fleet's connections cannot lead to a local socket").WithHint("this machine's owner can define the connection in %s", e.policy())
		}
		if err := e.policy().AdmitConnect(address); err != nil {
			return nil, err
		}
	}
	return e.machine.Dial(ctx, c, network, address)
}

func (e *env) AdmitListen(address string) error { return e.policy().AdmitListen(address) }

func (e *env) Listen(ctx context.Context, address string) (net.Listener, error) {
	if err := e.AdmitListen(address); err != nil {
		return nil, err
	}
	return e.machine.Listen(ctx, address)
}

func (e *env) ListenUDP(ctx context.Context, address string) (*net.UDPConn, error) {
	if err := e.AdmitListen(address); err != nil {
		return nil, err
	}
	return e.machine.ListenUDP(ctx, address)
}

func (e *env) Open(path string) (*os.File, error) {
	place, err := e.policy().Readable(path)
	if err != nil {
		return nil, err
	}
	defer place.Close()
	return place.Open()
}

func (e *env) Stat(path string) (fs.FileInfo, error) {
	place, err := e.policy().Readable(path)
	if err != nil {
		return nil, err
	}
	defer place.Close()
	return place.Stat()
}

func (e *env) List(dir string, each func(fs.FileInfo) bool) error {
	place, err := e.policy().Readable(dir)
	if err != nil {
		return err
	}
	defer place.Close()
	return place.ReadDir(each)
}

func (e *env) Database(c *connector.Connection) (string, error) {
	if c.Private {
		return c.Path(), nil
	}
	p := e.policy()
	path, err := resolved(p.Readable(c.Path()))
	if err == nil && c.Write {
		return resolved(p.Writable(c.Path()))
	}
	return path, err
}

// resolved returns the path of a place with its links followed, for a program that opens it by name.
func resolved(place *policy.Place, err error) (string, error) {
	if err != nil {
		return "", err
	}
	defer place.Close()
	if _, err := place.Stat(); err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(place.Path)
}

func (e *env) Journal(ctx context.Context, dir string, args []string, stdout, stderr io.Writer) error {
	// A journal that is kept only in memory has no folder there.
	if _, err := resolved(e.policy().Readable(cmp.Or(dir, journalFolder))); err != nil && (dir != "" || !errors.Is(err, fs.ErrNotExist)) {
		return err
	}
	return e.machine.Journal(ctx, dir, args, stdout, stderr)
}
