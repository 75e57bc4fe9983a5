// Package jobs owns the runs of jobs: their schedules, the order and retries of their steps, and
// their history. Each change is stored before it is acted on, so a restart goes on where it was.
package jobs

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"
	_ "time/tzdata" // a container often has no zones

	"github.com/edgectl/edgectl/data/connector"
	"github.com/edgectl/edgectl/data/objects"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/job"
	"github.com/edgectl/edgectl/internal/data/config"
	"github.com/edgectl/edgectl/internal/disk"
	"github.com/edgectl/edgectl/relay/internal/events"
	"github.com/edgectl/edgectl/relay/internal/gateway"
	"github.com/edgectl/edgectl/relay/internal/registry"
	"github.com/edgectl/edgectl/relay/internal/runs"
	"github.com/edgectl/edgectl/relay/internal/store"
	"github.com/edgectl/edgectl/relay/internal/streams"
	"github.com/edgectl/edgectl/relay/lake"
)

const (
	storeFormat          = 1
	runsTable, duesTable = "job-runs", "job-schedules"
	// maxLocal is how many steps run on the relay at once.
	maxLocal = 4
)

// Config is what the service needs.
type Config struct {
	Store    *store.Store
	Registry *registry.Registry
	Runs     *runs.Service
	Streams  *streams.Service
	Lake     *lake.Service
	Events   *events.Logs
	Log      *slog.Logger
	Drivers  job.Drivers
	Env      func(*config.Plan) connector.Env
	// Staging holds rows on their way from a stream. Private are the folders that no dataset may be in.
	Staging objects.Store
	Private []string
}

// Service runs the fleet's jobs.
type Service struct {
	Config
	runTable *store.Table[record]
	dueTable *store.Table[due]
	kept     *kept
	ctx      context.Context
	stop     context.CancelFunc
	running  sync.WaitGroup
	local    chan struct{}
	applied  chan struct{}

	mu   sync.Mutex // guards the rest, and every run
	plan *config.Plan
	// history has each job's runs, the oldest first. Only the last can be under way.
	history map[string][]*run
	dues    map[string]store.Row[due]
	// writing has, for each place that a step needs to itself, a channel that is closed when it is free.
	writing map[string]chan struct{}
}

// record is a run as it is stored.
type record struct {
	Format int `json:"format"`
	fleet.JobRun
	// Definitions and Tries go with Steps. The definitions are those of when the run began, or was resumed.
	Definitions []job.Step `json:"definitions"`
	Tries       []try      `json:"tries"`
	CancelledBy string     `json:"cancelled_by,omitempty"`
}

// try is where the latest attempt of a step stands.
type try struct {
	// Open is set from before an attempt begins until its end is known.
	Open     bool `json:"open,omitempty"`
	Failures int  `json:"failures,omitempty"`
	// Staged is set once the relay has all the rows for a stream.
	Staged bool `json:"staged,omitempty"`
}

type run struct {
	record
	revision uint64
	// cancel and done are those of the time that it has last been under way.
	cancel context.CancelFunc
	done   chan struct{}
}

// Open reads the store. Nothing runs until Apply.
func Open(ctx context.Context, c Config) (s *Service, err error) {
	s = &Service{
		Config: c, local: make(chan struct{}, maxLocal), applied: make(chan struct{}, 1),
		history: map[string][]*run{}, dues: map[string]store.Row[due]{}, writing: map[string]chan struct{}{},
	}
	if s.runTable, err = store.OpenTable[record](ctx, c.Store, runsTable); err != nil {
		return nil, err
	} else if s.dueTable, err = store.OpenTable[due](ctx, c.Store, duesTable); err != nil {
		return nil, err
	} else if s.kept, err = openKept(ctx, c.Store); err != nil {
		return nil, err
	}
	// Rows come in the order that they were last written, and only a job's last run is written to.
	rows, err := s.runTable.Rows(ctx)
	if err != nil {
		return nil, err
	}
	for _, row := range rows {
		if err := disk.CheckFormat("the history of jobs", row.Value.Format, storeFormat); err != nil {
			return nil, err
		}
		s.history[row.Value.Job] = append(s.history[row.Value.Job], &run{record: *row.Value, revision: row.Revision})
	}
	dues, err := s.dueTable.Rows(ctx)
	for _, row := range dues {
		s.dues[row.Value.Job] = row
		err = cmp.Or(err, disk.CheckFormat("the schedules of jobs", row.Value.Format, storeFormat))
	}
	s.ctx, s.stop = context.WithCancel(context.WithoutCancel(ctx))
	if err != nil {
		return nil, err
	}
	s.followRevocations()
	return s, s.Staging.Tidy(ctx, "")
}

// Apply takes a revision of the fleet file. The first one also sets going what was under way.
func (s *Service) Apply(plan *config.Plan) {
	s.mu.Lock()
	defer s.mu.Unlock()
	first := s.plan == nil
	s.plan = plan
	s.forgetDeletedLocked()
	if first {
		for name := range s.history {
			if r := s.last(name); r.Status == fleet.Running {
				s.launch(r)
			}
		}
		s.running.Go(s.keepSchedules)
	}
	s.reschedule(time.Now())
	select {
	case s.applied <- struct{}{}:
	default:
	}
}

