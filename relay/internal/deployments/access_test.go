package deployments_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/deployment"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
	"github.com/edgectl/edgectl/internal/transfer"
)

func TestAPushBringsOnlyNewContentsOfItsOwnDeployment(t *testing.T) {
	t.Parallel()
	w := start(t)
	b := w.addTill("till-1", "soho")
	const other = "  other: {bots: all, files: {/etc/other: {from: other.txt}}}\n"
	w.write("other.txt", "not for the pipeline")
	w.write("fleet.yaml", tillApp+other)
	w.apply()
	ci := w.Login(fleet.Grant{Name: "ci", Role: fleet.RoleOperator, Bots: "role=till", Actions: []string{"deploy:app"}})

	// The files may come from elsewhere, and the rest of the fleet file is not even read.
	w.write("build-2/bin/till", "two")
	w.write("fleet.yaml", strings.Replace(tillApp, "from: dist", "from: build-2", 1)+"collectors: nonsense")
	if pushed := w.follow(w.push(ci, "app")); pushed.Revision != 2 || len(pushed.Changes) != 1 {
		t.Errorf("the push gave %+v", pushed)
	}
	w.wantFile(b, program, "two")

	for _, edit := range [][3]string{
		{"role=till", "all", "bots"}, {"activate: restart-app", "activate: exec", "activate"}, {"1,100%", "100%", "waves"},
		{"/etc/till.conf", "/etc/passwd", "files"}, {"till.tmpl}", "till.tmpl, mode: 777}", "files"}, {"{template: till.tmpl}", "{from: dist}", "files"},
		{"check: healthy", `vars: {a: "${HOME}"}`, "check, vars"},
	} {
		w.write("fleet.yaml", strings.Replace(tillApp, edit[0], edit[1], 1))
		refusal(t, "would also change the deployment's "+edit[2])(w.push(ci, "app"))
	}
	w.write("fleet.yaml", tillApp+other)
	refusal(t, "this needs deploy:other")(w.push(ci, "other"))
	refusal(t, "may be for other bots too")(w.push(w.Login(fleet.Grant{Name: "soho", Role: fleet.RoleOperator, Bots: "shop=soho"}), "app"))

	// To know the digest of another deployment's file is not to have it.
	blob := deployment.BlobOf([]byte("not for the pipeline"))
	body, err := json.Marshal(fleet.PushRequest{Sources: fleet.Sources{
		"/opt/till": {Kind: fleet.SourceFolder, SHA256: blob.SHA256, Size: blob.Size}, conf: {Kind: fleet.SourceTemplate, SHA256: blob.SHA256, Size: blob.Size},
	}})
	tf.Check(t, err)
	if answer := w.postAs(fleet.Grant{Name: "key", Role: fleet.RoleOperator, Actions: []string{"deploy:*"}}, "/v1/deployments/app/push", body); !strings.Contains(answer, "has not been uploaded") {
		t.Errorf("a push by digest gave %s", answer)
	}

	// The same bad contents fail a second run of the pipeline too.
	w.write("dist/bin/till", "bad")
	for range 2 {
		if pushed := w.follow(w.push(ci, "app")); pushed.Revision != 3 || pushed.Rollouts[0].State != fleet.RolloutHalted {
			t.Errorf("the bad push gave %+v", pushed)
		}
	}
	// The pipeline can read why, and one for another deployment cannot.
	var failed []fleet.Run
	tf.Await(t, "the failed check to be among the pipeline's runs", func() bool {
		failed, _ = ci.Runs(t.Context(), fleet.Filter{By: "deploy:app"})
		return len(failed) > 0
	})
	if run, err := ci.Run(t.Context(), failed[0].ID); err != nil || run.Results[0].Error != "it is down" {
		t.Errorf("the pipeline reads %+v, %v", run, err)
	}
	stranger := w.Login(fleet.Grant{Name: "stranger", Role: fleet.RoleOperator, Actions: []string{"deploy:other"}})
	if run, err := stranger.Run(t.Context(), failed[0].ID); err == nil {
		t.Errorf("another pipeline reads %+v", run)
	}
	w.follow(w.Apply(t.Context(), fleet.ApplyRequest{Rollback: new(1)}))
	w.awaitFile(b, program, "one")
}

func (w *world) postAs(grant fleet.Grant, path string, body []byte) string {
	key, err := w.NewKey(w.T.Context(), grant)
	tf.Check(w.T, err)
	request, err := http.NewRequestWithContext(w.T.Context(), http.MethodPost, w.URL(path), bytes.NewReader(body))
	tf.Check(w.T, err)
	request.Header.Set("Authorization", "Bearer "+key.Key)
	request.Header.Set("Content-Type", "application/json")
	response, err := w.HTTP().Do(request)
	tf.Check(w.T, err)
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	tf.Check(w.T, err)
	return string(answer)
}

