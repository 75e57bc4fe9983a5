package erasing

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/data/config"
	"github.com/edgectl/edgectl/internal/data/flow"
	"github.com/edgectl/edgectl/relay/internal/gateway"
	"github.com/edgectl/edgectl/relay/internal/streams"
	"github.com/edgectl/edgectl/relay/lake"
)

// eraseInput has the condition in its body, since proxies log a request's address.
type eraseInput struct {
	Stream string `path:"stream"`
	Body   fleet.EraseRequest
}

func (s *Service) serveErase(ctx context.Context, caller *gateway.Caller, in *eraseInput) (*fleet.Erased, error) {
	end, err := s.begin(ctx, caller, in.Stream)
	if err != nil {
		return nil, err
	}
	defer end()
	if err := s.finishErasure(in.Stream, &fleet.Erased{}); err != nil {
		return nil, fleet.Conflict("an earlier erasure has yet to finish: %v", err).WithHint("nothing more was erased")
	}
	result, err := s.hide(ctx, caller, in.Stream, in.Body)
	if err != nil {
		return nil, err
	}
	if !in.Body.DryRun {
		result.Unfinished = s.leave(s.finishErasure(in.Stream, result))
	}
	return result, s.FleetFile.WhileInForce(func(plan *config.Plan) error {
		result.Unreached = unreached(plan.File, in.Stream)
		return nil
	})
}

// hide finds what a request picks, and unless it is a dry run hides that.
func (s *Service) hide(ctx context.Context, caller *gateway.Caller, stream string, request fleet.EraseRequest) (*fleet.Erased, error) {
	where, err := newCondition(ctx, request.Where)
	if err != nil {
		return nil, err
	}
	eraser, err := s.Streams.Eraser(stream)
	if err != nil {
		return nil, err
	}
	defer eraser.Close()
	found := &search{where: where, eraser: eraser, result: &fleet.Erased{Stream: stream, DryRun: request.DryRun, Warnings: []string{}}}
	if err := found.run(ctx, s.Lake); err != nil {
		return nil, err
	}
	if err := found.check(request); err != nil {
		return nil, err
	}
	result := found.result
	result.BytesUntil, result.DeadBytesUntil, err = eraser.HeldUntil(ctx, &found.picked)
	if err != nil || request.DryRun {
		return result, err
	}
	detail := fmt.Sprintf("%s: %d of %d records and %d dead letters, through _seq %d", stream, result.Records, result.Searched, result.DeadLetters, eraser.Last)
	return result, eraser.Hide(&found.picked, fleet.Event{Type: fleet.EventStreamErased, By: caller.By, Detail: detail})
}

// finishErasure takes the steps that are left of a stream's erasure, if it has one, and counts the entities in result.
// The lake comes last, since its rows tell which entities they fed.
func (s *Service) finishErasure(stream string, result *fleet.Erased) error {
	erasure := s.Streams.Erasure(stream)
	if erasure == nil {
		return nil
	}
	if !erasure.ReadersDone {
		if err := s.eraseFromReaders(stream, result); err != nil {
			return fmt.Errorf("rebuild the entities of %s: %w", stream, err)
		}
		if err := s.Streams.NoteReadersDone(stream); err != nil {
			return err
		}
	}
	if err := s.Lake.Erase(s.life, stream); err != nil {
		return fmt.Errorf("erase from the lake of %s: %w", stream, err)
	}
	return s.Streams.FinishErasure(stream)
}

// eraseFromReaders is for what groups, sinks and entities took before the records were hidden.
func (s *Service) eraseFromReaders(stream string, result *fleet.Erased) error {
	s.Queues.DropErased(stream)
	return s.FleetFile.WhileInForce(func(plan *config.Plan) error {
		ofStream := func(spec *config.Sink) bool { return spec.From == stream }
		if err := s.Sinks.Pause(plan, ofStream, func() error { return nil }); err != nil {
			return err
		}
		kinds := kindsBeside(plan.File, stream)
		ofEntities := func(spec *config.Sink) bool { return slices.Contains(kinds, spec.From) }
		return s.Sinks.Pause(plan, ofEntities, func() (err error) {
			result.EntitiesRemoved, result.EntitiesRebuilt, err = s.Entities.Erase(s.life, stream, history{s.Streams, s.Lake})
			return err
		})
	})
}

// kindsBeside returns the URI patterns of each family that a stream feeds.
func kindsBeside(file *config.File, stream string) (kinds []string) {
	for _, family := range flow.Families(file.EntitySpecs()) {
		if slices.ContainsFunc(slices.Collect(maps.Values(family)), func(spec flow.Spec) bool { return slices.Contains(spec.From, stream) }) {
			kinds = slices.AppendSeq(kinds, maps.Keys(family))
		}
	}
	return kinds
}

// unreached names the places that may have copies of a stream's records.
func unreached(file *config.File, stream string) (places []string) {
	for _, name := range slices.Sorted(maps.Keys(file.Sinks)) {
		spec := file.Sinks[name].Spec
		switch {
		case !slices.Contains(file.SinkStreams(&spec), stream):
		case spec.Stream != "":
			places = append(places, fmt.Sprintf("the stream %s, which the sink %s writes to: erase there too", spec.Stream, name))
		default:
			places = append(places, fmt.Sprintf("what the sink %s has sent to %s", name, spec.Connection))
		}
	}
	for _, name := range jobsUsing(file, stream) {
		places = append(places, "what "+name+" has read or written")
	}
	for _, name := range usersIn(file, stream, "the model", modelsOf) {
		places = append(places, "what "+name+" has learned, until it is trained again")
	}
	return append(places, "backups, copies of the lake, and what readers and workers have taken", "bots' spools and sources: a record that arrives later is stored")
}

// history reads the lake for what a stream has dropped, and the stream for the rest, since only that has the order of arrival.
// It goes on without a harmed file: to wait for a mend would keep the entities as they are.
type history struct {
	streams *streams.Service
	lake    *lake.Service
}

func (h history) EachErased(ctx context.Context, stream string, each func(*fleet.Record) error) error {
	if err := h.streams.EachErased(ctx, stream, each); err != nil {
		return err
	}
	return h.lake.EachErased(ctx, stream, each)
}

var errEnough = errors.New("no more records are wanted")

func (h history) Remaining(ctx context.Context, stream string, through uint64) iter.Seq2[*fleet.Record, error] {
	return func(yield func(*fleet.Record, error) bool) {
		var removed uint64
		var err error
		if stream != fleet.EventsStream {
			removed = h.streams.Removed(stream)
			err = h.lake.EachRow(ctx, stream, min(removed, through), func(row *fleet.Record, _ string) error {
				if !yield(row, nil) {
					return errEnough
				}
				return nil
			})
		}
		if errors.Is(err, errEnough) {
			return
		} else if err != nil && !fleet.IsPartial(err) {
			yield(nil, err)
			return
		}
		for record, err := range h.streams.Scan(ctx, self, stream, streams.Query{After: removed}) {
			if err != nil {
				yield(nil, err)
				return
			}
			if record.Seq > through || !yield(&record, nil) {
				return
			}
		}
	}
}
