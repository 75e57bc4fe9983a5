package testfleet

import (
	"crypto/tls"
	"crypto/x509"
	"net/http"
	"os"
	"sync"
	"sync/atomic"
)

// URL returns the address of a path on the relay.
func (f *Fleet) URL(path string) string { return "https://" + f.Config.Listen + path }

// TLS returns the settings of a client that trusts the relay's authority, and has no certificate.
func (f *Fleet) TLS() *tls.Config {
	f.T.Helper()
	pem, err := os.ReadFile(f.Relay.CAFile())
	Check(f.T, err)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(pem)
	return &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS13}
}

// HTTP returns an ordinary client that trusts the relay's authority, as curl would.
// It never uses a connection that was made before the relay last started.
func (f *Fleet) HTTP() *http.Client {
	f.T.Helper()
	pools := &poolPerStart{trust: f.TLS(), starts: f.starts, pools: map[int64]*http.Transport{}}
	f.T.Cleanup(pools.CloseIdleConnections)
	return &http.Client{Transport: pools}
}

// poolPerStart has a pool of connections for each start of the relay. To empty one pool would
// not be enough, since a dial that is under way joins it later, and then fails the next POST.
type poolPerStart struct {
	trust  *tls.Config
	starts *atomic.Int64

	mu    sync.Mutex
	pools map[int64]*http.Transport
}

func (p *poolPerStart) RoundTrip(request *http.Request) (*http.Response, error) {
	return p.current().RoundTrip(request)
}

func (p *poolPerStart) current() *http.Transport {
	p.mu.Lock()
	defer p.mu.Unlock()
	start := p.starts.Load()
	if p.pools[start] == nil {
		p.pools[start] = &http.Transport{TLSClientConfig: p.trust.Clone(), ForceAttemptHTTP2: true}
	}
	return p.pools[start]
}

func (p *poolPerStart) CloseIdleConnections() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, pool := range p.pools {
		pool.CloseIdleConnections()
	}
}
