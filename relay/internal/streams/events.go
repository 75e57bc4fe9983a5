package streams

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/data/stream"
)

// eventsCollector is the name under which the events are copied into their stream.
const eventsCollector = "events"

// eventsSpec is that of the stream of events.
var eventsSpec = stream.Spec{Retain: "30d", Quota: "1GiB"}

// followEvents keeps _events up with the log of events, so that it has readers as any stream does.
func (s *Service) followEvents(ctx context.Context) {
	for ctx.Err() == nil {
		_, grown := s.Events.End()
		var retry <-chan time.Time
		if s.copyEvents(ctx) != nil {
			retry = time.After(sweepEvery) // the log keeps them meanwhile
		}
		select {
		case <-grown:
		case <-retry:
		case <-ctx.Done():
		}
	}
}

func (s *Service) copyEvents(ctx context.Context) error {
	s.copying.Lock()
	defer s.copying.Unlock()
	stored, err := s.Position(ctx, fleet.EventsStream, eventsCollector)
	at, _ := binary.Uvarint(stored)
	j, byTime := s.journal(fleet.EventsStream), &stream.Settings{Time: "time"}
	for last, _ := s.Events.End(); err == nil && at < last; {
		lines, next, err := s.Events.After(ctx, at)
		if err != nil || next <= at {
			return err
		}
		at = next
		in := intake{bot: "relay:" + eventsCollector, time: time.Now()}
		in.holdTo(byTime, nil)
		for line := range bytes.Lines(lines) {
			_ = in.add(fitEvent(bytes.TrimSpace(line)), time.Time{}) // there is no schema to fail
		}
		if err := j.submit(&write{batches: in.batches(nil), position: &position{eventsCollector, binary.AppendUvarint(nil, at)}}).wait(); err != nil {
			return err
		}
	}
	return err
}

// fitEvent counts the bots of an event that names too many for a record.
func fitEvent(line []byte) []byte {
	if len(line) <= fleet.MaxRecord {
		return line
	}
	var e fleet.Event
	_ = json.Unmarshal(line, &e) // the relay wrote it
	e.Detail = fmt.Sprintf("about %d bots, which `edgectl events` lists: %s", len(e.Bots), fleet.Clip(e.Detail, fleet.MaxError))
	e.Bots, e.Statuses = nil, nil
	line, _ = json.Marshal(e)
	return line
}
