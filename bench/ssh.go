package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/edgectl/edgectl/internal/testkit/testnet"
)

// sshServer is an sshd that lets this user in with a key.
type sshServer struct {
	dir, address string
	// config is the client's file for -F. Any host name in it means this server.
	config string
}

func (b *bench) startSSH() (*sshServer, error) {
	address, err := freeAddress()
	if err != nil {
		return nil, err
	}
	return b.startSSHAt(address, func(argv ...string) []string { return argv })
}

// startSSHAt starts the server on address, with the command line that place makes of its own.
func (b *bench) startSSHAt(address string, place func(argv ...string) []string) (*sshServer, error) {
	sshd, err := exec.LookPath("sshd")
	if err != nil {
		return nil, fmt.Errorf("this benchmark needs OpenSSH's server: %w", err)
	}
	dir, err := b.folder("ssh")
	if err != nil {
		return nil, err
	}
	args, config, err := testnet.ConfigureSSH(dir, address)
	if err != nil {
		return nil, err
	}
	s := &sshServer{dir: dir, address: address, config: config}
	server, err := b.spawn(nil, place(append([]string{sshd}, args...)...)...)
	if err != nil {
		return nil, err
	}
	return s, b.await(server, func() error {
		_, err := b.output(nil, s.argv("true")...)
		return err
	})
}

// argv runs a command on the server, over a fresh connection.
func (s *sshServer) argv(command ...string) []string {
	return append([]string{"ssh", "-F", s.config, "host"}, command...)
}

// ansibleEnv returns the environment in which Ansible, at its fastest, takes the server for so many hosts: h1, h2 and so on.
func (s *sshServer) ansibleEnv(hosts int) ([]string, error) {
	inventory := filepath.Join(s.dir, "inventory")
	err := os.WriteFile(inventory, fmt.Appendf(nil, "h[1:%d] ansible_python_interpreter=/usr/bin/python3\n", hosts), 0o600)
	// Each host keeps its connection open between rounds, and ends it soon after the last.
	return []string{
		"ANSIBLE_INVENTORY=" + inventory, fmt.Sprint("ANSIBLE_FORKS=", hosts), "ANSIBLE_PIPELINING=1", "ANSIBLE_HOME=" + s.dir, "LC_ALL=C.UTF-8",
		"ANSIBLE_SSH_CONTROL_PATH_DIR=" + s.dir, "ANSIBLE_SSH_ARGS=-F " + s.config + " -o ControlMaster=auto -o ControlPersist=20s",
	}, err
}
