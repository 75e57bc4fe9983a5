package streams

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/await"
	"github.com/edgectl/edgectl/internal/commit"
	"github.com/edgectl/edgectl/internal/data/stream"
	"github.com/edgectl/edgectl/internal/disk"
	"github.com/edgectl/edgectl/relay/internal/store"
)

// deadSuffix makes the name of a stream's dead letters, which no stream can have.
const deadSuffix = ".dead"

// journal is the log of one stream, or of its dead letters.
type journal struct {
	service  *Service
	name     string
	epochs   Epochs
	log      *store.Log
	group    *commit.Group[*write]
	settings atomic.Pointer[stream.Settings]

	// The writer's own.
	ledger *ledger
	draft  draft

	rowMu sync.Mutex // held across a change to row
	row   store.Row[streamRow]
	// stored is the value of row, for those who only read it.
	stored atomic.Pointer[streamRow]
	// counted has each store.LostError that countLosses has dealt with.
	counted sync.Map
	// replaying is held across a replay of the stream's dead letters, or a search for what to erase.
	replaying sync.Mutex
	deleted   atomic.Bool

	mu      sync.Mutex
	span    span
	grown   await.Signal
	readers map[string]*Reader
	meter   meter
	closed  bool
	// full is why the last write was pushed back, if it was, and announced when an event last said so.
	full      *fleet.Problem
	announced time.Time
	// evicted counts the dead letters that were dropped for room.
	evicted uint64
}

// span is the entries that a log holds. In an empty one, first is last+1.
type span struct {
	first, last   uint64
	before, after totals
	// begun is when the first was written, and firstEnd the last record in it.
	begun    time.Time
	firstEnd uint64
}

func (s span) bytes() int64    { return int64(s.after.Bytes - s.before.Bytes) }
func (s span) records() uint64 { return s.after.Records - s.before.Records }

func (s *span) beginAt(e *entry) {
	s.first, s.before, s.begun, s.firstEnd = e.seq, e.Before, e.written, e.After.Records
}

func (j *journal) isDead() bool { return strings.HasSuffix(j.name, deadSuffix) }

func logOfStream(name string) string {
	if of, dead := strings.CutSuffix(name, deadSuffix); dead {
		return "dead_" + of
	}
	return "stream_" + name
}

// streamOfLog undoes logOfStream. It returns "" for a log that is no stream's.
func streamOfLog(log string) string {
	if name, ok := strings.CutPrefix(log, "dead_"); ok {
		return name + deadSuffix
	}
	if name, ok := strings.CutPrefix(log, "stream_"); ok {
		return name
	}
	return ""
}

func (s *Service) openJournal(ctx context.Context, row store.Row[streamRow]) (*journal, error) {
	j, err := s.readJournal(ctx, row)
	if err != nil {
		return nil, err
	}
	j.group = commit.Start(j.commit)
	return j, nil
}

// readJournal returns one that has no writer yet.
func (s *Service) readJournal(ctx context.Context, row store.Row[streamRow]) (*journal, error) {
	if err := disk.CheckFormat("the stream "+row.Value.Name, row.Value.Format, removalFormat); err != nil {
		return nil, err
	}
	j := &journal{
		service: s, name: row.Value.Name, row: row, epochs: row.Value.Epochs, evicted: row.Value.Evicted,
		ledger: newLedger(s.Store.Expired), readers: map[string]*Reader{},
	}
	j.stored.Store(row.Value)
	settings, err := row.Value.Spec.Settings()
	if err == nil {
		j.settings.Store(settings)
		j.log, err = s.Store.Log(ctx, logOfStream(j.name), store.Retention{})
	}
	if err == nil {
		err = j.recover(ctx)
	}
	if err != nil {
		return nil, fmt.Errorf("open the stream %s: %w", j.name, err)
	}
	return j, nil
}

