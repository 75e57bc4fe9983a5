package runs

import "github.com/edgectl/edgectl/fleet"

// A sender can reach a limit on unfinished runs by itself, but cannot shut the others out by that.
// Past the limit, each sender may still have a small share of it, until all of them hold twice as much.
const smallShare = 16

// load is what unfinished runs hold: how many they are, the results that they lack, and the bytes of their arguments.
type load struct{ runs, tasks, args int }

func (l *load) add(more load) {
	l.runs += more.runs
	l.tasks += more.tasks
	l.args += more.args
}

// addLoadLocked counts what a run has taken up, or given back if negative.
func (s *Service) addLoadLocked(r *run, more load) {
	s.open.add(more)
	own := s.openBy[r.By]
	own.add(more)
	if own == (load{}) {
		delete(s.openBy, r.By)
	} else {
		s.openBy[r.By] = own
	}
}

// overShare reports whether a sender is to be refused, given what all would hold and what it would itself.
func overShare(all, own, limit int) bool {
	return all > 2*limit || all > limit && own > limit/smallShare
}

// checkLoadLocked refuses a run for which its sender has no share left.
func (s *Service) checkLoadLocked(p *plan) error {
	more := load{runs: 1, tasks: len(p.bots), args: p.Args.Size()}
	if p.pickOne {
		more.tasks = 1
	}
	all, own := s.open, s.openBy[p.By]
	all.add(more)
	own.add(more)
	argsLimit := int(s.lastRoom.part(8, maxOpenArgs))
	switch {
	case overShare(all.runs, own.runs, maxOpenRuns):
		return overloaded("unfinished runs", maxOpenRuns)
	case overShare(all.tasks, own.tasks, maxOpenTasks):
		return overloaded("unfinished results", maxOpenTasks)
	case overShare(all.args, own.args, argsLimit):
		return overloaded("bytes of arguments in unfinished runs", argsLimit)
	}
	return nil
}

// overloadsBotLocked reports whether the task's sender has no share left of its bot.
func (t *task) overloadsBotLocked() bool {
	all := len(t.bot.tasks)
	if all <= fleet.MaxPending {
		return false
	}
	own := 0
	for _, other := range t.bot.tasks {
		if other.run.By == t.run.By {
			own++
		}
		if overShare(all, own, fleet.MaxPending) {
			return true
		}
	}
	return false
}
