package store

import (
	"context"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/edgectl/edgectl/fleet"
)

const (
	// replicas is the least with which an acknowledgement means more than one server, and one can be lost.
	replicas = 3
	// minPayload leaves room for a blob's chunk.
	minPayload = 2 * chunkSize

	relaysStream  = streamPrefix + "relays"
	relaysSubject = subjectPrefix + "relays."
	memberSubject = relaysSubject + "member."

	errCodeNoPeers      = 10005
	errCodeNotClustered = 10074
)

// NATS says how to reach a cluster. All but URL are files, and optional.
type NATS struct {
	// URL is one or more, with commas between. Each may have a user and password, or a token.
	URL string
	// Credentials is a .creds file.
	Credentials string
	// CA vouches for the servers. Cert and Key are shown to them.
	CA, Cert, Key string
}

// Servers returns the URLs without their secrets.
func (n *NATS) Servers() (string, error) {
	var servers []string
	for text := range strings.SplitSeq(n.URL, ",") {
		text = strings.TrimSpace(text)
		if !strings.Contains(text, "://") {
			text = "nats://" + text
		}
		u, err := url.Parse(text)
		if err != nil || u.Hostname() == "" || strings.Trim(u.Path, "/")+u.RawQuery+u.Fragment != "" || !slices.Contains([]string{"nats", "tls", "ws", "wss"}, u.Scheme) {
			return "", fleet.Invalid("--nats must be URLs such as nats://HOST:4222 or tls://HOST:4222, with commas between").
				WithHint("in a password, write signs such as @ / , # as %%40 %%2F %%2C %%23")
		}
		servers = append(servers, u.Scheme+"://"+u.Host)
	}
	return strings.Join(servers, ","), nil
}

func (n *NATS) options() ([]nats.Option, error) {
	var options []nats.Option
	if (n.Cert == "") != (n.Key == "") {
		return nil, fleet.Invalid("--nats-cert and --nats-key go together").WithHint("give both, or neither")
	} else if n.Cert != "" {
		options = append(options, nats.ClientCert(n.Cert, n.Key))
	}
	if n.CA != "" {
		options = append(options, nats.RootCAs(n.CA))
	}
	if n.Credentials != "" {
		options = append(options, nats.UserCredentials(n.Credentials))
	}
	return options, nil
}

// Cluster is a relay's connection to the NATS servers that its fleet's relays share.
type Cluster struct {
	client
	log *slog.Logger
	// relays holds the lease, and what each relay says of itself.
	relays jetstream.Stream
	// left is the room that was last read.
	left atomic.Pointer[Room]
	// touched is when, after joined, the lease was last read or written.
	joined  time.Time
	touched atomic.Int64
}

// Join connects to a cluster, and refuses one that cannot keep three copies.
func Join(ctx context.Context, config NATS, log *slog.Logger) (*Cluster, error) {
	servers, err := config.Servers()
	if err != nil {
		return nil, err
	}
	options, err := config.options()
	if err != nil {
		return nil, err
	}
	c := &Cluster{client: client{clustered: true}, log: log, joined: time.Now()}
	c.conn, err = nats.Connect(config.URL, append(options,
		nats.Name("edgectl relay"), nats.Timeout(3*time.Second), nats.MaxReconnects(-1), nats.IgnoreAuthErrorAbort(),
		nats.ReconnectWait(250*time.Millisecond), nats.FlusherTimeout(5*time.Second),
		// A write that was given up must not be sent later, and a silent server is left before the lease runs out.
		nats.ReconnectBufSize(-1), nats.PingInterval(time.Second), nats.MaxPingsOutstanding(2),
		nats.DisconnectErrHandler(func(_ *nats.Conn, err error) {
			if err != nil {
				log.Warn("lost a NATS server", "error", err)
			}
		}),
		nats.ReconnectHandler(func(conn *nats.Conn) { log.Info("reached a NATS server", "server", conn.ConnectedAddr()) }),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) { log.Warn("NATS reports a fault", "error", err) }),
	)...)
	if err != nil {
		return nil, unusable(servers, err)
	}
	if err := c.prepare(ctx); err != nil {
		c.Close()
		return nil, fleet.AsProblem(fmt.Errorf("cannot use NATS at %s: %w", servers, err)).
			WithHint("it takes three servers with JetStream, as docs/operations.md shows; one relay alone needs no --nats")
	}
	return c, nil
}

// unusable explains a failure to connect.
func unusable(servers string, err error) error {
	problem := fleet.AsProblem(fmt.Errorf("cannot use NATS at %s: %s", servers, strings.TrimPrefix(err.Error(), "nats: ")))
	if _, unknown := errors.AsType[x509.UnknownAuthorityError](err); unknown {
		return problem.WithHint("give the authority of its certificates with --nats-ca")
	} else if errors.Is(err, nats.ErrAuthorization) {
		return problem.WithHint("check the USER:PASSWORD@ or TOKEN@ in each URL, or --nats-creds")
	} else if errors.Is(err, nats.ErrNoServers) {
		return problem.WithHint("start the NATS servers first, and check that this machine can reach their client port")
	}
	return problem
}