// recover finds where the log begins and ends, and reads the ledger.
func (j *journal) recover(ctx context.Context) (err error) {
	j.span.first, j.span.last, err = j.log.Bounds(ctx)
	j.draft.Checkpoint = j.span.first
	if err != nil || j.span.first > j.span.last {
		return err
	}
	first, err := j.wholeEntry(ctx, j.span.first, true)
	if err != nil {
		return err
	}
	last, err := j.wholeEntry(ctx, j.span.last, false)
	if err != nil {
		return err
	}
	counts := j.log.Counts()
	if first == nil || last == nil { // every entry is lost
		none := totals{Records: counts.Before}
		first = &entry{header: header{none, none, j.span.last + 1}, written: time.Now()}
		last = first
	}
	if first.seq != j.span.first {
		// The lost entries at the start count as one that ends where the first whole one begins.
		head := entry{header: header{Before: first.Before, After: first.Before}, seq: j.span.first, written: first.written}
		head.Before.Records = min(counts.Before, head.Before.Records)
		if at := slices.IndexFunc(j.gaps(), func(g gap) bool { return g.Through == first.Before.Records }); at >= 0 && counts.Before == 0 {
			head.Before.Records = j.gaps()[at].After // a restore keeps the gaps, and not the counts
		}
		first = &head
	}
	j.span.beginAt(first)
	j.span.after = last.After
	j.draft.header = header{last.After, last.After, last.Checkpoint}
	if err := j.readLedger(ctx, max(last.Checkpoint, first.seq), last.seq); err != nil {
		return err
	}
	if last.seq != j.span.last {
		if err := j.goOnAfterLoss(counts.Through); err != nil {
			return err
		}
	}
	if _, err := j.entry(ctx, j.span.first); err != nil { // which counts it, if it is lost
		return err
	}
	return j.countLosses(ctx)
}

// readLedger reads the entries from a checkpoint on. A lost one could have been a part of that, so it then reads all.
func (j *journal) readLedger(ctx context.Context, from, through uint64) error {
	for seq := from; seq <= through; seq++ {
		e, err := j.entry(ctx, seq)
		if err != nil {
			return err
		}
		if e.lostThrough > 0 && from > j.span.first {
			j.ledger = newLedger(j.ledger.expired)
			return j.readLedger(ctx, j.span.first, through)
		}
		for frame, err := range entryKinds.Split(e.data) {
			if err != nil {
				return fmt.Errorf("entry %d is damaged: %w", seq, err)
			}
			j.ledger.apply(frame)
		}
		j.draft.unchecked += max(len(e.data), entryCost)
		seq = max(seq, e.lostThrough)
	}
	return nil
}

func (j *journal) entry(ctx context.Context, seq uint64) (*entry, error) {
	stored, err := j.log.Get(ctx, seq)
	if lost, ok := errors.AsType[*store.LostError](err); ok {
		return j.bridge(ctx, seq, lost)
	} else if err != nil {
		return nil, err
	}
	return parseEntry(stored)
}

// now returns what the log holds, and a channel that is closed when it has grown.
func (j *journal) now() (span, <-chan struct{}) {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.span, j.grown.Next()
}

// search returns the first entry of a span that meets a test which all later ones meet too, or last+1.
func (j *journal) search(ctx context.Context, s span, meets func(*entry) bool) (uint64, error) {
	low, high := s.first, s.last+1
	for low < high {
		middle := low + (high-low)/2
		e, err := j.entry(ctx, middle)
		switch {
		case err != nil && !errors.Is(err, store.ErrNotFound):
			return 0, err
		case err == nil && meets(e):
			high = middle
		default:
			low = middle + 1
		}
	}
	return low, nil
}

// changeRow stores an edited copy of the journal's row, if edit returns true.
func (j *journal) changeRow(edit func(*streamRow) bool) error {
	j.rowMu.Lock()
	defer j.rowMu.Unlock()
	if j.deleted.Load() {
		return j.gone()
	}
	row := *j.row.Value
	if !edit(&row) {
		return nil
	}
	revision, err := j.service.streamTable.Put(j.name, &row, j.row.Revision)
	if err == nil {
		j.row = store.Row[streamRow]{Value: &row, Revision: revision}
		j.stored.Store(&row)
	}
	return err
}

// gone is the failure of what was under way when the stream was deleted. A writer that tries again makes a new one.
func (j *journal) gone() error {
	return fleet.Problemf(http.StatusServiceUnavailable, "the stream %s has been deleted", strings.TrimSuffix(j.name, deadSuffix))
}

func (j *journal) close() {
	j.mu.Lock()
	j.closed = true
	j.mu.Unlock()
	j.group.Close()
}

// meter counts records in each of the last seconds.
type meter [11]struct {
	second int64
	count  uint64
}

func (m *meter) add(now time.Time, count uint64) {
	slot := &m[now.Unix()%int64(len(m))]
	if slot.second != now.Unix() {
		slot.second, slot.count = now.Unix(), 0
	}
	slot.count += count
}

func (m *meter) rate(now time.Time) float64 {
	var sum uint64
	for _, slot := range m {
		if now.Unix()-slot.second < int64(len(m)) {
			sum += slot.count
		}
	}
	return float64(int64(100*float64(sum)/(float64(len(m)-1)+float64(now.Nanosecond())/1e9))) / 100
}
