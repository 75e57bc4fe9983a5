package proof

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/edgectl/edgectl/fleet"
)

// wish is all that the history has of one tag, in order.
type wish struct {
	sent   Event
	events []Event
	// exposed is true if it was sent before a restore. Only its first safe events came before the backup.
	exposed bool
	safe    int
}

// backedUp reports whether an event of some sort came before the backup, so that no restore excuses its loss.
func (w *wish) backedUp(which func(Event) bool) bool {
	return slices.ContainsFunc(w.events[:w.safe], which)
}

// wasStored reports whether an event shows that its run was on the relay's disk. One that began was, even if its acknowledgement was lost.
func wasStored(e Event) bool { return e.Kind == Accepted || e.Kind == Began }

func (v Violations) checkRuns(e *Evidence) {
	var wishes []*wish
	byTag := map[string]*wish{}
	now, exposed := beforeBackup, SentBeforeRestore(e.History)
	for _, event := range e.History {
		now = now.after(event)
		switch w := byTag[event.Tag]; {
		case event.Kind == Sent:
			byTag[event.Tag] = &wish{sent: event, exposed: exposed[event.Tag]}
			wishes = append(wishes, byTag[event.Tag])
		case w != nil:
			w.events = append(w.events, event)
			if now == beforeBackup {
				w.safe++
			}
		case event.Kind == Began:
			v.add(NothingTwice, "%s ran %s, which nobody had sent", event.Bot, event.Tag)
		}
	}
	for _, w := range wishes {
		for _, event := range w.events {
			// A relay whose disk is filled gives up outputs, and says so in their place.
			letGo := strings.HasPrefix(event.Detail, "its output was let go")
			if event.Kind == Told && event.Status == fleet.OK && event.Detail != strconv.Quote(event.Tag) && !letGo {
				v.add(NoStatusLies, "%s on %s was answered with another's output, %s", event.Tag, event.Bot, event.Detail)
			}
		}
		// Nothing is promised of a read-only run but its answer.
		if w.sent.Action != ActionEcho {
			v.checkWish(w, e.Runs)
		}
	}
}

func (v Violations) checkWish(w *wish, runs map[fleet.RunID]fleet.Run) {
	var ids []fleet.RunID
	for _, e := range w.events {
		if wasStored(e) && !slices.Contains(ids, e.Run) {
			ids = append(ids, e.Run)
		}
	}
	if len(ids) == 0 {
		return
	} else if len(ids) > 1 {
		v.add(NothingTwice, "%s became several runs: %v", w.sent.Tag, ids)
	}
	run, known := runs[ids[0]]
	if !known && (!w.exposed || w.backedUp(wasStored)) {
		v.add(NoRunLost, "the relay does not know %s (%s)", w.sent.Tag, ids[0])
		return
	}
	for _, bot := range w.sent.Bots {
		name := fmt.Sprintf("%s (%s) on %s", w.sent.Tag, ids[0], bot)
		events := slices.DeleteFunc(slices.Clone(w.events), func(e Event) bool { return e.Bot != bot })
		v.checkStarts(name, w.sent.Action, events)
		results := slices.DeleteFunc(slices.Clone(run.Results), func(r fleet.Result) bool { return r.Bot != bot })
		resultMayBeLost := w.exposed && !w.backedUp(func(e Event) bool { return e.Kind == Told && e.Bot == bot && Settled(e.Status) })
		switch {
		case !known:
			v.checkStatuses(name, w.sent.Action, events)
		case len(results) != 1:
			v.add(NoRunLost, "%s has %d results", name, len(results))
		case results[0].Status == fleet.Unknown && resultMayBeLost:
			v.checkStatuses(name, w.sent.Action, events)
		case !Settled(results[0].Status):
			v.add(NoRunLost, "%s is still %s, though its bot is back", name, results[0].Status)
		default:
			// The relay's last word is held to the same truth as what it said at the time.
			v.checkStatuses(name, w.sent.Action, append(events, Event{Kind: Told, Status: results[0].Status}))
		}
	}
}

// Settled reports whether a status is one that never changes.
func Settled(s fleet.Status) bool { return s.Ended() && s != fleet.Unknown }

// checkStarts allows a second start only to an idempotent action, in a new process.
func (v Violations) checkStarts(name, action string, events []Event) {
	var lives []string
	for _, e := range events {
		if e.Kind != Began {
			continue
		}
		if action == ActionOnce && len(lives) > 0 {
			v.add(NothingTwice, "%s began twice", name)
		} else if slices.Contains(lives, e.Life) {
			v.add(NothingTwice, "%s is idempotent, but began again though the bot had not died", name)
		}
		lives = append(lives, e.Life)
	}
}

// checkStatuses holds each status to what the action had written by then, and to what it wrote afterwards.
func (v Violations) checkStatuses(name, action string, events []Event) {
	var began bool
	var outcomes []fleet.Status
	var told fleet.Status
	for _, e := range events {
		switch {
		case e.Kind != Told && told != "":
			v.add(NoStatusLies, "%s was %s, and then it %s", name, told, e.Kind)
		case e.Kind == Began:
			began = true
		case e.Kind == Ended:
			outcomes = append(outcomes, e.Status)
		case e.Kind != Told || !Settled(e.Status) || e.Status == told:
		case told != "":
			v.add(NoStatusLies, "%s was %s, and later %s", name, told, e.Status)
		default:
			told = e.Status
			if lie := contradiction(told, action, began, outcomes); lie != "" {
				v.add(NoStatusLies, "%s is %s, but %s", name, told, lie)
			}
		}
	}
}

func contradiction(status fleet.Status, action string, began bool, outcomes []fleet.Status) string {
	switch status {
	case fleet.OK, fleet.Failed:
		if !slices.Contains(outcomes, status) {
			return "the action did not end so"
		}
	case fleet.Refused, fleet.Offline, fleet.Expired:
		if began {
			return "the action ran"
		}
	case fleet.Timeout, fleet.Cancelled:
		// An idempotent action may finish, lose its result with its bot, and be stopped the second time.
		// One that fails just as it is stopped counts as stopped.
		if action == ActionOnce && slices.Contains(outcomes, fleet.OK) {
			return "the action ran to its end"
		}
	}
	return ""
}
