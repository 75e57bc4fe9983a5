package entities

import (
	"context"
	"encoding/json"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/klauspost/compress/s2"

	"github.com/edgectl/edgectl/internal/wire"
)

const (
	// A checkpoint waits in proportion to the entities that it must write, so that it takes a
	// few percent of the time. It waits less if sinks wait for it.
	lazyPace, eagerPace = 150 * time.Microsecond, 10 * time.Microsecond
	// An idle family's checkpoint holds only its clock.
	leastWait, mostWait = time.Second, time.Minute
	// With this much for sinks, or this many writes of dead letters, the engine waits for a checkpoint.
	maxUnsent, maxBurials = 16 << 20, 256
	checkpointEntry       = 4 << 20
)

// The items in a checkpoint's entries. They are on disk, so a new one takes the next number.
const (
	itemStart = iota
	itemState
	itemFeed
	itemSummary
	// itemFiller is written only to be trimmed, and is passed over.
	itemFiller
)

// item is one piece of a checkpoint.
type item struct {
	kind    int
	name    string
	content []byte
}

func (i *item) fields(c *wire.Codec) {
	wire.Int(c, &i.kind)
	c.String(&i.name)
	c.Bytes(&i.content)
}

// saver is what a family knows of its checkpoints.
type saver struct {
	saved time.Time
	// logged is how many entities the log holds, old versions too.
	logged, unsent  int
	moved, pressing bool
	burials         []func() error
	writing         sync.WaitGroup
	busy            atomic.Bool
}

// summary ends a checkpoint. One that lacks it never happened.
type summary struct {
	Whole      bool              `json:"whole"`
	Logged     int               `json:"logged"`
	Rebuilding bool              `json:"rebuilding"`
	At         map[string]uint64 `json:"at"`
	History    map[string]uint64 `json:"history"`
	// Feeds has the last entry of each sink's feed before those in this checkpoint.
	Feeds map[string]uint64 `json:"feeds"`
}

// checkpoint is the state that has changed, the places in the streams, and the changes for sinks, as one fact.
// Those changes join their feeds only afterwards. So a replay never tells a sink something else.
type checkpoint struct {
	summary
	parts [][]byte
	feeds map[string][][]byte
}

func (f *family) untilCheckpoint() time.Duration {
	unsaved := time.Duration(f.engine.Unsaved())
	wait := mostWait
	switch {
	case f.unsent >= maxUnsent || len(f.burials) >= maxBurials:
		return 0
	case f.busy.Load():
		return mostWait // its end wakes the family
	case f.unsent > 0 || f.pressing:
		wait = unsaved * eagerPace
	case f.moved || unsaved > 0:
		wait = max(unsaved*lazyPace, leastWait)
	}
	return min(wait, mostWait) - time.Since(f.saved)
}

// checkpoint takes the state at once, and writes it while the engine goes on.
func (f *family) checkpoint() {
	f.writing.Wait()
	c := &checkpoint{summary: summary{Rebuilding: f.rebuilding, At: map[string]uint64{}, History: map[string]uint64{}, Feeds: map[string]uint64{}}}
	// Writing all of it once the log holds twice as much keeps the cost of a change constant.
	const overhead = 10
	f.logged += f.engine.Unsaved() + overhead
	c.Whole = f.saved.IsZero() || f.logged > 2*f.engine.Len()+100*overhead
	if c.Whole {
		f.logged = f.engine.Len()
	}
	c.parts, c.Logged, c.feeds = f.engine.Save(c.Whole), f.logged, map[string][][]byte{}
	for _, src := range f.sources {
		c.At[src.Stream], c.History[src.Stream] = src.at, src.history
	}
	burials, entries := f.burials, map[*Feed][]*entry{}
	for _, o := range f.outlets {
		entries[o.feed], o.entries = o.entries, nil
	}
	f.saved, f.unsent, f.moved, f.pressing, f.burials = time.Now(), 0, false, false, nil
	f.busy.Store(true)
	f.writing.Go(func() {
		defer nudge(f.wake)
		defer f.busy.Store(false)
		for _, wait := range burials {
			if err := wait(); err != nil {
				f.service.Log.Warn("records that entities could not take were counted, but not kept", "error", err)
			}
		}
		// A write that fails stops the relay, so no later checkpoint builds on this one.
		if err := f.write(c, entries); err != nil && f.service.Store.Failed().Err() == nil {
			f.service.Log.Error("entities could not finish a checkpoint", "error", err)
		}
	})
}

