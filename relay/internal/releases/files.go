package releases

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"log/slog"
	"maps"
	"runtime/debug"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/release"
	"github.com/edgectl/edgectl/relay/internal/store"
)

const (
	// maxDiffed is the largest file that gets a delta. Making one takes about three times this in memory, and one is made at a time.
	maxDiffed = 192 << 20
	// A file that nothing names is kept for a while, since its manifest may be on its way. A delta can be made again.
	keepUnnamed, keepDelta = time.Hour, 30 * 24 * time.Hour
	// maxUnnamed and maxUnnamedFiles bound what is uploaded and never published.
	maxUnnamed, maxUnnamedFiles = 8 << 30, 1000
	// maxDeltas and maxDeltaBytes bound the deltas, of which there could be one for each pair of files. The oldest give way.
	maxDeltas, maxDeltaBytes = 256, 2 << 30
)

// file is an executable in its form for transit, or the delta between two.
type file struct {
	// Name is a digest, or for a delta two with a dash between.
	Name string `json:"name"`
	// Size is the executable's, unpacked.
	Size    int64      `json:"size"`
	Blob    store.Blob `json:"blob"`
	Touched time.Time  `json:"touched"`
}

type files struct {
	store *store.Store
	table *store.Table[file]
	blobs *store.Blobs
	log   *slog.Logger

	ctx     context.Context
	stop    context.CancelFunc
	asked   singleflight.Group
	diffing sync.Mutex

	mu   sync.Mutex
	rows map[string]store.Row[file]
}

func openFiles(ctx context.Context, s *store.Store, log *slog.Logger) (f *files, err error) {
	f = &files{store: s, log: log, rows: map[string]store.Row[file]{}}
	if f.table, err = store.OpenTable[file](ctx, s, "release-files"); err != nil {
		return nil, err
	}
	rows, err := f.table.Rows(ctx)
	if err != nil {
		return nil, err
	}
	kept := map[string]bool{}
	for _, row := range rows {
		f.rows[row.Value.Name], kept[row.Value.Blob.ID] = row, true
	}
	if f.blobs, err = s.Blobs(ctx, "release-blobs", kept); err != nil {
		return nil, err
	}
	f.ctx, f.stop = context.WithCancel(context.Background())
	return f, nil
}

func (f *files) close() {
	f.stop()
	f.diffing.Lock()
	defer f.diffing.Unlock()
}

func (f *files) get(name string) *file {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.rows[name].Value
}

// add keeps a blob under a name. If the name has a whole one already, that stays, since a bot may be half-way through it.
func (f *files) add(name string, size int64, blob store.Blob) (*file, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	row := f.rows[name]
	if row.Value != nil && !f.blobs.Whole(f.ctx, row.Value.Blob) {
		f.log.Warn("a file that the store had damaged is replaced", "file", name) // the next start drops the old blob
	} else if row.Value != nil {
		if err := f.blobs.Delete(blob); err != nil {
			return nil, err
		}
		blob = row.Value.Blob
	}
	added := &file{name, size, blob, time.Now().UTC()}
	revision, err := f.table.Put(name, added, row.Revision)
	if err == nil {
		f.rows[name] = store.Row[file]{Value: added, Revision: revision}
	}
	return added, err
}

// put stores a packed file, if it unpacks to this digest.
func (f *files) put(ctx context.Context, digest string, packed io.Reader) error {
	blob, err := f.blobs.Put(ctx, io.LimitReader(packed, release.Packed(fleet.MaxExecutable)))
	if err != nil {
		return err
	}
	z := release.Decompressor(f.blobs.Read(ctx, blob, 0))
	defer z.Close()
	found, size, err := release.Digest(io.LimitReader(z, fleet.MaxExecutable+1))
	if err != nil || found != digest || size > fleet.MaxExecutable || blob.Size > release.Packed(size) {
		return errors.Join(fleet.Invalid("the upload is not zstd of a file with that digest: it changed, or was cut short"), f.blobs.Delete(blob))
	}
	_, err = f.add(digest, size, blob)
	return err
}

// sweep drops what has been of no use for a while.
func (f *files) sweep(named map[string]bool) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	for name, row := range f.rows {
		keep := keepDelta
		if release.IsDigest(name) {
			keep = keepUnnamed
		}
		if !named[name] && f.store.Expired(row.Value.Touched, keep) {
			if err := f.deleteLocked(row); err != nil {
				return err
			}
		}
	}
	return nil
}

func (f *files) deleteLocked(row store.Row[file]) error {
	if err := errors.Join(f.table.Delete(row.Revision), f.blobs.Delete(row.Value.Blob)); err != nil {
		return err
	}
	delete(f.rows, row.Value.Name)
	return nil
}

// trimDeltas drops the deltas that were stored first, until the rest are within the limits.
func (f *files) trimDeltas() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	deltas := slices.DeleteFunc(slices.Collect(maps.Values(f.rows)), func(row store.Row[file]) bool { return release.IsDigest(row.Value.Name) })
	slices.SortFunc(deltas, func(a, b store.Row[file]) int { return cmp.Compare(b.Revision, a.Revision) })
	var size int64
	for newer, row := range deltas {
		size += row.Value.Blob.Size
		if newer >= maxDeltas || size > maxDeltaBytes {
			if err := f.deleteLocked(row); err != nil {
				return err
			}
		}
	}
	return nil
}

func (f *files) unnamed(named map[string]bool) (count int, size int64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for name, row := range f.rows {
		if !named[name] && release.IsDigest(name) {
			count++
			size += row.Value.Blob.Size
		}
	}
	return count, size
}

// delta returns the delta between two files, and makes it if need be. It is nil unless that is much smaller than the file.
func (f *files) delta(ctx context.Context, from, to *file) *file {
	if from == nil || max(from.Size, to.Size) > maxDiffed {
		return nil
	}
	name := from.Name + "-" + to.Name
	if f.get(name) == nil && !f.store.OnHold() { // a new delta may push an old one out
		select {
		case <-f.asked.DoChan(name, func() (any, error) { f.diff(name, from, to); return nil, nil }):
		case <-ctx.Done():
		}
	}
	if made := f.get(name); made != nil && made.Blob.Size > 0 {
		return made
	}
	return nil
}

func (f *files) diff(name string, from, to *file) {
	f.diffing.Lock()
	defer f.diffing.Unlock()
	if f.get(name) != nil {
		return
	}
	defer debug.FreeOSMemory()
	var delta bytes.Buffer
	var blob store.Blob
	old, oldErr := f.unpack(from)
	next, err := f.unpack(to)
	if err = errors.Join(oldErr, err); err == nil {
		err = release.Diff(&delta, old, next)
	}
	if err == nil && int64(delta.Len()) < to.Blob.Size*9/10 {
		blob, err = f.blobs.Put(f.ctx, &delta)
	}
	if err == nil {
		_, err = f.add(name, to.Size, blob)
	}
	if err == nil {
		err = f.trimDeltas()
	}
	if err != nil && f.ctx.Err() == nil {
		f.log.Warn("a delta was not made, so bots fetch the whole file", "error", err)
	}
}

func (f *files) unpack(packed *file) ([]byte, error) {
	z := release.Decompressor(f.blobs.Read(f.ctx, packed.Blob, 0))
	defer z.Close()
	data := make([]byte, packed.Size)
	_, err := io.ReadFull(z, data)
	return data, err
}
