package store

import (
	"cmp"
	"context"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/nats-io/nats.go/jetstream"
)

// ErrConflict is returned for a write whose row has changed since it was read.
var ErrConflict = errors.New("it was changed by someone else meanwhile")

// Table holds values of one type by key, as JSON. Every change is a compare-and-swap.
type Table[T any] struct {
	*stream
	sweeper sweeper
}

// Row is a value with the revision at which it was written.
type Row[T any] struct {
	Value    *T
	Revision uint64
}

// OpenTable opens the named table, and makes it if need be. It must not be open twice.
func OpenTable[T any](ctx context.Context, s *Store, name string) (*Table[T], error) {
	st, err := s.open(ctx, shape{kind: tableKind, name: name})
	if err == nil {
		err = st.loadSweep(ctx)
	}
	if err != nil {
		return nil, err
	}
	return &Table[T]{st, sweeper{table: st}}, nil
}

// rowKey spells a key in hexadecimal, since dots and stars mean something in a subject.
func rowKey(key string) string { return hex.EncodeToString([]byte(key)) }

// Rows returns every row, in the order in which they were last written. Nothing may be written meanwhile.
func (t *Table[T]) Rows(ctx context.Context) ([]Row[T], error) {
	messages, err := t.rows(ctx)
	if err == nil {
		err = t.sweeper.start(messages)
	}
	if err != nil {
		return nil, err
	}
	var last uint64
	if len(messages) > 0 {
		last = messages[len(messages)-1].Seq
	}
	messages = slices.DeleteFunc(messages, func(m message) bool { return len(m.Data) == 0 })
	rows := make([]Row[T], len(messages))
	digest := uint64(emptyDigest)
	for i, m := range messages {
		digest += rowDigest(m.Seq)
		rows[i] = Row[T]{new(T), m.Seq}
		if err := json.Unmarshal(m.Data, rows[i].Value); err != nil {
			return nil, fmt.Errorf("row %d of the store's %s is damaged: %w", m.Seq, t, err)
		}
	}
	t.slot.noteRows(last, digest)
	return rows, nil
}

// rows returns the empty ones too. It reads again if a replica that was catching up gave rows that have since gone.
func (st *stream) rows(ctx context.Context) ([]message, error) {
	for range 5 {
		state, err := st.state(ctx)
		if err != nil {
			return nil, fmt.Errorf("read the store's %s: %w", st, err)
		}
		newest := make(map[string]message, state.Msgs)
		for m, err := range st.scan(ctx, state) {
			if err != nil {
				return nil, err
			}
			newest[m.key] = m
		}
		if uint64(len(newest)) == state.Msgs {
			return slices.SortedFunc(maps.Values(newest), func(a, b message) int { return cmp.Compare(a.Seq, b.Seq) }), nil
		}
	}
	return nil, fmt.Errorf("read the store's %s: %w", st, errBehind)
}

// Put writes value if the key is still at revision, which is 0 for a new key.
// It is not cancelled, since its outcome must be known.
func (t *Table[T]) Put(key string, value *T, revision uint64) (uint64, error) {
	data, err := json.Marshal(value)
	if err != nil {
		return 0, err
	}
	m := message{Entry{Data: data}, rowKey(key)}
	at, err := t.swap(m, revision)
	if isConflict(err) && revision == 0 {
		// The key may have an empty row, which is what Delete leaves.
		if old, failure := t.find(m.key); failure != nil {
			err = failure
		} else if len(old.Data) == 0 && old.Header.Get(spillHeader) == "" || t.sweep.Load().covers(old.Sequence) {
			at, err = t.swap(m, old.Sequence)
			if isConflict(err) {
				at, err = t.swap(m, 0) // it was cleared away meanwhile
			}
		}
	}
	if isConflict(err) {
		return 0, fmt.Errorf("write %s: %w", key, ErrConflict)
	}
	if err == nil {
		t.slot.noteRow(at, rowDigest(at)-rowDigest(revision))
	}
	return at, t.store.wrote(t.String(), err)
}

func (st *stream) swap(m message, revision uint64) (uint64, error) {
	at, err := st.put(m, jetstream.WithExpectLastSequencePerSubject(revision))
	if err == nil {
		_ = st.store.spill.drop(st.name, func(seq uint64) bool { return seq == revision }) // else it goes at the next opening
	}
	return at, err
}

// find returns the message of a key, which is empty if there is none.
func (st *stream) find(key string) (*jetstream.RawStreamMsg, error) {
	raw, err := fetch(st.store.failed, &st.store.client, func(ctx context.Context) (*jetstream.RawStreamMsg, error) {
		return st.handle.GetLastMsgForSubject(ctx, keyPrefix+key)
	})
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		return new(jetstream.RawStreamMsg), nil
	}
	return raw, err
}

// Delete removes the row that was written at revision. It writes an empty one over it, since only a write is fenced.
func (t *Table[T]) Delete(revision uint64) error {
	s := t.store
	old, err := fetch(s.failed, &s.client, func(ctx context.Context) (*jetstream.RawStreamMsg, error) { return t.handle.GetMsg(ctx, revision) })
	var at uint64
	if err == nil {
		at, err = t.swap(message{key: old.Subject[len(keyPrefix):]}, revision)
	}
	if err != nil {
		return s.wrote(t.String(), err)
	}
	t.slot.noteRow(at, -rowDigest(revision))
	t.sweeper.deleted()
	return nil
}
