package store

import (
	"context"
	"slices"
	"sync"
)

// A deleted row is an empty one, and empty rows must be cleared away or a table would grow for ever.
// But NATS forgets in a crash that a message was replaced, and works that out again from the newest
// one of its key. With the empty row gone, the row that it replaced would come back: a revoked admin, say.
// So an empty row is cleared only after a sweep has written down which rows are live.

const (
	sweepsTable = "sweeps"
	// leastSweep is the fewest deletions that are worth a sweep. A larger table waits for as
	// many as it has rows, which keeps the cost of a deletion constant.
	leastSweep = 64
	// clearEach is how many swept rows go with each deletion. More than one, so that none are left over.
	clearEach = 2
)

// sweep says which of a table's rows were live at one moment. It never changes.
type sweep struct {
	Table string `json:"table"`
	// ID is that of the table's stream. A restore makes another, with other numbers.
	ID string `json:"id"`
	// Live has, in order, the revisions up to Through that were not deleted or replaced.
	Through uint64   `json:"through"`
	Live    []uint64 `json:"live"`
}

// covers reports whether the row at a revision had gone by the time of the sweep, if there has been one.
func (w *sweep) covers(revision uint64) bool {
	if w == nil || revision > w.Through {
		return false
	}
	_, live := slices.BinarySearch(w.Live, revision)
	return !live
}

// sweeps are the latest sweep of each table. Their own table has no deletions.
type sweeps struct {
	mu     sync.Mutex
	table  *Table[sweep]
	latest map[string]Row[sweep]
}

// loadSweep gives a table's stream its latest sweep, before anything is read from it.
func (st *stream) loadSweep(ctx context.Context) error {
	if st.kind != tableKind || st.name == sweepsTable {
		return nil
	}
	all := &st.store.sweeps
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.table == nil {
		table, err := OpenTable[sweep](ctx, st.store, sweepsTable)
		if err != nil {
			return err
		}
		rows, err := table.Rows(ctx)
		if err != nil {
			return err
		}
		all.table = table
		all.latest = map[string]Row[sweep]{}
		for _, row := range rows {
			all.latest[row.Value.Table] = row
		}
	}
	if latest := all.latest[st.name].Value; latest != nil && latest.ID == st.id() {
		st.sweep.Store(latest)
	}
	return nil
}

func (st *stream) id() string { return st.handle.CachedInfo().Config.Metadata[idKey] }

// saveSweep writes down that of all the messages that were read, only those with data are live.
func (st *stream) saveSweep(messages []message) error {
	next := &sweep{Table: st.name, ID: st.id()}
	for _, m := range messages {
		next.Through = m.Seq
		if len(m.Data) > 0 {
			next.Live = append(next.Live, m.Seq)
		}
	}
	all := &st.store.sweeps
	all.mu.Lock()
	defer all.mu.Unlock()
	revision, err := all.table.Put(st.name, next, all.latest[st.name].Revision)
	if err != nil {
		return err
	}
	all.latest[st.name] = Row[sweep]{next, revision}
	st.sweep.Store(next)
	return nil
}

// sweeper clears away one table's empty rows.
type sweeper struct {
	table *stream

	mu sync.Mutex
	// clearable are the revisions of the empty rows that the latest sweep covers, and unswept counts the others.
	clearable []uint64
	unswept   int
}

// start takes stock of all the messages that the table has at its opening.
func (sw *sweeper) start(messages []message) error {
	st := sw.table
	sw.mu.Lock()
	defer sw.mu.Unlock()
	// Version 0.1.0 cleared empty rows with no sweep, so any number that is missing may be one that a crash would bring back.
	hasGaps := len(messages) > 0 && messages[len(messages)-1].Seq > uint64(len(messages))
	if hasGaps && st.sweep.Load() == nil && st.name != sweepsTable {
		if err := st.saveSweep(messages); err != nil {
			return err
		}
	}
	sw.countLocked(messages)
	return nil
}

func (sw *sweeper) countLocked(messages []message) {
	latest := sw.table.sweep.Load()
	sw.clearable = nil
	sw.unswept = 0
	for i, m := range messages {
		switch {
		case len(m.Data) > 0:
		case latest.covers(m.Seq) && i < len(messages)-1: // a table always ends with a message, at which a scan can stop
			sw.clearable = append(sw.clearable, m.Seq)
		default:
			sw.unswept++
		}
	}
}

// deleted follows each deletion. Whatever fails here does no harm, and is made up for by a later sweep.
func (sw *sweeper) deleted() {
	st := sw.table
	sw.mu.Lock()
	defer sw.mu.Unlock()
	sw.unswept++
	due := leastSweep
	if latest := st.sweep.Load(); latest != nil {
		due = max(due, len(latest.Live))
	}
	if sw.unswept >= due {
		st.turn.Lock()
		messages, err := st.rows(st.store.failed)
		st.turn.Unlock()
		if err == nil && st.saveSweep(messages) == nil {
			sw.countLocked(messages)
		}
	}
	count := min(clearEach, len(sw.clearable))
	for _, revision := range sw.clearable[:count] {
		_ = st.store.drop(func(ctx context.Context) error {
			_ = st.handle.DeleteMsg(ctx, revision) // it may have been written over
			return nil
		})
	}
	sw.clearable = sw.clearable[count:]
}
