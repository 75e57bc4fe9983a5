package client

import (
	"cmp"
	"context"
	"net/http"
	"strconv"

	"github.com/edgectl/edgectl/fleet"
)

const jobsPath, jobRunsPath = "/v1/jobs", "/v1/job-runs"

// Jobs returns the jobs within this identity's role, by name.
func (c *Client) Jobs(ctx context.Context) ([]fleet.Job, error) {
	return get[[]fleet.Job](ctx, c, jobsPath)
}

// JobRuns returns the runs of a job that are kept, the oldest first.
func (c *Client) JobRuns(ctx context.Context, job string) ([]fleet.JobRun, error) {
	return get[[]fleet.JobRun](ctx, c, named(jobsPath, job)+"/runs")
}

// StartJob starts a job, or with resume goes on with its last run less the steps that
// succeeded. It does not wait. If the job is running, the problem has status 409.
func (c *Client) StartJob(ctx context.Context, job string, resume bool) (*fleet.JobRun, error) {
	return postOnce[*fleet.JobRun](ctx, c, func() string { return named(jobsPath, job) + "/runs?resume=" + strconv.FormatBool(resume) }, nil, "")
}

// JobRun returns a run by its id, or a job's latest by the job's name.
func (c *Client) JobRun(ctx context.Context, id string) (*fleet.JobRun, error) {
	return get[*fleet.JobRun](ctx, c, named(jobRunsPath, id))
}

// WaitJob returns a run once it has ended, and outlasts a restart of the relay. progress, if set, is called about once a second.
func (c *Client) WaitJob(ctx context.Context, id fleet.RunID, progress func(*fleet.JobRun)) (*fleet.JobRun, error) {
	var pace pacer
	for {
		run, err := get[*fleet.JobRun](ctx, c, named(jobRunsPath, id.String())+"?wait=1")
		if pace.again(ctx, err) {
			continue
		}
		if err != nil {
			return nil, cmp.Or(ctx.Err(), err)
		}
		pace.reset()
		if run.Status != fleet.Running {
			return run, nil
		} else if progress != nil {
			progress(run)
		}
	}
}

// CancelJob asks for the end of a run, which is named as for JobRun. It does not wait.
func (c *Client) CancelJob(ctx context.Context, id string) (*fleet.JobRun, error) {
	return answer[*fleet.JobRun](ctx, c, http.MethodPost, named(jobRunsPath, id)+"/cancel", nil)
}
