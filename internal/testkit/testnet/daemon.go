package testnet

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"
)

// folder holds a server's files. Unlike t.TempDir, it can be read after the server has dropped root.
type folder struct {
	t    testing.TB
	path string
}

func newFolder(t testing.TB) folder {
	t.Helper()
	path, err := os.MkdirTemp("", "testnet")
	check(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(path) })
	check(t, os.Chmod(path, 0o755))
	return folder{t, path}
}

func (f folder) write(name, text string) string {
	f.t.Helper()
	path := filepath.Join(f.path, name)
	check(f.t, os.WriteFile(path, []byte(text), 0o600))
	check(f.t, os.Chmod(path, 0o644))
	return path
}

// Certify returns a self-signed certificate for 127.0.0.1 and its key, as PEM.
func Certify(t testing.TB) (certificate, key []byte) {
	t.Helper()
	private, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	check(t, err)
	template := &x509.Certificate{
		Subject:     pkix.Name{CommonName: "testnet"},
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		NotBefore:   time.Now().Add(-time.Hour),
		NotAfter:    time.Now().Add(24 * time.Hour),
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, private.Public(), private)
	check(t, err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(private)
	check(t, err)
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER})
}

// certify writes what Certify returns, and also returns the certificate.
func (f folder) certify() (certificateFile, keyFile string, certificate []byte) {
	f.t.Helper()
	certificate, key := Certify(f.t)
	return f.write("certificate.pem", string(certificate)), f.write("key.pem", string(key)), certificate
}

// serve runs the one-process server that command gives for a free address, until the test
// ends. It returns the address once the server takes connections.
func (f folder) serve(command func(address string) *exec.Cmd) string {
	f.t.Helper()
	log, err := os.Create(filepath.Join(f.path, "log"))
	check(f.t, err)
	defer log.Close()
	// Another program can take the port before the server does.
	for range 3 {
		address := FreeAddress(f.t)

		server := command(address)
		server.Stdout, server.Stderr = log, log
		check(f.t, server.Start())
		exited := make(chan struct{})
		go func() {
			_ = server.Wait()
			close(exited)
		}()
		f.t.Cleanup(func() {
			_ = server.Process.Signal(os.Interrupt)
			<-exited
		})
		if listens(address, exited) {
			return address
		}
	}
	said, _ := os.ReadFile(log.Name())
	f.t.Fatalf("the server did not start:\n%s", said)
	return ""
}

func listens(address string, exited <-chan struct{}) bool {
	for deadline := time.Now().Add(4 * time.Minute); time.Now().Before(deadline); {
		select {
		case <-exited:
			return false
		case <-time.After(10 * time.Millisecond):
		}
		if conn, err := net.Dial("tcp", address); err == nil {
			return conn.Close() == nil
		}
	}
	return false
}
