package sinks

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/edgectl/edgectl/data/connector"
	"github.com/edgectl/edgectl/data/pipe"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/await"
)

const (
	// commitEvery is how often a busy sink stores its place, and so how much a crash makes it repeat.
	commitEvery = time.Second
	// breather follows a write that failed part of the way.
	breather = 100 * time.Millisecond
	// gathering is the longest that a message waits for company, while where leaves out what follows it.
	gathering = 100 * time.Millisecond
)

// parcel is a message on its way.
type parcel struct {
	connector.Message
	// record is the stream's, or for an entity has only the time and the data.
	record *fleet.Record
	uri    string
	// before is the place in the origin from which this would be read again.
	before uint64
	// original is the number that a replayed dead letter first had, or 0.
	original uint64
}

// delivery is both ends of a sink's pipe. Its parcels outlive a failure, so that
// what has been sent is not sent again, and what has not is sent as it was.
type delivery struct {
	*sink
	connect func(context.Context) (writer, error)
	writer  writer
	shaper  *shaper
	// refusal is why the shaper cannot be used. The sink then holds its place, and sends nothing.
	refusal error
	// trial is nil unless its expressions have yet to work.
	trial *sinkTrial
	// overwrites is whether a record replaces the last with its key. replays is set if so, once a stream is open.
	overwrites bool
	replays    *replays

	queue []*parcel
	// read is how far the origin has been read, and committed how far it has been told.
	read, committed uint64
	commitAt        time.Time
	// offered is how many of the queue are in the batch that was last read.
	offered int
}

func (d *delivery) prepare() error {
	if d.origin != nil {
		return nil
	}
	from, start, err := d.openOrigin()
	if err == nil {
		d.read, d.committed = start, start
		d.update(func() { d.origin, d.done = from, start })
	}
	if stream, ok := from.(records); ok && d.overwrites {
		d.replays = &replays{reader: stream.reader, shaper: d.shaper}
	}
	return err
}

func (d *delivery) open(ctx context.Context, _ []byte) (pipe.Source, error) {
	if err := d.prepare(); err != nil {
		return nil, err
	}
	if d.refusal != nil {
		return nil, d.refusal
	}
	// What was sent before a failure is let go, however long the failure lasts.
	if err := d.commit(); err != nil {
		return nil, err
	}
	return d, d.dial(ctx)
}

func (d *delivery) dial(ctx context.Context) error {
	if d.writer != nil {
		return nil
	}
	w, err := d.connect(ctx)
	if err == nil {
		d.writer = w
	}
	return err
}

// Position is nil, since the origin keeps the place.
func (d *delivery) Position(context.Context) ([]byte, error) { return nil, nil }

// Close lets go of the target.
func (d *delivery) Close() error {
	w := d.writer
	d.writer = nil
	if w == nil {
		return nil
	}
	return w.Close()
}

func (d *delivery) finish() {
	if d.origin == nil {
		return
	}
	if err := d.commit(); err != nil {
		d.Log.Warn("a sink could not store its place, and will repeat some records", "name", d.name, "error", err)
	}
	d.origin.close()
}

// place is how far everything has been dealt with.
func (d *delivery) place() uint64 {
	if len(d.queue) > 0 {
		return d.queue[0].before
	}
	return d.read
}

func (d *delivery) moved() { d.update(func() { d.done, d.queued = d.place(), len(d.queue) }) }

func (d *delivery) commit() error {
	if place := d.safePlace(); place > d.committed {
		if err := d.origin.commit(place); err != nil {
			return err
		}
		d.committed, d.commitAt = place, time.Now().Add(commitEvery)
	}
	return nil
}

// Read waits until there is something to send, and offers a write's worth.
func (d *delivery) Read(ctx context.Context) (*pipe.Batch, error) {
	for begun := time.Now(); ctx.Err() == nil; {
		if time.Now().After(d.commitAt) {
			if err := d.commit(); err != nil {
				return nil, err
			}
		}
		if len(d.queue) >= connector.WriteMessages || d.queuedBytes() >= connector.WriteBytes {
			break
		}
		if len(d.queue) == 0 {
			begun = time.Time{}
		} else if begun.IsZero() {
			begun = time.Now()
		}
		if more, err := d.fetch(ctx); err != nil {
			return nil, err
		} else if len(d.queue) > 0 && (!more || !begun.IsZero() && time.Since(begun) > gathering) {
			break
		}
	}
	b, size := new(pipe.Batch), 0
	for d.offered = 0; d.offered < min(len(d.queue), connector.WriteMessages) && size < connector.WriteBytes; d.offered++ {
		b.Add(d.queue[d.offered].Body)
		size += len(d.queue[d.offered].Body)
	}
	return b, ctx.Err()
}

