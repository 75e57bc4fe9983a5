package fleet

import "time"

// Limits and defaults of jobs.
const (
	MaxJobs     = 1000
	MaxDatasets = 1000
	MaxSteps    = 100
	// MaxJobRuns is how many runs of each job are kept.
	MaxJobRuns = 50
	// MaxRetries is how often a step may be tried again. The wait doubles each time, up to MaxBackoff.
	MaxRetries         = 100
	DefaultStepBackoff = 2 * time.Second
	DefaultStepTimeout = 24 * time.Hour
	// MaxUpsertKeys is the number of rows in a dataset of files that takes an upsert.
	MaxUpsertKeys = 10_000_000
)

// StepAction is the action by which a bot runs a step.
const StepAction = "job.step"

// Skipped is the status of a step that did not start, since one that it needs did not succeed.
const Skipped Status = "skipped"

// The types of events about jobs. Starting and cancelling are audited.
const (
	EventJobStarted   = "job.started"
	EventJobCancelled = "job.cancelled"
	EventJobDone      = "job.done"
	EventJobFailed    = "job.failed"
	EventJobSkipped   = "job.skipped"
)

// CheckJobName returns an error unless name can be a job, a step or a dataset, as what says.
func CheckJobName(what, name string) error { return checkDataName(what, name) }

// Job is a job in the fleet file.
type Job struct {
	Name     string     `json:"name"`
	Steps    []string   `json:"steps"`
	Schedule string     `json:"schedule,omitempty"`
	Timezone string     `json:"timezone,omitempty"`
	Next     *time.Time `json:"next,omitempty"`
	Last     *JobRun    `json:"last,omitempty" doc:"Its latest run."`
	Error    string     `json:"error,omitempty" doc:"Why a step cannot run, as an earlier version stored it."`
}

// JobRun is one run of a job.
type JobRun struct {
	ID      RunID      `json:"id"`
	Job     string     `json:"job"`
	Status  Status     `json:"status" enum:"running,ok,failed,cancelled"`
	By      string     `json:"by" doc:"The identity that started it, or relay:schedule."`
	Started time.Time  `json:"started"`
	Ended   *time.Time `json:"ended,omitempty"`
	Steps   []JobStep  `json:"steps"`
}

// JobStep is where one step of a run stands.
type JobStep struct {
	Name   string `json:"name"`
	Bot    string `json:"bot" doc:"Empty if it runs on the relay."`
	Status Status `json:"status" enum:"queued,running,ok,failed,cancelled,skipped"`
	StepResult
	Attempts   int     `json:"attempts"`
	DurationMS float64 `json:"duration_ms"`
	Error      string  `json:"error,omitempty" doc:"Why the latest attempt failed, or what it waits for."`
}

// StepResult is all that comes back from a step.
type StepResult struct {
	Read   int64        `json:"read" doc:"How many rows it has read."`
	Rows   int64        `json:"rows" doc:"How many of them it has written."`
	Schema []StepColumn `json:"schema"`
}

// StepColumn is a column that a step wrote.
type StepColumn struct {
	Name string `json:"name"`
	Type string `json:"type" example:"decimal(12,2)"`
}
