// Package relay wires the relay's services together. Each of them owns its
// routes and what it stores.
package relay

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/edgectl/edgectl/data/connector"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/contexts"
	"github.com/edgectl/edgectl/internal/disk"
	"github.com/edgectl/edgectl/internal/identity"
	"github.com/edgectl/edgectl/internal/transport"
	"github.com/edgectl/edgectl/relay/internal/cluster"
	"github.com/edgectl/edgectl/relay/internal/gateway"
	"github.com/edgectl/edgectl/relay/internal/sso"
	"github.com/edgectl/edgectl/relay/internal/store"
	"github.com/edgectl/edgectl/relay/internal/streams"
)

// DefaultListen is where a relay listens, on UDP and TCP, unless told otherwise.
const DefaultListen = ":7443"

// DefaultData returns the folder that a relay uses unless told otherwise.
func DefaultData() string { return disk.DataFolder("relay") }

// NATS says how to reach the cluster that a fleet's relays share.
type NATS = store.NATS

// OIDC names the identity provider at which people sign in.
type OIDC = sso.Provider

// Config says how to run a relay. Every field is optional.
type Config struct {
	Data string
	// Listen is for UDP and TCP. TunnelListen adds a plain HTTP port for the tunnel.
	Listen, TunnelListen string
	// Advertise (HOST:PORT) and AdvertiseTunnel (URLs) are where others reach the
	// relay. By default that is this machine's own addresses.
	Advertise, AdvertiseTunnel []string
	// TLSCert and TLSKey are files to show to callers that do not pin the relay's authority.
	TLSCert, TLSKey string
	// NATS, if it has a URL, holds the state in place of Data. PeerAddress (HOST:PORT) is then
	// where the other relays reach this one. By default that is this machine's own addresses.
	NATS        NATS
	PeerAddress string
	// OIDC, if it has an issuer, turns on single sign-on.
	OIDC OIDC
	// Lake is a folder, or s3://BUCKET/PREFIX. By default it is the folder lake in Data, and on a cluster there is none.
	Lake string
	// DiskReserve is how many bytes of the disk streams leave free. By default that is 1 GiB, or a tenth of a small disk.
	DiskReserve int64
	// History is how long runs are kept, and HistoryRuns how many at most.
	History     time.Duration
	HistoryRuns int
	// RecordingsRetain is how long the recording of a console is kept, and RecordingsQuota the bytes of all. By default they are 30 days and 8 GiB.
	RecordingsRetain time.Duration
	RecordingsQuota  int64
	// ContentQuota is the bytes of all the files of deployments, releases and plugins, and ContentGrace how long
	// one is kept after its upload although nothing needs it. By default they are 64 GiB and an hour.
	ContentQuota int64
	ContentGrace time.Duration
	// Patience is how long a bot that has gone away is waited for.
	Patience time.Duration
	// Connectors are the sources and sinks that the fleet file may name.
	Connectors connector.Kinds
	Version    string
	Log        *slog.Logger
	// Operator is where a fleet that has no admin gets its first admin's context.
	Operator contexts.Folder
}

// Relay is a relay that holds its ports and its folder.
type Relay struct {
	closers
	config Config
	// id is this process's alone.
	id         string
	started    time.Time
	listener   *transport.Listener
	addresses  transport.Addresses
	known      *about
	authority  *identity.Authority
	tls        *tls.Config
	newContext atomic.Pointer[string]
	// services is nil while another relay of the cluster leads.
	services atomic.Pointer[services]

	// These are nil unless it is on a cluster.
	node   *cluster.Node
	roster *cluster.Roster

	handler http.Handler
	// failed ends when it can serve no more, and halt begins its stop.
	failed context.Context
	halt   func()
}

// closers undo what has been opened, last first.
type closers []func()

func (c *closers) onClose(closer func()) { *c = append(*c, closer) }

func (c *closers) close() {
	for _, closer := range slices.Backward(*c) {
		closer()
	}
}

// open takes steps in order, and undoes them if one fails.
func (c *closers) open(ctx context.Context, steps ...func(context.Context) error) error {
	for _, step := range steps {
		if err := step(ctx); err != nil {
			c.close()
			return err
		}
	}
	return nil
}

