package cluster_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/edgectl/edgectl/botkit"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
	"github.com/edgectl/edgectl/internal/identity"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
	"github.com/edgectl/edgectl/internal/testkit/testnet"
	"github.com/edgectl/edgectl/internal/transport"
	"github.com/edgectl/edgectl/relay"
)

func TestAnyRelayServesAnyBotOrOperator(t *testing.T) {
	w := start(t, 3)
	ctx, dir := t.Context(), t.TempDir()
	_, fronts := w.roles()
	policy := fmt.Sprintf("allow: {exec: true, read: [%q], write: [%[1]q], peers: {all: [ping]}}\n", dir)
	content := bytes.Repeat([]byte(rand.Text()), 60_000)
	local := tf.Write(t, filepath.Join(t.TempDir(), "file"), string(content))
	var bots []*tf.Bot

	for _, kind := range transport.Kinds() {
		name := "on-" + string(kind)
		bots = append(bots, w.botAt(fronts[0], kind, name, policy))
		if bot := w.AwaitStatus(name, fleet.BotOnline); bot.Transport != string(kind) {
			t.Errorf("%s is listed on %s", name, bot.Transport)
		}
		operator := w.through(kind, fronts[1])
		// The first request is larger than a stranger may send, and only the lead knows that this is none.
		record := fmt.Appendf(nil, `{"text":%q}`+"\n", content[:900_000])
		eventually(w, "a large first request", func() (*fleet.Published, error) {
			return operator.Publish(ctx, "large", bytes.Repeat(record, 3), name)
		})

		var live bytes.Buffer
		request := tf.Shell(name, "echo hello")
		request.Stdout = &live
		if run, err := operator.Send(ctx, request); err != nil || run.Results[0].Stdout != "hello\n" && live.String() != "hello\n" {
			t.Fatalf("a run on %s gave %+v, %q, %v", name, run, live.String(), err)
		}

		remote, back := filepath.Join(dir, name), filepath.Join(t.TempDir(), "back")
		_, err := operator.CopyTo(ctx, client.CopyRequest{Target: name, Local: local, Remote: remote})
		tf.Check(t, err)
		_, err = operator.CopyFrom(ctx, client.CopyRequest{Target: name, Local: back, Remote: remote})
		tf.Check(t, err)
		if tf.Read(back) != string(content) {
			t.Fatalf("the copy through %s differs", name)
		}

		log := tf.Write(t, filepath.Join(dir, name+".log"), "a line\n")
		for line, err := range operator.Tail(ctx, fleet.TailRequest{Target: name, Path: log, Last: 1}) {
			if err == nil {
				if line.Line != "a line" {
					t.Fatalf("tail gave %q", line.Line)
				}
				break
			}
		}
	}

	w.botAt(fronts[1], transport.H3, "far", policy)
	caller, err := client.OpenBot(bots[0].Dir)
	tf.Check(t, err)
	defer caller.Close()
	tf.Await(t, "a bot's call to one on another relay", func() bool {
		run, err := caller.Send(ctx, tf.Ping("far"))
		return err == nil && run.OK()
	})

	var seen atomic.Bool
	following, stop := context.WithCancel(ctx)
	var follower sync.WaitGroup
	defer follower.Wait()
	defer stop()
	past := eventually(w, "the events", func() ([]fleet.Event, error) { return w.Events(ctx, fleet.Filter{Limit: 1}) })
	watcher := w.through("", fronts[1])
	follower.Go(func() {
		for event := range watcher.Follow(following, past[0].ID) {
			seen.CompareAndSwap(false, event.Type == fleet.EventBotRevoked)
		}
	})
	eventually(w, "a revocation", func() (*fleet.Bot, error) { return watcher.RevokeBot(ctx, bots[0].Name) })
	bots[0].AwaitState(botkit.StateRefused)
	tf.Await(t, "its event", seen.Load)

	t.Run("a tunnel's requests may each reach another relay", func(t *testing.T) {
		var turn atomic.Int64
		balancer := httptest.NewServer(&httputil.ReverseProxy{
			Transport: w.HTTP().Transport, FlushInterval: -1, ErrorLog: slog.NewLogLogger(slog.DiscardHandler, slog.LevelDebug),
			Rewrite: func(r *httputil.ProxyRequest) {
				r.SetURL(&url.URL{Scheme: "https", Host: w.relays[turn.Add(1)%3].config.Listen})
			},
		})
		defer balancer.Close()
		defer balancer.CloseClientConnections()
		for _, kind := range []transport.Kind{transport.SSE, transport.Poll} {
			operator, back := w.at(kind, transport.Addresses{Tunnel: []string{balancer.URL}}), filepath.Join(t.TempDir(), "back")
			defer operator.Close()
			remote := filepath.Join(dir, "balanced-"+string(kind))
			_, err := operator.CopyTo(ctx, client.CopyRequest{Target: "far", Local: local, Remote: remote})
			tf.Check(t, err)
			_, err = operator.CopyFrom(ctx, client.CopyRequest{Target: "far", Local: back, Remote: remote})
			tf.Check(t, err)
			if tf.Read(back) != string(content) {
				t.Errorf("the copy by %s differs", kind)
			}
		}
	})

	t.Run("an invite left in any relay's folder works", func(t *testing.T) {
		eventually(w, "a login", func() (*client.Client, error) {
			invite, err := relay.AdminInvite(fronts[0].config.Data, "")
			tf.Check(t, err)
			c, err := client.Login(ctx, invite, client.Options{Config: t.TempDir()})
			if err == nil {
				err = c.Close()
			}
			return c, err
		})
	})

	t.Run("nobody but a relay can speak for a caller", func(t *testing.T) {
		_, admin, err := w.Config.Operator.Load("")
		tf.Check(t, err)
		config, err := identity.ClientTLS(admin.Key, admin.CA)
		tf.Check(t, err)
		public := publicKeyOf(t, config)
		for _, m := range w.relays {
			status, _ := get(w, m, "/v1/bots", http.Header{
				"Edgectl-Caller-Key": {base64.StdEncoding.EncodeToString(public)}, "Edgectl-Caller-Address": {"192.0.2.1:1"},
			})
			if status != http.StatusUnauthorized {
				t.Errorf("%s answered %d", m.config.Listen, status)
			}
		}
	})

	t.Run("each relay gives its own metrics, and one the fleet's", func(t *testing.T) {
		key := eventually(w, "a key", func() (*fleet.Key, error) {
			return w.NewKey(ctx, fleet.Grant{Name: strings.ToLower(rand.Text()), Role: fleet.RoleViewer})
		})
		tf.Await(t, "one lead among three", func() bool {
			var all string
			for _, m := range w.relays {
				if status, _ := get(w, m, "/metrics", nil); status != http.StatusUnauthorized {
					t.Fatalf("a stranger got %d", status)
				}
				_, text := get(w, m, "/metrics", http.Header{"Authorization": {"Bearer " + key.Key}})
				all += text
			}
			return strings.Count(all, "\nedgectl_lead 0") == 2 && strings.Count(all, "\nedgectl_relays 3") == 1 && strings.Count(all, "\ngo_goroutines ") == 3
		})
	})

	t.Run("callers pass over a relay that has lost NATS", func(t *testing.T) {
		server := w.nats.Servers[0]
		way := testnet.Forward(t, server.Address)
		stranded := w.addOn(strings.Replace(server.URL, server.Address, way.Addr(), 1))
		defer stranded.stop()
		others := slices.Clone(w.relays[:3])
		way.BlackHole(true)
		// Whichever of them led, the stranded relay cannot hear of the next.
		for _, m := range others {
			m.stop()
		}
		w.launch(others[0])
		eventually(w, "an answer from the other relay", func() ([]fleet.Bot, error) {
			attempt, cancel := context.WithTimeout(ctx, 8*time.Second) // rather than wait for a refusal, if this is too soon
			defer cancel()
			operator := w.through(transport.H2, stranded, others[0])
			defer operator.Close()
			return operator.Bots(attempt, "")
		})
	})
}