func (c *Cluster) prepare(ctx context.Context) (err error) {
	if size := c.conn.MaxPayload(); size < minPayload {
		return fmt.Errorf("its max_payload is %d bytes, and must be at least %d", size, minPayload)
	}
	const alone = "it would acknowledge data that only one server holds, which may not have synced it"
	if c.conn.ConnectedClusterName() == "" {
		return errors.New(alone)
	}
	if c.js, err = jetstream.New(c.conn); err != nil {
		return err
	}
	slow := time.AfterFunc(3*firstAttempt, func() { c.log.Warn("waiting for JetStream to answer", "up_to", clusterPatience) })
	defer slow.Stop()
	c.relays, err = fetch(ctx, &c.client, func(ctx context.Context) (jetstream.Stream, error) {
		if handle, err := c.js.Stream(ctx, relaysStream); !errors.Is(err, jetstream.ErrStreamNotFound) {
			return handle, err
		}
		return c.js.CreateStream(ctx, jetstream.StreamConfig{
			Name: relaysStream, Subjects: []string{relaysSubject + ">"}, Storage: jetstream.FileStorage, Replicas: replicas, MaxMsgsPerSubject: 1,
		})
	})
	switch {
	case hasCode(err, errCodeNotClustered), err == nil && c.relays.CachedInfo().Config.Replicas < replicas:
		return errors.New(alone)
	case hasCode(err, errCodeNoPeers):
		return fmt.Errorf("it cannot keep %d copies: %w", replicas, err)
	case errors.Is(err, nats.ErrNoResponders), errors.Is(err, context.DeadlineExceeded):
		return errors.New("JetStream does not answer: it is off for this account, or most of its servers are down")
	}
	c.touch()
	return err
}

// Close ends the connection.
func (c *Cluster) Close() { c.conn.Close() }

// Peek returns one row of a table, or nil, without the lease.
func Peek[T any](ctx context.Context, c *Cluster, table, key string) (*T, error) {
	raw, err := fetch(ctx, &c.client, func(ctx context.Context) (*jetstream.RawStreamMsg, error) {
		handle, err := c.js.Stream(ctx, streamPrefix+table)
		if err != nil {
			return nil, err
		}
		return handle.GetLastMsgForSubject(ctx, keyPrefix+rowKey(key))
	})
	if errors.Is(err, jetstream.ErrStreamNotFound) || errors.Is(err, jetstream.ErrMsgNotFound) {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("read the store's %s table: %w", table, err)
	}
	value := new(T)
	return value, json.Unmarshal(raw.Data, value)
}

// Announce stores what a relay says of itself, under an id of letters and digits.
func Announce[T any](ctx context.Context, c *Cluster, id string, value *T) error {
	data, err := json.Marshal(value)
	if err == nil {
		_, err = c.js.Publish(ctx, memberSubject+id, data)
	}
	return err
}

// Announcement is what a relay last said of itself, and when by NATS's clock.
type Announcement[T any] struct {
	Value T
	Time  time.Time
	seq   uint64
}

// Announced returns each relay's announcement, oldest first.
func Announced[T any](ctx context.Context, c *Cluster) (all []Announcement[T], err error) {
	var subjects []string
	for seq := uint64(1); ; {
		raw, err := c.relays.GetMsg(ctx, seq, jetstream.WithGetMsgSubject(memberSubject+"*"))
		if errors.Is(err, jetstream.ErrMsgNotFound) {
			return all, nil
		} else if err != nil {
			return nil, err
		}
		a := Announcement[T]{Time: raw.Time, seq: raw.Sequence}
		if err := json.Unmarshal(raw.Data, &a.Value); err != nil {
			return nil, err
		}
		if at := slices.Index(subjects, raw.Subject); at >= 0 { // it has announced itself again meanwhile
			all, subjects = slices.Delete(all, at, at+1), slices.Delete(subjects, at, at+1)
		}
		all, subjects, seq = append(all, a), append(subjects, raw.Subject), raw.Sequence+1
	}
}

// Forget removes an announcement, unless another has replaced it.
func Forget[T any](ctx context.Context, c *Cluster, a Announcement[T]) error {
	return c.relays.DeleteMsg(ctx, a.seq)
}

// measure reads the room that the account's limit leaves. A server's own limit is not told to clients.
func (c *Cluster) measure(ctx context.Context) {
	account, err := c.js.AccountInfo(ctx)
	if err != nil {
		return
	}
	tier, copies := account.Tier, uint64(replicas)
	if tiered, ok := account.Tiers["R3"]; ok {
		tier, copies = tiered, 1
	}
	total := uint64(max(tier.Limits.MaxStore, 0))
	c.left.Store(&Room{total / copies, (total - min(total, tier.Store)) / copies})
}

func (c *Cluster) room() Room {
	if room := c.left.Load(); room != nil {
		return *room
	}
	return Room{}
}