// Open binds the ports and reads the store. Serve must follow, to let go of them.
func Open(ctx context.Context, config Config) (*Relay, error) {
	if config.Data == "" {
		config.Data = DefaultData()
	}
	if config.Listen == "" {
		config.Listen = DefaultListen
	}
	if config.Log == nil {
		config.Log = slog.Default()
	}
	r := &Relay{config: config, id: strings.ToLower(rand.Text()), started: time.Now().UTC()}
	start := r.startAlone
	if config.NATS.URL != "" {
		start = r.join
	}
	if err := r.open(ctx, r.bind, r.openFolder, start); err != nil {
		return nil, err
	}
	return r, nil
}

// bind comes first, so that wrong flags leave no folder behind.
func (r *Relay) bind(context.Context) (err error) {
	if err := r.config.OIDC.Check(); err != nil {
		return err
	}
	if _, err := loadOutsideCertificate(r.config.TLSCert, r.config.TLSKey); err != nil {
		return err
	}
	if held, _ := disk.Held(r.config.Data); held {
		// The folder explains a second start better than the port does. Lock waits a moment for it.
		unlock, err := disk.Lock(r.config.Data, "relay")
		if err != nil {
			return err
		}
		unlock()
	}
	if r.listener, err = transport.Listen(r.config.Listen, r.config.TunnelListen); err != nil {
		return err
	}
	r.onClose(func() { _ = r.listener.Close() })
	r.addresses, err = advertised(&r.config, r.listener)
	return err
}

func (r *Relay) startAlone(ctx context.Context) error {
	s, err := store.Open(filepath.Join(r.config.Data, storeFolder), r.config.Log)
	if err != nil {
		return err
	}
	all, err := r.openServices(ctx, s)
	if err != nil {
		return err
	}
	r.onClose(all.close)
	s.OnLoss(func(loss fleet.Loss) {
		all.events.Note(fleet.Event{Type: fleet.EventRelayDamaged, Detail: loss.String()})
	})
	r.services.Store(all)
	r.handler, r.failed, r.halt = all.gateway, s.Failed(), all.halt
	return nil
}

// Serve serves until ctx ends or, for a relay that is alone, its store fails. It then closes the relay.
func (r *Relay) Serve(ctx context.Context) error {
	defer r.close()
	serving, stop := context.WithCancel(context.WithoutCancel(ctx))
	halt := func() {
		r.halt()
		stop()
	}
	defer context.AfterFunc(ctx, halt)()
	defer context.AfterFunc(r.failed, halt)()
	defer stop()
	go r.fitCollector(serving)

	secret, err := r.authority.Key.MarshalText()
	if err != nil {
		return err
	}
	// Relays do not share this key, or one could be made to give the token that ends another's connections.
	resetKey := sha256.Sum256(append(secret, "stateless reset "+r.name()...))
	config := transport.ServeConfig{TLS: r.tls, Handler: r.handler, Log: r.config.Log, ResetKey: resetKey}
	if r.node != nil {
		config.TLS = r.node.Reluctant(r.tls)
		config.Home, config.Route = r.id, (&cluster.Tunnels{Node: r.node, Roster: r.roster}).Route
	}
	err = r.listener.Serve(serving, config)
	if cause := context.Cause(r.failed); cause != nil && r.node != nil {
		return cause
	} else if cause != nil {
		return fleet.AsProblem(fmt.Errorf("the relay stopped: %w", cause)).
			WithHint("nothing that it acknowledged is lost; check the room on %s, and start it again", r.config.Data)
	}
	return err
}

// Addr returns the address that the relay listens on.
func (r *Relay) Addr() string { return r.listener.Addr() }

// TunnelAddr returns the address of the plain HTTP port, or "".
func (r *Relay) TunnelAddr() string { return r.listener.TunnelAddr() }

// Addresses returns what this relay advertises.
func (r *Relay) Addresses() transport.Addresses { return r.addresses }

// CAFile returns the file that holds the authority's certificate.
func (r *Relay) CAFile() string { return filepath.Join(r.config.Data, caFile) }

// TLS returns the settings with which the relay greets its callers.
func (r *Relay) TLS() *tls.Config { return r.tls.Clone() }

// NewContext returns the name of the admin's context if this start made it, or "".
func (r *Relay) NewContext() string {
	if name := r.newContext.Load(); name != nil {
		return *name
	}
	return ""
}

// Routes returns every route that the relay serves. On a cluster, it must be the lead.
func (r *Relay) Routes() []gateway.Route { return r.services.Load().gateway.Routes() }

// Streams returns the relay's streams, for a program that embeds it. On a cluster, it must be the lead.
func (r *Relay) Streams() *streams.Service { return r.services.Load().streams }
