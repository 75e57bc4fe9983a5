package store

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

const (
	spillName = "spill"
	// spillHeader marks a message whose data is a blob, and names that.
	spillHeader = "Edgectl-Spill"
	// headerRoom is what a message's headers may take of a server's max_payload.
	headerRoom = 4 << 10
)

// spill keeps, as blobs, the entries and rows that are larger than a cluster's messages may be:
// 1 MiB by default. An embedded store needs none, and has a nil one.
type spill struct {
	blobs *Blobs

	mu      sync.Mutex
	spilled map[string][]spilled // by the name of their stream
}

// spilled names a blob. It has the term, since two terms can each try to write one number.
type spilled struct {
	seq, term uint64
	size      int64
}

const spilledForm = "%d:%d:%d"

func (p spilled) String() string        { return fmt.Sprintf(spilledForm, p.seq, p.term, p.size) }
func (p spilled) id(name string) string { return name + ":" + p.String() }

func parseSpilled(text string) (p spilled, ok bool) {
	_, err := fmt.Sscanf(text, spilledForm, &p.seq, &p.term, &p.size)
	return p, err == nil && p.size >= 0 && p.size <= MaxEntry
}

func openSpill(ctx context.Context, s *Store) (*spill, error) {
	blobs, ids, err := s.openBlobs(ctx, spillName)
	sp := &spill{blobs: blobs, spilled: map[string][]spilled{}}
	for _, id := range ids {
		name, numbers, _ := strings.Cut(id, ":")
		if p, ok := parseSpilled(numbers); ok {
			sp.spilled[name] = append(sp.spilled[name], p)
		}
	}
	return sp, err
}

func (sp *spill) needed(size int) bool {
	return sp != nil && int64(size) > sp.blobs.store.conn.MaxPayload()-headerRoom
}

// put moves the data of the message that will have the number seq to a blob.
func (sp *spill) put(st *stream, seq uint64, out *nats.Msg) error {
	p := spilled{seq, st.store.term, int64(len(out.Data))}
	_, err := sp.blobs.putAs(st.store.failed, p.id(st.name), bytes.NewReader(out.Data))
	if err != nil {
		return err
	}
	out.Data = nil
	out.Header.Set(spillHeader, p.String())
	sp.mu.Lock()
	defer sp.mu.Unlock()
	sp.spilled[st.name] = append(sp.spilled[st.name], p)
	return nil
}

func (sp *spill) get(ctx context.Context, st *stream, header string) ([]byte, error) {
	p, ok := parseSpilled(header)
	if !ok || sp == nil {
		return nil, errors.New("a message is damaged")
	}
	data := make([]byte, p.size)
	_, err := io.ReadFull(sp.blobs.Read(ctx, Blob{p.id(st.name), p.size}, 0), data)
	return data, err
}

// size returns what a stream has spilled.
func (sp *spill) size(name string) (size int64) {
	if sp == nil {
		return 0
	}
	sp.mu.Lock()
	defer sp.mu.Unlock()
	for _, p := range sp.spilled[name] {
		size += p.size
	}
	return size
}

// drop removes the blobs of a stream's messages that have gone.
func (sp *spill) drop(name string, gone func(seq uint64) bool) (err error) {
	if sp == nil {
		return nil
	}
	var due []spilled
	sp.mu.Lock()
	sp.spilled[name] = slices.DeleteFunc(sp.spilled[name], func(p spilled) bool {
		if !gone(p.seq) {
			return false
		}
		due = append(due, p)
		return true
	})
	sp.mu.Unlock()
	for _, p := range due {
		err = errors.Join(err, sp.blobs.Delete(Blob{ID: p.id(name)}))
	}
	return err
}

// tidy drops the blobs that no message of the stream refers to.
func (sp *spill) tidy(ctx context.Context, st *stream, state jetstream.StreamState) error {
	if sp == nil {
		return nil
	}
	replaced := map[uint64]bool{}
	if st.kind == tableKind {
		sp.mu.Lock()
		held := slices.Clone(sp.spilled[st.name])
		sp.mu.Unlock()
		for _, p := range held {
			err := st.store.retry(ctx, func(ctx context.Context) error {
				_, err := st.handle.GetMsg(ctx, p.seq)
				return err
			})
			replaced[p.seq] = errors.Is(err, jetstream.ErrMsgNotFound)
		}
	}
	return sp.drop(st.name, func(seq uint64) bool { return seq < state.FirstSeq || replaced[seq] })
}
