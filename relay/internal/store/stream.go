package store

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"math"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

const (
	// streamPrefix and subjectPrefix keep ours apart from whatever else the NATS account holds.
	streamPrefix, subjectPrefix = "edgectl_", "edgectl."
	// keyPrefix begins the subject that a message is stored under, whichever term wrote it.
	keyPrefix = "k."
	// kindKey is where a stream's metadata says what it is.
	kindKey = "edgectl"
	// idKey is where it has a name that no other stream has had, not even one that it was restored from.
	idKey = "edgectl-id"
	// timeHeader holds when a message was first written, if it has been restored since.
	timeHeader = "Edgectl-Time"
	// leastWindow is the shortest time for which JetStream will know a write that is sent twice. Each start reads
	// all that was written within it, and an embedded store sends none twice.
	leastWindow = 100 * time.Millisecond
)

// kind is what a stream holds.
type kind string

const (
	logKind   kind = "log"
	tableKind kind = "table"
	blobsKind kind = "blobs"
)

// shape is what a stream is made with.
type shape struct {
	kind kind
	name string
	keep Retention
	// first is the number of a new stream's first message, if not 1.
	first uint64
}

// stream is the JetStream stream under a log, a table or a collection of blobs.
type stream struct {
	shape
	store   *Store
	handle  jetstream.Stream
	subject string // that a key is written to in this term
	// slot is nil on a cluster, and in a stream that is only read.
	slot *slot

	// turn is held by a write that must know its number beforehand, and for reading by the others.
	turn sync.RWMutex
	// sweep is a table's latest, or nil.
	sweep atomic.Pointer[sweep]

	mu   sync.Mutex
	last uint64
}

// message is what a stream holds at one number.
type message struct {
	Entry
	key string
}

