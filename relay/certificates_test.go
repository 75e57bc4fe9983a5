package relay_test

import (
	"crypto/tls"
	"crypto/x509"
	"path/filepath"
	"testing"

	"github.com/edgectl/edgectl/internal/testkit/testclock"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
)

func TestCurlTrustsTheRelayOnceItsClockIsPutRight(t *testing.T) {
	binary, clock := testclock.Binary(t), testclock.New(t)
	data, config, address := t.TempDir(), t.TempDir(), tf.FreeAddress(t)
	clock.Set(2 * testclock.Year)
	tf.Spawn(t, []string{clock.Env(), "EDGECTL_CONFIG=" + config}, binary, "relay", "serve", "--data", data, "--listen", address)
	tf.AwaitAdmin(t, config)
	clock.Set(0)

	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(tf.Read(filepath.Join(data, "ca.pem"))))
	conn, err := tls.Dial("tcp", address, &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS13})
	tf.Check(t, err)
	tf.Check(t, conn.Close())
}
