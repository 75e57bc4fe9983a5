package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/edgectl/edgectl/internal/wire"
)

// The frames of an export. They are on disk, so a new one takes the next number.
const (
	frameStream wire.Kind = iota + 1
	frameMessage
)

var exportKinds = wire.Expect(wire.Of[streamFrame], wire.Of[messageFrame])

// streamFrame says whose the messages after it are. A table may come twice, and a later row replaces an earlier.
type streamFrame struct{ shape }

func (*streamFrame) Kind() wire.Kind { return frameStream }

func (f *streamFrame) Fields(c *wire.Codec) {
	c.String((*string)(&f.kind))
	c.String(&f.name)
	wire.Int(c, &f.keep.Age)
	c.Uint(&f.first)
}

type messageFrame struct{ message }

func (*messageFrame) Kind() wire.Kind { return frameMessage }

func (f *messageFrame) Fields(c *wire.Codec) {
	c.String(&f.key)
	c.Time(&f.Time)
	c.Bytes(&f.Data)
}

// names returns those of the logs, tables and blobs that there are.
func (c *client) names(ctx context.Context) ([]string, error) {
	return fetch(ctx, c, func(ctx context.Context) (names []string, err error) {
		all := c.js.StreamNames(ctx)
		for full := range all.Name() {
			if name, ours := strings.CutPrefix(full, streamPrefix); ours && name != spillName && full != relaysStream {
				names = append(names, name)
			}
		}
		return names, all.Err()
	})
}

// Names returns those of the store's logs, tables and blobs.
func (s *Store) Names(ctx context.Context) ([]string, error) { return s.names(ctx) }

// peek returns a stream for reading, as it is now.
func (s *Store) peek(ctx context.Context, name string) (*stream, error) {
	handle, err := fetch(ctx, &s.client, func(ctx context.Context) (jetstream.Stream, error) { return s.js.Stream(ctx, streamPrefix+name) })
	if err != nil {
		return nil, fmt.Errorf("read the store's %s: %w", name, err)
	}
	info := handle.CachedInfo()
	st := &stream{shape: shape{kind: kind(info.Config.Metadata[kindKey]), name: name}, store: s, handle: handle, last: info.State.LastSeq}
	return st, st.loadSweep(ctx)
}

// exporter is one export.
type exporter struct {
	store *Store
	w     io.Writer
	frame []byte
	parts map[string]*part
	seed  maphash.Seed
}

// part is one stream's share of an export.
type part struct {
	*stream
	// through is the last message that is, or is to be, exported.
	through uint64
	// keys has a hash of each key of a table that has been read, and late the rows that came while it was.
	keys map[uint64]struct{}
	late []message
}

// Export writes all that the store held at one moment during the call, as a crash at that moment would have left it.
//
// Tables are written first, while they change. Then writes are held up just long enough to read the rows that have
// changed since, and to note where each log ends. Nothing is removed meanwhile, so logs and blobs can follow at leisure.
func (s *Store) Export(ctx context.Context, w io.Writer) (err error) {
	release := s.Keep()
	defer func() { err = errors.Join(err, release()) }()
	s.Freeze()() // for the removals that were under way
	e := &exporter{store: s, w: w, parts: map[string]*part{}, seed: maphash.MakeSeed()}
	names, err := s.names(ctx)
	if err != nil {
		return err
	}
	for _, name := range names {
		st, err := s.peek(ctx, name)
		if err != nil {
			return err
		}
		p := &part{stream: st, keys: map[uint64]struct{}{}}
		e.parts[name] = p
		if st.kind == tableKind {
			err = cmp.Or(e.begin(st.shape), e.readRows(ctx, p, e.add))
		}
		p.through = st.last
		if err != nil {
			return err
		}
	}
	if err := e.cut(ctx); err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(e.parts)) {
		if err := e.finish(ctx, e.parts[name]); err != nil {
			return err
		}
	}
	return s.Confirm() // or a successor may have removed some of it
}

func (e *exporter) write(frame wire.Frame) error {
	e.frame = wire.Append(e.frame[:0], frame)
	_, err := e.w.Write(e.frame)
	return err
}

