package entities

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/await"
	"github.com/edgectl/edgectl/internal/data/config"
	"github.com/edgectl/edgectl/internal/data/flow"
	"github.com/edgectl/edgectl/relay/internal/store"
	"github.com/edgectl/edgectl/relay/internal/streams"
)

// stride is how many records or entities are dealt with for one hold of the lock.
const stride = 256

// family is URI patterns that groups join together: one engine, on one goroutine, with one log of checkpoints.
type family struct {
	service *Service
	specs   map[string]flow.Spec
	log     *store.Log

	// These change under the service's lock.
	engine  *flow.Engine
	sources []*source
	// passed is when the engine's clock was last moved. It stands still while the relay does not run.
	passed     time.Time
	rebuilding bool
	fault      error

	tapped  map[string]config.Tap
	outlets []*outlet
	wake    chan struct{}
	cancel  context.CancelFunc
	running sync.WaitGroup
	// horizon is when each source ended at its `due`. Once those are reached, silence until then is real.
	horizon time.Time
	letters []fleet.DeadLetter
	scratch []byte
	// deferred is set while an erasure is put into the engine. It gathers the events that sinks may be told afterwards.
	deferred *[]flow.Event
	saver
}

// source is a family's place in one stream.
type source struct {
	*streams.Reader
	// at is the last record applied, and history the last that the stream had when the family was defined.
	at, history, due uint64
	batches          chan *streams.Batch
	// batch holds the records that are next.
	batch *streams.Batch
}

func (s *Service) openFamily(ctx context.Context, specs map[string]flow.Spec, feeds map[string]*Feed) (f *family, err error) {
	f = &family{service: s, specs: specs, wake: make(chan struct{}, 1), passed: time.Now()}
	if f.engine, err = flow.New(specs, nil); err != nil {
		return nil, err
	}
	id := flow.Fingerprint(specs)
	for _, stream := range f.engine.Streams() {
		r, err := s.Streams.Reader(stream, readerPrefix+id)
		if err != nil {
			return nil, err
		}
		src := &source{Reader: r}
		src.at, _ = r.Committed()
		src.history, _ = r.End()
		f.sources, f.rebuilding = append(f.sources, src), f.rebuilding || src.at < src.history
	}
	if f.log, err = s.Store.Log(ctx, logPrefix+id, store.Retention{}); err != nil {
		return nil, err
	}
	f.engine.Observe = f.observe
	return f, f.restore(ctx, feeds)
}

// start does nothing to a family that runs.
func (f *family) start(taps map[string]config.Tap, feeds map[string]*Feed) {
	if f.cancel != nil {
		return
	}
	f.tapped, f.outlets = taps, nil
	for sink, tap := range taps {
		i := slices.IndexFunc(f.engine.Kinds, func(k *flow.Kind) bool { return k.Name == tap.Kind })
		f.outlets = append(f.outlets, &outlet{feed: feeds[sink], kind: f.engine.Kinds[i], on: tap.On})
	}
	ctx, cancel := context.WithCancel(f.service.Store.Failed())
	f.cancel = cancel
	f.locked(func() { f.passed = time.Now() })
	for _, src := range f.sources {
		src.Seek(src.at)
		src.batch, src.batches = nil, make(chan *streams.Batch, 1)
		f.running.Go(func() { f.read(ctx, src) })
	}
	f.running.Go(func() { f.run(ctx) })
}

func (f *family) stop() {
	if f.cancel != nil {
		f.cancel()
		f.running.Wait()
		f.cancel = nil
	}
}

func (f *family) locked(do func()) {
	f.service.mu.Lock()
	defer f.service.mu.Unlock()
	do()
}

func nudge(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}

// read unpacks a stream's next batch while the engine works on the last.
func (f *family) read(ctx context.Context, src *source) {
	for failing := false; ctx.Err() == nil; {
		batch, err := src.Next(ctx)
		if ctx.Err() == nil && (failing || err != nil) {
			f.locked(func() { f.fault, failing = err, err != nil })
		}
		if err != nil {
			_ = await.Sleep(ctx, time.Second)
			continue
		}
		select {
		case src.batches <- batch:
			nudge(f.wake)
		case <-ctx.Done():
		}
	}
}

