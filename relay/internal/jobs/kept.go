package jobs

import (
	"context"
	"errors"
	"io"
	"sync"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/disk"
	"github.com/edgectl/edgectl/relay/internal/store"
)

// kept holds the rows that are on their way to a stream. They are in the store, since some may be
// in the stream already, and whichever relay goes on with the step must add the rest of the same rows.
type kept struct {
	table *store.Table[keptRows]
	blobs *store.Blobs

	mu   sync.Mutex
	rows map[string]store.Row[keptRows]
}

type keptRows struct {
	Format int        `json:"format"`
	Name   string     `json:"name"`
	Blob   store.Blob `json:"blob"`
}

func openKept(ctx context.Context, s *store.Store) (k *kept, err error) {
	k = &kept{rows: map[string]store.Row[keptRows]{}}
	if k.table, err = store.OpenTable[keptRows](ctx, s, "job-rows"); err != nil {
		return nil, err
	}
	rows, err := k.table.Rows(ctx)
	used := map[string]bool{}
	for _, row := range rows {
		k.rows[row.Value.Name], used[row.Value.Blob.ID] = row, true
		err = errors.Join(err, disk.CheckFormat("the rows of a job's step", row.Value.Format, storeFormat))
	}
	if err != nil {
		return nil, err
	}
	k.blobs, err = s.Blobs(ctx, "job-blobs", used)
	return k, err
}

func (k *kept) open(ctx context.Context, name string) (io.Reader, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if row, ok := k.rows[name]; ok {
		return k.blobs.Read(ctx, row.Value.Blob, 0), nil
	}
	return nil, fleet.NotFound("the step's rows have not reached the relay")
}

// set gives a name to a blob, or with nil takes the name away. The blob that had it goes.
func (k *kept) set(name string, blob *store.Blob) (err error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	old, had := k.rows[name]
	if blob != nil {
		row := store.Row[keptRows]{Value: &keptRows{storeFormat, name, *blob}}
		if row.Revision, err = k.table.Put(name, row.Value, old.Revision); err == nil {
			k.rows[name] = row
		}
	} else if had {
		if err = k.table.Delete(old.Revision); err == nil {
			delete(k.rows, name)
		}
	}
	if err == nil && had {
		_ = k.blobs.Delete(old.Value.Blob) // the next start drops what is left
	}
	return err
}

// keptDraft is an objects.Draft.
type keptDraft struct {
	*io.PipeWriter
	kept   *kept
	name   string
	stored sync.WaitGroup
	blob   store.Blob
	err    error
}

var errEnded = errors.New("the rows were kept or dropped already")

func (k *kept) create(ctx context.Context, name string) *keptDraft {
	r, w := io.Pipe()
	d := &keptDraft{PipeWriter: w, kept: k, name: name}
	d.stored.Go(func() {
		d.blob, d.err = k.blobs.Put(ctx, r)
		r.CloseWithError(d.err)
	})
	return d
}

func (d *keptDraft) Commit() error {
	_ = d.Close() // a pipe's never fails
	d.stored.Wait()
	if d.err != nil {
		return d.err
	}
	d.err = errEnded
	return d.kept.set(d.name, &d.blob)
}

// Discard makes Put fail, which then removes what it has stored.
func (d *keptDraft) Discard() {
	d.CloseWithError(errEnded)
	d.stored.Wait()
}