func TestABotCanFetchOnlyTheFilesThatItHasBeenGiven(t *testing.T) {
	t.Parallel()
	w := start(t)
	w.addTill("till-1", "soho")
	b := w.addTill("till-2", "kew")
	w.write("other.txt", "for the first till")
	w.write("fleet.yaml", tillApp+"  other: {bots: till-1, files: {/etc/other: {from: other.txt}}}\n")
	w.apply()
	w.write("dist/bin/till", "bad")
	w.follow(w.try(fleet.ApplyRequest{Pace: fleet.Pace{Canary: "till-1"}}))

	link, err := b.host.Load().Linked(t.Context())
	tf.Check(t, err)
	into, err := os.OpenRoot(t.TempDir())
	tf.Check(t, err)
	defer into.Close()
	for _, c := range []struct {
		name, text string
		isOwed     bool
	}{
		{"app", "one", true}, {"app", "shop=kew", true},
		{"app", "shop=soho", false}, {"app", "shop={{.Labels.shop}}", false}, {"app", "bad", false},
		{"app", "for the first till", false}, {"other", "for the first till", false},
	} {
		fetch := transfer.Fetch{Relay: link.Conn, Scope: fleet.DeployAction(c.name), Into: into}
		err := fetch.Run(t.Context(), []transfer.Wanted{{Content: fleet.Content(deployment.BlobOf([]byte(c.text)))}})
		if c.isOwed && err != nil || !c.isOwed && (err == nil || fleet.AsProblem(err).Status != http.StatusNotFound) {
			t.Errorf("to fetch %q of %s gave %v", c.text, c.name, err)
		}
	}
}

func TestANarrowedViewerSeesOnlyItsOwnBotsDeployments(t *testing.T) {
	t.Parallel()
	w := start(t)
	w.addTill("till-1", "soho")
	w.addTill("till-2", "kew")
	w.write("fleet.yaml", tillApp+"  other: {bots: till-2, files: {/etc/other: {from: till.tmpl}}}\n")
	w.apply()
	viewer := w.Login(fleet.Grant{Name: "ana", Role: fleet.RoleViewer, Bots: "shop=soho"})
	all, err := viewer.Deployments(t.Context())
	if err != nil || len(all) != 1 || all[0].Total != 1 {
		t.Errorf("it sees %+v, %v", all, err)
	}
	wantError[*fleet.Deployment](t, "there is no deployment")(viewer.Deployment(t.Context(), "other"))
	wantError[*fleet.DeploymentDiff](t, "till-2")(viewer.DiffDeployment(t.Context(), "app", "till-2"))
}

func TestVarsReachTheFilesAndNothingElse(t *testing.T) {
	const fromRelay, written, changed = "sesame-from-the-relay", "sesame-as-written", "sesame-rotated"
	t.Setenv("TILL_KEY", fromRelay)
	log, err := os.Create(filepath.Join(t.TempDir(), "relay.log"))
	tf.Check(t, err)
	t.Cleanup(func() { _ = log.Close() })
	w := start(t, func(f *tf.Fleet) {
		f.Config.Log = slog.New(slog.NewTextHandler(log, &slog.HandlerOptions{Level: slog.LevelDebug}))
	})
	b := w.addTill("till-1", "soho")
	w.write("fleet.yaml", tillApp+`    vars: {key: "${TILL_KEY}", pins: {soho: `+written+`}}`)
	w.write("till.tmpl", "{{.Vars.key}} {{index .Vars.pins .Labels.shop}}")
	var shown []any
	note := func(answer any, err error) { shown = append(shown, answer, fmt.Sprint(err)) }
	note(w.apply(), nil)
	w.wantFile(b, conf, fromRelay+" "+written)
	tf.Write(t, filepath.Join(b.root, conf), fromRelay+" edited")
	note(w.DiffDeployment(t.Context(), "app", "till-1"))

	// A new value waits for an apply, and so for a rollout.
	t.Setenv("TILL_KEY", changed)
	w.RestartRelay()
	w.await("app", "till-1", fleet.DeploymentCurrent, "has changed since it was applied")
	if strings.Contains(b.read(conf), changed) {
		t.Error("the new value came with no rollout")
	}
	note(w.apply(), nil)
	w.awaitFile(b, conf, changed+" "+written)

	w.write("till.tmpl", "{{range .Vars.key}}{{end}}")
	note(w.try(fleet.ApplyRequest{}))
	note(w.Client.Config(t.Context(), 0))
	note(w.ConfigHistory(t.Context()))
	note(w.Deployment(t.Context(), "app"))
	note(w.Rollouts(t.Context()))
	note(w.Events(t.Context(), fleet.Filter{}))
	note(w.Audit(t.Context(), fleet.Filter{}))
	text, err := json.Marshal(append(shown, tf.Read(log.Name()), b.Logged()))
	if err != nil || bytes.Contains(text, []byte("sesame")) {
		t.Errorf("a variable is shown: %s, %v", text, err)
	}

	w.StopRelay()
	tf.Check(t, filepath.WalkDir(w.Config.Data, func(name string, _ fs.DirEntry, err error) error {
		if stored := tf.Read(name); strings.Contains(stored, fromRelay) || strings.Contains(stored, changed) {
			t.Errorf("%s holds a value from the relay's environment", name)
		}
		return err
	}))
}
