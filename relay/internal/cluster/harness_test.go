package cluster_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"log/slog"
	"slices"
	"sync"
	"testing"

	"github.com/edgectl/edgectl/botkit/host"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
	"github.com/edgectl/edgectl/internal/contexts"
	"github.com/edgectl/edgectl/internal/identity"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
	"github.com/edgectl/edgectl/internal/testkit/testnet"
	"github.com/edgectl/edgectl/internal/testkit/testservers"
	"github.com/edgectl/edgectl/internal/transport"
	"github.com/edgectl/edgectl/relay"
)

// world is relays inside the test, on three NATS servers. Its Fleet is the first relay, with a client that knows them all.
type world struct {
	*tf.Fleet
	nats   *testservers.NATS
	relays []*member
}

type member struct {
	config relay.Config
	stop   func()
}

func start(t *testing.T, count int, options ...tf.Option) *world {
	w := &world{nats: testservers.StartNATS(t)}
	lake := t.TempDir()
	w.Fleet = tf.Start(t, append(options, func(f *tf.Fleet) { f.Config.NATS.URL, f.Config.Lake = w.nats.URL, lake })...)
	w.relays = []*member{{w.Config, w.StopRelay}}
	for range count - 1 {
		w.add()
	}
	w.Client = w.through("", w.relays...)
	return w
}

func (w *world) add() *member { return w.addOn(w.nats.URL) }

// addOn starts a relay that reaches NATS at url.
func (w *world) addOn(url string) *member {
	m := &member{config: w.Config}
	m.config.NATS.URL = url
	m.config.Data, m.config.Listen, m.config.Operator = w.T.TempDir(), testnet.FreeAddress(w.T), ""
	m.config.Log = slog.New(slog.NewTextHandler(w.T.Output(), nil)).With("relay", m.config.Listen)
	w.relays = append(w.relays, m)
	w.launch(m)
	return m
}

func (w *world) launch(m *member) {
	r, err := relay.Open(w.T.Context(), m.config)
	tf.Check(w.T, err)
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error, 1)
	go func() { done <- r.Serve(ctx) }()
	m.stop = sync.OnceFunc(func() {
		cancel()
		if err := <-done; err != nil {
			w.T.Errorf("the relay stopped with: %v", err)
		}
	})
	w.T.Cleanup(m.stop)
}

func addressesOf(members []*member) (a transport.Addresses) {
	for _, m := range members {
		a.Direct = append(a.Direct, m.config.Listen)
	}
	return a
}

// through returns a client of the admin's that starts with only these relays.
func (w *world) through(kind transport.Kind, members ...*member) *client.Client {
	return w.at(kind, addressesOf(members))
}

func (w *world) at(kind transport.Kind, addresses transport.Addresses) *client.Client {
	_, profile, err := w.Config.Operator.Load("")
	tf.Check(w.T, err)
	profile.Relay = addresses
	folder := contexts.Folder(w.T.TempDir())
	tf.Check(w.T, folder.Prepare("default"))
	tf.Check(w.T, profile.Save(folder.Path("default")))
	tf.Check(w.T, folder.Use("default"))
	c, err := client.Open(client.Options{Config: string(folder), Transport: string(kind)})
	tf.Check(w.T, err)
	w.T.Cleanup(func() { _ = c.Close() })
	return c
}

// eventually repeats a call that is safe to repeat. On a starved machine the lead can change at any time, which breaks one off.
func eventually[T any](w *world, what string, call func() (T, error)) (result T) {
	w.T.Helper()
	var err error
	defer func() {
		if err != nil {
			w.T.Logf("the last failure: %v", err)
		}
	}()
	tf.Await(w.T, what, func() bool {
		result, err = call()
		return err == nil
	})
	return result
}

// botAt starts a bot whose token names only one relay.
func (w *world) botAt(m *member, kind transport.Kind, name, policy string, parts ...host.Part) *tf.Bot {
	made := eventually(w, "a token", func() (*fleet.Token, error) { return w.Enroll(w.T.Context(), fleet.TokenRequest{Name: name}) })
	token, err := identity.ParseToken(made.Token)
	tf.Check(w.T, err)
	token.Relay = addressesOf([]*member{m})
	b := w.BotIn(w.T.TempDir(), name)
	b.Token, b.Transport, b.Parts = token.Encode(), string(kind), parts
	b.SetPolicy(policy)
	b.Start()
	return b
}

// roles waits until every relay is listed as alive, and returns the lead and the others.
func (w *world) roles() (lead *member, fronts []*member) {
	tf.Await(w.T, "every relay to be listed", func() bool {
		listed, _ := w.Relays(w.T.Context())
		lead, fronts = nil, nil
		for _, m := range w.relays {
			if at := slices.IndexFunc(listed, func(r fleet.Relay) bool { return r.Name == m.config.Listen && r.Alive }); at < 0 {
				return false
			} else if listed[at].Lead {
				lead = m
			} else {
				fronts = append(fronts, m)
			}
		}
		return lead != nil && len(listed) == len(w.relays)
	})
	return lead, fronts
}

func publicKeyOf(t *testing.T, config *tls.Config) []byte {
	certificate, err := x509.ParseCertificate(config.Certificates[0].Certificate[0])
	tf.Check(t, err)
	return certificate.RawSubjectPublicKeyInfo
}
