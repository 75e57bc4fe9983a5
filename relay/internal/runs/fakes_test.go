package runs

import (
	"bytes"
	"context"
	"errors"
	"iter"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/edgectl/edgectl/relay/internal/events"
	"github.com/edgectl/edgectl/relay/internal/store"
)

var errPowerCut = errors.New("the power was cut")

// memoryLog is an entryLog whose disk the test can stall or cut off.
type memoryLog struct {
	mu      sync.Mutex
	entries []store.Entry
	last    uint64
	stalled chan struct{} // if set, appends wait for it to close
	failure error
}

func (l *memoryLog) stall() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.stalled = make(chan struct{})
}

// resume lets appends go on. They fail with failure, unless that is nil.
func (l *memoryLog) resume(failure error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.failure = failure
	if l.stalled != nil {
		close(l.stalled)
		l.stalled = nil
	}
}

func (l *memoryLog) Append(data []byte) (uint64, error) {
	l.mu.Lock()
	stalled := l.stalled
	l.mu.Unlock()
	if stalled != nil {
		<-stalled
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.failure != nil {
		return 0, l.failure
	}
	l.last++
	l.entries = append(l.entries, store.Entry{Seq: l.last, Time: time.Now(), Data: bytes.Clone(data)})
	return l.last, nil
}

func (l *memoryLog) err() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.failure
}

func (l *memoryLog) held() []store.Entry {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.entries)
}

// revert puts back what held once returned, as restoring a backup does.
func (l *memoryLog) revert(entries []store.Entry) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.entries = entries
}

func (l *memoryLog) Get(_ context.Context, seq uint64) (store.Entry, error) {
	for _, entry := range l.held() {
		if entry.Seq == seq {
			return entry, nil
		}
	}
	return store.Entry{}, store.ErrNotFound
}

func (l *memoryLog) All(context.Context) iter.Seq2[store.Entry, error] {
	return func(yield func(store.Entry, error) bool) {
		for _, entry := range l.held() {
			if !yield(entry, nil) {
				return
			}
		}
	}
}

func (l *memoryLog) Trim(_ context.Context, seq uint64) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.entries = slices.DeleteFunc(l.entries, func(entry store.Entry) bool { return entry.Seq < seq })
	return nil
}

// memoryAudit is Events that keeps the type of each.
type memoryAudit struct {
	mu       sync.Mutex
	position uint64
	types    []string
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
	}
}

func (a *memoryAudit) Flush() {}

func (a *memoryAudit) String() string {
	a.mu.Lock()
	defer a.mu.Unlock()
	return strings.Join(a.types, " ")
}
