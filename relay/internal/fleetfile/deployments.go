package fleetfile

import (
	"context"
	"maps"
	"slices"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/data/config"
	"github.com/edgectl/edgectl/relay/internal/gateway"
	"github.com/edgectl/edgectl/relay/internal/registry"
)

// Deployer runs the file's deployments, which have rollouts and revisions of their own.
type Deployer interface {
	// Seal returns what stands for the present values of a deployment's vars.
	Seal(*config.Deployment) (string, error)
	// Prepare checks a file's deployments against the fleet, and changes nothing.
	Prepare(context.Context, Proposal) (Prepared, error)
}

// Proposal is a file that somebody wants applied.
type Proposal struct {
	Caller *gateway.Caller
	File   *config.File
	// Revision is the number that it will have.
	Revision int
	Pace     fleet.Pace
	DryRun   bool
}

// Prepared is the deployments of a Proposal, once they have been checked.
type Prepared interface {
	// Describe adds what they will change, and warnings.
	Describe(*fleet.Applied)
	// Reaches reports whether they change anything for a bot.
	Reaches(*registry.Bot) bool
	// Save is called just before the revision is stored, and Start once it is in force.
	Save() error
	Start() ([]fleet.Rollout, error)
	// Unfinished returns the rollouts, other than those that are done, of the deployments that stay as they are.
	Unfinished() []fleet.Rollout
}

// Variables returns what fills in the variables of a fleet file.
func (s *Service) Variables() config.Variables { return variable }

// Kept returns the files of the kept revisions, oldest first. The last is in force. It does not wait for an apply.
func (s *Service) Kept() []*config.File { return *s.kept.Load() }

func (s *Service) noteKept() {
	files := []*config.File{{}}
	for _, row := range s.revisions {
		files = append(files, row.Value.File)
	}
	s.kept.Store(&files)
}

// withSources returns a file whose deployments have their contents, and the seal of their vars as those are now.
func (s *Service) withSources(file *config.File, sources map[string]fleet.Sources) (*config.File, error) {
	complete := *file
	complete.Deployments = maps.Clone(file.Deployments)
	for _, name := range slices.Sorted(maps.Keys(file.Deployments)) {
		entry := file.Deployments[name]
		spec, err := entry.Spec.WithSources(sources[name])
		if err == nil {
			spec.Seal, err = s.Deployer.Seal(&spec)
		}
		if err != nil {
			problem := fleet.AsProblem(err)
			return nil, fleet.Invalid("the deployment %s: %s", name, problem.Detail).WithHint("%s", problem.Hint)
		}
		entry.Spec = spec
		complete.Deployments[name] = entry
	}
	return &complete, nil
}

func sourcesIn(file *config.File) map[string]fleet.Sources {
	sources := map[string]fleet.Sources{}
	for name, entry := range file.Deployments {
		sources[name] = entry.Spec.Sources()
	}
	return sources
}

// Amend makes a revision in which one deployment is what entry returns, and all else stays. No apply runs meanwhile.
// The answer says nothing of the rest of the file, which the caller may have no right to see.
func (s *Service) Amend(ctx context.Context, caller *gateway.Caller, request *fleet.PushRequest, name string,
	entry func() (*config.Entry[config.Deployment], error)) (*fleet.Applied, error) {
	s.applying.Lock()
	defer s.applying.Unlock()
	amended, err := entry()
	if err != nil {
		return nil, err
	}
	if err := s.checkBaseLocked(request.Base); err != nil {
		return nil, err
	}
	present := s.latest()
	file := *present.File
	file.Deployments = maps.Clone(file.Deployments)
	file.Deployments[name] = *amended
	next := &revision{Text: present.Text, File: &file, Revision: fleet.Revision{Summary: "pushed: "}}
	return s.replaceLocked(ctx, caller, &fleet.ApplyRequest{DryRun: request.DryRun}, next, []string{})
}
