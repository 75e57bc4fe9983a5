package testnet

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// ConfigureSSH writes in dir the keys and settings of an sshd at an address, which lets this user in.
// It returns the server's arguments, and the client's file for -F, in which any host name means that server.
func ConfigureSSH(dir, address string) (serverArgs []string, clientConfig string, err error) {
	for _, key := range []string{"host", "user"} {
		if said, err := exec.Command("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", filepath.Join(dir, key)).CombinedOutput(); err != nil {
			return nil, "", fmt.Errorf("ssh-keygen: %w: %s", err, said)
		}
	}
	if os.Geteuid() == 0 {
		_ = os.MkdirAll("/run/sshd", 0o755) // as root it will not start without it, and says so
	}
	host, port, _ := net.SplitHostPort(address)
	server := fmt.Sprintf("ListenAddress %s\nHostKey %s/host\nAuthorizedKeysFile %[2]s/user.pub\nPidFile none\nStrictModes no\n"+
		"UsePAM no\nUseDNS no\nPasswordAuthentication no\nMaxStartups 100\nSubsystem sftp internal-sftp\n", address, dir)
	client := fmt.Sprintf("HostName %s\nPort %s\nIdentityFile %s/user\nUserKnownHostsFile %[3]s/known\n"+
		"StrictHostKeyChecking accept-new\nBatchMode yes\nLogLevel ERROR\nCiphers aes128-gcm@openssh.com\n", host, port, dir)
	serverConfig, clientConfig := filepath.Join(dir, "sshd_config"), filepath.Join(dir, "ssh_config")
	err = errors.Join(os.WriteFile(serverConfig, []byte(server), 0o600), os.WriteFile(clientConfig, []byte(client), 0o600))
	return []string{"-D", "-e", "-f", serverConfig}, clientConfig, err
}

// SSH starts an sshd until the test ends. It returns its address, and the client's file as ConfigureSSH does.
func SSH(t testing.TB) (address, clientConfig string) {
	t.Helper()
	sshd := Need(t, "sshd")
	address = newFolder(t).serve(func(address string) *exec.Cmd {
		args, config, err := ConfigureSSH(t.TempDir(), address)
		check(t, err)
		clientConfig = config
		return exec.Command(sshd, args...)
	})
	return address, clientConfig
}
