package store

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/edgectl/edgectl/fleet"
)

// chunkSize keeps a blob from holding up other work on the store's one connection.
const chunkSize = 256 << 10

// Blobs holds large values that never change. Readers need no consumer, so there can be any number.
type Blobs struct{ *stream }

// Blob names a value. Whoever wrote it keeps this in a table.
type Blob struct {
	ID   string `json:"id"`
	Size int64  `json:"size"`
}

// Blobs opens the named collection, and drops each blob whose ID is not kept, as a crash may leave one.
func (s *Store) Blobs(ctx context.Context, name string, kept map[string]bool) (*Blobs, error) {
	b, ids, err := s.openBlobs(ctx, name)
	for _, id := range ids {
		if !kept[id] {
			err = errors.Join(err, b.Delete(Blob{ID: id}))
		}
	}
	return b, err
}

func (s *Store) openBlobs(ctx context.Context, name string) (b *Blobs, ids []string, err error) {
	st, err := s.open(ctx, shape{kind: blobsKind, name: name})
	if err != nil {
		return nil, nil, err
	}
	state, err := st.state(ctx, jetstream.WithSubjectFilter(keyPrefix+"*.0"))
	if err == nil {
		err = s.Confirm() // or the list could have a successor's blobs
	}
	if err != nil {
		return nil, nil, fmt.Errorf("open the store's %s: %w", st, err)
	}
	for subject := range state.Subjects {
		ids = append(ids, strings.Split(subject, ".")[1])
	}
	return &Blobs{st}, ids, nil
}

// Put stores all that r holds, or none of it. A failure does not stop the relay, since nothing refers to the blob yet.
func (b *Blobs) Put(ctx context.Context, r io.Reader) (Blob, error) {
	return b.putAs(ctx, rand.Text(), r)
}

func (b *Blobs) putAs(ctx context.Context, id string, r io.Reader) (blob Blob, err error) {
	blob.ID = id
	for index := 0; err == nil; index++ {
		var chunk []byte
		chunk, err = io.ReadAll(io.LimitReader(r, chunkSize))
		if err == nil && len(chunk) == 0 {
			last := b.written()
			b.slot.note(func(t *testimony) { t.last = max(t.last, last) })
			return blob, nil
		} else if err == nil {
			_, err = b.publish(ctx, id+"."+strconv.Itoa(index), &nats.Msg{Data: chunk})
		}
		blob.Size += int64(len(chunk))
	}
	return Blob{}, errors.Join(err, b.Delete(blob))
}

// Read returns a blob's bytes from offset on.
func (b *Blobs) Read(ctx context.Context, blob Blob, offset int64) io.Reader {
	return &blobReader{blobs: b, ctx: ctx, blob: blob, offset: offset}
}

type blobReader struct {
	blobs  *Blobs
	ctx    context.Context
	blob   Blob
	offset int64
	unread []byte
}

func (r *blobReader) Read(p []byte) (int, error) {
	if r.offset >= r.blob.Size {
		return 0, io.EOF
	}
	if len(r.unread) == 0 {
		chunk, err := r.blobs.chunk(r.ctx, keyPrefix+r.blob.ID+"."+strconv.FormatInt(r.offset/chunkSize, 10))
		if errors.Is(err, jetstream.ErrMsgNotFound) && !r.blobs.store.clustered {
			return 0, r.blobs.lostChunk(r.ctx)
		} else if err != nil {
			return 0, fmt.Errorf("read the store's %s: %w", r.blobs, err)
		}
		r.unread = chunk.Data[r.offset%chunkSize:]
	}
	n := copy(p, r.unread)
	r.unread, r.offset = r.unread[n:], r.offset+int64(n)
	return n, nil
}

func (b *Blobs) chunk(ctx context.Context, subject string) (*jetstream.RawStreamMsg, error) {
	return fetch(ctx, &b.store.client, func(ctx context.Context) (*jetstream.RawStreamMsg, error) {
		raw, err := b.handle.GetLastMsgForSubject(ctx, subject)
		if errors.Is(err, jetstream.ErrMsgNotFound) && b.store.clustered {
			if state, err := b.state(ctx, jetstream.WithSubjectFilter(subject)); err != nil || len(state.Subjects) > 0 {
				return nil, errBehind
			}
		}
		return raw, err
	})
}

// lostChunk returns the problem of a blob that cannot be read to its end.
func (b *Blobs) lostChunk(ctx context.Context) error {
	_ = b.findDamage(ctx) // for its report
	return fleet.Problemf(http.StatusInternalServerError, "the file is not whole in the store's %s: it was damaged, or has just been removed", b).
		WithHint("publish, push or put it again")
}

// Whole reports whether a blob can be read to its end.
func (b *Blobs) Whole(ctx context.Context, blob Blob) bool {
	_, err := io.Copy(io.Discard, b.Read(ctx, blob, 0))
	return err == nil
}

// Delete removes a blob.
func (b *Blobs) Delete(blob Blob) error {
	return b.store.drop(func(ctx context.Context) error {
		return b.handle.Purge(ctx, jetstream.WithPurgeSubject(keyPrefix+blob.ID+".*"))
	})
}
