package store

import (
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nkeys"

	"github.com/edgectl/edgectl/internal/identity"
	"github.com/edgectl/edgectl/internal/testkit/testservers"
)

func save(t *testing.T, data []byte) string {
	path := filepath.Join(t.TempDir(), "file")
	check(t, os.WriteFile(path, data, 0o600))
	return path
}

// operatorMode returns the servers' configuration for an account with this much disk, and its user's credentials.
func operatorMode(disk int64) (config string, credentials []byte) {
	operator, account, system, user := must(nkeys.CreateOperator()), must(nkeys.CreateAccount()), must(nkeys.CreateAccount()), must(nkeys.CreateUser())
	ours, theirs := jwt.NewAccountClaims(must(account.PublicKey())), jwt.NewAccountClaims(must(system.PublicKey()))
	ours.Limits.JetStreamLimits = jwt.JetStreamLimits{DiskStorage: disk, Streams: -1, Consumer: -1}
	config = fmt.Sprintf("operator: %s\nsystem_account: %s\nresolver: MEMORY\nresolver_preload { %[2]s: %s, %s: %s }\n",
		must(jwt.NewOperatorClaims(must(operator.PublicKey())).Encode(operator)),
		theirs.Subject, must(theirs.Encode(operator)), ours.Subject, must(ours.Encode(operator)))
	return config, must(jwt.FormatUserConfig(must(jwt.NewUserClaims(must(user.PublicKey())).Encode(account)), must(user.Seed())))
}

func TestAClusterIsReachedWithCredentialsAndTLSAndItsLimitIsKnown(t *testing.T) {
	authority := must(identity.NewAuthority())
	certificate := must(authority.Issue([]string{"127.0.0.1"}))
	accounts, credentials := operatorMode(300 << 20)
	servers := testservers.StartNATSWith(t, 3, accounts+fmt.Sprintf("authorization { timeout: 30 }\ntls { cert_file: %q, key_file: %q, timeout: 30 }",
		save(t, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate.Certificate[0]})),
		save(t, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(certificate.PrivateKey))}))))
	config := NATS{URL: "tls://" + servers.Servers[0].Address, Credentials: save(t, credentials), CA: save(t, authority.PEM())}

	for want, wrong := range map[string]NATS{
		"Authorization": {URL: config.URL, CA: config.CA},
		"certificate":   {URL: config.URL, Credentials: config.Credentials},
	} {
		if _, err := Join(t.Context(), wrong, quiet()); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("without its %s: %v", want, err)
		}
	}
	c := join(t, config)
	s := lead(t, c, "relay")
	// A log may be allowed more than the account has, since that is not set aside.
	must(must(s.Log(t.Context(), "log", Retention{Bytes: 8 << 30})).Append([]byte("entry")))
	c.measure(t.Context())
	if s.Room().Total != 100<<20 {
		t.Errorf("three copies in 300 MiB leave %+v", s.Room())
	}
}
