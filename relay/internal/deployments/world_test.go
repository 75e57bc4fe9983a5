package deployments_test

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/edgectl/edgectl/botkit"
	"github.com/edgectl/edgectl/botkit/deploy"
	"github.com/edgectl/edgectl/botkit/host"
	"github.com/edgectl/edgectl/botkit/schedules"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
)

// tillApp is the deployment that most tests have. Its check fails if the program says "bad".
const tillApp = `
deployments:
  app:
    bots: role=till
    files:
      /opt/till: {from: dist}
      /etc/till.conf: {template: till.tmpl}
    activate: restart-app
    check: healthy
    probation: 0s
    waves: 1,100%
`

// world is a fleet, and the folder from which its fleet file is applied.
type world struct {
	*tf.Fleet
	dir string
}

func start(t *testing.T, options ...tf.Option) *world {
	w := &world{tf.Start(t, options...), t.TempDir()}
	w.write("fleet.yaml", tillApp)
	w.write("dist/bin/till", "one")
	w.write("till.tmpl", "shop={{.Labels.shop}}")
	return w
}

// till is a bot whose files are under a root of its own.
type till struct {
	*tf.Bot
	root     string
	host     atomic.Pointer[host.Host]
	restarts atomic.Int64
	// build is what its action of that name gives.
	build atomic.Int64
	// tolerant makes its check pass whatever the program says.
	tolerant atomic.Bool
}

func (w *world) addTill(name, shop string) *till {
	w.T.Helper()
	b := &till{root: w.T.TempDir()}
	labels := fleet.Labels{"role": "till", "shop": shop}
	if shop == "" {
		delete(labels, "shop")
	}
	restart := botkit.NewAction(botkit.Spec{Name: "restart-app"}, func(context.Context, *botkit.Call, struct{}) (int64, error) {
		return b.restarts.Add(1), nil
	})
	healthy := botkit.NewAction(botkit.Spec{Name: "healthy", ReadOnly: true}, func(context.Context, *botkit.Call, struct{}) (bool, error) {
		if b.read("/opt/till/bin/till") == "bad" && !b.tolerant.Load() {
			return false, errors.New("it is down")
		}
		return true, nil
	})
	build := botkit.NewAction(botkit.Spec{Name: "build", ReadOnly: true}, func(context.Context, *botkit.Call, struct{}) (int64, error) {
		return b.build.Load(), nil
	})
	noteHost := func(h *host.Host) (func(context.Context), error) {
		b.host.Store(h)
		return nil, nil
	}
	b.Bot = w.AddBot(tf.BotSpec{
		Name: name, Labels: labels, Policy: fmt.Sprintf("allow: {write: [%q], read: [%q]}\n", b.root, filepath.Join(b.root, "etc")),
		Actions: []botkit.Action{restart, healthy, build}, Parts: []host.Part{deploy.PartUnder(b.root), schedules.Part, noteHost},
	})
	return b
}

func (b *till) read(onBot string) string { return tf.Read(filepath.Join(b.root, onBot)) }

func (w *world) write(name, text string) { tf.Write(w.T, filepath.Join(w.dir, name), text) }

func (w *world) try(request fleet.ApplyRequest) (*fleet.Applied, error) {
	return w.ApplyFile(w.T.Context(), filepath.Join(w.dir, "fleet.yaml"), request)
}

// apply returns once the rollouts have ended or stopped, with them as they then are.
func (w *world) apply() *fleet.Applied {
	w.T.Helper()
	return w.follow(w.try(fleet.ApplyRequest{}))
}

func (w *world) follow(applied *fleet.Applied, err error) *fleet.Applied {
	w.T.Helper()
	tf.Check(w.T, err)
	ctx, cancel := context.WithTimeout(w.T.Context(), tf.Patience)
	defer cancel()
	for i, started := range applied.Rollouts {
		ended, err := w.WaitRollout(ctx, started.ID, nil)
		tf.Check(w.T, err)
		applied.Rollouts[i] = *ended
	}
	return applied
}

func (w *world) push(as *client.Client, name string) (*fleet.Applied, error) {
	w.T.Helper()
	file, err := client.ReadFleetFile(w.T.Context(), filepath.Join(w.dir, "fleet.yaml"), name)
	tf.Check(w.T, err)
	defer file.Close()
	return as.PushDeployment(w.T.Context(), name, file, fleet.PushRequest{})
}

// await waits until a bot is in a state, with an error that holds some words.
func (w *world) await(name, bot string, state fleet.DeploymentState, words string) (row fleet.DeployedBot) {
	w.T.Helper()
	defer func() {
		if w.T.Failed() {
			w.T.Logf("it was last %+v", row)
		}
	}()
	tf.Await(w.T, fmt.Sprintf("%s to be %s in %s", bot, state, name), func() bool {
		d, err := w.Deployment(w.T.Context(), name)
		if err != nil {
			return false
		}
		if i := slices.IndexFunc(d.Bots, func(b fleet.DeployedBot) bool { return b.Bot == bot }); i >= 0 {
			row = d.Bots[i]
		}
		return row.State == state && strings.Contains(row.Error, words)
	})
	return row
}

func (w *world) awaitFile(b *till, onBot, text string) {
	w.T.Helper()
	tf.Await(w.T, fmt.Sprintf("%s to have %q in %s", b.Name, text, onBot), func() bool { return b.read(onBot) == text })
}

func (w *world) wantFile(b *till, onBot, text string) {
	w.T.Helper()
	if got := b.read(onBot); got != text {
		w.T.Errorf("%s has %q in %s, and not %q", b.Name, got, onBot, text)
	}
}

func (w *world) awaitEvent(kind, bot, words string) {
	w.T.Helper()
	tf.Await(w.T, "the event "+kind, func() bool {
		events, _ := w.Events(w.T.Context(), fleet.Filter{Limit: 1000})
		return slices.ContainsFunc(events, func(e fleet.Event) bool { return e.Type == kind && e.Bot == bot && strings.Contains(e.Detail, words) })
	})
}

func (w *world) label(bot, key, value string) {
	w.T.Helper()
	_, err := w.Label(w.T.Context(), fleet.LabelChange{Target: bot, Set: fleet.Labels{key: value}})
	tf.Check(w.T, err)
}

func wantError[T any](t *testing.T, words string) func(T, error) {
	return func(_ T, err error) {
		t.Helper()
		if err == nil || !strings.Contains(err.Error(), words) {
			t.Errorf("the error is %v; want %q", err, words)
		}
	}
}

func refusal(t *testing.T, words string) func(*fleet.Applied, error) {
	return wantError[*fleet.Applied](t, words)
}
