package jobs

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/job"
	"github.com/edgectl/edgectl/internal/data/config"
	"github.com/edgectl/edgectl/relay/internal/gateway"
	"github.com/edgectl/edgectl/relay/internal/streams"
)

// NameParam is the job that a path names.
type NameParam struct {
	Job string `path:"job"`
}

type startInput struct {
	Job    string `path:"job"`
	Resume bool   `query:"resume" doc:"Go on with the last run, less the steps that succeeded."`
	Key    string `header:"Idempotency-Key" maxLength:"200" doc:"A repeat with the same key, by the same identity, starts no other run."`
}

type runInput struct {
	ID string `path:"id" doc:"A run's id, or a job's name for its latest run."`
}

type showInput struct {
	ID   string `path:"id" doc:"A run's id, or a job's name for its latest run."`
	Wait int    `query:"wait" minimum:"0" maximum:"3600" doc:"Wait up to this many seconds for the run to end."`
}

// Mount adds the routes of jobs.
func (s *Service) Mount(g *gateway.Gateway) {
	s.mountLink(g)
	gateway.Handle(g, gateway.Route{Pattern: "GET /v1/jobs", Need: gateway.Viewer, ID: "list-jobs", Summary: "List jobs, each with its latest run"}, s.serveList)
	gateway.Handle(g, gateway.Route{Pattern: "GET /v1/jobs/{job}/runs", Need: gateway.Viewer, ID: "list-job-runs", Summary: "List a job's runs, the oldest first"}, s.serveHistory)
	gateway.Handle(g, gateway.Route{Pattern: "POST /v1/jobs/{job}/runs", Need: gateway.Operator, ID: "start-job", Summary: "Start a job, and do not wait for it"}, s.serveStart)
	gateway.Handle(g, gateway.Route{Pattern: "GET /v1/job-runs/{id}", Need: gateway.Viewer, ID: "get-job-run", Summary: "Show a run of a job, or wait for it"}, s.serveShow)
	gateway.Handle(g, gateway.Route{Pattern: "POST /v1/job-runs/{id}/cancel", Need: gateway.Operator, ID: "cancel-job-run", Summary: "Cancel a run of a job"}, s.serveCancel)
}

// within reports whether every step is within the caller's grant. The relay, and a whole stream, are in none that names bots.
func (s *Service) within(caller *gateway.Caller, steps []job.Step) bool {
	return !slices.ContainsFunc(steps, func(step job.Step) bool {
		beyond := func(stream string) bool { return stream != "" && streams.AllowWhole(caller, stream) != nil }
		return caller.Bots != "" && !caller.Sees(s.Registry.View(step.Bot)) || beyond(step.From.Stream) || beyond(step.To.Stream)
	})
}

// names returns the jobs that the caller sees.
func (s *Service) names(caller *gateway.Caller) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(s.plan.Jobs)), func(name string) bool { return !s.within(caller, s.plan.Jobs[name].Spec.Steps) })
}

func (s *Service) known(caller *gateway.Caller, name string) error {
	if entry, found := s.plan.Jobs[name]; found && s.within(caller, entry.Spec.Steps) {
		return nil
	}
	return fleet.NotFound("there is no job %q", fleet.Clip(name, 80)).WithHint("`edgectl jobs` lists them").Suggest(name, s.names(caller))
}

func (s *Service) find(id fleet.RunID) *run {
	for _, all := range s.history {
		if i := slices.IndexFunc(all, func(r *run) bool { return r.ID == id }); i >= 0 {
			return all[i]
		}
	}
	return nil
}

func (s *Service) named(caller *gateway.Caller, text string) (*run, error) {
	r := s.last(text)
	if id, err := fleet.ParseRunID(text); r == nil && err == nil {
		r = s.find(id)
	}
	if r != nil && s.within(caller, r.Definitions) {
		return r, nil
	} else if s.known(caller, text) == nil {
		return nil, fleet.NotFound("%s has not run yet", text).WithHint("`edgectl jobs run %s` starts it", text)
	}
	return nil, fleet.NotFound("there is no job or run %q", fleet.Clip(text, 80)).WithHint("`edgectl jobs` lists them").Suggest(text, s.names(caller))
}

