package deployments_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/deployment"
	"github.com/edgectl/edgectl/internal/testkit/released"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
)

const program, conf = "/opt/till/bin/till", "/etc/till.conf"

func TestEachBotGetsItsOwnFilesWheneverItComes(t *testing.T) {
	t.Parallel()
	w := start(t, func(f *tf.Fleet) { f.Config.Patience = time.Millisecond })
	soho, away := w.addTill("till-1", "soho"), w.addTill("till-2", "kew")
	away.Stop()
	w.AwaitStatus("till-2", fleet.BotOffline)

	plan, err := w.try(fleet.ApplyRequest{DryRun: true})
	tf.Check(t, err)
	if change := plan.Deployments[0]; plan.Bots != 2 || !slices.Equal(change.Paths, []string{"+ " + conf, "+ " + program}) {
		t.Errorf("the dry run says %+v", plan)
	}
	wantError[*fleet.Deployment](t, "there is no deployment")(w.Deployment(t.Context(), "app"))

	w.apply()
	w.await("app", "till-1", fleet.DeploymentCurrent, "")
	w.await("app", "till-2", fleet.DeploymentOffline, "")
	w.wantFile(soho, program, "one")
	w.wantFile(soho, conf, "shop=soho")
	w.awaitEvent(fleet.EventDeployed, "till-1", "app: revision 1")

	away.Start()
	w.awaitFile(away, conf, "shop=kew")
	w.awaitFile(w.addTill("till-3", "bow"), conf, "shop=bow")
	w.label("till-1", "shop", "acton")
	w.awaitFile(soho, conf, "shop=acton")
	if again := w.apply(); again.Revision != 1 {
		t.Errorf("the same files made revision %d", again.Revision)
	}
}

func TestABadRevisionStopsAtTheCanaryAndIsTriedOnlyWhenAsked(t *testing.T) {
	t.Parallel()
	w := start(t)
	canary, rest := w.addTill("till-1", "soho"), w.addTill("till-2", "kew")
	w.apply()
	w.write("dist/bin/till", "bad")
	bad := w.follow(w.try(fleet.ApplyRequest{Pace: fleet.Pace{Canary: "till-1"}}))
	if r := bad.Rollouts[0]; bad.Revision != 2 || r.State != fleet.RolloutHalted {
		t.Fatalf("revision %d has the rollout %+v", bad.Revision, r)
	}
	w.awaitEvent(fleet.EventDeploymentRolledBack, "till-1", "app: revision 2: check")
	w.await("app", "till-2", fleet.DeploymentPending, "is halted")

	// One that comes now gets the last revision that worked.
	late := w.addTill("till-3", "bow")
	w.awaitFile(late, program, "one")

	retried, err := w.RetryDeployment(t.Context(), "app", "")
	tf.Check(t, err)
	rows, err := w.WaitDeployment(t.Context(), "app", retried.Bots)
	if err != nil || len(rows) != 1 || rows[0].State != fleet.DeploymentRolledBack || rows[0].Revision != 1 {
		t.Fatalf("the retry ended as %+v, %v", rows, err)
	}
	// The diff needs the bot's new link. Had its order changed with the restart, it would then no longer be at rest.
	w.RestartRelay()
	tf.Await(t, "the canary's return", func() bool {
		_, err := w.DiffDeployment(t.Context(), "app", "till-1")
		return err == nil
	})
	w.await("app", "till-1", fleet.DeploymentRolledBack, "")
	if canary.restarts.Load() != 5 || rest.restarts.Load() != 1 {
		t.Errorf("the canary restarted %d times, and the other %d", canary.restarts.Load(), rest.restarts.Load())
	}

	for _, b := range []*till{canary, rest, late} {
		b.tolerant.Store(true)
	}
	_, err = w.RetryDeployment(t.Context(), "app", "till-1")
	tf.Check(t, err)
	w.awaitFile(rest, program, "bad")
	w.awaitFile(late, program, "bad")
}

func TestARollbackBringsBackFilesThatAreNoLongerOnTheOperatorsDisk(t *testing.T) {
	t.Parallel()
	w := start(t)
	b := w.addTill("till-1", "soho")
	w.apply()
	w.write("dist/bin/till", "two")
	w.write("dist/extra", "new")
	w.apply()
	w.wantFile(b, "/opt/till/extra", "new")
	tf.Check(t, os.RemoveAll(w.dir))
	w.RestartRelay()

	w.follow(w.Apply(t.Context(), fleet.ApplyRequest{Rollback: new(0)}))
	w.awaitFile(b, program, "one")
	w.await("app", "till-1", fleet.DeploymentCurrent, "")
	w.wantFile(b, "/opt/till/extra", "")

	w.MustApply("deployments: {}")
	if all, err := w.Deployments(t.Context()); err != nil || len(all) != 0 {
		t.Errorf("the deployments are %+v, %v", all, err)
	}
	w.wantFile(b, program, "one")
}