func (f *family) write(c *checkpoint, entries map[*Feed][]*entry) (err error) {
	var first uint64
	var packed []byte
	data := []byte{storeFormat}
	put := func(kind int, name string, content []byte) {
		c := wire.WriteState(data)
		(&item{kind, name, content}).fields(c)
		data = c.Data()
		if err == nil && (len(data) >= checkpointEntry || kind == itemSummary) {
			var seq uint64
			seq, err = f.log.Append(data)
			if first == 0 {
				first = seq
			}
			data = data[:1]
		}
	}
	put(itemStart, "", nil)
	for i, part := range c.parts {
		packed, c.parts[i] = s2.Encode(packed[:cap(packed)], part), nil
		put(itemState, "", packed)
	}
	feeds := map[string]*Feed{}
	for feed, list := range entries {
		var written uint64
		feeds[feed.sink] = feed
		c.Feeds[feed.sink], written = feed.end()
		for _, e := range list {
			e.before, written = written, written+uint64(e.count)
			encoded := e.encode()
			c.feeds[feed.sink] = append(c.feeds[feed.sink], encoded)
			put(itemFeed, feed.sink, encoded)
		}
	}
	about, _ := json.Marshal(c.summary) // it is plain data
	put(itemSummary, "", about)
	if err != nil {
		return err
	}
	if err := c.deliver(feeds); err != nil {
		return err
	}
	for _, src := range f.sources {
		if through, _ := src.Committed(); through != c.At[src.Stream] {
			err = errors.Join(err, src.Commit(c.At[src.Stream], nil))
		}
	}
	if c.Whole {
		err = errors.Join(err, f.log.Trim(context.Background(), first))
	}
	return err
}

// deliver adds to each feed those of the checkpoint's entries that it lacks.
func (c *checkpoint) deliver(feeds map[string]*Feed) error {
	for sink, feed := range feeds {
		last, _ := feed.end()
		for i, encoded := range c.feeds[sink] {
			if c.Feeds[sink]+uint64(i) < last {
				continue
			} else if err := feed.append(encoded); err != nil {
				return err
			}
		}
	}
	return nil
}

// readCheckpoints returns the last checkpoint that damage has spared with all that it builds on, or nil,
// and the parts of the state as of that. It reports whether a later one is lost.
func (f *family) readCheckpoints(ctx context.Context) (last *checkpoint, parts [][]byte, broken bool, err error) {
	next, end, err := f.log.Bounds(ctx)
	if err != nil {
		return nil, nil, false, err
	}
	var c *checkpoint // nil from a gap until the next checkpoint starts
	for stored, err := range f.log.All(ctx) {
		if err != nil {
			return nil, nil, false, err
		}
		if stored.Seq != next {
			c, broken = nil, true
		}
		next = stored.Seq + 1
		d, err := versioned("a checkpoint of entities", stored.Data)
		for err == nil && len(d.Data()) > 0 {
			var it item
			it.fields(d)
			switch {
			case it.kind == itemStart:
				c = &checkpoint{feeds: map[string][][]byte{}}
			case c == nil:
			case it.kind == itemState:
				c.parts = append(c.parts, it.content)
			case it.kind == itemFeed:
				c.feeds[it.name] = append(c.feeds[it.name], it.content)
			case it.kind == itemSummary:
				err = json.Unmarshal(it.content, &c.summary)
				if c.Whole {
					parts, broken = nil, false
				}
				if !broken {
					parts, last = append(parts, c.parts...), c
				}
			}
		}
		if err = errors.Join(err, d.Err()); err != nil {
			return nil, nil, false, err
		}
	}
	return last, parts, broken || next <= end, nil
}

// restore goes on from the last checkpoint. A new family writes its first, which fixes where its history ends.
func (f *family) restore(ctx context.Context, feeds map[string]*Feed) error {
	last, parts, broken, err := f.readCheckpoints(ctx)
	if err != nil {
		return err
	}
	if last != nil {
		if err := errors.Join(f.load(last, parts), last.deliver(feeds)); err != nil {
			return err
		}
	}
	if broken {
		f.rebuildAfter(last)
	}
	if last == nil || broken {
		f.checkpoint()
		f.writing.Wait()
	}
	return nil
}

func (f *family) load(last *checkpoint, parts [][]byte) error {
	f.saved, f.logged, f.rebuilding = time.Now(), last.Logged, last.Rebuilding
	for _, src := range f.sources {
		src.at, src.history = last.At[src.Stream], last.History[src.Stream]
	}
	return f.engine.Load(func(yield func([]byte, error) bool) {
		var part []byte
		for _, packed := range parts {
			var err error
			part, err = s2.Decode(part[:cap(part)], packed)
			if !yield(part, err) {
				return
			}
		}
	})
}

// rebuildAfter works out what the lost checkpoints held from the records that the streams still have.
// Those count as history, so sinks are not told of them again.
func (f *family) rebuildAfter(last *checkpoint) {
	f.service.Log.Warn("entities have lost a checkpoint to damage, and are rebuilt from their streams", "streams", f.engine.Streams())
	f.saved = time.Time{} // so that the next checkpoint is whole
	for _, src := range f.sources {
		committed, _ := src.Committed()
		if last == nil {
			src.at, src.history = 0, 0
		}
		src.history = max(src.history, committed)
		f.rebuilding = f.rebuilding || src.at < src.history
	}
}
