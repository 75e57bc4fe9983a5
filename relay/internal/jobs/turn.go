package jobs

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"time"

	"github.com/edgectl/edgectl/data/connector"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/job"
	"github.com/edgectl/edgectl/internal/await"
	"github.com/edgectl/edgectl/internal/data/config"
	"github.com/edgectl/edgectl/internal/data/expr"
	"github.com/edgectl/edgectl/internal/data/step"
	"github.com/edgectl/edgectl/internal/wire"
)

// turn is one step of a run. Its definition never changes, and the rest is guarded by the service's lock.
type turn struct {
	*Service
	run   *run
	index int
	step  *job.Step
}

func (t *turn) state() (*fleet.JobStep, *try) { return &t.run.Steps[t.index], &t.run.Tries[t.index] }

// take sees the step through to its status, unless the relay stops. ctx ends if the run is cancelled too.
func (t *turn) take(ctx context.Context, needs []int) {
	view, try := t.state()
	t.mu.Lock()
	over := view.Status.Ended()
	unmet := slices.ContainsFunc(needs, func(j int) bool { return t.run.Steps[j].Status != fleet.OK })
	t.mu.Unlock()
	status, err := fleet.Skipped, error(nil)
	for !over && !unmet {
		err = t.attempt(ctx)
		status = fleet.OK
		if err == nil {
			break
		}
		status = fleet.Cancelled
		if ctx.Err() != nil {
			break
		}
		status = fleet.Failed
		// A refusal stands until someone changes the policy or the expression.
		_, refused := errors.AsType[*expr.RefusedError](err)
		if try.Failures >= t.step.Retries || refused || fleet.AsProblem(err).Status == http.StatusForbidden {
			break
		}
		t.change(t.run, func() {
			try.Open, try.Failures, view.Error = false, try.Failures+1, fleet.Clip(err.Error(), fleet.MaxError)
		})
		_ = await.Sleep(ctx, fleet.Backoff(t.step.Backoff, try.Failures))
	}
	if over || t.ctx.Err() != nil {
		return
	}
	t.change(t.run, func() {
		view.Status, view.Error, try.Open = status, "", false
		if status == fleet.Failed {
			view.Error = fleet.Clip(err.Error(), fleet.MaxError)
		}
		if status != fleet.OK && !try.Staged {
			view.Rows = 0
		}
	})
	t.drop(fromStream)
	if status == fleet.OK {
		t.drop(toStream)
	}
}

// attempt makes an attempt, or goes on with the one that a restart cut short.
func (t *turn) attempt(ctx context.Context) error {
	view, try := t.state()
	if !try.Open && ctx.Err() != nil {
		return ctx.Err()
	}
	// An earlier version may have stored what this one refuses, and a bot of that version would still run it.
	if !try.Open && !try.Staged {
		if err := config.CheckStep(t.step); err != nil {
			return err
		}
	}
	release, err := t.hold(ctx)
	if err != nil && !try.Open {
		return err
	}
	defer release()
	if !try.Open {
		t.drop(fromStream)
		t.change(t.run, func() { view.Status, view.Attempts, try.Open = fleet.Running, view.Attempts+1, true })
	}
	if err := t.ctx.Err(); err != nil {
		return err
	}
	defer func(began time.Time) {
		t.mu.Lock()
		defer t.mu.Unlock()
		view.DurationMS += float64(time.Since(began).Microseconds()) / 1000
	}(time.Now())

	if !try.Staged {
		result, err := t.move(ctx)
		if err != nil {
			return err
		}
		t.report(result)
		if t.step.To.Stream == "" {
			return nil
		}
		t.change(t.run, func() { try.Staged = true })
	}
	return t.pour(ctx)
}

// hold waits until no step of another job replaces what this one writes.
func (t *turn) hold(ctx context.Context) (release func(), err error) {
	if t.step.Shares() {
		return func() {}, nil
	}
	place, mine := t.step.To.Place(), make(chan struct{})
	t.mu.Lock()
	// Each machine has its own of a connection that is private or a folder.
	if c, _ := t.plan.Connection(t.step.To.Connection); c == nil || c.Scheme() == "file" || c.Scheme() == "sqlite" {
		place += t.step.Bot
	}
	for t.writing[place] != nil {
		theirs := t.writing[place]
		t.mu.Unlock()
		select {
		case <-theirs:
		case <-ctx.Done():
			return func() {}, ctx.Err()
		}
		t.mu.Lock()
	}
	t.writing[place] = mine
	t.mu.Unlock()
	return func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		delete(t.writing, place)
		close(mine)
	}, nil
}

