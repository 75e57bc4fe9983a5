package main

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
)

// sshServer is an sshd on loopback that lets this user in with a key.
type sshServer struct {
	dir, address string
	// config is the client's file for -F. Any host name in it means this server.
	config string
}

func (b *bench) startSSH() (*sshServer, error) {
	sshd, err := exec.LookPath("sshd")
	if err != nil {
		return nil, fmt.Errorf("this benchmark needs OpenSSH's server: %w", err)
	}
	dir, err := b.folder("ssh")
	if err != nil {
		return nil, err
	}
	address, err := freeAddress()
	if err != nil {
		return nil, err
	}
	for _, key := range []string{"host", "user"} {
		if _, err := b.output(nil, "ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", filepath.Join(dir, key)); err != nil {
			return nil, err
		}
	}
	_, port, _ := net.SplitHostPort(address)
	s := &sshServer{dir: dir, address: address, config: filepath.Join(dir, "ssh_config")}
	for name, text := range map[string]string{
		"sshd_config": fmt.Sprintf("ListenAddress %s\nHostKey %s/host\nAuthorizedKeysFile %[2]s/user.pub\nPidFile none\nStrictModes no\n"+
			"UsePAM no\nUseDNS no\nPasswordAuthentication no\nMaxStartups 100\nSubsystem sftp internal-sftp\n", address, dir),
		"ssh_config": fmt.Sprintf("HostName 127.0.0.1\nPort %s\nIdentityFile %s/user\nUserKnownHostsFile %[2]s/known\n"+
			"StrictHostKeyChecking accept-new\nBatchMode yes\nLogLevel ERROR\nCiphers aes128-gcm@openssh.com\n", port, dir),
	} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			return nil, err
		}
	}
	if os.Geteuid() == 0 {
		_ = os.MkdirAll("/run/sshd", 0o755) // as root it will not start without it, and says so
	}
	server, err := b.spawn(nil, sshd, "-D", "-e", "-f", filepath.Join(dir, "sshd_config"))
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
