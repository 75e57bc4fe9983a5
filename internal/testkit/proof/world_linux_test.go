package proof_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
	"github.com/edgectl/edgectl/internal/await"
	"github.com/edgectl/edgectl/internal/release"
	"github.com/edgectl/edgectl/internal/supervision"
	"github.com/edgectl/edgectl/internal/testkit/proof"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
)

// patience is how long the run waits for anything. It is several times the longest back-off that a short fault sets off.
const patience = 5 * time.Minute

// There is a bot for each transport, named after it.
var transports = []string{"h3", "h2", "sse", "poll", "auto"}

// The rollouts go round these versions. Bots begin on the first.
var versions = []string{"1.0.0", "1.1.0", "1.2.0"}

// world is the fleet under test.
type world struct {
	t *testing.T
	// ctx ends once the run has given up waiting for something.
	ctx     context.Context
	giveUp  context.CancelFunc
	dir     string
	history *proof.History
	ip, nft string
	cuts    atomic.Int64

	machines, relays, servers, bots []*machine
	lake                            lake
	admin                           *client.Client
	// web is a client such as curl, for which there are two bearer keys.
	web                  *http.Client
	viewerKey, deviceKey string
	// releases has each executable's version, by its digest.
	releases map[string]string
}

func newWorld(t *testing.T, dir string, relays int, transports []string) *world {
	w := &world{t: t, dir: dir, releases: map[string]string{}}
	w.ctx, w.giveUp = context.WithCancel(t.Context())
	var err error
	w.history, err = proof.OpenHistory(w.historyFile())
	tf.Check(t, err)
	w.startRouter()
	t.Cleanup(w.end)
	w.lake = w.folderLake()
	if relays > 1 {
		w.startServers()
		if long() {
			w.lake = w.s3Lake()
		}
	}
	w.startRelays(relays)
	for _, version := range versions {
		path := tf.WriteProgram(t, w.program(version), tf.Read(w.program("proofbot"))+"\n"+version)
		w.releases[release.DigestOf(path)] = version
	}
	for _, transport := range transports {
		w.startBot(transport)
	}
	tf.Write(t, w.data("tick.jsonl"), "{\"n\": 1}\n")
	w.must("the fleet file to be applied", func(ctx context.Context) error {
		_, err := w.admin.Apply(ctx, fleet.ApplyRequest{Text: w.fleetFile()})
		return err
	})
	w.must("the bots to link", func(context.Context) error { return w.allOnline(w.botsNow()) })
	return w
}

func (w *world) historyFile() string        { return filepath.Join(w.dir, "history.jsonl") }
func (w *world) program(name string) string { return filepath.Join(w.dir, "programs", name) }
func (w *world) config() string             { return filepath.Join(w.dir, "config") }

// data is where the bots' applications write. It never fills, so what they wrote is never in doubt.
func (w *world) data(path ...string) string {
	return filepath.Join(append([]string{w.dir, "data"}, path...)...)
}

func (w *world) startBot(transport string) {
	m := w.newMachine("bot-" + transport)
	var token *fleet.Token
	w.must("a token", func(ctx context.Context) (err error) {
		token, err = w.admin.Enroll(ctx, fleet.TokenRequest{Name: m.name, TTL: "30d"})
		return err
	})
	syncFile(w.t, tf.WriteProgram(w.t, supervision.Executable(m.botDir()), tf.Read(w.program(versions[0]))))
	tf.Write(w.t, w.data(m.name, "app.log"), "")
	appRoot := proof.AppRoot(m.botDir())
	tf.Check(w.t, os.Mkdir(appRoot, 0o700))
	syncFile(w.t, appRoot)
	m.env = []string{proof.HistoryVariable + "=" + w.historyFile()}
	// As with a service that was installed, later starts are given only the folder.
	service := []string{w.program("edgectl"), "bot", "shell", "--dir", m.botDir()}
	m.argv = slices.Concat(service, []string{"--transport", transport, "--allow-read", w.data(), "--allow-write", appRoot, "--token", token.Token})
	m.start()
	w.must(m.name+" to enrol", func(context.Context) error {
		_, err := os.Stat(filepath.Join(m.botDir(), supervision.LogFile))
		return err
	})
	m.mu.Lock()
	defer m.mu.Unlock()
	m.argv, w.bots = service, append(w.bots, m)
}

