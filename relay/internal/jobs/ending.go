package jobs

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/relay/internal/registry"
)

// The runs of a job that has left the fleet file are kept for deletedMemory, and for at most maxDeleted such jobs.
const (
	deletedMemory = 30 * 24 * time.Hour
	maxDeleted    = 100
)

// cancelLocked stores that a run is to end, and has its steps stop. It reports whether the run was still to be cancelled.
func (s *Service) cancelLocked(r *run, by string) (cancelled bool, err error) {
	if r.Status != fleet.Running || r.CancelledBy != "" {
		return false, nil
	}
	r.CancelledBy = by
	err = cmp.Or(s.save(r), s.Events.Record(fleet.Event{Type: fleet.EventJobCancelled, By: by, Detail: fmt.Sprintf("%s, as %s", r.Job, r.ID)}))
	if r.cancel != nil {
		r.cancel()
	}
	return true, err
}

// cancelOrphans cancels the runs that were started by hand, by someone who has since been revoked.
func (s *Service) cancelOrphans(revoked func(name string) bool, by string) (ended []fleet.EndedWork) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, name := range slices.Sorted(maps.Keys(s.history)) {
		r := s.last(name)
		if strings.Contains(r.By, ":") || !revoked(r.By) {
			continue
		}
		if cancelled, _ := s.cancelLocked(r, by); cancelled { // a failed write stops the relay, and its next start cancels the run
			ended = append(ended, fleet.EndedWork{Kind: "job run", ID: r.ID.String(), Outcome: "cancelled"})
		}
	}
	return ended
}

// followRevocations first does what a crash kept an earlier revocation from doing.
func (s *Service) followRevocations() {
	s.cancelOrphans(func(name string) bool { return !s.Registry.IsMember(name) }, registry.RevokedWhileDown)
	s.Registry.OnRevoke(func(revoked, by string) []fleet.EndedWork {
		return s.cancelOrphans(func(name string) bool { return name == revoked }, by)
	})
}

// forgetDeletedLocked drops the histories of jobs that are no longer in the plan, the oldest first.
func (s *Service) forgetDeletedLocked() {
	deleted := slices.DeleteFunc(slices.Collect(maps.Keys(s.history)), func(name string) bool {
		_, planned := s.plan.Jobs[name]
		return planned || s.last(name).Status == fleet.Running
	})
	slices.SortFunc(deleted, func(a, b string) int { return cmp.Compare(s.last(a).revision, s.last(b).revision) })
	for i, name := range deleted {
		last := s.last(name)
		tooMany := len(deleted)-i > maxDeleted && !s.Store.OnHold()
		if !tooMany && !s.Store.Expired(*cmp.Or(last.Ended, &last.Started), deletedMemory) {
			return
		}
		s.unstage(last)
		for _, r := range s.history[name] {
			if s.runTable.Delete(r.revision) != nil {
				return // the relay stops
			}
		}
		delete(s.history, name)
	}
}
