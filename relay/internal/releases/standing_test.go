//go:build unix

package releases_test

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
	"github.com/edgectl/edgectl/relay/internal/registry/registrytest"
)

func scan(t *testing.T, f *tf.Fleet, text string) []fleet.Signed {
	signed, _, err := f.SignPlugins(t.Context(), client.KeyFile{}, script(t, "scan", "echo "+text))
	tf.Check(t, err)
	return signed
}

func change(t *testing.T, c *client.Client, change fleet.PluginChange) {
	t.Helper()
	change.Yes = true
	_, err := c.ChangePlugins(t.Context(), change)
	tf.Check(t, err)
}

func addTill(f *tf.Fleet, name string) {
	f.AddBot(tf.BotSpec{Name: name, Labels: fleet.Labels{"role": "till"}})
}

func setRole(t *testing.T, f *tf.Fleet, bot, role string) {
	_, err := f.Label(t.Context(), fleet.LabelChange{Target: bot, Set: fleet.Labels{"role": role}})
	tf.Check(t, err)
}

// awaitScans waits until just these bots have the plugin, and checks what it says on each.
func awaitScans(t *testing.T, f *tf.Fleet, want map[string]string) {
	t.Helper()
	tf.Await(t, "the plugin to be on its bots", func() bool {
		list, err := f.Plugins(t.Context(), "")
		isAmiss := func(p fleet.Plugin) bool { return p.State != fleet.PluginInstalled || want[p.Bot] == "" }
		return err == nil && len(list) == len(want) && !slices.ContainsFunc(list, isAmiss)
	})
	for _, bot := range slices.Sorted(maps.Keys(want)) {
		r := f.Must(client.Request{Target: bot, Action: "scan"}).Results[0]
		if said := r.Stdout + string(r.Output); !strings.Contains(said, want[bot]) {
			t.Fatalf("on %s it says %q, want %q", bot, said, want[bot])
		}
	}
}

func TestAStandingPluginIsOnWhicheverBotsMatch(t *testing.T) {
	f := start(t)
	change(t, f.Client, fleet.PluginChange{Target: "role=till", Push: scan(t, f, "one"), Standing: true, AllowUnknownLabels: true})
	f.RestartRelay()
	_, err := f.RotateReleaseKey(t.Context(), client.KeyFile{}, client.KeyFile{})
	tf.Check(t, err)
	addTill(f, "a")
	f.AddBot(tf.BotSpec{Name: "b"})
	awaitScans(t, f, map[string]string{"a": "one"})

	// A push to the same target goes on standing, and one to a single bot is that bot's alone.
	change(t, f.Client, fleet.PluginChange{Target: "role = till", Push: scan(t, f, "two")})
	change(t, f.Client, fleet.PluginChange{Target: "a", Push: scan(t, f, "own")})
	setRole(t, f, "b", "till")
	awaitScans(t, f, map[string]string{"a": "own", "b": "two"})
	setRole(t, f, "b", "office")
	awaitScans(t, f, map[string]string{"a": "own"})

	change(t, f.Client, fleet.PluginChange{Target: "a", Remove: "scan"})
	setRole(t, f, "b", "till")
	awaitScans(t, f, map[string]string{"b": "two"})

	change(t, f.Client, fleet.PluginChange{Target: "role=till", Remove: "scan"})
	awaitScans(t, f, nil)
	if list, err := f.StandingPlugins(t.Context()); err != nil || len(list) > 0 {
		t.Fatalf("%+v, %v", list, err)
	}
}

func TestAStandingPushTakesNoFactsAndNobodyWhoSeesOnlySomeBots(t *testing.T) {
	f := start(t)
	addTill(f, "a")
	push := scan(t, f, "one")
	for target, want := range map[string]string{"facts.os=linux": "cannot test a fact", "version=1*": "cannot test a fact", "nobody": "there is no bot", "rol!=till": "rol"} {
		_, err := f.ChangePlugins(t.Context(), fleet.PluginChange{Target: target, Push: push, Standing: true})
		refused(t, err, want)
	}
	narrowed := f.Login(fleet.Grant{Name: "eu", Role: fleet.RoleOperator, Bots: "a"})
	_, err := narrowed.ChangePlugins(t.Context(), fleet.PluginChange{Target: "all", Push: push, Standing: true})
	refused(t, err, "reaches only some bots")

	// Nor can such a one end it for the bots of others.
	change(t, f.Client, fleet.PluginChange{Target: "all", Push: push, Standing: true})
	change(t, narrowed, fleet.PluginChange{Target: "all", Remove: "scan"})
	addTill(f, "b")
	awaitScans(t, f, map[string]string{"b": "one"})
}

func TestAStandingPushEndsWithTheAccessOfWhoeverMadeIt(t *testing.T) {
	for name, revoke := range map[string]func(*testing.T, *tf.Fleet){
		"at once": func(t *testing.T, f *tf.Fleet) {
			_, err := f.RevokeAccess(t.Context(), "pia")
			tf.Check(t, err)
		},
		"after a crash": func(t *testing.T, f *tf.Fleet) {
			f.StopRelay()
			registrytest.RevokeAndCrash(t, f.Config.Data, "pia")
			f.StartRelay()
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := start(t)
			addTill(f, "a")
			pia := f.Login(fleet.Grant{Name: "pia", Role: fleet.RoleOperator})
			change(t, pia, fleet.PluginChange{Target: "role=till", Push: scan(t, f, "one"), Standing: true})
			revoke(t, f)
			addTill(f, "b")
			f.AwaitStatus("a", fleet.BotOnline)
			awaitScans(t, f, map[string]string{"a": "one"})
		})
	}
}