func (d *delivery) queuedBytes() (size int) {
	for _, p := range d.queue {
		size += len(p.Body) + len(p.record.Data)
	}
	return size
}

// fetch queues the origin's next batch. It waits only if there is nothing to send, and then only until a commit is due.
func (d *delivery) fetch(ctx context.Context) (more bool, err error) {
	waiting := ctx
	if len(d.queue) > 0 || d.safePlace() > d.committed {
		deadline := d.commitAt
		if len(d.queue) > 0 {
			deadline = time.Time{}
		}
		var cancel func()
		waiting, cancel = context.WithDeadline(ctx, deadline)
		defer cancel()
	}
	c, err := d.origin.next(waiting)
	if err != nil {
		if errors.Is(err, waiting.Err()) {
			err = nil
		}
		return false, err
	}
	dropped := uint64(0)
	for i := range c.parcels {
		p := &c.parcels[i]
		keep := d.shaper.shape(p)
		// An expression that was cut short says nothing of the record, which is read again at the next start.
		if err := ctx.Err(); err != nil {
			return false, err
		}
		d.refusal = d.judge(p, keep)
		if d.refusal != nil {
			return false, d.refusal
		}
		if keep {
			if err := d.guardReplay(ctx, p); err != nil {
				return false, err
			}
			d.queue = append(d.queue, p)
		} else {
			dropped++
		}
	}
	d.read = c.last
	d.update(func() { d.status.Dropped, d.status.Missed = d.status.Dropped+dropped, d.status.Missed+c.missed })
	d.moved()
	return true, nil
}

// guardReplay refuses a replayed dead letter that is out of date. After an error the parcel is read again.
func (d *delivery) guardReplay(ctx context.Context, p *parcel) (err error) {
	switch {
	case d.replays == nil || p.Refusal != "":
	case p.original == 0:
		d.replays.passed(p)
	default:
		p.Refusal, err = d.replays.refusal(ctx, p)
	}
	if err != nil {
		d.replays.reader.Seek(p.before)
	}
	return err
}

// Write sends the parcels that Read offered. A failure after some were sent does not count as one, so
// a target that fails now and then is not met with ever longer pauses.
func (d *delivery) Write(ctx context.Context, _ *pipe.Batch) error {
	offered := d.queue[:d.offered]
	var failure error
	if unsent := slices.DeleteFunc(slices.Clone(offered), (*parcel).Settled); len(unsent) > 0 {
		failure = d.dial(ctx)
		if failure == nil {
			failure = d.Held()
		}
		if failure == nil {
			failure = d.writer.write(ctx, unsent)
		}
	}
	burial := d.bury(offered)
	left := slices.DeleteFunc(slices.Clone(offered), func(p *parcel) bool { return p.Sent || p.Refusal != "" && burial == nil })
	progressed := d.countSent(offered)
	gone := len(offered) - len(left)
	clear(d.queue[:gone])
	d.queue = d.queue[gone:]
	copy(d.queue, left)
	d.moved()
	if _, paused := errors.AsType[*pipe.PauseError](failure); paused {
		// The pause may be long, and a crash during it should repeat nothing.
		return errors.Join(failure, burial, d.commit())
	}
	if failure != nil && burial == nil && progressed {
		_ = d.Close() // it has failed already
		return await.Sleep(ctx, breather)
	}
	return cmp.Or(failure, burial)
}

func (d *delivery) bury(parcels []*parcel) error {
	refused := slices.DeleteFunc(slices.Clone(parcels), func(p *parcel) bool { return p.Refusal == "" })
	if len(refused) == 0 {
		return nil
	}
	if err := d.origin.bury(refused); err != nil {
		return err
	}
	d.update(func() {
		d.status.Dead, d.status.LastRefusal = d.status.Dead+uint64(len(refused)), refused[len(refused)-1].Refusal
	})
	return nil
}
