package main

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"strings"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/identity"
	"github.com/edgectl/edgectl/internal/testkit/testnet"
	"github.com/edgectl/edgectl/internal/transport"
)

// syncTrees measures cp beside rsync over ssh, as whole processes: a tree of
// small files, the same again, a small change to a large file, and one file to many bots.
func syncTrees(b *bench) error {
	dir, err := b.folder("sync")
	if err != nil {
		return err
	}
	s := &syncBench{bench: b, folder: dir, policy: fmt.Sprintf("allow: {read: [%q], write: [%[1]q]}\n", dir)}
	if s.relay, err = b.startRelay(""); err != nil {
		return err
	}
	bots, err := s.relay.addBots(botSpec{prefix: "sync", count: 1, policy: s.policy})
	if err != nil {
		return err
	}
	s.bot = bots[0].name
	if s.ssh, err = b.startSSH(); err != nil {
		return err
	}
	for _, step := range []func() error{s.tree, s.countOperator, s.smallChange, s.manyBots} {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

type syncBench struct {
	*bench
	relay               *relay
	ssh                 *sshServer
	bot, folder, policy string
	// counted is the environment of an operator who reaches the relay through path.
	counted []string
	path    *testnet.Forwarder
}

func (s *syncBench) run(env []string, argv ...string) error {
	_, err := s.output(env, argv...)
	return err
}

// sameFiles fails unless copied has each regular file of source.
func sameFiles(source, copied string) error {
	return filepath.WalkDir(source, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		want, err := os.ReadFile(path)
		got, _ := os.ReadFile(copied + strings.TrimPrefix(path, source))
		if err == nil && (got == nil || !bytes.Equal(got, want)) {
			return fmt.Errorf("the copy of %s in %s differs", path, copied)
		}
		return err
	})
}

func (s *syncBench) tree() error {
	root, err := s.output(nil, "go", "env", "GOROOT")
	if err != nil {
		return err
	}
	source, err := filepath.EvalSymlinks(filepath.Join(strings.TrimSpace(root), sized(s.bench, "src", "src/crypto")))
	if err != nil {
		return err
	}
	// A copy is done once it is on the disk. edgectl sees to that itself, and rsync's is synced for it.
	ours := func(to string) error { return s.run(s.relay.env, s.edgectl, "cp", source+"/.", s.bot+":"+to) }
	rsync := func(to string) error {
		// Go's own files may be read-only, and so would the copies of its folders be.
		err := s.run(nil, "rsync", "-a", "--chmod=Du+w", "-e", "ssh -F "+s.ssh.config, source+"/", "host:"+to)
		return errors.Join(err, s.run(nil, "sync", "-f", to))
	}
	var trials []trial
	for _, copyTo := range []func(string) error{ours, rsync} {
		// Each round has a new folder, and none is removed, since ext4 is slow to reuse the inodes of files just deleted.
		var to string
		again := func() (float64, error) {
			took, err := timed(func() error { return copyTo(to) })()
			if err != nil {
				return 0, err
			}
			return took, errors.Join(sameFiles(source, to), s.run(nil, "sync", "-f", to))
		}
		first := func() (float64, error) {
			parent, err := os.MkdirTemp(s.folder, "tree")
			if err != nil {
				return 0, err
			}
			to = filepath.Join(parent, "src")
			return again()
		}
		trials = append(trials, first, again)
	}
	// Neither side is to pay for reading the source from the disk, or for what was written before.
	if err := errors.Join(sameFiles(source, source), s.run(nil, "sync", "-f", s.folder)); err != nil {
		return err
	}
	times, err := alternate(sized(s.bench, 3, 1), trials...)
	if err != nil {
		return err
	}
	const peer = "rsync -a over ssh, then sync"
	s.less(row{Name: "cp of Go's source", Unit: "ms", Ours: times[0], Peer: times[2], PeerName: peer, Target: 1})
	s.less(row{Name: "the same again, unchanged", Unit: "ms", Ours: times[1], Peer: times[3], PeerName: peer, Target: 0.8})
	return nil
}

func (s *syncBench) forward(target string) (*testnet.Forwarder, error) {
	path, err := testnet.NewForwarder(target)
	if err == nil {
		s.onCleanUp(func() { _ = path.Close() })
	}
	return path, err
}

func (s *syncBench) countOperator() (err error) {
	if s.path, err = s.forward(s.relay.address); err != nil {
		return err
	}
	invite, err := s.relay.Invite(s.ctx, fleet.InviteRequest{Grant: fleet.Grant{Name: "counted", Role: fleet.RoleOperator}})
	if err != nil {
		return err
	}
	token, err := identity.ParseToken(invite.Token)
	if err != nil {
		return err
	}
	token.Relay = transport.Addresses{Direct: []string{s.path.Addr()}}
	s.counted = []string{"EDGECTL_CONFIG=" + filepath.Join(s.folder, "config"), "EDGECTL_CONTEXT="}
	return s.run(s.counted, s.edgectl, "login", "--token", token.Encode())
}

func noise(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return data
}

// smallChange counts what crosses the operator's network, both ways, with the handshakes.
func (s *syncBench) smallChange() error {
	sshPath, err := s.forward(s.ssh.address)
	if err != nil {
		return err
	}
	_, port, _ := net.SplitHostPort(sshPath.Addr())
	source, copied := filepath.Join(s.folder, "new"), filepath.Join(s.folder, "old")
	old := noise(sized[int](s.bench, 100e6, 20e6))
	counting := func(path *testnet.Forwarder, env []string, argv ...string) trial {
		places := rand.New(rand.NewPCG(1, 2))
		return func() (float64, error) {
			changed := bytes.Clone(old)
			copy(changed[places.IntN(len(old)-100):], strings.Repeat("changed...", 10))
			if err := errors.Join(os.WriteFile(copied, old, 0o600), os.WriteFile(source, changed, 0o600)); err != nil {
				return 0, err
			}
			before := path.Sent.Load() + path.Received.Load()
			if err := s.run(env, argv...); err != nil {
				return 0, err
			}
			return float64(path.Sent.Load()+path.Received.Load()-before) / 1000, sameFiles(source, copied)
		}
	}
	// -z shrinks rsync's list of the blocks that match. Without -I it would take files written in one second for the same.
	sizes, err := alternate(sized(s.bench, 3, 1),
		counting(s.path, s.counted, s.edgectl, "cp", source, s.bot+":"+copied),
		counting(sshPath, nil, "rsync", "-azI", "-e", "ssh -p "+port+" -F "+s.ssh.config, source, "host:"+copied))
	if err != nil {
		return err
	}
	name := fmt.Sprintf("100 bytes changed in %d MB", len(old)/1e6)
	s.less(row{Name: name, Unit: "kB", Ours: sizes[0], Peer: sizes[1], PeerName: "rsync -az over ssh", Target: 0.5})
	return nil
}

func (s *syncBench) manyBots() error {
	// Each bot works in a folder of its own, so that one path is another place on each.
	count, inOwnFolder := sized(s.bench, 100, 20), `cd "$(mktemp -d "$0/many.XXXXXX")" && exec "$@"`
	program := []string{"sh", "-c", inOwnFolder, s.folder, s.edgectl, "bot", "run"}
	if _, err := s.relay.addBots(botSpec{prefix: "many", count: count, policy: s.policy, program: program}); err != nil {
		return err
	}
	source, size := filepath.Join(s.folder, "file"), sized[int](s.bench, 20e6, 5e6)
	if err := os.WriteFile(source, noise(size), 0o600); err != nil {
		return err
	}
	before := s.path.Sent.Load()
	if err := s.run(s.counted, s.edgectl, "cp", source, "many*:/proc/self/cwd/", "--yes"); err != nil {
		return err
	}
	sent := s.path.Sent.Load() - before
	copies, _ := filepath.Glob(filepath.Join(s.folder, "many.*", "file"))
	if len(copies) != count {
		return fmt.Errorf("%d of %d bots have the file", len(copies), count)
	}
	for _, copied := range copies {
		if err := sameFiles(source, copied); err != nil {
			return err
		}
	}
	name := fmt.Sprintf("sent for one file to %d bots", count)
	s.less(row{Name: name, Unit: "MB", Ours: float64(sent) / 1e6, Peer: float64(size) / 1e6, PeerName: "the file, once", Target: 0.9})
	return nil
}
