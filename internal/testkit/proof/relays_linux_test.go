package proof_test

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
	"github.com/edgectl/edgectl/internal/contexts"
	"github.com/edgectl/edgectl/internal/identity"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
)

const relayPort = ":7443"

func (w *world) startServers() {
	for i := range 3 {
		w.servers = append(w.servers, w.newMachine(fmt.Sprint("nats-", i+1)))
	}
	for _, m := range w.servers {
		m.argv = []string{w.program("nats-server"), "-c", tf.Write(w.t, filepath.Join(w.dir, m.name+".conf"), fmt.Sprintf(`
			server_name: %s
			listen: %s:4222
			http: %[2]s:8222
			max_payload: 8MB
			jetstream { store_dir: %q, sync_interval: always, max_file_store: 1TB }
			cluster { name: proof, listen: %[2]s:6222, routes: [%[4]s] }
		`, m.name, m.address, m.disk.path, strings.Join(addresses(w.servers, "nats://HOST:6222"), ", ")))}
		m.start()
	}
	together(w.servers, w.awaitServer)
}

// awaitServer waits until a NATS server has caught up with the others.
func (w *world) awaitServer(m *machine) {
	w.retry(m.name+" to catch up", func(ctx context.Context) error {
		request, _ := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+m.address+":8222/healthz", nil)
		_, err := fetch(http.DefaultClient, request)
		return err
	})
}

func (w *world) startRelays(count int) {
	for i := range count {
		m := w.newMachine(fmt.Sprint("relay-", i+1))
		m.env = append([]string{"EDGECTL_CONFIG=" + w.config()}, w.lake.env...)
		m.argv = []string{w.program("edgectl"), "relay", "serve", "--data", filepath.Join(m.disk.path, "data"), "--listen", m.address + relayPort, "--lake", w.lake.place}
		if count > 1 {
			m.argv = append(m.argv, "--nats", strings.Join(addresses(w.servers, "nats://HOST:4222"), ","))
		}
		w.relays = append(w.relays, m)
		m.start()
	}
	w.must("the admin's context to name every relay", func(context.Context) error {
		_, profile, err := contexts.Folder(w.config()).Load("")
		if err != nil {
			return err
		}
		return unless(len(profile.Relay.Direct) == count, "it has %v", profile.Relay)
	})
	w.admin = w.operator("auto")
	w.viewerKey, w.deviceKey = w.newKey(fleet.RoleViewer).Key, w.newKey(fleet.RoleDevice).Key
	roots := x509.NewCertPool()
	w.must("the authority's certificate", func(context.Context) error {
		return unless(roots.AppendCertsFromPEM([]byte(tf.Read(filepath.Join(w.relays[0].disk.path, "data", "ca.pem")))), "there is none")
	})
	w.web = &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS13}}}
	together(w.relays, w.awaitRelay)
}

func (w *world) newKey(role fleet.Role) (key *fleet.Key) {
	w.must("a key", func(ctx context.Context) (err error) {
		// The name is taken if an answer was lost.
		key, err = w.admin.NewKey(ctx, fleet.Grant{Name: strings.ToLower(rand.Text()[:8]), Role: role})
		return err
	})
	return key
}

// operator returns a client of the admin's.
func (w *world) operator(transport string) *client.Client {
	c, err := client.Open(client.Options{Config: w.config(), Transport: transport})
	tf.Check(w.t, err)
	w.t.Cleanup(func() { _ = c.Close() })
	return c
}

func fetch(c *http.Client, request *http.Request) ([]byte, error) {
	response, err := c.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = identity.ProblemIn(response.StatusCode, body)
	}
	return body, err
}

// get asks one relay, as a viewer.
func (w *world) get(ctx context.Context, relay *machine, path string) ([]byte, error) {
	return w.getAs(ctx, w.viewerKey, relay, path)
}

func (w *world) getAs(ctx context.Context, key string, relay *machine, path string) ([]byte, error) {
	request, _ := http.NewRequestWithContext(ctx, http.MethodGet, "https://"+relay.address+relayPort+path, nil)
	request.Header.Set("Authorization", "Bearer "+key)
	return fetch(w.web, request)
}

// hasty gives the first attempts at a request little time, since it may have gone
// where no answer comes from, and later ones more, since the machine may be starved.
func (w *world) hasty(what string, request func(context.Context) error) bool {
	allowed := time.Second
	return w.retry(what, func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, allowed)
		defer cancel()
		err := request(ctx)
		if ctx.Err() != nil {
			allowed += allowed / 4
		}
		return err
	})
}

func (w *world) awaitRelay(m *machine) {
	w.hasty(m.name+" to serve", func(ctx context.Context) error {
		_, err := w.get(ctx, m, "/v1/whoami")
		return err
	})
}

// awaitAdmin waits until a relay serves the admin, who unlike a viewer's curl does not mind the dates on its certificate.
func (w *world) awaitAdmin(m *machine) {
	w.hasty(m.name+" to serve the admin", func(ctx context.Context) error {
		_, err := w.admin.Whoami(ctx)
		return err
	})
}

// lead waits until some relay other than except leads, and returns it.
func (w *world) lead(except *machine) (lead *machine) {
	lead = w.relays[0]
	if len(w.relays) == 1 {
		return lead
	}
	others, turn := without(w.relays, except), 0
	w.hasty("a relay to lead", func(ctx context.Context) error {
		turn++
		var members []fleet.Relay
		body, err := w.get(ctx, others[turn%len(others)], "/v1/relays")
		if err != nil {
			return err
		} else if err := json.Unmarshal(body, &members); err != nil {
			return err
		}
		for _, member := range members {
			if i := slices.Index(addresses(others, "HOST"+relayPort), member.Addresses[0]); member.Lead && i >= 0 {
				lead = others[i]
				return nil
			}
		}
		return fmt.Errorf("the relays are %s", body)
	})
	return lead
}

func without(machines []*machine, m *machine) []*machine {
	return slices.DeleteFunc(slices.Clone(machines), func(other *machine) bool { return other == m })
}