func TestOnlyTheBotsWhoseFilesChangeAreCountedAndTried(t *testing.T) {
	t.Parallel()
	w := start(t)
	same, other := w.addTill("till-1", "soho"), w.addTill("till-2", "kew")
	w.apply()
	// The text is too long to travel in the order, so the bot fetches it.
	w.write("till.tmpl", `shop={{.Labels.shop}}{{if eq .Labels.shop "kew"}}{{range 20000}}x{{end}}{{end}}`)
	applied := w.apply()
	if counts := applied.Rollouts[0].Counts; applied.Bots != 1 || counts[fleet.UpgradeApplied] != 1 || same.restarts.Load() != 1 {
		t.Errorf("it was for %d bots, and ended as %v", applied.Bots, counts)
	}
	w.wantFile(other, conf, "shop=kew"+strings.Repeat("x", 20000))
}

func TestABadFleetFileIsRefusedWithItsCauseAndChangesNothing(t *testing.T) {
	t.Parallel()
	w := start(t)
	w.addTill("till-1", "soho")
	w.addTill("till-2", "")
	const file = "files: {/etc/a: {from: till.tmpl}}"
	w.write("loop.tmpl", "{{range 9000000000}}{{end}}")
	w.write("fact.tmpl", "{{index .Vars .Facts.os}}")
	for keys, want := range map[string]string{
		"bots: all, files: {/etc/a: {template: till.tmpl}}":             "cannot be rendered for till-2: till.tmpl:1: the bot has no label shop",
		"bots: all, files: {/etc/a: {template: loop.tmpl}}":             "more work than the limit",
		"bots: all, files: {/etc/a: {template: fact.tmpl}}":             "may only print it",
		"bots: all, files: {/etc/a: {template: dist}}":                  "a template must be one file",
		"bots: all, files: {/etc/a: {from: gone}}":                      "gone cannot be read",
		"bots: all, files: {/etc/a: {from: till.tmpl, unpack: true}}":   "not a .tar.gz",
		"bots: all, files: {/etc/a: {from: dist, mode: 4755}}":          "at most 0777",
		"bots: all, files: {/etc/a: {from: dist, owner: a b}}":          "is not an owner",
		"bots: all, files: {/etc/a: dist}":                              "write {from: FILE}",
		"bots: all, files: {/etc/../a: {from: dist}}":                   "cannot be the path",
		"bots: all, files: {/etc/a/: {from: dist}}":                     "ends with a slash",
		"bots: all, files: {'/etc/{{.Name}}': {from: dist}}":            "nothing is filled in",
		"bots: all, files: {'/etc/${APP}': {from: dist}}":               "nothing is filled in",
		"bots: all, files: {/etc/a: {from: dist/*}}":                    "taken as it is written",
		"bots: all, activate: [systemctl, restart], " + file:            "action: exec",
		"bots: all, files: {etc/a: {from: dist}}":                       "cannot be the path",
		"bots: all, files: {/a: {from: till.tmpl}, /a/b: {from: dist}}": "is not a folder",
		"bots: all":                          "has no files",
		file:                                 "has no bots",
		"bots: facts.os=linux, " + file:      "fleet.yaml:1",
		"bots: all, canary: till-9, " + file: "till-9",
		"bots: all, waves: many, " + file:    "not the size of a wave",
		"bots: all, drift: ignore, " + file:  "write report, or repair",
		"bots: all, activate: systemctl restart till, " + file:                     "action: exec",
		`bots: all, vars: {a: ["${NO_SUCH_VARIABLE}"]}, ` + file:                   "NO_SUCH_VARIABLE is not set on the relay",
		`bots: all, vars: {a: "***"}, ` + file:                                     "hides a secret",
		"bots: all, " + file + "}, b: {bots: till-2, " + file:                      "on till-2: the deployments a and b both claim /etc/a",
		"bots: all, " + file + "}, b: {bots: all, files: {/etc/a/b: {from: dist}}": "both claim /etc/a",
	} {
		w.write("fleet.yaml", "deployments: {a: {"+keys+"}}")
		refusal(t, want)(w.try(fleet.ApplyRequest{}))
	}
	refusal(t, "was not sent with the fleet file")(w.Apply(t.Context(), fleet.ApplyRequest{Text: tillApp}))
	if history, err := w.ConfigHistory(t.Context()); err != nil || len(history) != 0 {
		t.Errorf("the history is %+v, %v", history, err)
	}
}

