package relay

import (
	"crypto/tls"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/identity"
	"github.com/edgectl/edgectl/internal/transport"
)

const (
	// renewal is how long before its end the relay's own certificate is made again.
	renewal = 90 * 24 * time.Hour
	// reread is how often the outside certificate's files are read again.
	reread = time.Minute
)

// certificates picks what the relay shows to each caller.
type certificates struct {
	authority         *identity.Authority
	hosts             []string
	certFile, keyFile string
	log               *slog.Logger

	mu           sync.Mutex
	own, outside *tls.Certificate
	read         time.Time
}

func serverTLS(authority *identity.Authority, hosts []string, config *Config) (*tls.Config, error) {
	c := &certificates{authority: authority, hosts: hosts, certFile: config.TLSCert, keyFile: config.TLSKey, log: config.Log}
	var err error
	c.own, err = authority.Issue(hosts)
	return &tls.Config{
		MinVersion: tls.VersionTLS13, GetCertificate: c.pick,
		// A caller is its key, which the gateway looks up. One with none may have a bearer key.
		ClientAuth: tls.RequestClientCert,
		// No caller of ours resumes, and tickets cost a fleet's worth of work at each restart.
		SessionTicketsDisabled: true,
	}, err
}

// loadOutsideCertificate returns nil if there is none.
func loadOutsideCertificate(certFile, keyFile string) (*tls.Certificate, error) {
	if certFile == "" && keyFile == "" {
		return nil, nil
	}
	if certFile == "" || keyFile == "" {
		return nil, fleet.Invalid("--tls-cert and --tls-key go together")
	}
	certificate, err := tls.LoadX509KeyPair(certFile, keyFile)
	if err != nil {
		return nil, fleet.Invalid("cannot use %s with %s: %v", certFile, keyFile, err).WithHint("both must be PEM, and belong together")
	}
	return &certificate, nil
}

func (c *certificates) pick(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.certFile != "" && !slices.Contains(hello.SupportedProtos, transport.ALPN) {
		if time.Since(c.read) > reread {
			c.read = time.Now()
			if fresh, err := loadOutsideCertificate(c.certFile, c.keyFile); err == nil {
				c.outside = fresh
			} else {
				c.log.Warn("keeping the last certificate", "error", err)
			}
		}
		if c.outside != nil && hello.SupportsCertificate(c.outside) == nil {
			return c.outside, nil
		}
	}
	// One that was made while the clock was ahead is not valid yet.
	if time.Until(c.own.Leaf.NotAfter) < renewal || time.Now().Before(c.own.Leaf.NotBefore) {
		fresh, err := c.authority.Issue(c.hosts)
		if err != nil {
			return nil, err
		}
		c.own = fresh
	}
	return c.own, nil
}
