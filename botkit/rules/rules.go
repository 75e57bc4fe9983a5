// Package rules owns a bot's rules: it shows them each record as it is collected, runs their
// actions through the executor, and spools what they emit. None of that needs a relay.
//
// A rule's state, the records that it has seen and what it has decided to do are stored in one
// transaction, before anything is done. So a crash neither repeats an episode nor forgets one.
package rules

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/edgectl/edgectl/botkit/collect"
	"github.com/edgectl/edgectl/botkit/host"
	"github.com/edgectl/edgectl/botkit/internal/spool"
	"github.com/edgectl/edgectl/botkit/knowledge"
	"github.com/edgectl/edgectl/data/connector"
	"github.com/edgectl/edgectl/data/pipe"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/await"
	"github.com/edgectl/edgectl/internal/data/rule"
	"github.com/edgectl/edgectl/internal/data/stream"
)

const (
	// Counts are reported each lookEvery. State that bears on no episode is saved each saveEvery, to spare the disk.
	lookEvery, saveEvery = 2 * time.Second, 30 * time.Second
	tickSize             = 1000
)

// Part returns the part of a bot that runs collectors of these kinds, keeps knowledge, and runs rules. It takes the place of collect.Part.
func Part(kinds ...connector.Kind) host.Part {
	return func(h *host.Host) (func(context.Context), error) {
		s := &set{
			host: h, document: h.Document(rule.Document), store: &store{dir: h.Dir}, library: &library{dir: h.Dir, books: map[string]*book{}},
			rules: map[string]*running{}, replay: map[string][]uint64{}, gathered: map[string]*gathered{},
			wake: make(chan struct{}, 1), posted: make(chan struct{}, 1),
		}
		if err := s.recover(); err != nil {
			return nil, err
		}
		keep, _ := knowledge.Part(s.learned)(h) // it has no error
		collectors, err := collect.Tapped(s, kinds...)(h)
		return func(ctx context.Context) {
			var keeping sync.WaitGroup
			defer keeping.Wait()
			keeping.Go(func() { keep(ctx) })
			collectors(ctx)
		}, err
	}
}

// set is a bot's rules.
type set struct {
	host     *host.Host
	document *host.Document
	store    *store
	workers  sync.WaitGroup
	// wake is for the clock, and posted for the outbox.
	wake, posted chan struct{}

	mu      sync.Mutex
	library *library
	// revision is that of the document that rules was made from.
	revision string
	rules    map[string]*running
	streams  map[string]*stream.Settings
	// now is the time of records that have none. It follows a leap of the machine's clock, and otherwise never goes back. It was set at passed.
	now, passed, saved time.Time
	// replay has, for each collector, the records that were seen just before the last stop, and may come again.
	replay     map[string][]uint64
	gathered   map[string]*gathered
	unsaved    change
	saveFailed bool
	// waiting counts the runs that have not ended.
	waiting int
	stopped bool
}

// Start implements collect.Tap.
func (s *set) Start(ctx context.Context, open func(spool.Name) (*spool.Lane, error)) (stop func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.launch(s.unsaved.runs)
	s.unsaved, s.passed, s.saved = change{}, time.Now(), time.Now()
	s.apply()
	s.workers.Go(func() { s.deliver(ctx, open) })
	s.workers.Go(func() { s.keepTime(ctx) })
	return func() {
		s.mu.Lock()
		s.stopped = true
		s.mu.Unlock()
		s.workers.Wait()
		s.mu.Lock()
		defer s.mu.Unlock()
		s.pass()
		s.save(true)
		_ = s.store.file.Close() // all that matters has been synced
	}
}

func nudge(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}

// apply puts the document into effect. A rule whose conditions are as they were keeps its episodes.
func (s *set) apply() {
	document, revision := s.document.Value()
	s.revision = revision
	var slice rule.Slice
	var refusal error
	if document != nil {
		slice, refusal = fleet.DecodeStrict[rule.Slice](document)
	}
	s.save(true)
	s.streams = map[string]*stream.Settings{}
	for name, spec := range slice.Streams {
		var err error
		if s.streams[name], err = spec.Settings(); err != nil {
			refusal = err
		}
	}
	before := s.rules
	s.rules = map[string]*running{}
	for name, text := range slice.Rules {
		if old := before[name]; old != nil && old.engine != nil && bytes.Equal(old.text, text) && refusal == nil {
			s.rules[name] = old
		} else if fleet.CheckRuleName(name) == nil {
			s.rules[name] = s.start(name, text, refusal)
		}
	}
	var kept, used []string
	for _, r := range s.rules {
		kept, used = append(kept, r.bucket), append(used, r.spec.Uses...)
	}
	maps.DeleteFunc(s.library.books, func(name string, _ *book) bool { return !slices.Contains(used, name) })
	if s.document.Known() {
		s.warn(s.store.keepOnly(kept))
	}
}

