//go:build linux || darwin

package deploy_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/edgectl/edgectl/internal/deployment"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
)

func TestARefusalChangesNoFile(t *testing.T) {
	t.Parallel()
	also := func(path, content string) func(*rig) *deployment.Order {
		return func(r *rig) *deployment.Order { return r.order(with(second, path, content)) }
	}
	linked := func(link, target, path string) func(*rig) *deployment.Order {
		return func(r *rig) *deployment.Order {
			r.edit("home/owner/key", "the owner's")
			tf.Check(r.t, os.Symlink(r.path(target), r.path(link)))
			return also(path, "ours")(r)
		}
	}
	altered := func(alter func(*deployment.Order)) func(*rig) *deployment.Order {
		return func(r *rig) *deployment.Order {
			o := r.order(second)
			alter(o)
			return o
		}
	}
	for name, c := range map[string]struct {
		order func(*rig) *deployment.Order
		want  string
	}{
		"a path outside the policy": {also("var/app.conf", "x"), "does not allow"},
		"a folder that is a link":   {linked("etc/out", "home/owner", "etc/out/key"), "does not allow"},
		"a file that is a link":     {linked("opt/app/key", "home/owner/key", "opt/app/key"), "does not allow"},
		"a link that leads nowhere": {linked("etc/key", "home/owner/none", "etc/key"), "does not allow"},
		"a link of its own":         {also("opt/app/up", arrow+"../../home"), "leads outside"},
		"the bot's own folder": {func(r *rig) *deployment.Order {
			r.writePolicy(fmt.Sprintf("allow: {write: [%q]}\n", filepath.Dir(r.root)))
			return linked("etc/bot", "../bot", "etc/bot/bot.yaml")(r)
		}, "private to the bot"},
		"a link that would move allow.read": {func(r *rig) *deployment.Order {
			r.setPolicy(fmt.Sprintf("  read: [%q]", r.path("opt/app/logs")))
			return also("opt/app/logs", arrow+".")(r)
		}, "cannot be a link"},
		"a pipe in a file's place": {func(r *rig) *deployment.Order {
			tf.Check(r.t, syscall.Mkfifo(r.path("etc/pipe"), 0o600))
			return also("etc/pipe", "x")(r)
		}, "not a regular file"},
		"a folder that holds the app's data": {func(r *rig) *deployment.Order {
			r.edit("opt/app/folder/sales.db", "sales")
			return r.order(second)
		}, "more in it than the deployment put there"},
		"a missing owner":  {altered(func(o *deployment.Order) { o.Trees[0].Owner = "nobody-at-all" }), `no user "nobody-at-all"`},
		"a setuid mode":    {altered(func(o *deployment.Order) { o.Files[0].Mode = 0o4755 }), "beyond 0777"},
		"an unknown check": {altered(func(o *deployment.Order) { o.Check.Action = "absent" }), `check: there is no action "absent"`},
		"a wrong argument": {altered(func(o *deployment.Order) { o.Activate.Args = map[string]json.RawMessage{"x": []byte("1")} }), "activate: restart has no argument"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := startRig(t)
			r.deploy(r.order(first), deployment.Current)
			o := c.order(r)
			before := r.files()
			report := r.deploy(o, deployment.Refused)
			wantText(t, report.Error, c.want)
			if after := r.files(); !maps.Equal(before, after) || report.Running != 1 {
				t.Errorf("the machine had\n%q, and has\n%q; it runs %d", before, after, report.Running)
			}
			r.wantRestarts(1)
		})
	}
}

func TestAnOrderWithAnUnknownKeyIsRefused(t *testing.T) {
	t.Parallel()
	r := startRig(t)
	r.giveAll(map[string]json.RawMessage{"app": []byte(`{"revision":1,"hooks":[]}`), "../app": r.order(first).Encode()})
	wantText(t, r.await("the refusal", func(report deployment.Report) bool { return report.State == deployment.Refused }).Error, "upgrade the bot")
	r.wantFiles(tree{})
}

func TestANewBotTakesARefusedDeploymentOnceItsPolicyAllowsThat(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.writePolicy("")
	r.start()
	o := r.order(first)
	r.deploy(o, deployment.Refused)
	// Neither of these exists yet, and what is above them is not allowed.
	r.writePolicy(fmt.Sprintf("allow: {write: [%q, %q]}\n", r.path("opt/app"), r.path("etc/app")))
	r.awaitState(o, deployment.Current)
	r.deploy(r.order(with(second, "opt/app/run", broken)), deployment.RolledBack)
	r.wantRunning(first)
}

func TestALinkIsFollowedAsFarAsThePolicyAllows(t *testing.T) {
	t.Parallel()
	r := startRig(t)
	r.edit("etc/available/site", "the owner's")
	tf.Check(t, os.Symlink("available/site", r.path("etc/enabled")))
	r.deploy(r.order(tree{"etc/enabled": "ours"}), deployment.Current)
	r.wantRunning(tree{"etc/available/site": "ours", "etc/enabled": arrow + "available/site"})
}

func TestARollbackFollowsNoLinkThatWasPlantedMeanwhile(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.edit("home/owner/run", "the owner's")
	r.edit("home/owner/app.conf", broken)
	r.onRestart = func() {
		if os.Rename(r.path("opt/app"), r.path("opt/moved")) == nil {
			_ = os.Symlink("../home/owner", r.path("opt/app")) // without it the test fails below
		}
		r.onRestart = nil
	}
	tf.Check(t, os.Mkdir(r.path("opt/app"), 0o755))
	r.start()
	r.deploy(r.order(tree{"opt/app/run": "ours"}), deployment.RolledBack)
	if got := tf.Read(r.path("opt/app/run")); got != "the owner's" {
		t.Errorf("the file behind the link has %q", got)
	}
}
