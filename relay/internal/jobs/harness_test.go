package jobs_test

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/edgectl/edgectl/botkit/host"
	"github.com/edgectl/edgectl/botkit/jobs"
	"github.com/edgectl/edgectl/data/connector"
	"github.com/edgectl/edgectl/data/table"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/job"
	"github.com/edgectl/edgectl/fleet/job/drivers"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
)

// world is a relay whose connection dir is a folder.
type world struct {
	*tf.Fleet
	dir string
}

func start(t *testing.T, options ...tf.Option) *world {
	return &world{tf.Start(t, options...), t.TempDir()}
}

// define applies more connections, datasets and the job j.
func (w *world) define(connections, datasets, job string) {
	w.T.Helper()
	w.MustApply(fmt.Sprintf("connections: {dir: {url: %q}, %s}\ndatasets: {%s}\njobs: {j: {%s}}", "file://"+filepath.ToSlash(w.dir), connections, datasets, job))
}

func (w *world) path(name string) string { return filepath.Join(w.dir, name) }

func (w *world) begin(resume bool) fleet.RunID {
	w.T.Helper()
	run, err := w.StartJob(w.T.Context(), "j", resume)
	tf.Check(w.T, err)
	return run.ID
}

// ends waits for a run, and checks its steps' statuses.
func (w *world) ends(id fleet.RunID, want string) *fleet.JobRun {
	w.T.Helper()
	ctx, cancel := context.WithTimeout(w.T.Context(), tf.Patience)
	defer cancel()
	run, err := w.WaitJob(ctx, id, nil)
	tf.Check(w.T, err)
	var statuses []string
	for _, step := range run.Steps {
		statuses = append(statuses, string(step.Status))
	}
	if got := strings.Join(statuses, " "); got != want || (run.Status == fleet.OK) != (strings.Trim(want, "ok ") == "") {
		w.T.Fatalf("the steps are %s, not %s: %+v", got, want, run)
	}
	return run
}

func (w *world) run(want string) *fleet.JobRun {
	w.T.Helper()
	return w.ends(w.begin(false), want)
}

// fails checks that the only step fails with these words, and none of the secrets.
func (w *world) fails(words string, secrets ...string) {
	w.T.Helper()
	text := w.run("failed").Steps[0].Error
	if !strings.Contains(text, words) {
		w.T.Errorf("the error is %q, and lacks %q", text, words)
	}
	for _, secret := range secrets {
		if strings.Contains(text, secret) {
			w.T.Errorf("the error holds %s: %s", secret, text)
		}
	}
}

func (w *world) holds(name, want string) {
	w.T.Helper()
	if got := tf.Read(w.path(name)); got != want {
		w.T.Errorf("%s holds\n%s\nwant\n%s", name, got, want)
	}
}

func (w *world) bot(name, policy string, d job.Drivers) *tf.Bot {
	return w.AddBot(tf.BotSpec{Name: name, Policy: policy, Parts: []host.Part{jobs.Part(d)}})
}

// gate is a database whose every table has the rows 1 and 2, with a pause between them that the test ends.
type gate struct {
	job.Database
	reached chan struct{}
	pass    chan error
}

const gated = "connections: {db: {url: 'postgres://never.invalid/db'}}\n"

func newGate() (*gate, job.Drivers) {
	g, d := &gate{reached: make(chan struct{}, 100), pass: make(chan error)}, drivers.All()
	d.Database = g
	return g, d
}

func (g *gate) Read(context.Context, connector.Env, *connector.Connection, *job.Dataset) (job.Source, error) {
	return g, nil
}

func (g *gate) Columns() []table.Column { return []table.Column{{Name: "n", Type: table.Int}} }
func (g *gate) Close() error            { return nil }

func (g *gate) Each(ctx context.Context, yield func(*table.Batch) error) error {
	row := func(n int64) error {
		b := table.NewBatch(g.Columns())
		b.Vectors[0].AddNumber(n)
		b.Rows = 1
		return yield(b)
	}
	err := row(1)
	g.reached <- struct{}{}
	select {
	case failure := <-g.pass:
		return cmp.Or(err, failure, row(2))
	case <-ctx.Done():
		return ctx.Err()
	}
}