func TestALabelThatMakesTwoDeploymentsClashRefusesThatBotUntilItGoes(t *testing.T) {
	t.Parallel()
	w := start(t)
	b := w.addTill("till-1", "soho")
	w.write("fleet.yaml", tillApp+`
  kiosk: {bots: kiosk=yes, files: {/etc/till.conf: {from: dist/bin/till}}}
  extra: {bots: all, files: {/opt/till/bin/extra: {from: dist/bin/till}}}`)
	w.apply()
	w.wantFile(b, "/opt/till/bin/extra", "one")

	w.label("till-1", "kiosk", "yes")
	w.await("kiosk", "till-1", fleet.DeploymentRefused, "app and kiosk both claim /etc/till.conf")
	w.awaitEvent(fleet.EventDeploymentRefused, "till-1", "kiosk: revision 1")
	w.wantFile(b, conf, "shop=soho")
	w.label("till-1", "role", "none")
	w.awaitFile(b, conf, "one")
}

func TestAPathMovesToAnotherDeploymentOnABotThatHearsOfBothAtOnce(t *testing.T) {
	t.Parallel()
	w := start(t)
	b := w.addTill("till-1", "soho")
	w.apply()
	b.Stop()
	w.write("fleet.yaml", "deployments: {app: {bots: role=till, files: {/opt/till: {from: dist}}}}")
	_, err := w.try(fleet.ApplyRequest{})
	tf.Check(t, err)
	// The client finds the local files through aliases and merges, as the relay does.
	w.write("fleet.yaml", `
deployments:
  app: &usual {bots: role=till, files: {/opt/till: &dist {from: dist}}}
  conf: {<<: *usual, files: {/etc/till.conf: {template: till.tmpl}, /opt/spare: {<<: *dist, mode: 0o600}}}
  twin: {<<: *usual, bots: role=none}`)
	w.write("till.tmpl", "moved")
	_, err = w.try(fleet.ApplyRequest{})
	tf.Check(t, err)
	b.Start()
	w.await("app", "till-1", fleet.DeploymentCurrent, "")
	w.await("conf", "till-1", fleet.DeploymentCurrent, "")
	w.wantFile(b, conf, "moved")
	w.wantFile(b, "/opt/spare/bin/till", "one")
}

func TestABotThatLacksALabelOrAFactIsRefusedAlone(t *testing.T) {
	t.Parallel()
	w := start(t)
	w.addTill("till-1", "soho")
	fine := w.addTill("till-2", "kew")
	w.write("till.tmpl", `{{if eq .Labels.shop "soho"}}{{.Facts.nothing}}{{end}}fine`)
	applied := w.apply()
	if len(applied.Warnings) != 1 || !strings.Contains(applied.Warnings[0], "refused on till-1") {
		t.Errorf("the warnings are %q", applied.Warnings)
	}
	w.await("app", "till-1", fleet.DeploymentRefused, "the fact nothing")
	w.awaitFile(fine, conf, "fine")

	late := w.addTill("till-3", "")
	w.await("app", "till-3", fleet.DeploymentRefused, "no label shop")
	w.label("till-3", "shop", "bow")
	w.awaitFile(late, conf, "fine")
}

func TestAPrintedFactIsFixedForItsRevision(t *testing.T) {
	t.Parallel()
	w := start(t)
	b := w.addTill("till-1", "soho")
	w.write("till.tmpl", "{{.Labels.shop}} {{.Facts.build}}")
	w.write("fleet.yaml", tillApp+"facts: {build: {bots: all, do: build, every: 1s}}")
	b.build.Store(1)
	w.apply()
	w.awaitFile(b, conf, "soho 1")

	b.build.Store(2)
	w.RestartRelay()
	w.AwaitBot("till-1", "its new fact", func(b *fleet.Bot) bool { return b.Facts["build"] == "2" })
	w.label("till-1", "shop", "kew")
	w.awaitFile(b, conf, "kew 1")
	w.write("dist/bin/till", "two")
	w.apply()
	w.awaitFile(b, conf, "kew 2")
}