// report takes counts, and a schema if there is one, which may have come from a bot.
func (t *turn) report(result fleet.StepResult) {
	t.mu.Lock()
	defer t.mu.Unlock()
	view, _ := t.state()
	view.Read, view.Rows = result.Read, result.Rows
	if result.Schema != nil {
		view.Schema = result.Schema[:min(len(result.Schema), fleet.MaxColumns)]
	}
}

// task returns what the step's machine needs, with the fleet's connections as they are now.
func (t *turn) task() (*job.Task, connector.Env, error) {
	t.mu.Lock()
	plan := t.plan
	t.mu.Unlock()
	task := &job.Task{Step: *t.step, Job: t.run.Job, Run: t.run.ID, Started: t.run.Started, Connections: map[string]*connector.Connection{}}
	for _, name := range []string{t.step.From.Connection, t.step.To.Connection} {
		if c, err := plan.Connection(name); err != nil {
			return nil, nil, err
		} else if c != nil {
			task.Connections[name] = c
		}
	}
	return task, t.Env(plan), nil
}

func (t *turn) move(ctx context.Context) (result fleet.StepResult, err error) {
	task, env, err := t.task()
	if err == nil && t.step.From.Stream != "" {
		err = t.snapshot(ctx)
	}
	if err != nil {
		return result, err
	} else if t.step.Bot != "" {
		return t.onBot(ctx)
	}
	select {
	case t.local <- struct{}{}:
		defer func() { <-t.local }()
	case <-ctx.Done():
		return result, ctx.Err()
	}
	ctx, cancel := context.WithTimeout(ctx, t.step.Timeout)
	defer cancel()
	runner := &step.Runner{
		Task: task, Env: env, Drivers: t.Drivers, Folder: step.OpenUnder, Private: t.Private, WriteStream: t.stage,
		ReadStream: func(ctx context.Context) (io.ReadCloser, error) { return t.staged(ctx, fromStream) },
		Confirm:    func(context.Context) error { return t.Store.Confirm() },
	}
	result, err = runner.Watch(ctx, t.report)
	if err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		err = t.tooSlow()
	}
	return result, err
}

func (t *turn) tooSlow() error {
	return fmt.Errorf("it was ended at its timeout of %s", fleet.FormatDuration(t.step.Timeout))
}

// send is the action of the present attempt. It holds no more than names, since it is logged: the bot asks for the rest.
func (t *turn) send() (by string, send wire.Send) {
	view, _ := t.state()
	send = wire.Send{Target: t.step.Bot, Action: fleet.StepAction}
	send.Args, _ = fleet.NewArgs(map[string]string{"job": t.run.Job, "step": t.step.Name}) // strings always encode
	send.Key, send.Timeout = fmt.Sprintf("%s/%s/%d", t.run.ID, t.step.Name, view.Attempts), t.step.Timeout
	return "job:" + t.run.Job, send
}

func (t *turn) onBot(ctx context.Context) (result fleet.StepResult, err error) {
	by, send := t.send()
	ended, err := t.Runs.Join(ctx, by, send)
	for err != nil && fleet.AsProblem(err).Status == http.StatusServiceUnavailable && await.Sleep(ctx, time.Second) == nil {
		ended, err = t.Runs.Join(ctx, by, send)
	}
	if err != nil && ctx.Err() != nil && t.ctx.Err() == nil {
		// Only the bot can say whether it had committed.
		send.Cancel = true
		ended, err = t.Runs.Join(t.ctx, by, send)
	}
	switch {
	case err != nil:
		return result, fmt.Errorf("send it to %s: %w", t.step.Bot, err)
	case ended.Status == fleet.OK && len(ended.Output) == 0:
		// Only the status of the run is remembered, so the counts stay as they were last reported.
		t.mu.Lock()
		defer t.mu.Unlock()
		view, _ := t.state()
		return fleet.StepResult{Read: view.Read, Rows: view.Rows}, nil
	case ended.Status == fleet.OK:
		return result, json.Unmarshal(ended.Output, &result)
	case ended.Status == fleet.Refused:
		return result, fleet.Denied("%s", ended.Error)
	case ended.Status == fleet.Failed:
		return result, errors.New(ended.Error)
	case ended.Status == fleet.Timeout:
		return result, t.tooSlow()
	}
	return result, fmt.Errorf("%s: %s", t.step.Bot, cmp.Or(ended.Error, string(ended.Status)))
}
