package cli

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/edgectl/edgectl/cmd/internal/phrase"
	"github.com/edgectl/edgectl/cmd/internal/screen"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
)

func (a *App) jobsCommand() *cobra.Command {
	var resume, detach, wait bool
	name := first(func(cmd *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
		return lookUp(cmd, a, (*client.Client).Jobs, func(found candidates, j *fleet.Job) { found[j.Name] = j.Schedule }).offer("", typed)
	})
	run := &cobra.Command{
		Use: "run NAME", Short: "Run a job now, and wait for it", Long: "Run a job now, and wait for it. Ctrl-C cancels the run.",
		Example: "  edgectl jobs run nightly\n  edgectl jobs run nightly --resume", Args: takes(1, 1), ValidArgsFunction: name,
		RunE: a.remote(func(ctx context.Context, c *client.Client, args []string) error {
			run, err := c.StartJob(ctx, args[0], resume)
			if err != nil {
				return err
			} else if detach {
				return a.showJobRun(run, false)
			}
			return a.seeJobThrough(ctx, c, run)
		}),
	}
	run.Flags().BoolVar(&resume, "resume", false, "go on with the last run, less the steps that succeeded")
	run.Flags().BoolVar(&detach, "detach", false, "print the run and return at once")
	show := &cobra.Command{
		Use: "show ID|NAME", Short: "Show a run, or a job's latest, with what each step wrote",
		Example: "  edgectl jobs show nightly --wait", Args: takes(1, 1), ValidArgsFunction: name,
		RunE: a.remote(func(ctx context.Context, c *client.Client, args []string) error {
			run, err := c.JobRun(ctx, args[0])
			if err == nil && wait {
				run, err = a.followJob(ctx, c, run)
			}
			if err == nil {
				err = a.showJobRun(run, true)
			}
			if err == nil && wait && run.Status != fleet.OK {
				return exitError(ExitFailed)
			}
			return err
		}),
	}
	show.Flags().BoolVar(&wait, "wait", false, "wait for it to end, and exit 1 unless it succeeds")
	return parent(
		&cobra.Command{
			Use: "jobs", Short: "List the jobs that move rows between datasets, or run one",
			Example: "  edgectl jobs run nightly\n  edgectl jobs show nightly", RunE: a.remote(a.listJobs),
		},
		run, show,
		&cobra.Command{
			Use: "history NAME", Short: "List a job's runs", Example: "  edgectl jobs history nightly",
			Args: takes(1, 1), ValidArgsFunction: name, RunE: a.remote(a.jobHistory),
		},
		&cobra.Command{
			Use: "cancel ID|NAME", Short: "Cancel a run, and wait for its steps to end", Example: "  edgectl jobs cancel nightly",
			Args: takes(1, 1), ValidArgsFunction: name,
			RunE: a.remote(func(ctx context.Context, c *client.Client, args []string) error { return a.cancelJob(ctx, c, args[0]) }),
		},
	)
}

func (a *App) listJobs(ctx context.Context, c *client.Client, _ []string) error {
	jobs, err := c.Jobs(ctx)
	if err != nil {
		return err
	}
	return listing[fleet.Job]{
		columns: []screen.Column{
			{Title: "JOB"}, {Title: "STEPS", Flexible: true}, {Title: "SCHEDULE", Optional: true, Flexible: true}, {Title: "NEXT", Optional: true},
			{Title: "LAST", Optional: true}, {Title: "STATUS", Optional: true, Status: true}, {Title: "ERROR", Optional: true, Flexible: true},
		},
		row: func(j *fleet.Job) []string {
			var schedule, next, last, status string
			if j.Next != nil {
				schedule, next = j.Schedule+" "+cmp.Or(j.Timezone, "UTC"), phrase.Relative(*j.Next)
			}
			if j.Last != nil {
				last, status = phrase.Relative(j.Last.Started), string(j.Last.Status)
			}
			return []string{j.Name, strings.Join(j.Steps, ", "), schedule, next, last, status, j.Error}
		},
		empty: "No jobs. To add one, write `datasets:` and `jobs:` in the fleet file, and: edgectl apply -f fleet.yaml",
	}.show(a, jobs)
}

