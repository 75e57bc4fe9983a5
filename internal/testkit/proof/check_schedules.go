package proof

// Scheduled is what the action ActionTick wrote as it ran on Bot. Detail is its due time.
const Scheduled Kind = "scheduled"

// ActionTick is the action of the bots' schedule.
const ActionTick = "tick"

// checkSchedules holds each bot to one run for each due time, whatever became of its clock, its disk and its power.
func (v Violations) checkSchedules(e *Evidence) {
	type dueTime struct{ bot, due string }
	first := map[dueTime]Event{}
	for _, event := range e.History {
		if event.Kind != Scheduled {
			continue
		}
		key := dueTime{event.Bot, event.Detail}
		if earlier, ran := first[key]; ran {
			v.add(NothingTwice, "the schedule ran twice on %s for %s: as %s and as %s", event.Bot, event.Detail, earlier.Run, event.Run)
		} else {
			first[key] = event
		}
	}
}
