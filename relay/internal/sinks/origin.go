package sinks

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"slices"
	"strconv"
	"time"

	"github.com/edgectl/edgectl/data/connector"
	"github.com/edgectl/edgectl/data/pipe"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/await"
	"github.com/edgectl/edgectl/internal/digest"
	"github.com/edgectl/edgectl/internal/disk"
	"github.com/edgectl/edgectl/relay/internal/entities"
	"github.com/edgectl/edgectl/relay/internal/streams"
)

// stateFormat is the version of what a sink keeps with its reader, which so far is only that it has begun.
const stateFormat = 1

// origin is what a sink reads. Its places only grow.
type origin interface {
	// next waits until ctx ends. A ctx that has ended still gets what is there.
	next(ctx context.Context) (*chunk, error)
	commit(through uint64) error
	// lag may be called at any time.
	lag(done uint64) uint64
	bury(refused []*parcel) error
	close()
}

// chunk has parcels that have yet to be shaped. The Row of each is its name in the origin.
type chunk struct {
	parcels      []parcel
	last, missed uint64
}

func (k *sink) openOrigin() (from origin, start uint64, err error) {
	switch {
	case k.spec.Every > 0:
		return &snapshots{entityGraves: entityGraves{k}}, 0, nil
	case k.spec.FromEntities():
		feed, err := k.Entities.Feed(k.name)
		if err != nil {
			return nil, 0, err
		}
		feed.Rewind()
		return changes{entityGraves{k}, feed}, 0, nil
	}
	r, err := k.Streams.Reader(k.spec.From, prefix+k.name)
	if err != nil {
		return nil, 0, err
	}
	start, state := r.Committed()
	if len(state) > 0 {
		err = disk.CheckFormat("the place of the sink "+k.name, int(state[0]), stateFormat)
	} else {
		// Nobody wants to be paged about last week.
		if k.spec.Start == connector.End || k.spec.Start == "" && k.spec.From == fleet.EventsStream {
			start, _ = r.End()
		}
		err = records{r}.commit(start)
	}
	r.Seek(start)
	return records{r}, start, err
}

// records are those of a stream.
type records struct{ reader *streams.Reader }

func (r records) next(ctx context.Context) (*chunk, error) {
	b, err := r.reader.Next(ctx)
	if err != nil {
		return nil, err
	}
	c := &chunk{parcels: make([]parcel, len(b.Records)), last: b.Last, missed: b.Missed}
	for i := range b.Records {
		record := &b.Records[i]
		// The epoch keeps apart two fleets, or a relay and its restored self, that write to one target.
		row := r.reader.Stream + ":" + strconv.FormatUint(record.Seq, 10) + ":" + r.reader.Epochs().Of(record.Seq).Name
		c.parcels[i] = parcel{Message: connector.Message{Key: record.Bot, Row: row, Bot: record.Bot, Time: record.Time}, record: record, before: record.Seq - 1, original: b.Original}
	}
	return c, nil
}

func (r records) commit(through uint64) error { return r.reader.Commit(through, []byte{stateFormat}) }

func (r records) lag(done uint64) uint64 { return r.reader.CountAfter(done) }

func (r records) bury(refused []*parcel) (err error) {
	var waits []func() error
	for _, p := range refused {
		waits = append(waits, r.reader.Bury(p.record, fleet.DeadLetter{Reason: p.Refusal, Group: r.reader.Name, Seq: p.original}, 0))
	}
	for _, wait := range waits {
		err = cmp.Or(wait(), err)
	}
	return err
}

func (records) close() {}

// entityGraves puts what a sink could not send of entities among the dead letters of their first stream.
type entityGraves struct{ *sink }

func (g entityGraves) bury(refused []*parcel) error {
	first := slices.IndexFunc(g.streams, func(stream string) bool { return stream != fleet.EventsStream })
	var b pipe.Batch
	for _, p := range refused {
		// It starts with the URI so that a replay cannot take it for one of the stream's records.
		text := p.uri
		if len(g.streams) == 1 { // otherwise it would show one stream's readers the fields of another
			text += " " + string(p.record.Data)
		}
		b.Bury(p.Refusal, text)
		if first < 0 {
			g.Log.Warn("a sink gave up on an entity", "name", g.name, "uri", p.uri, "reason", p.Refusal)
		}
	}
	if first < 0 {
		return nil
	}
	return g.Streams.Append(context.Background(), g.streams[first], prefix+g.name, &b)
}

func entityParcel(c *entities.Change, before uint64) parcel {
	return parcel{Message: connector.Message{Key: c.URI, Row: c.ID, Time: c.Time}, record: &fleet.Record{Time: c.Time, Data: c.Data}, uri: c.URI, before: before}
}

// changes are what happens to entities.
type changes struct {
	entityGraves
	feed *entities.Feed
}

func (c changes) next(ctx context.Context) (*chunk, error) {
	b, err := c.feed.Next(ctx)
	if err != nil {
		return nil, err
	}
	if b.Missed > 0 {
		c.Events.Note(fleet.Event{Type: fleet.EventStreamGap, Detail: fmt.Sprintf("the sink %s missed %d changes, since too many waited", c.name, b.Missed)})
	}
	next := &chunk{last: b.Last, missed: b.Missed}
	for i := range b.Changes {
		next.parcels = append(next.parcels, entityParcel(&b.Changes[i], b.Last-1))
	}
	return next, nil
}

func (c changes) commit(through uint64) error { return c.feed.Commit(through) }
func (c changes) lag(uint64) uint64           { return c.feed.Lag() }
func (changes) close()                        {}

// snapshots are all of the entities, on the clock's multiples of an interval. A round that is missed is not made up.
type snapshots struct {
	entityGraves
	due  time.Time
	pull func() (entities.Change, bool)
	stop func()
}

func (s *snapshots) next(ctx context.Context) (*chunk, error) {
	if s.pull == nil {
		// It is further off than the next multiple only if the clock has gone back.
		if next := time.Now().Truncate(s.spec.Every).Add(s.spec.Every); s.due.IsZero() || s.due.Sub(next) > s.spec.Every {
			s.due = next
		}
		// A round waits for the last to be delivered, or a target that is down would come back to a heap of stale ones.
		if err := cmp.Or(ctx.Err(), await.Sleep(ctx, time.Until(s.due))); err != nil {
			return nil, err
		}
		if now := time.Now().Truncate(s.spec.Every); now.After(s.due) {
			s.due = now
		}
		s.pull, s.stop = iter.Pull(s.Entities.Snapshot(s.spec.From))
	}
	c := new(chunk)
	for size := 0; len(c.parcels) < connector.WriteMessages && size < connector.WriteBytes; {
		entity, more := s.pull()
		if !more {
			s.pull, s.due = nil, s.due.Add(s.spec.Every)
			break
		}
		// A URI may be long, or unfit for a header.
		entity.ID, entity.Time = strconv.FormatInt(s.due.UnixMilli(), 10)+":"+digest.Short([]byte(entity.URI)), s.due
		c.parcels, size = append(c.parcels, entityParcel(&entity, 0)), size+len(entity.Data)
	}
	return c, nil
}

func (*snapshots) commit(uint64) error { return nil }
func (*snapshots) lag(uint64) uint64   { return 0 }

func (s *snapshots) close() {
	if s.stop != nil {
		s.stop()
	}
}
