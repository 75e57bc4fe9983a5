package runs

import (
	"slices"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/relay/internal/events"
)

// event returns an event about all of the run's bots. That of a read-only run is for the audit log alone.
func (s *spec) event(kind string, at time.Time) events.Item {
	event := fleet.Event{Type: kind, Time: at.UTC(), By: s.By, Run: s.ID.String(), Action: s.Action}
	return events.Item{Event: event.About(slices.Clip(s.Bots)...), Private: s.ReadOnly}
}

func (s *spec) sentEvent() events.Item {
	event := s.event(fleet.EventRunSent, s.Created)
	// Every viewer reads the events, and sinks take them elsewhere, so only the audit log has the arguments.
	event.AuditDetail = s.Described
	if s.Hidden != "" {
		event.AuditDetail += " (" + s.Hidden + ")"
	}
	return event
}

func (r *run) cancelledEventLocked(at time.Time) events.Item {
	event := r.event(fleet.EventRunCancelled, at)
	event.By = r.cancelledBy
	return event
}

func (r *run) endedEventLocked(at time.Time) events.Item {
	event := r.event(fleet.EventRunEnded, at)
	event.Statuses = make([]fleet.Status, len(r.jobs))
	for i := range r.jobs {
		event.Statuses[i] = r.jobs[i].status
	}
	return event
}

// replacedEventLocked tells of the true result of one job that was unknown when the run ended.
func (r *run) replacedEventLocked(index int, at time.Time) events.Item {
	event := r.event(fleet.EventRunEnded, at)
	event.Event = event.About(r.Bots[index])
	event.Statuses = []fleet.Status{r.jobs[index].status}
	event.Detail = "this replaces unknown"
	return event
}