// open makes the stream if need be, and shuts out its earlier writers before anything is read.
func (s *Store) open(ctx context.Context, shape shape) (*stream, error) {
	st := &stream{shape: shape, store: s, subject: subjectPrefix + strconv.FormatUint(s.term, 10) + "." + shape.name + "."}
	err := s.Held()
	if err == nil {
		err = s.retry(ctx, st.claim)
	}
	if err == nil && s.clustered {
		// A writer that was replaced can claim a stream too, but gets no further than this.
		if err = s.Confirm(); err == nil {
			err = s.retry(ctx, st.drain)
		}
	}
	if err == nil {
		var state jetstream.StreamState
		if state, err = st.state(ctx); err == nil {
			st.last = state.LastSeq
			st.slot = s.guard.witnessOpening(st, state)
			err = s.spill.tidy(ctx, st, state)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("open the store's %s: %w", st, err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.opened[st.name] = st
	return st, nil
}

func (st *stream) String() string { return st.name + " " + string(st.kind) }

// claim has the stream listen on this term's subject alone.
func (st *stream) claim(ctx context.Context) error {
	js := st.store.js
	config, put := jetstream.StreamConfig{Name: streamPrefix + st.name, Storage: jetstream.FileStorage, FirstSeq: st.first}, js.CreateStream
	if old, err := js.Stream(ctx, config.Name); err == nil {
		config, put = old.CachedInfo().Config, js.UpdateStream
		if err := st.store.mayClaim(&config); err != nil {
			return err
		}
	} else if !errors.Is(err, jetstream.ErrStreamNotFound) {
		return err
	}
	config.Subjects = []string{st.subject + ">"}
	// The transform must be the same in every term: a server that catches up applies today's to the writes of earlier ones.
	config.SubjectTransform = &jetstream.SubjectTransformConfig{Source: subjectPrefix + "*." + st.name + ".>", Destination: keyPrefix + ">"}
	id := cmp.Or(config.Metadata[idKey], rand.Text())
	config.Metadata = map[string]string{kindKey: string(st.kind), idKey: id, termKey: strconv.FormatUint(st.store.term, 10)}
	// Any replica may answer for what never changes.
	config.AllowDirect = st.kind != tableKind
	// Version 0.1.0 had JetStream apply a log's Retention.Age.
	config.MaxAge = 0
	if st.kind != logKind {
		config.MaxMsgsPerSubject = 1
	}
	if st.store.clustered {
		config.Replicas = max(config.Replicas, replicas)
	} else {
		config.Duplicates = leastWindow
	}
	var err error
	st.handle, err = put(ctx, config)
	return err
}

// drain waits for the writes that NATS took from the last writer but has yet to store.
// Its refusal of a write that cannot succeed gives the number of the last one that it took.
func (st *stream) drain(ctx context.Context) error {
	_, err := st.store.js.Publish(ctx, st.subject+"none", nil, jetstream.WithExpectLastSequence(math.MaxInt64), jetstream.WithRetryAttempts(0))
	refusal, ok := errors.AsType[*jetstream.APIError](err)
	if !ok || !isConflict(err) {
		return err
	}
	_, err = fmt.Sscanf(refusal.Description, "wrong last sequence: %d", &st.last)
	return err
}

// state returns what the stream holds, which is no less than all that was written to it.
func (st *stream) state(ctx context.Context, options ...jetstream.StreamInfoOpt) (jetstream.StreamState, error) {
	written := st.written()
	return fetch(ctx, &st.store.client, func(ctx context.Context) (jetstream.StreamState, error) {
		// A handle of its own, since Info writes to the one that it is called on.
		handle, err := st.store.js.Stream(ctx, streamPrefix+st.name)
		if err != nil {
			return jetstream.StreamState{}, err
		}
		info := handle.CachedInfo()
		if len(options) > 0 {
			if info, err = handle.Info(ctx, options...); err != nil {
				return jetstream.StreamState{}, err
			}
		}
		if info.State.LastSeq < written {
			return info.State, errBehind
		} else if info.State.Msgs == 0 {
			info.State.FirstSeq = info.State.LastSeq + 1
		}
		return info.State, nil
	})
}

func (st *stream) written() uint64 {
	st.mu.Lock()
	defer st.mu.Unlock()
	return st.last
}

// put writes a message of any size. A log's, and one that must be spilled, is written only if it gets the next number.
// Its Time is zero unless it is being restored. Its outcome must be known, so only the store's failure cuts it short.
func (st *stream) put(m message, options ...jetstream.PublishOpt) (uint64, error) {
	if st.name != clockTable {
		if err := st.store.expiry.saveJump(); err != nil {
			return 0, err
		}
	}
	out := &nats.Msg{Data: m.Data, Header: nats.Header{}}
	if !m.Time.IsZero() {
		out.Header.Set(timeHeader, m.Time.Format(time.RFC3339Nano))
	}
	spilled := st.store.spill.needed(len(m.Data))
	if st.kind != logKind && !spilled {
		st.turn.RLock()
		defer st.turn.RUnlock()
		return st.publish(st.store.failed, m.key, out, options...)
	}
	st.turn.Lock()
	defer st.turn.Unlock()
	last := st.written()
	if spilled {
		if err := st.store.spill.put(st, last+1, out); err != nil {
			return 0, err
		}
	}
	return st.publish(st.store.failed, m.key, out, append(options, jetstream.WithExpectLastSequence(last))...)
}

func (st *stream) publish(ctx context.Context, key string, out *nats.Msg, options ...jetstream.PublishOpt) (uint64, error) {
	s := st.store
	s.frozen.RLock()
	defer s.frozen.RUnlock()
	if err := s.Held(); err != nil {
		return 0, err // a later write must not follow one that was lost
	}
	out.Subject = st.subject + key
	if s.clustered {
		options = append(options, jetstream.WithMsgID(rand.Text()), jetstream.WithRetryAttempts(0))
	} else {
		stopWatching := st.watchWrite()
		defer stopWatching()
	}
	ack, err := fetch(ctx, &s.client, func(ctx context.Context) (*jetstream.PubAck, error) { return s.js.PublishMsg(ctx, out, options...) })
	if err != nil {
		return 0, err
	}
	st.mu.Lock()
	defer st.mu.Unlock()
	st.last = max(st.last, ack.Sequence)
	return ack.Sequence, nil
}

// read turns what NATS holds back into what was put.
func (st *stream) read(ctx context.Context, raw *jetstream.RawStreamMsg) (m message, err error) {
	m = message{Entry{raw.Sequence, raw.Time, raw.Data}, raw.Subject[len(keyPrefix):]}
	if st.sweep.Load().covers(m.Seq) {
		m.Data = nil // it was deleted, and a crash has brought it back
		return m, nil
	}
	if text := raw.Header.Get(timeHeader); text != "" {
		m.Time, err = time.Parse(time.RFC3339Nano, text)
	}
	if name := raw.Header.Get(spillHeader); name != "" && err == nil {
		m.Data, err = st.store.spill.get(ctx, st, name)
	}
	return m, err
}