// get asks one relay as curl would.
func get(w *world, m *member, path string, header http.Header) (status int, body string) {
	eventually(w, "an answer", func() (int, error) {
		request, _ := http.NewRequestWithContext(w.T.Context(), http.MethodGet, "https://"+m.config.Listen+path, nil)
		request.Header = header
		response, err := w.HTTP().Do(request)
		if err != nil {
			return 0, err
		}
		defer response.Body.Close()
		text, err := io.ReadAll(response.Body)
		status, body = response.StatusCode, string(text)
		if status == http.StatusServiceUnavailable {
			err = errors.New(body)
		}
		return status, err
	})
	return status, body
}

func TestRelaysAndNATSServersRestartOneAtATimeWithNothingLost(t *testing.T) {
	w := start(t, 1)
	ctx, dir := t.Context(), t.TempDir()
	// The bot links while there is one relay, so it must be told of the others.
	bot := w.botAt(w.relays[0], transport.Auto, "early", tf.AllowExec)
	w.add()
	w.add()
	w.roles()
	tf.Await(t, "the bot to know every relay", func() bool {
		profile, err := identity.LoadProfile(filepath.Join(bot.Dir, identity.BotFile))
		return err == nil && len(profile.Relay.Direct) == 3
	})
	w.Client = w.through("", w.relays...)

	var done atomic.Int64
	var runs []fleet.RunID
	working, stop := context.WithCancel(ctx)
	var worker sync.WaitGroup
	defer worker.Wait()
	defer stop()
	worker.Go(func() {
		for n := 0; working.Err() == nil; n++ {
			request := tf.Shell("early", `echo "$1" >> "$2"`, strconv.Itoa(n), filepath.Join(dir, "ran"))
			request.Key, request.Queue = "run-"+strconv.Itoa(n), tf.Patience
			run, err := w.Send(ctx, request)
			for ; err != nil && ctx.Err() == nil && !t.Failed(); run, err = w.Send(ctx, request) {
				t.Logf("sending again after: %v", err)
			}
			for err = errors.New("not sent"); err != nil && ctx.Err() == nil && !t.Failed(); {
				_, err = w.Client.Publish(ctx, "counts", fmt.Appendf(nil, `{"n":%d}`, n), request.Key)
			}
			if err == nil && run != nil {
				runs = append(runs, run.ID)
				done.Add(1)
			}
		}
	})
	progress := func(after string) {
		from := done.Load()
		tf.Await(t, "work to go on after "+after, func() bool { return done.Load() >= from+3 })
	}

	progress("the start")
	for _, m := range w.relays {
		m.stop()
		progress("a relay stopped")
		w.launch(m)
		w.roles()
	}
	w.nats.Servers[0].Stop()
	progress("a NATS server died")
	lead, _ := w.roles()
	lead.stop()
	progress("the lead stopped too")
	stop()
	worker.Wait()

	var want, stored []string
	for n, id := range runs {
		want = append(want, strconv.Itoa(n))
		tf.Await(t, "a run's result", func() bool {
			run, err := w.Run(ctx, id)
			return err == nil && run.OK()
		})
	}
	if ran := strings.Fields(tf.Read(filepath.Join(dir, "ran"))); !slices.Equal(ran, want) {
		t.Errorf("of %d runs, these ran: %v", len(runs), ran)
	}
	lake := eventually(w, "the lake", func() ([]fleet.LakeStream, error) {
		stored = nil
		for record, err := range w.Read(ctx, "counts", client.ReadOptions{}) {
			if err != nil {
				return nil, err
			}
			stored = append(stored, strings.Trim(string(record.Data), `{"n:}`))
		}
		return w.FlushLake(ctx, "counts")
	})
	if !slices.Equal(stored, want) || lake[0].Rows != int64(len(want)) {
		t.Errorf("of %d records, the lake has %d and the stream %v", len(want), lake[0].Rows, stored)
	}
}
