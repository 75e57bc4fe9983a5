package knowledge

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/await"
	"github.com/edgectl/edgectl/internal/data/flow"
	"github.com/edgectl/edgectl/internal/data/model"
	"github.com/edgectl/edgectl/internal/data/model/fit"
	"github.com/edgectl/edgectl/relay/internal/gateway"
	"github.com/edgectl/edgectl/relay/lake"
)

// firstTries is how often a model that has no version yet is tried, if its schedule is slower.
const firstTries = 5 * time.Minute

// scheduler is who a scheduled training is by.
const scheduler = "schedule"

// schedule trains each model that is due, the most overdue first. A restart keeps to the schedule.
func (s *Service) schedule(ctx context.Context) {
	for ctx.Err() == nil {
		v, changed := s.now()
		next, wait := "", time.Hour
		for name, m := range v.file.Models {
			it, every := v.item(name), m.Spec.Every
			if it.Current == 0 {
				every = min(every, firstTries)
			}
			due := time.Duration(0)
			if it.Training != nil && it.TrainedAs == string(encode(m.Spec)) {
				due = time.Until(it.Training.Time.Add(every))
			}
			if due > every {
				due = 0 // it was last trained by a clock that has since been put back
			}
			if every != 0 && due < wait {
				next, wait = name, due
			}
		}
		select {
		case <-time.After(wait):
		case <-changed:
			continue
		case <-ctx.Done():
			return
		}
		if next == "" {
			continue
		}
		if _, err := s.train(ctx, next, scheduler, false); err != nil && ctx.Err() == nil {
			s.Log.Error("a model could not be trained", "model", next, "error", err)
			_ = await.Sleep(ctx, 10*time.Second)
		}
	}
}

// train stores what comes of it, even a failure to read the lake, so that the operator sees why there is no new version.
func (s *Service) train(ctx context.Context, name, by string, force bool) (*fleet.Training, error) {
	leave, err := s.training.Enter(ctx, by, nil)
	if err != nil {
		return nil, err
	}
	defer leave()
	v, _ := s.now()
	entry, isModel := v.file.Models[name]
	spec, began := &entry.Spec, time.Now()
	if !isModel || spec.Kind == model.External {
		return nil, fleet.Invalid("%s is not a model that the relay trains", name).WithHint("`edgectl knowledge put` gives it a new version")
	}
	content, report, err := s.fit(ctx, spec, v.item(name).version(0), began)
	if ctx.Err() != nil {
		return nil, ctx.Err()
	} else if err != nil {
		report = &fleet.Training{Withheld: "it could not be trained: " + err.Error()}
	} else if content != nil && force {
		report.Withheld = ""
	}
	report.Time, report.Seconds = time.Now().UTC(), time.Since(began).Seconds()
	var again bool
	note := func(it *item) {
		again = it.Training != nil && it.Training.Withheld != "" && by == scheduler
		it.Training, it.TrainedAs = report, string(encode(spec))
		if !slices.Contains(it.Streams, spec.From) {
			it.Streams = append(it.Streams, spec.From)
		}
		if report.Withheld == "" {
			report.Version = it.Current
		}
	}
	event := fleet.Event{Type: fleet.EventModelWithheld, By: by, Detail: name + ": " + report.Withheld}
	if report.Withheld != "" {
		_, err = s.change(name, gateway.ChangeLimit{}, func(it *item) error { note(it); return nil })
	} else {
		_, err = s.add(ctx, name, content, fleet.KnowledgeVersion{Kind: spec.Kind, By: by, Training: report}, gateway.ChangeLimit{}, note)
		event.Type, event.Detail = fleet.EventModelTrained, fmt.Sprintf("%s: version %d, from %d rows", name, report.Version, report.Rows)
	}
	// Nobody is waiting for a schedule's answer, so that it was withheld is an event, for a sink to pass on. It is said once.
	if by == scheduler && report.Withheld != "" {
		event.By = ""
	}
	if err == nil && (report.Withheld == "" || !again) {
		err = s.Events.Record(event)
	}
	return report, err
}

// fit returns a model as JSON, or nil if there is too little data for one.
func (s *Service) fit(ctx context.Context, spec *model.Spec, inForce *version, now time.Time) ([]byte, *fleet.Training, error) {
	reader, err := spec.Reader(ctx, spec.Where)
	if err != nil {
		return nil, nil, err
	}
	var current *model.Model
	if inForce != nil {
		content, err := s.content(ctx, inForce)
		if err != nil {
			return nil, nil, err
		}
		current, _ = model.Decode(content) // a value that was put before this was a model is nothing to compare with
	}
	selection := lake.Selection{Fields: reader.Fields(), Until: now.Add(flow.MaxAhead)}
	if spec.Over != 0 {
		selection.Since = now.Add(-spec.Over)
	}
	trained, report, err := fit.Train(ctx, spec, s.Lake.Scan(ctx, spec.From, selection), current)
	if trained == nil {
		return nil, report, err
	}
	content := encode(trained)
	if len(content) == 0 || len(content) > fleet.MaxKnowledgeSize {
		return nil, nil, fleet.Invalid("the model is larger than the limit of %d MiB, or has a number that is not finite", fleet.MaxKnowledgeSize>>20)
	}
	return content, report, nil
}
