package events

import (
	"time"

	"github.com/edgectl/edgectl/fleet"
)

// changeSize is about how many bytes of names and old values one line of the audit log holds.
const changeSize = 256 << 10

// NoteChange is Note for an event with Before. Only the audit log gets the old values.
func (l *Logs) NoteChange(e fleet.Event) {
	l.noteBefore(e)
	l.noteAfter(e)
}

// RecordChange is NoteChange that returns once the event is on disk.
func (l *Logs) RecordChange(e fleet.Event) error {
	l.NoteChange(e)
	return l.AwaitDisk()
}

// AuditChange is the first half of RecordChange, for a change whose old values must be on disk before it is made.
func (l *Logs) AuditChange(e fleet.Event) error {
	l.noteBefore(e)
	return l.AwaitDisk()
}

// Announce is the second half of RecordChange: it tells followers that the change has been made.
func (l *Logs) Announce(e fleet.Event) error {
	l.noteAfter(e)
	return l.AwaitDisk()
}

func (l *Logs) noteAfter(e fleet.Event) {
	e.Time, e.Before = time.Now().UTC(), nil
	l.group.AddLazy(note{events: []Item{{Event: e, unaudited: true}}})
}

// noteBefore splits a change to a large fleet over several lines, which bear the same time.
func (l *Logs) noteBefore(e fleet.Event) {
	e.Time = time.Now().UTC()
	bots, from, size := e.Subjects(), 0, 0
	for i, bot := range bots {
		size += len(bot)
		for key, value := range e.Before[i] {
			size += len(key) + len(value)
		}
		if size < changeSize && i < len(bots)-1 {
			continue
		}
		part := e.About(bots[from : i+1]...)
		part.Before = e.Before[from : i+1]
		l.group.AddLazy(note{events: []Item{{Event: part, Private: true}}})
		from, size = i+1, 0
	}
}
