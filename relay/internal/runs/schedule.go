package runs

import (
	"maps"
	"slices"
	"time"
)

// scheduleLocked has a task advanced before the lock is released. The task may be nil.
func (s *Service) scheduleLocked(t *task) {
	if t != nil && !t.scheduled {
		t.scheduled = true
		s.scheduled = append(s.scheduled, t)
	}
}

// scheduleRunLocked schedules every task of a run.
func (s *Service) scheduleRunLocked(r *run) {
	for i := range r.jobs {
		s.scheduleLocked(r.jobs[i].task)
	}
}

// scheduleBotLocked schedules every task of a bot, in the order in which they were sent.
func (s *Service) scheduleBotLocked(b *botState) {
	oldestFirst := func(x, y *task) int { return inOrderSent(x.run, y.run) }
	for _, t := range slices.SortedFunc(maps.Values(b.tasks), oldestFirst) {
		s.scheduleLocked(t)
	}
}

// scheduleAfterLocked sets the task's timer, in place of any earlier setting.
func (s *Service) scheduleAfterLocked(t *task, delay time.Duration) {
	if t.timer != nil {
		t.timer.Reset(delay)
		return
	}
	t.timer = time.AfterFunc(delay, func() {
		s.mu.Lock()
		s.scheduleLocked(t)
		s.settleAndUnlock()
	})
}

// settleLocked advances every scheduled task, and those that they schedule in turn.
func (s *Service) settleLocked() {
	if len(s.scheduled) == 0 {
		return
	}
	now := time.Now()
	for i := 0; i < len(s.scheduled); i++ { // the list grows meanwhile
		t := s.scheduled[i]
		s.scheduled[i] = nil
		t.scheduled = false
		if !s.stopped {
			s.advanceLocked(t, now)
		}
	}
	s.scheduled = s.scheduled[:0]
}

// settleAndUnlock releases the lock wherever a task may have been scheduled.
func (s *Service) settleAndUnlock() {
	s.settleLocked()
	s.mu.Unlock()
}

// dropFirst returns a list without its first element, which the memory behind it no longer refers to.
func dropFirst[T any](list []T) []T {
	clear(list[:1])
	return list[1:]
}