func (e *exporter) begin(s shape) error { return e.write(&streamFrame{s}) }
func (e *exporter) add(m message) error { return e.write(&messageFrame{m}) }

// readRows reads a table from where it was left to its last row.
func (e *exporter) readRows(ctx context.Context, p *part, each func(message) error) error {
	return p.between(ctx, p.through, p.written(), func(m message) error {
		p.keys[maphash.String(e.seed, m.key)] = struct{}{}
		return each(m)
	})
}

// between reads the messages after one number, through another.
func (st *stream) between(ctx context.Context, after, through uint64, each func(message) error) (err error) {
	if after >= through {
		return nil
	}
	failure := st.consume(ctx, after+1, through, func(m message, _ error) bool {
		err = each(m)
		return err == nil
	})
	if failure != nil {
		return fmt.Errorf("read the store's %s: %w", st, failure)
	}
	return err
}

// cut is the moment that is exported. A stream that nobody has opened has not changed since it was listed.
func (e *exporter) cut(ctx context.Context) error {
	defer e.store.Freeze()()
	e.store.mu.Lock()
	opened := maps.Clone(e.store.opened)
	e.store.mu.Unlock()
	for name, st := range opened {
		if e.parts[name] == nil && name != spillName {
			e.parts[name] = &part{keys: map[uint64]struct{}{}}
		}
		p := e.parts[name]
		if p == nil {
			continue
		}
		p.stream = st
		if st.kind == tableKind {
			err := e.readRows(ctx, p, func(m message) error {
				p.late = append(p.late, m)
				return nil
			})
			if err != nil {
				return err
			}
			// A replica that was catching up can give a row that has since gone.
			if state, err := st.state(ctx); err != nil || state.Msgs != uint64(len(p.keys)) {
				return fmt.Errorf("read the store's %s: %w", st, cmp.Or(err, errBehind))
			}
		}
		p.through = st.written()
	}
	return context.Cause(e.store.failed) // after which a write may have landed unseen
}

func (e *exporter) finish(ctx context.Context, p *part) error {
	switch p.kind {
	case logKind:
		return e.finishLog(ctx, p)
	case blobsKind:
		return e.finishBlobs(ctx, p)
	}
	err := e.begin(p.shape)
	for i := 0; err == nil && i < len(p.late); i++ {
		err = e.add(p.late[i])
	}
	p.late = nil
	return err
}

// finishLog begins with the first entry that retention has left.
func (e *exporter) finishLog(ctx context.Context, p *part) error {
	state, err := p.state(ctx)
	if err != nil {
		return err
	}
	log, next := p.shape, uint64(0)
	err = p.between(ctx, state.FirstSeq-1, p.through, func(m message) error {
		if next == 0 {
			log.first, next = m.Seq, m.Seq
			if err := e.begin(log); err != nil {
				return err
			}
		}
		next++
		if m.Seq != next-1 {
			return p.overtaken()
		}
		return e.add(m)
	})
	switch {
	case err != nil:
		return err
	case next == 0:
		log.first = p.through + 1
		return e.begin(log)
	case next <= p.through:
		return p.overtaken()
	}
	return nil
}

func (p *part) overtaken() error {
	return fmt.Errorf("the store's %s dropped its oldest entries faster than they were read", p.stream)
}

// finishBlobs takes those that came after the cut too. Nothing refers to them, so the first opening drops them.
func (e *exporter) finishBlobs(ctx context.Context, p *part) error {
	state, err := p.state(ctx, jetstream.WithSubjectFilter(keyPrefix+">"))
	if err = cmp.Or(err, e.begin(p.shape)); err != nil {
		return err
	}
	for _, subject := range slices.Sorted(maps.Keys(state.Subjects)) {
		raw, err := (&Blobs{p.stream}).chunk(ctx, subject)
		if errors.Is(err, jetstream.ErrMsgNotFound) && !e.store.clustered && p.findDamage(ctx) != nil {
			continue // the backup has what the store has, and the loss has been reported
		} else if err != nil {
			return fmt.Errorf("read the store's %s: %w", p.stream, err)
		} else if err := e.add(message{Entry{Data: raw.Data}, subject[len(keyPrefix):]}); err != nil {
			return err
		}
	}
	return nil
}
