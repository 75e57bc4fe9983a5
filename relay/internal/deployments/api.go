package deployments

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"slices"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/deployment"
	"github.com/edgectl/edgectl/internal/wire"
	"github.com/edgectl/edgectl/relay/internal/gateway"
	"github.com/edgectl/edgectl/relay/internal/registry"
)

// diffTime is how long a bot may take to compare its files.
const diffTime = 5 * time.Minute

type nameParam struct {
	Name string `path:"name"`
}

type diffParams struct {
	Name string `path:"name"`
	Bot  string `path:"bot"`
}

type retryInput struct {
	Name string `path:"name"`
	Body *fleet.DeploymentRetry
}

type pushInput struct {
	Name string `path:"name"`
	Body fleet.PushRequest
}

// Mount adds the routes of deployments.
func (s *Service) Mount(g *gateway.Gateway) {
	gateway.Handle(g, gateway.Route{
		Pattern: "GET /v1/deployments", Need: gateway.Viewer, ID: "list-deployments", Summary: "List the deployments, with how many bots are in each state",
	}, func(_ context.Context, c *gateway.Caller, _ *struct{}) ([]fleet.Deployment, error) {
		return s.describeAll(c, ""), nil
	})
	gateway.Handle(g, gateway.Route{
		Pattern: "GET /v1/deployments/{name}", Need: gateway.Viewer, ID: "get-deployment", Summary: "Show a deployment on each of its bots",
	}, func(_ context.Context, c *gateway.Caller, in *nameParam) (*fleet.Deployment, error) {
		return s.show(c, in.Name)
	})
	gateway.Handle(g, gateway.Route{
		Pattern: "GET /v1/deployments/{name}/diff/{bot}", Need: gateway.Viewer, ID: "diff-deployment", Summary: "Compare a bot's files with a deployment's",
	}, func(ctx context.Context, c *gateway.Caller, in *diffParams) (*fleet.DeploymentDiff, error) {
		return s.diff(ctx, c, in.Name, in.Bot)
	})
	gateway.Handle(g, gateway.Route{
		Pattern: "POST /v1/deployments/{name}/retry", Need: gateway.Operator, ID: "retry-deployment", Summary: "Have bots try again a revision that they gave up on",
	}, func(_ context.Context, c *gateway.Caller, in *retryInput) (*fleet.DeploymentRetried, error) {
		if in.Body == nil {
			return s.retry(c, in.Name, "")
		}
		return s.retry(c, in.Name, in.Body.Target)
	})
	gateway.Handle(g, gateway.Route{
		Pattern: "POST /v1/deployments/{name}/push", Need: gateway.Operator, ID: "push-deployment", Summary: "Give a deployment new contents, and change nothing else",
	}, func(ctx context.Context, c *gateway.Caller, in *pushInput) (*fleet.Applied, error) {
		return s.push(ctx, c, in.Name, &in.Body)
	})
}

// retry raises the attempt of each bot that gave up, which makes its order a new one.
// A bot whose drift is only reported is left alone unless a target picks it.
func (s *Service) retry(caller *gateway.Caller, name, target string) (*fleet.DeploymentRetried, error) {
	if err := caller.CheckUse(fleet.DeployAction(name)); err != nil {
		return nil, err
	}
	shown, err := s.show(caller, name)
	if err != nil {
		return nil, err
	}
	picked, err := s.Registry.Listed(caller, target)
	if err != nil {
		return nil, err
	}
	v := s.current.Load().find(name, shown.Revision)
	if v == nil {
		return nil, fleet.Conflict("the deployment %s has just changed", name).WithHint("look at it again")
	}
	states := make(map[string]fleet.DeploymentState, len(shown.Bots))
	for _, row := range shown.Bots {
		states[row.Bot] = row.State
	}
	retried := &fleet.DeploymentRetried{Name: name, Revision: v.Revision, Bots: []string{}}
	for _, bot := range picked {
		place, _ := s.Rollouts.Place(subjectOf(name), bot.Name)
		state, reported := states[bot.Name], s.reportOf(bot, name)
		hasGivenUp := state.Failure() && fleet.DeploymentState(reported.State).Failure() || state != "" && place.State.Failure()
		if hasGivenUp || state == fleet.DeploymentDrifted && target != "" {
			retried.Bots = append(retried.Bots, bot.Name)
		}
	}
	last := s.Rollouts.Latest(subjectOf(name))
	startsAgain := target == "" && last != nil && last.State == fleet.RolloutAborted && s.covers(caller, v)
	if len(retried.Bots) == 0 && !startsAgain {
		return retried, nil
	}
	event := fleet.Event{Type: fleet.EventDeploymentRetried, By: caller.By, Detail: describe(name, v.Revision, "")}
	if err := s.Events.Record(event.About(retried.Bots...)); err != nil {
		return nil, err
	}
	if err := s.raiseAttempts(v, retried.Bots); err != nil {
		return nil, err
	}
	if startsAgain {
		retried.Rollout, err = s.startAgain(caller, v)
		s.Documents.Sync(picked...)
		return retried, err
	}
	err = s.Rollouts.Retry(caller, subjectOf(name), retried.Bots)
	s.Documents.Sync(picked...)
	if r := s.Rollouts.Latest(subjectOf(name)); r != nil && r.State == fleet.RolloutRunning && caller.Bots == "" {
		retried.Rollout = r
	}
	return retried, err
}

