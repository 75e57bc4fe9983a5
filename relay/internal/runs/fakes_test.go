package runs

import (
	"bytes"
	"context"
	"errors"
	"iter"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/relay/internal/events"
	"github.com/edgectl/edgectl/relay/internal/store"
)

var errPowerCut = errors.New("the power was cut")

// memoryStore is a storage whose disk the test can stall, fill or cut off, and whose clock it can doubt.
type memoryStore struct {
	mu      sync.Mutex
	logs    map[string]logState
	stalled chan struct{} // if set, appends wait for it to close
	failure error
	// appendsLeft, if positive, counts the appends until the power is cut.
	appendsLeft int
	// size is that of the disk, if it has one, and others is what is taken of it by other things.
	size, others int64
	// read is the bytes that have been read.
	read    int
	doubt   time.Duration
	revoked string
	resumed chan struct{}
}

type logState struct {
	entries       []store.Entry
	trimmed, last uint64
}

func (l logState) size() (size int64) {
	for _, entry := range l.entries {
		size += int64(len(entry.Data))
	}
	return size
}

func newMemoryStore() *memoryStore {
	m := &memoryStore{logs: map[string]logState{}, resumed: make(chan struct{})}
	close(m.resumed)
	return m
}

// with lets a test read or change the store.
func (m *memoryStore) with(use func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	use()
}

func (m *memoryStore) stall() { m.with(func() { m.stalled = make(chan struct{}) }) }

// resume lets appends go on. They fail with failure, unless that is nil.
func (m *memoryStore) resume(failure error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.failure = failure
	if m.stalled != nil {
		close(m.stalled)
		m.stalled = nil
	}
}

// backUp returns what the logs hold, and revert puts that back.
func (m *memoryStore) backUp() (logs map[string]logState) {
	m.with(func() { logs = maps.Clone(m.logs) })
	return logs
}

func (m *memoryStore) revert(logs map[string]logState) { m.with(func() { m.logs = maps.Clone(logs) }) }

// lose takes entries out, as a repair does.
func (m *memoryStore) lose(lost func(log string, entry store.Entry) bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, name := range slices.Sorted(maps.Keys(m.logs)) {
		log := m.logs[name]
		log.entries = slices.DeleteFunc(slices.Clone(log.entries), func(entry store.Entry) bool { return lost(name, entry) })
		m.logs[name] = log
	}
}

func (m *memoryStore) openLog(_ context.Context, name string) (entryLog, error) {
	return memoryLog{m, name}, nil
}

func (m *memoryStore) senderIsAdmitted(r *spec) (admitted bool) {
	m.with(func() { admitted = r.By != m.revoked })
	return admitted
}

func (*memoryStore) KeepSpare() {}

func (m *memoryStore) Failed() context.Context {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.failure == nil {
		return context.Background()
	}
	ctx, fail := context.WithCancelCause(context.Background())
	fail(m.failure)
	return ctx
}

func (m *memoryStore) freeLocked() int64 {
	free := m.size - m.others
	for _, log := range m.logs {
		free -= log.size()
	}
	return max(free, 0)
}

func (m *memoryStore) Room() store.Room {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.size == 0 {
		return store.Room{}
	}
	return store.Room{Total: uint64(m.size), Free: uint64(m.freeLocked())}
}

func (m *memoryStore) Expired(written time.Time, keep time.Duration) bool {
	return !m.OnHold() && m.ClockDoubt() == 0 && time.Since(written) > keep
}

func (m *memoryStore) ClockDoubt() (doubt time.Duration) {
	m.with(func() { doubt = m.doubt })
	return doubt
}

func (m *memoryStore) Resumed() (resumed <-chan struct{}) {
	m.with(func() { resumed = m.resumed })
	return resumed
}

func (m *memoryStore) OnHold() bool {
	select {
	case <-m.Resumed():
		return false
	default:
		return true
	}
}

// memoryLog is one log of a memoryStore.
type memoryLog struct {
	*memoryStore
	name string
}

func (l memoryLog) Append(data []byte) (uint64, error) {
	var stalled chan struct{}
	l.with(func() { stalled = l.stalled })
	if stalled != nil {
		<-stalled
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.size > 0 && l.freeLocked() < int64(len(data)) {
		l.failure = errors.New("the disk is full")
	}
	if l.failure != nil {
		return 0, l.failure
	}
	log := l.logs[l.name]
	log.last++
	log.entries = append(log.entries, store.Entry{Seq: log.last, Time: time.Now(), Data: bytes.Clone(data)})
	l.logs[l.name] = log
	l.appendsLeft--
	if l.appendsLeft == 0 {
		l.failure = errPowerCut
	}
	return log.last, nil
}

func (l memoryLog) state() (log logState) {
	l.with(func() { log = l.logs[l.name] })
	return log
}

func (l memoryLog) Get(ctx context.Context, seq uint64) (store.Entry, error) {
	for entry := range l.From(ctx, seq) {
		if entry.Seq == seq {
			return entry, nil
		}
		break
	}
	return store.Entry{}, store.ErrNotFound
}

func (l memoryLog) From(_ context.Context, seq uint64) iter.Seq2[store.Entry, error] {
	return func(yield func(store.Entry, error) bool) {
		for _, entry := range l.state().entries {
			if entry.Seq < seq {
				continue
			}
			l.with(func() { l.read += len(entry.Data) })
			if !yield(entry, nil) {
				return
			}
		}
	}
}

func (l memoryLog) Bounds(context.Context) (first, last uint64, err error) {
	log := l.state()
	return log.trimmed + 1, log.last, nil
}

func (l memoryLog) Size(context.Context) (int64, error) { return l.state().size(), nil }

func (l memoryLog) Trim(_ context.Context, seq uint64) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	log := l.logs[l.name]
	if l.failure != nil || seq <= log.trimmed+1 {
		return l.failure
	}
	log.entries = slices.DeleteFunc(slices.Clone(log.entries), func(entry store.Entry) bool { return entry.Seq < seq })
	log.trimmed = seq - 1
	l.logs[l.name] = log
	return nil
}

// memoryAudit is Events that keeps the type of each.
type memoryAudit struct {
	mu       sync.Mutex
	position uint64
	types    []string
	details  []string
}

func (a *memoryAudit) Audited() uint64 {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.position
}

func (a *memoryAudit) RecordRuns(position uint64, items []events.Item) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.position = position
	for _, item := range items {
		a.types = append(a.types, strings.TrimPrefix(item.Type, "run."))
		a.details = append(a.details, item.AuditDetail)
	}
}

func (a *memoryAudit) Record(event fleet.Event) error {
	a.RecordRuns(a.Audited(), []events.Item{{Event: event}})
	return nil
}

func (a *memoryAudit) Flush() {}

func (a *memoryAudit) String() string {
	a.mu.Lock()
	defer a.mu.Unlock()
	return strings.Join(a.types, " ")
}