// view leaves out the errors of steps unless the caller may run them, since an error can quote the rows.
func (s *Service) view(caller *gateway.Caller, r *run) *fleet.JobRun {
	view := r.JobRun
	view.Steps = slices.Clone(view.Steps)
	for i, step := range view.Steps {
		if step.Error != "" && !caller.MaySend(fleet.StepAction, false) {
			view.Steps[i].Error = "its error is shown to those who may run jobs"
		}
		// Otherwise it would look the same as a slow one, until its timeout.
		if bot := s.Registry.View(step.Bot); step.Status == fleet.Running && !r.Tries[i].Staged && bot != nil && bot.Status == fleet.BotOffline {
			view.Steps[i].Error = "it waits for " + step.Bot + ", which is offline"
		}
	}
	return &view
}

func (s *Service) serveList(_ context.Context, caller *gateway.Caller, _ *struct{}) ([]fleet.Job, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	list := []fleet.Job{}
	for _, name := range s.names(caller) {
		spec := s.plan.Jobs[name].Spec
		view := fleet.Job{Name: name, Schedule: spec.Schedule, Timezone: spec.Timezone}
		for _, step := range spec.Steps {
			view.Steps = append(view.Steps, step.Name)
			if err := config.CheckStep(&step); err != nil {
				view.Error = fmt.Sprintf("the step %s cannot run: %v", step.Name, err)
			}
		}
		if due := s.dues[name].Value; due != nil {
			view.Next = new(due.Next.UTC())
		}
		if r := s.last(name); r != nil && s.within(caller, r.Definitions) {
			view.Last = s.view(caller, r)
		}
		list = append(list, view)
	}
	return list, nil
}

func (s *Service) serveHistory(_ context.Context, caller *gateway.Caller, in *NameParam) ([]fleet.JobRun, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	list := []fleet.JobRun{}
	for _, r := range s.history[in.Job] {
		if s.within(caller, r.Definitions) {
			list = append(list, *s.view(caller, r))
		}
	}
	if len(list) == 0 {
		return list, s.known(caller, in.Job)
	}
	return list, nil
}

func (s *Service) serveStart(_ context.Context, caller *gateway.Caller, in *startInput) (*fleet.JobRun, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := cmp.Or(caller.CheckAdmitted(), caller.CheckUse(fleet.StepAction)); err != nil {
		return nil, err
	} else if err := s.known(caller, in.Job); err != nil {
		return nil, err
	} else if last := s.last(in.Job); in.Resume && last != nil && !s.within(caller, last.Definitions) {
		return nil, fleet.Denied("the last run of %s has steps beyond the role of %s", in.Job, caller.By).WithHint("leave out --resume")
	}
	id := fleet.NewRunID()
	if in.Key != "" {
		id = fleet.KeyedRunID(caller.By, in.Job+"/"+in.Key)
	}
	r := s.find(id)
	if r == nil {
		var err error
		if r, err = s.start(in.Job, caller.By, id, in.Resume); err != nil {
			return nil, err
		}
	}
	return s.view(caller, r), nil
}

func (s *Service) serveShow(ctx context.Context, caller *gateway.Caller, in *showInput) (*fleet.JobRun, error) {
	s.mu.Lock()
	r, err := s.named(caller, in.ID)
	s.mu.Unlock()
	if err != nil {
		return nil, err
	} else if r.done != nil {
		select {
		case <-r.done:
		case <-time.After(time.Duration(in.Wait) * time.Second):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.view(caller, r), nil
}

func (s *Service) serveCancel(_ context.Context, caller *gateway.Caller, in *runInput) (*fleet.JobRun, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := caller.CheckUse(fleet.StepAction); err != nil {
		return nil, err
	}
	r, err := s.named(caller, in.ID)
	if err != nil {
		return nil, err
	}
	_, err = s.cancelLocked(r, caller.By)
	return s.view(caller, r), err
}
