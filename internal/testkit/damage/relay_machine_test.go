//go:build unix

package damage_test

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
)

const relayFleetFile = `
streams: {orders: {}}
collectors: {in: {bots: shop, stream: app, file: {path: %q, format: json}}}
entities: {"/order/:kind": {from: orders, state: {newest: "n"}}}
connections: {out: {url: %q}}
sinks: {out: {from: orders, connection: out}, changes: {from: "/order/:kind", connection: out}}`

// relayMachine is a relay and a bot, as processes of the built binary. All that they keep is in top, so that it can be put back.
type relayMachine struct {
	t                    *testing.T
	binary, top, address string
	// log is what the bot collects. It stays outside top, since a copy would be another file to the bot.
	log, fleetFile string
	relay, bot     *tf.Process
	admin          *client.Client

	// What the first relay acknowledged.
	runs       []fleet.RunID
	revokedKey string
	lastOrder  uint64
	authority  *x509.CertPool

	mu    sync.Mutex
	heard string // by the sinks' target
}

func relayGot[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func (m *relayMachine) path(parts ...string) string {
	return filepath.Join(m.top, filepath.Join(parts...))
}
func (m *relayMachine) env() []string { return []string{"EDGECTL_CONFIG=" + m.path("config")} }

// command runs one to its end, and returns what it printed on standard output.
func (m *relayMachine) command(args ...string) string {
	m.t.Helper()
	var stderr strings.Builder
	cmd := exec.Command(m.binary, args...)
	cmd.Env, cmd.Stderr = append(os.Environ(), m.env()...), &stderr
	out, err := cmd.Output()
	if err != nil {
		m.t.Fatalf("edgectl %s: %v\n%s%s", strings.Join(args, " "), err, out, &stderr)
	}
	return string(out)
}

// serve starts the relay, and reports whether that serves. If not, it has ended.
func (m *relayMachine) serve() (serves bool) {
	p := tf.Spawn(m.t, m.env(), m.binary, "relay", "serve", "--data", m.path("relay"), "--listen", m.address, "--advertise", m.address)
	m.relay = p
	ended := make(chan error, 1)
	go func() { ended <- p.Wait() }()
	tf.Await(m.t, "the relay to serve or to refuse", func() bool {
		serves = strings.Contains(p.Printed(), "Listening on")
		return serves || len(ended) > 0
	})
	if serves {
		m.admin = tf.AwaitAdmin(m.t, m.path("config"))
	}
	return serves
}

func (m *relayMachine) startBot(name string, flags ...string) *tf.Process {
	return tf.Spawn(m.t, nil, slices.Concat([]string{m.binary, "bot", "run", "--dir", m.path(name)}, flags)...)
}

// enroll starts a bot with a new identity, and waits until it is online.
func (m *relayMachine) enroll(name string, replace bool) *tf.Process {
	tf.Write(m.t, m.path(name, "bot.yaml"), fmt.Sprintf("allow: {exec: true, read: [%q]}\n", m.log))
	token := relayGot(m.admin.Enroll(m.t.Context(), fleet.TokenRequest{Name: name, Replace: replace}))
	bot := m.startBot(name, "--token", token.Token)
	m.awaitOnline(name)
	return bot
}

func (m *relayMachine) awaitOnline(name string) {
	tf.Await(m.t, name+" to be online", func() bool {
		bot, err := m.admin.Bot(m.t.Context(), name)
		return err == nil && bot.Status == fleet.BotOnline
	})
}

// execute has the bot add a word to a file, and print enough that the output is stored apart.
func (m *relayMachine) execute(word string) *fleet.Run {
	request := tf.Shell("shop", `echo "$1" >> "$2"; [ "$1" != run9 ] || seq 40000`, word, m.path("ran"))
	request.Key = word
	return relayGot(m.admin.Send(m.t.Context(), request))
}

func (m *relayMachine) order(n int) *fleet.Published {
	return relayGot(m.admin.Publish(m.t.Context(), "orders", fmt.Appendf(nil, `{"kind":"tea","n":%d}`, n), ""))
}

// collect adds a line to the bot's log, and waits until the relay has it.
func (m *relayMachine) collect(n int) {
	log := relayGot(os.OpenFile(m.log, os.O_APPEND|os.O_WRONLY, 0))
	defer log.Close()
	relayGot(fmt.Fprintf(log, "{\"n\":%d}\n", n))
	tf.Await(m.t, fmt.Sprint("line ", n, " to be collected"), func() bool { return slices.Contains(m.numbers("app"), n) })
}

func relayNumber(record fleet.Record) int {
	var fields struct{ N int }
	_ = json.Unmarshal(record.Data, &fields) // one with no number shows as 0
	return fields.N
}

func (m *relayMachine) numbers(stream string) (numbers []int) {
	for record, err := range m.admin.Read(m.t.Context(), stream, client.ReadOptions{}) {
		tf.Check(m.t, err)
		numbers = append(numbers, relayNumber(record))
	}
	return numbers
}

func (m *relayMachine) awaitHeard(what, text string) {
	tf.Await(m.t, what, func() bool {
		m.mu.Lock()
		defer m.mu.Unlock()
		return strings.Contains(m.heard, text)
	})
}

// relaySetUp uses every part of a relay's store, and leaves the relay running.
func relaySetUp(t *testing.T) *relayMachine {
	m := &relayMachine{t: t, binary: tf.Binary(t), top: filepath.Join(t.TempDir(), "m"), address: tf.FreeAddress(t), authority: x509.NewCertPool()}
	target := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body) // a relay that is killed sends it again
		m.mu.Lock()
		defer m.mu.Unlock()
		m.heard += string(body)
	}))
	t.Cleanup(target.Close)
	m.log = tf.Write(t, filepath.Join(t.TempDir(), "app.log"), "")
	m.fleetFile = tf.Write(t, filepath.Join(t.TempDir(), "fleet.yaml"), fmt.Sprintf(relayFleetFile, m.log, target.URL))
	if !m.serve() {
		t.Fatal(m.relay.Printed())
	}
	ctx := t.Context()
	m.authority.AppendCertsFromPEM([]byte(tf.Read(m.path("relay", "ca.pem"))))
	m.bot = m.enroll("shop", false)
	m.enroll("stolen", false).Kill()
	m.revokedKey = relayGot(m.admin.NewKey(ctx, fleet.Grant{Name: "leaver", Role: fleet.RoleViewer})).Key
	m.command("apply", "-f", m.fleetFile, "--yes")
	relayGot(m.admin.PutKnowledge(ctx, "limits", strings.NewReader(`{"heat": 100}`), ""))
	for n := range 10 {
		m.runs = append(m.runs, m.execute(fmt.Sprint("run", n)).ID)
		m.lastOrder = m.order(n).LastSeq
		if n%4 == 0 {
			m.collect(n)
		}
		if n == 5 { // so that the lake has some of each stream, and not all
			relayGot(m.admin.FlushLake(ctx, ""))
		}
	}
	m.awaitHeard("the entity's change to be sent", `"newest":9`)
	m.command("relay", "admin", "--data", m.path("relay"))
	relayGot(m.admin.RevokeAccess(ctx, "leaver"))
	relayGot(m.admin.RevokeBot(ctx, "stolen"))
	return m
}