func (w *world) botsNow() (bots []proof.Bot) {
	ctx, cancel := context.WithTimeout(w.t.Context(), attempt)
	defer cancel()
	listed, _ := w.admin.Bots(ctx, "") // callers count them
	for _, b := range listed {
		bots = append(bots, proof.Bot{Bot: b})
	}
	return bots
}

func (w *world) allOnline(bots []proof.Bot) error {
	online := slices.DeleteFunc(slices.Clone(bots), func(b proof.Bot) bool { return b.Status != fleet.BotOnline })
	return unless(len(online) == len(w.bots), "%d of %d are online", len(online), len(w.bots))
}

func (w *world) events() []proof.Event {
	// The last line may be half written.
	for tries := 0; ; tries++ {
		events, err := proof.ReadHistory(w.historyFile())
		if err == nil || tries == 100 {
			tf.Check(w.t, err)
			return events
		}
	}
}

// end stops every service, and shows what a run that failed in CI leaves no other trace of.
func (w *world) end() {
	w.giveUp()
	for _, m := range w.machines {
		m.stop(syscall.SIGKILL)
		if log := tf.Read(m.logFile()); w.t.Failed() && os.Getenv("CI") != "" {
			w.t.Logf("the end of %s's log:\n%s", m.name, log[max(len(log)-3000, 0):])
		}
	}
}

// dice returns the seed's random numbers for one purpose, so that no goroutine's draws depend on another's.
func dice(purpose string) *rand.Rand {
	var key [32]byte
	copy(key[:], fmt.Sprint(*seed, purpose))
	return rand.New(rand.NewChaCha8(key))
}

func pick[T any](r *rand.Rand, from ...T) T { return from[r.IntN(len(from))] }

func between(r *rand.Rand, least, most time.Duration) time.Duration {
	return least + time.Duration(r.Int64N(int64(most-least)))
}

func unless(ok bool, format string, args ...any) error {
	if ok {
		return nil
	}
	return fmt.Errorf(format, args...)
}

// await waits until done returns nil. If that takes too long the history says so, and the run winds up.
func (w *world) await(what string, done func() error) bool {
	for began := time.Now(); ; {
		err := done()
		if err == nil {
			return true
		} else if time.Since(began) > patience {
			w.stall(fmt.Sprintf("%s: %v", what, err))
		}
		if await.Sleep(w.ctx, min(50*time.Millisecond+time.Since(began)/20, time.Second)) != nil {
			return false
		}
	}
}

func (w *world) stall(what string) {
	if w.ctx.Err() == nil {
		w.t.Log("gave up waiting for", what)
		w.history.Add(proof.Event{Kind: proof.Stalled, Detail: what})
		w.giveUp()
	}
}

// attempt bounds one request, which may have gone to a relay that is paused or cut off.
const attempt = time.Minute

// retry makes a request until it succeeds.
func (w *world) retry(what string, request func(context.Context) error) bool {
	return w.await(what, func() error {
		ctx, cancel := context.WithTimeout(w.t.Context(), attempt)
		defer cancel()
		return request(ctx)
	})
}

// must is retry for what the run cannot go on without.
func (w *world) must(what string, request func(context.Context) error) {
	w.t.Helper()
	if !w.retry(what, request) {
		w.t.Fatalf("the run cannot go on without %s", what)
	}
}

// command runs edgectl, with the contexts in config, until it succeeds.
func (w *world) command(what, config string, args ...string) bool {
	return w.await(what, func() error {
		ctx, cancel := context.WithTimeout(w.ctx, patience)
		defer cancel()
		command := exec.CommandContext(ctx, w.program("edgectl"), args...)
		command.Env = append(command.Environ(), "EDGECTL_CONFIG="+config)
		said, err := command.CombinedOutput()
		return unless(err == nil, "%v: %s", err, said)
	})
}

func hasStatus(err error, status int) bool {
	problem, ok := errors.AsType[*fleet.Problem](err)
	return ok && problem.Status == status
}

// together runs a function for each item, side by side.
func together[T any](items []T, do func(T)) {
	var all sync.WaitGroup
	for _, item := range items {
		all.Go(func() { do(item) })
	}
	all.Wait()
}

func addresses(machines []*machine, format string) (each []string) {
	for _, m := range machines {
		each = append(each, strings.Replace(format, "HOST", m.address, 1))
	}
	return each
}