func TestARolloutDoesNotWaitForABotThatHasLeftItsTarget(t *testing.T) {
	t.Parallel()
	w := start(t)
	w.addTill("till-1", "soho")
	left := w.addTill("till-2", "kew")
	w.write("dist/bin/till", "bad")
	halted := w.follow(w.try(fleet.ApplyRequest{Pace: fleet.Pace{Canary: "till-1"}})).Rollouts[0]
	w.label("till-2", "role", "none")
	_, err := w.ResumeRollout(t.Context(), halted.ID)
	r := w.follow(&fleet.Applied{Rollouts: []fleet.Rollout{halted}}, err).Rollouts[0]
	if r.Counts[fleet.UpgradeSkipped] != 1 || left.restarts.Load() != 0 {
		t.Errorf("the rollout ended as %+v", r)
	}
}

func TestDriftIsReportedAndComparedAsFarAsTheCallerMayRead(t *testing.T) {
	t.Parallel()
	w := start(t)
	b := w.addTill("till-1", "soho")
	w.write("fleet.yaml", tillApp+"    drift: report\n    every: 100ms\n")
	w.apply()
	tf.Write(t, filepath.Join(b.root, program), "unreadable")
	tf.Write(t, filepath.Join(b.root, conf), "by hand")
	tf.Await(t, "both edits", func() bool { return len(w.await("app", "till-1", fleet.DeploymentDrifted, "").Drift) == 2 })
	w.awaitEvent(fleet.EventDeploymentDrifted, "till-1", conf)

	diff, err := w.DiffDeployment(t.Context(), "app", "till-1")
	if text := fmt.Sprint(diff); err != nil || len(diff.Files) != 2 || !strings.Contains(text, "-by hand") || strings.Contains(text, "unreadable") {
		t.Errorf("the admin's diff is %s, %v", text, err)
	}
	ci := w.Login(fleet.Grant{Name: "ci", Role: fleet.RoleOperator, Actions: []string{"deploy:app"}})
	diff, err = ci.DiffDeployment(t.Context(), "app", "till-1")
	if text := fmt.Sprint(diff); err != nil || len(diff.Files) != 2 || strings.Contains(text, "by hand") {
		t.Errorf("the diff of one who may not read is %s, %v", text, err)
	}

	if retried, err := ci.RetryDeployment(t.Context(), "app", ""); err != nil || len(retried.Bots) != 0 {
		t.Errorf("a retry with no target gave %+v, %v", retried, err)
	}
	_, err = ci.RetryDeployment(t.Context(), "app", "till-1")
	tf.Check(t, err)
	w.awaitFile(b, conf, "shop=soho")
}

func TestABotOfTheFirstReleaseIsRefusedWithTheReason(t *testing.T) {
	t.Parallel()
	binary := released.Binary(t)
	w := start(t)
	token, err := w.Enroll(t.Context(), fleet.TokenRequest{Name: "old", Labels: fleet.Labels{"role": "till", "shop": "soho"}})
	tf.Check(t, err)
	tf.Spawn(t, nil, binary, "bot", "run", "--dir", t.TempDir(), "--token", token.Token)
	w.AwaitStatus("old", fleet.BotOnline)
	current := w.addTill("till-1", "kew")
	w.apply()
	w.await("app", "old", fleet.DeploymentRefused, "too old")
	w.awaitFile(current, program, "one")
}

func TestFilesAreFreedOnceNoKeptRevisionNeedsThem(t *testing.T) {
	t.Parallel()
	w := start(t)
	w.apply()
	w.write("dist/bin/till", "two")
	w.apply()
	w.write("fleet.yaml", tillApp+"connections: {db: {private: true}}")
	w.apply()
	// The history keeps 100 revisions. These go to and fro between the second and the third.
	for range 98 {
		_, err := w.Apply(t.Context(), fleet.ApplyRequest{Rollback: new(0)})
		tf.Check(t, err)
	}
	w.Config.ContentGrace = 20 * time.Millisecond
	w.RestartRelay()
	isMissing := func(text string) bool {
		missing, err := w.MissingContent(t.Context(), "deploy:app", []fleet.Content{fleet.Content(deployment.BlobOf([]byte(text)))})
		return err == nil && len(missing) == 1
	}
	tf.Await(t, "the first revision's file to go", func() bool {
		time.Sleep(3 * w.Config.ContentGrace) // to ask for a file begins its grace again
		return isMissing("one")
	})
	w.awaitFile(w.addTill("till-1", "soho"), program, "two")
}