// Close stops the steps on the relay. They, and those on bots, are taken up again at the next start.
func (s *Service) Close() {
	s.mu.Lock()
	s.stop()
	s.mu.Unlock()
	s.running.Wait()
}

func (s *Service) last(name string) *run {
	if all := s.history[name]; len(all) > 0 {
		return all[len(all)-1]
	}
	return nil
}

func (s *Service) save(r *run) (err error) {
	revision, err := s.runTable.Put(r.ID.String(), &r.record, r.revision)
	if err == nil {
		r.revision = revision
	}
	return err
}

// change alters a run and stores it. A store that fails stops the relay, and so nothing more is begun.
func (s *Service) change(r *run, alter func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	alter()
	if s.save(r) != nil {
		s.stop()
	}
}

// start is called with the lock held. With resume, the job's last run goes on, less the steps that succeeded.
func (s *Service) start(name, by string, id fleet.RunID, resume bool) (*run, error) {
	last := s.last(name)
	switch {
	case s.ctx.Err() != nil:
		return nil, gateway.Stopping()
	case last != nil && last.Status == fleet.Running:
		return nil, fleet.Conflict("%s is still running, as %s", name, last.ID).WithHint("`edgectl jobs show %s --wait` follows it, and `edgectl jobs cancel %[1]s` ends it", name)
	case resume && (last == nil || last.Status == fleet.OK):
		return nil, fleet.Conflict("%s has no failed run to resume", name).WithHint("leave out --resume")
	}
	r := &run{record: record{Format: storeFormat, JobRun: fleet.JobRun{ID: id, Job: name, Status: fleet.Running, By: by, Started: time.Now().UTC()}}}
	if resume {
		r.ID, r.Started, r.revision = last.ID, last.Started, last.revision
	}
	r.Definitions = slices.Clone(s.plan.Jobs[name].Spec.Steps)
	r.Tries = make([]try, len(r.Definitions))
	for i, d := range r.Definitions {
		r.Steps = append(r.Steps, fleet.JobStep{Name: d.Name, Bot: d.Bot, Status: fleet.Queued, StepResult: fleet.StepResult{Schema: []fleet.StepColumn{}}})
		if !resume {
			continue
		}
		if at := slices.IndexFunc(last.Steps, func(had fleet.JobStep) bool { return had.Name == d.Name }); at >= 0 {
			r.Steps[i].Attempts = last.Steps[at].Attempts
			if last.Steps[at].Status == fleet.OK {
				r.Steps[i], r.Definitions[i] = last.Steps[at], last.Definitions[at]
			} else if last.Tries[at].Staged {
				r.Steps[i].StepResult, r.Definitions[i], r.Tries[i].Staged = last.Steps[at].StepResult, last.Definitions[at], true
			}
		}
	}
	// A step that keeps its old definition could close a cycle with the new ones.
	if job.Cycle(r.Definitions) != nil {
		return nil, fleet.Conflict("%s has changed too much for its last run to be resumed", name).WithHint("leave out --resume")
	} else if err := s.save(r); err != nil {
		return nil, err
	}
	all := s.history[name]
	if resume {
		all = all[:len(all)-1]
	} else if last != nil {
		s.unstage(last)
	}
	for len(all) >= fleet.MaxJobRuns && s.runTable.Delete(all[0].revision) == nil {
		all = all[1:]
	}
	s.history[name] = append(all, r)
	event := fleet.Event{Type: fleet.EventJobStarted, By: by, Detail: fmt.Sprintf("%s, as %s", name, r.ID)}
	if err := s.Events.Record(event); err != nil {
		return nil, err
	}
	s.launch(r)
	return r, nil
}

// launch is called with the lock held.
func (s *Service) launch(r *run) {
	ctx, cancel := context.WithCancel(s.ctx)
	r.cancel, r.done = cancel, make(chan struct{})
	if r.CancelledBy != "" {
		cancel()
	}
	s.running.Go(func() {
		defer close(r.done)
		defer cancel()
		ended := make([]chan struct{}, len(r.Definitions))
		for i := range ended {
			ended[i] = make(chan struct{})
		}
		var steps sync.WaitGroup
		for i := range ended {
			steps.Go(func() {
				defer close(ended[i])
				needs := job.Needs(r.Definitions, i)
				for _, j := range needs {
					<-ended[j]
				}
				(&turn{s, r, i, &r.Definitions[i]}).take(ctx, needs)
			})
		}
		steps.Wait()
		if s.ctx.Err() == nil {
			s.change(r, func() { s.finish(r) })
		}
	})
}

func (s *Service) finish(r *run) {
	var faults []string
	r.Status, r.Ended = fleet.OK, new(time.Now().UTC())
	for _, step := range r.Steps {
		if step.Status != fleet.OK {
			r.Status = fleet.Failed
		}
		if step.Status == fleet.Failed {
			faults = append(faults, step.Name+": "+step.Error)
		}
	}
	switch detail := fmt.Sprintf("%s, as %s", r.Job, r.ID); {
	case r.Status == fleet.OK:
		s.Events.Note(fleet.Event{Type: fleet.EventJobDone, Detail: detail})
	case r.CancelledBy != "":
		r.Status = fleet.Cancelled
	default:
		s.Events.Note(fleet.Event{Type: fleet.EventJobFailed, Detail: fleet.Clip(detail+": "+strings.Join(faults, "; "), fleet.MaxError)})
	}
}
