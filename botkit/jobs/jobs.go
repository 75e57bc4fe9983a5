// Package jobs owns a bot's part in jobs: the action that runs one step, under the owner's policy.
// Rows go straight to their destination. The relay gets counts, the schema, and rows only if they are for a stream.
package jobs

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/edgectl/edgectl/botkit/access"
	"github.com/edgectl/edgectl/botkit/host"
	"github.com/edgectl/edgectl/botkit/internal/executor"
	"github.com/edgectl/edgectl/botkit/policy"
	"github.com/edgectl/edgectl/data/connector"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/job"
	"github.com/edgectl/edgectl/internal/await"
	"github.com/edgectl/edgectl/internal/data/step"
)

// Part returns the part of a bot that runs steps, on files and on what the drivers reach.
func Part(drivers job.Drivers) host.Part {
	return func(h *host.Host) (func(context.Context), error) {
		p := &part{host: h, drivers: drivers}
		h.Actions = append(h.Actions, executor.Action{Run: p.run, Action: fleet.Action{
			Name: fleet.StepAction, Summary: "Run a step of a job, for `edgectl jobs run`", Idempotent: true,
			Params: []fleet.Param{{Name: "job", Type: fleet.TypeString, Required: true}, {Name: "step", Type: fleet.TypeString, Required: true}},
		}})
		return nil, nil
	}
}

type part struct {
	host    *host.Host
	drivers job.Drivers
	// turns has a lock for each step, since an attempt that the relay gave up on may still be ending.
	turns sync.Map
}

func (p *part) run(ctx context.Context, call *executor.Call) (json.RawMessage, error) {
	for {
		result, err := p.attempt(ctx, &relay{host: p.host, path: job.StepsPath + call.ID.String()})
		switch {
		case err == nil:
			return json.Marshal(result)
		case errors.Is(err, errCut) && await.Sleep(ctx, time.Second) == nil:
			// That was no fault of the step's, and to run it again does no harm.
		case fleet.AsProblem(err).Status == http.StatusForbidden:
			return nil, executor.Refuse("%v", err)
		default:
			return nil, err
		}
	}
}

func (p *part) attempt(ctx context.Context, relay *relay) (result fleet.StepResult, err error) {
	task, err := relay.task(ctx)
	if err != nil {
		return result, err
	}
	lock, _ := p.turns.LoadOrStore(task.Job+"/"+task.Name, make(chan struct{}, 1))
	select {
	case lock.(chan struct{}) <- struct{}{}:
		defer func() { <-lock.(chan struct{}) }()
	case <-ctx.Done():
		return result, ctx.Err()
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	env := &env{access.New(p.host.Policy, func(name string) *connector.Connection { return task.Connections[name] }), p.host.Policy, task}
	runner := &step.Runner{
		Task: task, Env: env, Drivers: p.drivers, Folder: env.folder, Private: []string{p.host.Dir}, ReadStream: relay.readRows, WriteStream: relay.writeRows,
	}
	runner.Confirm = func(ctx context.Context) error { return relay.confirm(ctx, runner.Progress()) }
	result, err = runner.Watch(ctx, func(counts fleet.StepResult) {
		if err := relay.report(ctx, counts); err != nil && fleet.AsProblem(err).Status == http.StatusNotFound {
			cancel(err)
		}
	})
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return result, err
}

// env adds the connections that only datasets use to the owner's policy.
type env struct {
	connector.Env
	source *policy.Source
	task   *job.Task
}

func (e *env) policy() *policy.Policy {
	p, _ := e.source.Current() // after a bad edit, the last good one
	return p
}

func (e *env) Connection(name string) (*connector.Connection, error) {
	if own, found := e.policy().Connection(name); found {
		c, err := e.Env.Connection(name)
		if err != nil {
			return nil, err
		}
		c.S3 = connector.S3{Server: own.Endpoint, Region: own.Region, AccessKey: own.AccessKey, SecretKey: own.SecretKey}
		if err := c.Check(); err != nil {
			return nil, fmt.Errorf("the connection %s in %s: %w", name, e.policy(), err)
		}
		return c, nil
	}
	// The URL of these names no host. The policy is asked about each folder that is opened, and each server that is dialled.
	if shared := e.task.Connections[name]; shared != nil && (shared.Scheme() == "file" || shared.Scheme() == "s3") {
		c := *shared
		c.Private = false // only the owner's word makes it so
		return &c, c.Check()
	}
	return e.Env.Connection(name)
}

func (e *env) folder(c *connector.Connection, dir string, write bool) (*os.Root, error) {
	if c.Private {
		return step.OpenUnder(c, dir, write)
	}
	path, allow := filepath.Join(c.Path(), dir), e.policy().Readable
	if write {
		allow = e.policy().Writable
		e.makeFolder(path)
	}
	place, err := allow(path)
	if err != nil {
		return nil, err
	}
	defer place.Close()
	if _, err := place.Stat(); err != nil {
		return nil, err
	}
	return place.Root.OpenRoot(place.Name)
}

// makeFolder makes a folder and those above it, as far as the policy allows. To open it says what is wrong.
func (e *env) makeFolder(path string) {
	place, err := e.policy().Writable(path)
	if err != nil && !policy.IsRefusal(err) && path != filepath.Dir(path) {
		e.makeFolder(filepath.Dir(path))
		place, err = e.policy().Writable(path)
	}
	if err == nil {
		_, _ = place.Mkdir(0o755), place.Close()
	}
}