func (s *set) learned(name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.library.reload(name)
	nudge(s.wake)
}

// keepTime fires what falls due with no record, follows the document, and reports.
func (s *set) keepTime(ctx context.Context) {
	for reported := (time.Time{}); ; {
		s.mu.Lock()
		s.pass()
		wait := lookEvery
		for _, r := range s.rules {
			if r.engine != nil {
				r.engine.Tick(0, tickSize)
				wait = min(wait, r.engine.Due())
			}
		}
		s.save(time.Since(s.saved) > saveEvery)
		if time.Since(reported) > lookEvery/10 {
			s.report()
			reported = time.Now()
		}
		s.mu.Unlock()
		select {
		case <-ctx.Done():
			return
		case <-time.After(wait):
		case <-s.wake:
		case <-s.document.Changed():
			s.mu.Lock()
			s.pass()
			s.apply()
			s.mu.Unlock()
			reported = time.Time{}
		}
	}
}

func (s *set) report() {
	statuses := []rule.Status{}
	for _, name := range slices.Sorted(maps.Keys(s.rules)) {
		statuses = append(statuses, rule.Status{Rule: s.rules[name].status(s.library), Document: s.revision})
	}
	status, _ := json.Marshal(statuses) // it is plain data
	s.document.Report(status)
}

// See implements collect.Tap. It waits until what the batch has led to is on disk. Once the batch is
// spooled its source does not give it again, so a stop would otherwise lose that decision.
func (s *set) See(ctx context.Context, lane spool.Name, place collect.Place, batch *pipe.Batch) error {
	for waits := s.see(lane, place, batch); waits; waits = s.cannotSave() {
		if err := await.Sleep(ctx, lookEvery/4); err != nil {
			return err
		}
	}
	return nil
}

// cannotSave reports whether the last save failed. keepTime tries it again.
func (s *set) cannotSave() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.saveFailed
}

// see shows the rules a batch, and reports whether what they made of it has yet to be stored.
func (s *set) see(lane spool.Name, place collect.Place, batch *pipe.Batch) (unsaved bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	// A rule that came together with its collector must see that collector's first records.
	if _, revision := s.document.Value(); revision != s.revision {
		s.pass()
		s.apply()
	}
	var readers []*running
	for _, r := range s.rules {
		if r.engine != nil && slices.Contains(r.spec.From, lane.Stream) {
			readers = append(readers, r)
		}
	}
	if len(readers) == 0 || len(batch.Records) == 0 {
		return false
	}
	s.pass()
	records := s.unseen(lane, place, batch)
	for _, r := range readers {
		r.engine.Apply(lane.Stream, records, s.now, func(*fleet.Record, string, error) {}) // the engine counts it, and the relay gets the record
	}
	if s.save(false) {
		nudge(s.wake)
	}
	return s.saveFailed
}

// unseen returns the batch's records as the relay would take them, less those that were seen before a restart.
// A record's Seq is a hash of its place among the collector's and its bytes, so it is the same when the source gives it again.
func (s *set) unseen(lane spool.Name, place collect.Place, batch *pipe.Batch) (records []fleet.Record) {
	settings, replay, seen := s.streams[lane.Stream], s.replay[lane.Collector], make([]uint64, len(batch.Records))
	if s.unsaved.seen == nil {
		s.unsaved.seen = map[string][]uint64{}
	}
	again := s.seenWhileGathered(lane, place, batch.Records)
	var key []byte
	for i, data := range batch.Records {
		key = binary.AppendUvarint(binary.AppendUvarint(append(key[:0], lane.Collector...), place.Before+uint64(i)), xxhash.Sum64(data))
		seen[i] = xxhash.Sum64(key)
		if i == 0 {
			replay = replay[max(slices.Index(replay, seen[0]), 0):]
		}
		if len(replay) > 0 && replay[0] == seen[i] {
			replay = replay[1:]
			continue
		}
		if again != nil && again[i] {
			continue
		}
		record := fleet.Record{Bot: s.host.Name, Time: s.now, Seq: seen[i], Data: data}
		replay = nil
		if i < len(batch.Times) && !batch.Times[i].IsZero() {
			record.Time = batch.Times[i]
		}
		if settings != nil {
			if own, err := settings.Inspect(data); err != nil {
				continue
			} else if !own.IsZero() {
				record.Time = own
			}
		}
		record.Time = s.inPresent(record.Time)
		records = append(records, record)
	}
	s.replay[lane.Collector] = replay
	s.unsaved.seen[lane.Collector] = append(seen, replay...)
	return records
}