func (a *App) jobHistory(ctx context.Context, c *client.Client, args []string) error {
	runs, err := c.JobRuns(ctx, args[0])
	if err != nil {
		return err
	}
	return listing[fleet.JobRun]{
		columns: []screen.Column{{Title: "RUN"}, {Title: "STARTED"}, {Title: "BY", Flexible: true}, {Title: "STATUS", Status: true}, {Title: "ROWS"}},
		row: func(r *fleet.JobRun) []string {
			var rows int64
			for _, step := range r.Steps {
				rows += step.Rows
			}
			return []string{r.ID.String(), phrase.Time(r.Started), r.By, string(r.Status), strconv.FormatInt(rows, 10)}
		},
		empty: "It has not run yet. To start it: edgectl jobs run " + args[0],
	}.show(a, runs)
}

func (a *App) followJob(ctx context.Context, c *client.Client, run *fleet.JobRun) (*fleet.JobRun, error) {
	var latest atomic.Pointer[fleet.JobRun]
	latest.Store(run)
	defer a.Screen.Progress(func() string {
		var parts []string
		for _, step := range latest.Load().Steps {
			if step.Status != fleet.Running {
				continue
			}
			parts = append(parts, fmt.Sprintf("%s: %s rows", step.Name, humanize.Comma(step.Read)))
			if step.Error != "" {
				parts[len(parts)-1] += fmt.Sprintf(" (attempt %d; %s)", step.Attempts, fleet.PrintableLine(step.Error))
			}
		}
		return cmp.Or(strings.Join(parts, ", "), "Waiting")
	})()
	return c.WaitJob(ctx, run.ID, latest.Store)
}

func (a *App) seeJobThrough(ctx context.Context, c *client.Client, run *fleet.JobRun) error {
	ended, err := a.followJob(ctx, c, run)
	if ctx.Err() != nil {
		a.Screen.Notef("Cancelling %s. A second Ctrl-C stops waiting for that.", run.ID)
		return cmp.Or(a.cancelJob(context.WithoutCancel(ctx), c, run.ID.String()), ctx.Err())
	} else if err != nil {
		return fmt.Errorf("%s goes on as %s, but cannot be followed: %w", run.Job, run.ID, err)
	} else if err := a.showJobRun(ended, false); err != nil || ended.Status == fleet.OK {
		return err
	}
	a.Screen.Notef("To go on from where it stopped: edgectl jobs run %s --resume", run.Job)
	return exitError(ExitFailed)
}

func (a *App) cancelJob(ctx context.Context, c *client.Client, id string) error {
	run, err := c.CancelJob(ctx, id)
	if err == nil {
		run, err = a.followJob(ctx, c, run)
	}
	if err != nil {
		return err
	} else if run.Status != fleet.Cancelled {
		a.Screen.Notef("It ended before it could be cancelled.")
	}
	return a.showJobRun(run, false)
}

func (a *App) showJobRun(run *fleet.JobRun, schemas bool) error {
	return show(a, run, func() {
		out := a.Screen.Out
		out.Linef("%s %s, as %s, started %s by %s", run.Job, run.Status, run.ID, phrase.Time(run.Started), run.By)
		var rows [][]string
		for _, s := range run.Steps {
			var read, written, attempts, took string
			if s.Attempts > 0 {
				read, written = strconv.FormatInt(s.Read, 10), strconv.FormatInt(s.Rows, 10)
				took = time.Duration(s.DurationMS * float64(time.Millisecond)).Round(time.Millisecond).String()
			}
			if s.Attempts > 1 {
				attempts = strconv.Itoa(s.Attempts)
			}
			rows = append(rows, []string{s.Name, cmp.Or(s.Bot, "(relay)"), string(s.Status), read, written, attempts, took})
		}
		out.Table([]screen.Column{
			{Title: "STEP"}, {Title: "ON"}, {Title: "STATUS", Status: true}, {Title: "READ", Optional: true}, {Title: "WRITTEN", Optional: true},
			{Title: "ATTEMPTS", Optional: true}, {Title: "TOOK", Optional: true},
		}, rows)
		for _, s := range run.Steps {
			var columns []string
			for _, c := range s.Schema {
				columns = append(columns, c.Name+" "+c.Type)
			}
			if s.Error != "" {
				out.Linef("%s: %s", s.Name, s.Error)
			} else if schemas && len(columns) > 0 {
				out.Linef("%s wrote: %s", s.Name, strings.Join(columns, ", "))
			}
		}
	})
}
