package erasing

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/job"
	"github.com/edgectl/edgectl/internal/data/config"
	"github.com/edgectl/edgectl/internal/data/flow"
	"github.com/edgectl/edgectl/internal/data/model"
	"github.com/edgectl/edgectl/internal/data/rule"
	"github.com/edgectl/edgectl/relay/internal/gateway"
)

type deleteInput struct {
	Stream string `path:"stream"`
	DryRun bool   `query:"dry_run" doc:"Only say what would be deleted."`
}

func (s *Service) serveDelete(ctx context.Context, caller *gateway.Caller, in *deleteInput) (*fleet.DeletedStream, error) {
	end, err := s.begin(ctx, caller, in.Stream)
	if err != nil {
		return nil, err
	}
	defer end()
	result, err := s.describe(ctx, in.Stream)
	if err != nil {
		return nil, err
	}
	result.DryRun = in.DryRun
	err = s.FleetFile.WhileInForce(func(plan *config.Plan) error {
		if err := checkUnused(plan.File, result); err != nil || in.DryRun {
			return err
		}
		detail := fmt.Sprintf("%s: %d records, %d dead letters, %d rows of the lake, %d groups",
			in.Stream, result.Records, result.DeadLetters, result.LakeRows, len(result.Groups))
		defer s.Queues.EndDeleted(caller.By)
		return s.Streams.Delete(s.life, in.Stream, fleet.Event{Type: fleet.EventStreamDeleted, By: caller.By, Detail: detail})
	})
	if err != nil {
		return nil, err
	}
	if !in.DryRun {
		result.Unfinished = s.leave(s.finishDeletion(in.Stream))
	}
	return result, nil
}

// describe fails if the lake is out of reach, or still has the files of an earlier stream of this name.
func (s *Service) describe(ctx context.Context, stream string) (result *fleet.DeletedStream, err error) {
	if err := s.finishDeletion(stream); err != nil {
		return nil, err
	}
	result = &fleet.DeletedStream{Stream: stream, Groups: []string{}}
	for _, listed := range s.Streams.List(self) {
		if listed.Name == stream {
			result.Records, result.DeadLetters = listed.Records, listed.Dead
		}
	}
	for _, group := range s.Queues.List(self, stream) {
		result.Groups = append(result.Groups, group.Name)
	}
	result.LakeRows, err = s.Lake.Rows(ctx, stream)
	return result, err
}

func (s *Service) finishDeletion(stream string) error {
	if !s.Streams.IsDeleting(stream) {
		return nil
	}
	if err := s.Lake.RemoveDeleted(s.life, stream); err != nil {
		return fmt.Errorf("empty the lake of the deleted stream %s: %w", stream, err)
	}
	return s.Streams.FinishDeletion(stream)
}

// checkUnused refuses a stream that the fleet file would make again at once.
func checkUnused(file *config.File, doomed *fleet.DeletedStream) error {
	stream := doomed.Stream
	specs, err := file.StreamSpecs()
	if _, used := specs[stream]; err != nil || !used {
		return err
	}
	users := slices.Concat(
		usersIn(file, stream, "the collector", func(f *config.File) *map[string]config.Entry[config.Collector] { return &f.Collectors }),
		usersIn(file, stream, "the sink", func(f *config.File) *map[string]config.Entry[config.Sink] { return &f.Sinks }),
		usersIn(file, stream, "the entities", func(f *config.File) *map[string]config.Entry[flow.Spec] { return &f.Entities }),
		usersIn(file, stream, "the model", modelsOf),
		usersIn(file, stream, "the rule", func(f *config.File) *map[string]config.Entry[rule.Spec] { return &f.Rules }),
		usersIn(file, stream, "the dataset", func(f *config.File) *map[string]config.Entry[job.Dataset] { return &f.Datasets }),
		jobsUsing(file, stream),
	)
	if _, declared := file.Streams[stream]; declared {
		users = append(users, "its entry under streams")
	}
	detail := "the fleet file still uses the stream " + stream
	if len(users) > 0 {
		detail += ": " + strings.Join(users, ", ")
	}
	if len(doomed.Groups) > 0 {
		detail += "; and it has the groups " + strings.Join(doomed.Groups, ", ") + ", which would end with it"
	}
	return fleet.Conflict("%s", fleet.Clip(detail, fleet.MaxError)).
		WithHint("take those out of the file and apply it first; or, to empty the stream and keep it, `edgectl streams erase %s --where true --all`", stream)
}

func modelsOf(f *config.File) *map[string]config.Entry[model.Spec] { return &f.Models }

func jobsUsing(file *config.File, stream string) (users []string) {
	uses := func(step job.Step) bool { return step.From.Stream == stream || step.To.Stream == stream }
	for _, name := range slices.Sorted(maps.Keys(file.Jobs)) {
		if slices.ContainsFunc(file.Jobs[name].Spec.Steps, uses) {
			users = append(users, "the job "+name)
		}
	}
	return users
}

// usersIn names the entries of one section that use a stream. It asks a file that has each alone.
func usersIn[T any](file *config.File, stream, kind string, section func(*config.File) *map[string]config.Entry[T]) (users []string) {
	entries := *section(file)
	for _, name := range slices.Sorted(maps.Keys(entries)) {
		var alone config.File
		*section(&alone) = map[string]config.Entry[T]{name: entries[name]}
		if slices.ContainsFunc(alone.Uses(), func(use config.Use) bool { return use.Stream == stream }) {
			users = append(users, kind+" "+name)
		}
	}
	return users
}