// startAgain gives a revision whose rollout was aborted a new one, for the bots that lack it.
func (s *Service) startAgain(caller *gateway.Caller, v *version) (*fleet.Rollout, error) {
	subject := subjectOf(v.Name)
	change := v.change(s.botsOf(v), func(bot *registry.Bot) bool {
		place, isMember := s.Rollouts.Place(subject, bot.Name)
		isServed := s.Rollouts.Revision(subject, bot.Name) == v.Revision
		return isServed && (!isMember || place.State.OK() || s.reportOf(bot, v.Name).Running == v.Revision)
	})
	change.By, change.IsAgain = caller.By, true
	return s.Rollouts.Start(change)
}

func (s *Service) raiseAttempts(v *version, bots []string) error {
	s.writing.Lock()
	defer s.writing.Unlock()
	if !slices.Contains(s.current.Load().latest, v) {
		return fleet.Conflict("the deployment %s has just changed", v.Name).WithHint("look at it again")
	}
	v.notes.retry(bots)
	return s.saveLocked(v)
}

// diff asks the bot, which shows contents only where its policy lets them be read, and only to a caller who may read files.
func (s *Service) diff(ctx context.Context, caller *gateway.Caller, name, botName string) (*fleet.DeploymentDiff, error) {
	mayRead := caller.MayUse("file.read")
	if !mayRead {
		if err := caller.CheckUse(fleet.DeployAction(name)); err != nil {
			return nil, err
		}
	}
	bot, err := s.Registry.Named(caller, botName)
	if err != nil {
		return nil, err
	}
	_, has := s.assignmentOf(bot.State(), name)
	switch {
	case !has && (caller.Bots != "" || s.current.Load().newest(name) == nil):
		return nil, s.notFound(caller, name)
	case !has:
		return nil, fleet.NotFound("the deployment %s is not for %s", name, bot.Name).WithHint("`edgectl deployments show %s` lists its bots", name)
	case s.Store.OnHold():
		return nil, fleet.Conflict("the relay is held, and sends its bots nothing").WithHint("`edgectl relay resume` ends the hold")
	case lacksPart(bot.State()):
		return nil, fleet.Conflict("%s: %s", bot.Name, cannotDeploy)
	}
	s.Events.Note(fleet.Event{Type: fleet.EventDeploymentCompared, By: caller.By, Bot: bot.Name, Detail: name})
	ctx, cancel := context.WithTimeout(ctx, diffTime)
	defer cancel()
	stream, done, err := s.Hub.Open(ctx, bot, wire.Pipe{Service: deployment.DiffService, Params: []byte(name), By: caller.By, MayRead: mayRead})
	if err != nil {
		return nil, err
	}
	defer done()
	defer context.AfterFunc(ctx, func() { _ = stream.Close() })()
	var answer deployment.Diff
	if err := json.NewDecoder(io.LimitReader(stream, deployment.MaxDiff)).Decode(&answer); err != nil {
		return nil, fleet.Problemf(http.StatusBadGateway, "%s did not finish its answer", bot.Name).WithHint("try again")
	}
	if answer.Error != "" {
		return nil, fleet.Conflict("%s: %s", bot.Name, fleet.PrintableLine(fleet.Clip(answer.Error, maxError)))
	}
	diff := &fleet.DeploymentDiff{Name: name, Bot: bot.Name, Revision: answer.Revision, Same: answer.Same, More: answer.Unlisted, Files: []fleet.FileDiff{}}
	for _, f := range answer.Files {
		diff.Files = append(diff.Files, fleet.FileDiff{Path: f.Path, Detail: f.Detail, Diff: f.Text, Withheld: f.Withheld})
	}
	return diff, nil
}
