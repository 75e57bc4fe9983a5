package streams

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/edgectl/edgectl/data/format"
	"github.com/edgectl/edgectl/data/pipe"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/data/stream"
	"github.com/edgectl/edgectl/internal/wire"
)

// maxPosition is the size of a collector's place in its source.
const maxPosition = 8 << 20

// intake is records on their way into a stream.
type intake struct {
	bot, collector string
	// time is that of each record which has none in times. Those may be fewer than the records.
	time    time.Time
	records [][]byte
	times   []time.Time
	dead    []fleet.DeadLetter

	settings *stream.Settings
	clock    stream.Clock
	untimed  untimed
}

// holdTo must come before add, and after time is set. zone is the writer's, or nil.
func (in *intake) holdTo(settings *stream.Settings, zone stream.Zone) {
	in.settings, in.clock = settings, settings.Clock(zone, in.time)
}

// add takes a checked record if it meets the stream's schema. Its own time, if it has one, replaces at.
func (in *intake) add(record []byte, at time.Time) error {
	if err := in.settings.Check(record); err != nil {
		return err
	}
	own, err := in.clock.TimeOf(record)
	if err != nil {
		in.untimed.count++
		if in.untimed.example == "" {
			in.untimed.example = in.settings.Explain(record, err)
		}
	}
	in.addAt(record, cmp.Or(own, at))
	return nil
}

func (in *intake) addAt(record []byte, at time.Time) {
	if !at.IsZero() {
		in.times = append(append(in.times, make([]time.Time, len(in.records)-len(in.times))...), at)
	}
	in.records = append(in.records, record)
}

// sift takes a collector's line as a record, or else as a dead letter. It reports whether it was taken as it is.
func (in *intake) sift(line []byte, at time.Time) bool {
	record, err := format.Check(line)
	if err == nil {
		err = in.add(record, at)
	}
	if err == nil {
		return len(record) == len(line)
	}
	letter := in.letter(err.Error(), string(line))
	if record != nil {
		letter.Time, _ = in.clock.TimeOf(record) // a replay knows neither the bot's zone nor the records around it
	}
	in.dead = append(in.dead, letter)
	return false
}

// batches cuts the records into as few batches as can be. If packed is set it holds them all already.
func (in *intake) batches(packed []byte) []*batch {
	var batches []*batch
	records, times := in.records, in.times
	if len(times) > 0 {
		times = append(times, make([]time.Time, len(records)-len(times))...)
	}
	for len(records) > 0 {
		b := &batch{Bot: in.bot, Time: in.time, Oldest: in.time, Newest: in.time, Count: 1, Records: packed}
		for size := len(records[0]) + 1; b.Count < len(records); b.Count++ {
			size += len(records[b.Count]) + 1
			if size > fleet.MaxBatch && packed == nil {
				break
			}
		}
		if packed == nil {
			b.Records = wire.Pack(records[:b.Count])
		}
		if len(times) > 0 {
			b.setTimes(times[:b.Count])
			times = times[b.Count:]
		}
		batches, records = append(batches, b), records[b.Count:]
	}
	if len(batches) > 0 {
		batches[0].untimed = in.untimed
	}
	return batches
}

func (b *batch) setTimes(times []time.Time) {
	b.Times = wire.PackTimes(times)
	for i, t := range times {
		t = cmp.Or(t, b.Time)
		if i == 0 || t.Before(b.Oldest) {
			b.Oldest = t
		}
		if i == 0 || t.After(b.Newest) {
			b.Newest = t
		}
	}
}

// Append stores a batch from one of the relay's own collectors, and its position in the
// same write. What does not meet the stream's schema becomes a dead letter. If the
// stream is full the error is a *fleet.Problem with status 507, and nothing is stored.
func (s *Service) Append(_ context.Context, name, collector string, b *pipe.Batch) error {
	j, err := s.writable(name)
	if err != nil {
		return err
	} else if len(b.Position) > maxPosition {
		return fleet.Invalid("the collector's position takes %d bytes, and the limit is %d", len(b.Position), maxPosition)
	}
	in := &intake{bot: "relay:" + collector, collector: collector, time: time.Now()}
	in.holdTo(j.settings.Load(), nil)
	for i, line := range b.Records {
		var at time.Time
		if i < len(b.Times) {
			at = b.Times[i]
		}
		in.sift(line, at)
	}
	var unread []wire.Dead
	for _, dead := range b.Dead {
		unread = append(unread, wire.Dead{Reason: dead.Reason, Text: dead.Text})
	}
	in.addDead(unread)

	// Dead letters go first, since the position says that they are stored. The key makes a second try harmless.
	if letters := in.letters(); len(letters) > 0 {
		if low := s.lowDisk(); low != nil {
			return low
		}
		w := &write{batches: letters}
		if len(b.Position) > 0 {
			w.key = newKey(0, collector, string(b.Position), string(letters[0].Records))
		}
		if err := s.bury(j, w).wait(); err != nil {
			return err
		}
	}
	w := &write{batches: in.batches(nil), gaps: len(b.Gaps)}
	if b.Position != nil {
		w.position = &position{collector, b.Position}
	}
	if err := j.submit(w).wait(); err != nil {
		return err
	}
	s.noteGaps("", name, collector, b.Gaps)
	return nil
}

// Position returns the last position that Append stored for a collector, or nil.
func (s *Service) Position(_ context.Context, stream, collector string) (at []byte, err error) {
	if j := s.journal(stream); j != nil {
		err = j.do(func() error {
			at = bytes.Clone(j.ledger.positions[collector])
			return nil
		})
	}
	return at, err
}

func (s *Service) noteGaps(bot, stream, collector string, gaps []string) {
	if len(gaps) == 0 {
		return
	}
	detail := fmt.Sprintf("%s, from the collector %s: %s", stream, collector, fleet.Clip(gaps[0], 1000))
	if len(gaps) > 1 {
		detail += fmt.Sprintf(" (and %d more)", len(gaps)-1)
	}
	s.Events.Note(fleet.Event{Type: fleet.EventStreamGap, Bot: bot, Detail: detail})
}
