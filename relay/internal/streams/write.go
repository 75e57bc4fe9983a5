package streams

import (
	"maps"
	"net/http"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/wire"
	"github.com/edgectl/edgectl/relay/internal/gateway"
	"github.com/edgectl/edgectl/relay/internal/store"
)

const (
	// entrySize is the size past which a group is split.
	entrySize = 1 << 20
	// A checkpoint follows each checkpointEvery bytes, with an entry counted as at
	// least entryCost. That bounds what a start must read.
	checkpointEvery = 64 << 20
	entryCost       = 16 << 10
)

// write is what is stored whole or not at all.
type write struct {
	batches []*batch
	gaps    int
	// At most one of these is set.
	highWater *highWater
	key       *key
	position  *position
	// behind is an earlier write to the same journal, which must have been stored.
	behind *write
	// chore is run by the writer in place of all that.
	chore func() error

	// What came of it, once done is closed.
	done        chan struct{}
	err         error
	repeat      bool
	first, last uint64
}

func (w *write) wait() error {
	<-w.done
	return w.err
}

// failedWrite is one that never reached a journal.
func failedWrite(err error) *write {
	w := &write{done: make(chan struct{}), err: err}
	close(w.done)
	return w
}

// repeatedWrite is one that is known for a repeat without a journal.
func repeatedWrite() *write {
	w := failedWrite(nil)
	w.repeat = true
	return w
}

// submit queues a write, and returns it.
func (j *journal) submit(w *write) *write {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.deleted.Load() {
		return failedWrite(j.gone())
	} else if j.closed {
		return failedWrite(gateway.Stopping())
	}
	w.done = make(chan struct{})
	j.group.Add(w)
	return w
}

// do runs a chore between two writes.
func (j *journal) do(chore func() error) error { return j.submit(&write{chore: chore}).wait() }

// draft is the entry that is being put together.
type draft struct {
	header
	frames []byte
	writes []*write
	// unchecked is how much has been written since the last checkpoint, and checked that one's size.
	unchecked, checked int
}

func (j *journal) commit(writes []*write) {
	lowDisk := j.service.lowDisk()
	for _, w := range writes {
		if w.chore != nil {
			w.err = j.flush()
			if w.err == nil {
				w.err = w.chore()
			}
		} else {
			w.err = j.admit(w, lowDisk)
		}
		// Even a repeat waits, since what it repeats may be in this very draft.
		j.draft.writes = append(j.draft.writes, w)
		if len(j.draft.frames) >= entrySize {
			_ = j.flush() // the writes are told
		}
	}
	if j.flush() == nil && j.draft.unchecked > max(checkpointEvery, 8*j.draft.checked) {
		_ = j.checkpoint() // a failed write stops the relay
	}
}

// admit adds a write to the draft, unless it is a repeat or must be pushed back.
func (j *journal) admit(w *write, lowDisk *fleet.Problem) error {
	if behind := w.behind; behind != nil {
		w.behind = nil
		if behind.err != nil {
			return behind.err
		}
	}
	w.repeat = w.highWater != nil && j.ledger.covers(w.highWater)
	if w.repeat {
		return nil
	}
	if w.key != nil {
		if earlier := j.ledger.keys[w.key.Hash]; earlier != nil && earlier.Digest != w.key.Digest {
			return fleet.Problemf(http.StatusUnprocessableEntity, "this idempotency key was already used for other records").
				WithHint("use a new key for each new request")
		} else if earlier != nil {
			w.repeat, w.first, w.last = true, earlier.First, earlier.Last
			return nil
		}
	}
	if err := j.makeRoom(lowDisk); err != nil {
		return err
	}

	d, size := &j.draft, len(j.draft.frames)
	w.first = d.After.Records + 1
	for _, b := range w.batches {
		b.First = d.After.Records + 1
		d.After.Records, d.After.Arrived = b.last(), time.Now()
		if b.Newest.After(d.After.Newest) {
			d.After.Newest = b.Newest
		}
		d.frames = wire.Append(d.frames, b)
		if b.untimed.count > 0 {
			d.After.Untimed += uint64(b.untimed.count)
			j.keepExample(b.Bot, b.untimed.example)
		}
	}
	w.last, w.batches = d.After.Records, nil
	switch {
	case w.highWater != nil:
		j.enter(w.highWater)
	case w.key != nil:
		w.key.First, w.key.Last = w.first, w.last
		j.enter(w.key)
	case w.position != nil:
		j.enter(w.position)
	}
	d.After.Gaps += uint64(w.gaps)
	d.After.Bytes += uint64(len(d.frames) - size)
	return nil
}

func (j *journal) enter(frame wire.Frame) {
	j.ledger.apply(frame)
	j.draft.frames = wire.Append(j.draft.frames, frame)
}

// flush stores the draft, and answers those who wait for it.
func (j *journal) flush() (err error) {
	d := &j.draft
	if len(d.frames) > 0 || d.After.Gaps > d.Before.Gaps {
		err = j.append()
	} else if j.service.Store.Failed().Err() != nil {
		err = gateway.Stopping() // the ledger may know of what never reached the disk
	}
	for _, w := range d.writes {
		if err != nil {
			w.err = err
		}
		close(w.done)
	}
	d.writes = nil
	return err
}

func (j *journal) append() error {
	d := &j.draft
	data := append(wire.Append(make([]byte, 0, 128+len(d.frames)), &d.header), d.frames...)
	written := header{d.Before, d.After, d.Checkpoint}
	d.frames, d.Before = nil, d.After
	d.unchecked += max(len(data), entryCost)
	if err := j.reserve(written.After.Records); err != nil {
		return gateway.Stopping()
	}
	held, _ := j.now()
	seq, err := j.log.AppendCounted(data, store.Counts{Before: held.before.Records, Through: written.After.Records})
	if err != nil {
		return gateway.Stopping() // which says why, as it does
	}

	now := time.Now()
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.span.first == seq {
		j.span.beginAt(&entry{header: written, seq: seq, written: now})
	}
	j.span.last, j.span.after = seq, written.After
	j.meter.add(now, j.gaps().records(written.Before.Records, written.After.Records))
	j.grown.Raise()
	return nil
}

// checkpoint writes the ledger out, so that no earlier entry is needed to make it again. The draft is empty.
func (j *journal) checkpoint() error {
	j.ledger.expire()
	maps.DeleteFunc(j.ledger.highWaters, func(bot string, _ []numbered) bool {
		return bot != replayer && j.service.Registry.Bot(bot) == nil
	})
	d := &j.draft
	held, _ := j.now()
	d.unchecked = 0
	for frame := range j.ledger.frames() {
		d.frames = wire.Append(d.frames, frame)
		if len(d.frames) >= entrySize {
			if err := j.append(); err != nil {
				return err
			}
		}
	}
	d.Checkpoint = held.last + 1
	err := j.append()
	d.checked, d.unchecked = d.unchecked, 0
	return err
}