// stop ends the relay, and returns a copy of all that it and the bot keep.
func (m *relayMachine) stop(kill bool) (saved string) {
	if kill {
		m.relay.Kill()
	} else {
		tf.Check(m.t, m.relay.Process.Signal(syscall.SIGTERM))
		tf.Check(m.t, m.relay.Wait())
	}
	m.bot.Kill()
	saved = filepath.Join(m.t.TempDir(), "saved")
	relayCopy(m.t, m.top, saved)
	return saved
}

func relayCopy(t *testing.T, from, to string) {
	tf.Check(t, filepath.WalkDir(from, func(path string, entry fs.DirEntry, err error) error {
		target := filepath.Join(to, strings.TrimPrefix(path, from))
		switch {
		case err != nil:
			return err
		case entry.IsDir():
			return os.MkdirAll(target, 0o700)
		case entry.Type().IsRegular():
			return os.WriteFile(target, relayGot(os.ReadFile(path)), 0o600)
		}
		return nil
	}))
}

// statusFor returns the HTTP status that a key gets from a relay with the fleet's authority.
func (m *relayMachine) statusFor(key string) int {
	transport := &http.Transport{TLSClientConfig: &tls.Config{RootCAs: m.authority, MinVersion: tls.VersionTLS13}}
	defer transport.CloseIdleConnections()
	request := relayGot(http.NewRequestWithContext(m.t.Context(), http.MethodGet, "https://"+m.address+"/v1/bots", nil))
	request.Header.Set("Authorization", "Bearer "+key)
	response, err := transport.RoundTrip(request)
	tf.Check(m.t, err)
	defer response.Body.Close()
	return response.StatusCode
}