func (f *family) run(ctx context.Context) {
	defer func() {
		f.locked(f.pass)
		f.checkpoint()
		f.writing.Wait()
	}()
	timer := time.NewTimer(0)
	defer timer.Stop()
	for ctx.Err() == nil {
		busy := f.step(ctx)
		wait := f.untilCheckpoint()
		if wait <= 0 {
			f.checkpoint()
		} else if !busy {
			timer.Reset(min(wait, f.engine.Due()))
			select {
			case <-f.wake:
			case <-timer.C:
			case <-ctx.Done():
			}
		}
	}
}

func (f *family) pass() {
	d := time.Since(f.passed).Truncate(time.Microsecond)
	f.engine.Pass(d)
	f.passed = f.passed.Add(d)
}

// step applies some records and what has fallen due, and reports whether there may be more.
func (f *family) step(ctx context.Context) bool {
	if f.horizon.IsZero() {
		f.horizon = time.Now()
		for _, src := range f.sources {
			src.due, _ = src.End()
		}
	}
	src, records := f.pick(ctx)
	f.service.mu.Lock()
	defer f.service.mu.Unlock()
	f.pass()
	if src != nil {
		f.apply(src, records)
	}
	if f.rebuilding && !slices.ContainsFunc(f.sources, func(s *source) bool { return s.at < s.history }) {
		f.rebuilding, f.moved = false, true
		f.announce()
		return true
	}
	if !f.rebuilding && !slices.ContainsFunc(f.sources, func(s *source) bool { return s.at < s.due }) {
		if !f.engine.Tick(max(f.passed.Sub(f.horizon), 0), stride) {
			return true
		}
		f.horizon = time.Time{}
	}
	return src != nil
}

// pick returns the oldest of the records that wait, so that a backlog in several streams is taken as it would have been live.
func (f *family) pick(ctx context.Context) (first *source, records []fleet.Record) {
	var second *source
	for _, src := range f.sources {
		if end, _ := src.End(); src.at >= end || f.rebuilding && src.at >= src.history {
			continue
		}
		if src.batch == nil {
			select {
			case src.batch = <-src.batches:
				f.pressing = f.pressing || src.batch.Pressing
			case <-ctx.Done():
				return nil, nil
			}
		}
		switch {
		case len(src.batch.Records) == 0:
			return src, nil
		case first == nil || src.next().Before(first.next()):
			first, second = src, first
		case second == nil || src.next().Before(second.next()):
			second = src
		}
	}
	if first == nil {
		return nil, nil
	}
	records = first.batch.Records[:min(len(first.batch.Records), stride)]
	for i := 1; second != nil && i < len(records); i++ {
		if records[i].Time.After(second.next()) {
			records = records[:i]
		}
	}
	return first, records
}

func (s *source) next() time.Time { return s.batch.Records[0].Time }

func (f *family) apply(src *source, records []fleet.Record) {
	clock := f.service.Store
	day := flow.TimeOfDay{
		Now: time.Now(), Collected: src.batch.Collected,
		Behind: max(-clock.ClockDoubt(), 0), JumpBetween: clock.JumpBetween, DuringJump: clock.DuringJump,
	}
	f.engine.ApplyAt(src.Stream, records, day, func(record *fleet.Record, kind string, err error) {
		f.letters = append(f.letters, fleet.DeadLetter{Reason: err.Error(), Text: string(record.Data), Group: kind, Seq: record.Seq, Attempts: 1})
	})
	if len(f.letters) > 0 {
		f.burials, f.letters = append(f.burials, src.BuryMany(records[0].Bot, f.letters)), nil
	}
	src.batch.Records, f.moved = src.batch.Records[len(records):], true
	if len(src.batch.Records) > 0 {
		src.at = records[len(records)-1].Seq
	} else {
		src.at, src.batch = src.batch.Last, nil
	}
}

// clock returns the time on an entity's clock. The service's lock is held.
func (f *family) clock(e *flow.Entity) time.Time { return f.engine.Clock(e).Add(time.Since(f.passed)) }
