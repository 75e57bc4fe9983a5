package proof

import (
	"slices"

	"github.com/edgectl/edgectl/fleet"
)

// Restore is what the relay had before it was restored. It is empty if the run had no restore.
type Restore struct {
	// Kept is what the streams held just before the backup, and Had what they and the lake held when the relay was lost.
	Kept, Had []Row
	// Followed is what a reader had seen by then.
	Followed []Row
}

// MayLose returns the records that were stored after the backup began, and before the relay was lost.
func (r *Restore) MayLose() map[Row]bool {
	rows := set(r.Had)
	for _, row := range r.Kept {
		delete(rows, row)
	}
	return rows
}

func set(rows []Row) map[Row]bool {
	all := make(map[Row]bool, len(rows))
	for _, row := range rows {
		all[row] = true
	}
	return all
}

// phase is where an event stands in a history that has a restore. In any other it is always beforeBackup.
type phase int

const (
	beforeBackup phase = iota
	// forgettable lasts from just before the backup until the relay is lost.
	forgettable
	held
	resumed
)

// after returns the phase that follows an event.
func (p phase) after(e Event) phase {
	switch e.Kind {
	case BackingUp:
		return forgettable
	case Restoring:
		return held
	case Resuming:
		return resumed
	}
	return p
}

func hasRestore(history []Event) bool {
	return slices.ContainsFunc(history, func(e Event) bool { return e.Kind == Restoring })
}

// SentBeforeRestore returns the tags of the runs whose results a restore may have left unknown.
func SentBeforeRestore(history []Event) map[string]bool {
	tags := map[string]bool{}
	for _, e := range history {
		switch e.Kind {
		case Sent:
			tags[e.Tag] = true
		case Restoring:
			return tags
		}
	}
	return nil
}

func (v Violations) checkRestore(e *Evidence) {
	had := set(e.Restore.Had)
	for _, row := range e.Restore.Followed {
		if !had[row] {
			v.add(RecordOnce, "the follower had %s at %d before the restore, and the stream did not", row.id(), row.Seq)
		}
	}
	now, sentOnHold := beforeBackup, map[string]bool{}
	for _, event := range e.History {
		now = now.after(event)
		switch {
		case event.Kind == LetIn:
			v.add(RestoreIsSafe, "%s was let in, though it had been revoked", event.Source)
		case event.Kind == Sent && now == held:
			sentOnHold[event.Tag] = true
		case event.Kind == Began && now == held && sentOnHold[event.Tag]:
			v.add(RestoreIsSafe, "%s was sent to %s while the relay was held", event.Tag, event.Bot)
		}
	}
}

// checkAudit finds the oldest lines, and a line for each run that the relay knows.
func (v Violations) checkAudit(e *Evidence) {
	if len(e.Audit) == fleet.MaxListed {
		return // the oldest are beyond what can be listed
	}
	enrolled, sent := map[string]bool{}, map[string]bool{}
	for _, line := range e.Audit {
		switch line.Type {
		case fleet.EventBotEnrolled:
			enrolled[line.Bot] = true
		case fleet.EventRunSent:
			sent[line.Run] = true
		}
	}
	for _, b := range e.Bots {
		if !enrolled[b.Name] {
			v.add(AuditWhole, "the audit log lacks the enrolment of %s", b.Name)
		}
	}
	for id := range e.Runs {
		if !sent[id.String()] {
			v.add(AuditWhole, "the audit log lacks the run %s", id)
		}
	}
}
