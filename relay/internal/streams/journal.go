package streams

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/await"
	"github.com/edgectl/edgectl/internal/commit"
	"github.com/edgectl/edgectl/internal/data/stream"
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

func (j *journal) logName() string {
	if of, dead := strings.CutSuffix(j.name, deadSuffix); dead {
		return "dead_" + of
	}
	return "stream_" + j.name
}

func (s *Service) openJournal(ctx context.Context, row store.Row[streamRow]) (*journal, error) {
	j := &journal{
		service: s, name: row.Value.Name, row: row, epochs: row.Value.Epochs, evicted: row.Value.Evicted,
		ledger: newLedger(), readers: map[string]*Reader{},
	}
	settings, err := row.Value.Spec.Settings()
	if err == nil {
		j.settings.Store(settings)
		j.log, err = s.Store.Log(ctx, j.logName(), store.Retention{})
	}
	if err == nil {
		err = j.recover(ctx)
	}
	if err != nil {
		return nil, fmt.Errorf("open the stream %s: %w", j.name, err)
	}
	j.group = commit.Start(j.commit)
	return j, nil
}

// recover reads the ledger, from the last checkpoint on.
func (j *journal) recover(ctx context.Context) (err error) {
	j.span.first, j.span.last, err = j.log.Bounds(ctx)
	if err != nil || j.span.first > j.span.last {
		j.draft.Checkpoint = j.span.first
		return err
	}
	first, err := j.entry(ctx, j.span.first)
	if err != nil {
		return err
	}
	last, err := j.entry(ctx, j.span.last)
	if err != nil {
		return err
	}
	j.span.beginAt(first)
	j.span.after = last.After
	j.draft.header = header{last.After, last.After, last.Checkpoint}
	for seq := max(last.Checkpoint, first.seq); seq <= last.seq; seq++ {
		e, err := j.entry(ctx, seq)
		if err != nil {
			return err
		}
		for frame, err := range entryKinds.Split(e.data) {
			if err != nil {
				return fmt.Errorf("entry %d is damaged: %w", seq, err)
			}
			j.ledger.apply(frame)
		}
		j.draft.unchecked += max(len(e.data), entryCost)
	}
	return nil
}

func (j *journal) entry(ctx context.Context, seq uint64) (*entry, error) {
	stored, err := j.log.Get(ctx, seq)
	if err != nil {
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
	row := *j.row.Value
	if !edit(&row) {
		return nil
	}
	revision, err := j.service.streamTable.Put(j.name, &row, j.row.Revision)
	if err == nil {
		j.row = store.Row[streamRow]{Value: &row, Revision: revision}
	}
	return err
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
