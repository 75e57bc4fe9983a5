package streams

import (
	"fmt"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/relay/internal/gateway"
)

// List returns the streams within a caller's grant, by name. Their counts are of
// every bot's records, so a caller who may not read them all is not told those.
func (s *Service) List(caller *gateway.Caller) []fleet.Stream {
	names, _ := s.Names()
	list := []fleet.Stream{}
	for _, name := range append(names, fleet.EventsStream) {
		j := s.journal(name)
		if j == nil || !MayUse(caller, name) {
			continue
		}
		settings := j.settings.Load()
		view := fleet.Stream{Name: name, Quota: settings.Quota, Retain: fleet.FormatDuration(settings.Retain), Warnings: []string{}}
		if AllowWhole(caller, name) == nil {
			j.describe(&view)
			if dead := s.journal(name + deadSuffix); dead != nil {
				dead.describeDead(&view)
			}
		}
		list = append(list, view)
	}
	return list
}

func (j *journal) describe(view *fleet.Stream) {
	if err := j.countLosses(j.service.Store.Failed()); err != nil {
		view.Warnings = append(view.Warnings, err.Error())
	}
	reader, through := j.hold()
	row := j.stored.Load()
	j.mu.Lock()
	defer j.mu.Unlock()
	held, now := j.span, time.Now()
	view.Records, view.LastSeq = row.countRecords(held.before.Records, held.after.Records), row.Gaps.lastGiven(held.after.Records)
	view.Bytes, view.Gaps, view.Lost = held.bytes(), held.after.Gaps+row.Damage.Times, row.Damage.Records
	view.Rate = j.meter.rate(now)
	if !held.after.Arrived.IsZero() {
		view.Last = new(held.after.Arrived.UTC())
	}
	view.Backlog = row.countRecords(max(through, held.before.Records), held.after.Records)
	if view.Backlog > 0 {
		view.Slowest = reader
	}
	view.Warnings = append(view.Warnings, row.Damage.warnings(held, "records")...)
	view.Untimed = held.after.Untimed - min(held.before.Untimed, held.after.Untimed)
	if view.Untimed > 0 && row.Untimed.Keys == row.Spec.TimeKeys() {
		view.Warnings = append(view.Warnings, untimedWarning(view.Untimed, row.Untimed.Text))
	}
	view.Erased = row.Erased.records().Count(held.before.Records, held.after.Records)
	if row.Erasure != nil {
		view.Warnings = append(view.Warnings, "an erasure has not finished: its records are hidden, but may still be in entities or the lake's files")
	}
	if j.full != nil {
		view.Warnings = append(view.Warnings, j.full.Error())
	}
	if view.Backlog > 0 && held.firstEnd > through && now.Sub(held.begun) > j.settings.Load().Retain {
		view.Warnings = append(view.Warnings, fmt.Sprintf("records older than its retain of %s stay, since %s has yet to read them", view.Retain, reader))
	}
}

func (j *journal) describeDead(view *fleet.Stream) {
	_ = j.countLosses(j.service.Store.Failed()) // a reader of them meets the same
	row, erased := j.stored.Load(), j.erased().deadLetters()
	j.mu.Lock()
	defer j.mu.Unlock()
	view.Dead = row.Gaps.records(j.span.before.Records, j.span.after.Records)
	view.Dead -= min(view.Dead, erased.Count(j.span.before.Records, j.span.after.Records))
	view.Warnings = append(view.Warnings, row.Damage.warnings(j.span, "dead letters")...)
	if j.evicted > 0 && view.Dead > 0 {
		view.Warnings = append(view.Warnings, fmt.Sprintf("%d older dead letters were dropped for room", j.evicted))
	}
}
