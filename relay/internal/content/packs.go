package content

import (
	"context"
	"io"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/disk"
	"github.com/edgectl/edgectl/relay/internal/gateway"
	"github.com/edgectl/edgectl/relay/internal/store"
)

const (
	format = 1
	// pieceSize is how much of a pack is read at once, which is how much the store keeps together.
	pieceSize = 256 << 10
)

// packRow lists the files of one blob, which holds their packed blocks one after another.
// Small files share a pack, and so its syncs. A pack never changes.
type packRow struct {
	Format int        `json:"format"`
	Blob   store.Blob `json:"blob"`
	Stored time.Time  `json:"stored"`
	// Scope is what the files were uploaded for. It is empty if they were moved here from another pack.
	Scope string  `json:"scope,omitempty"`
	Files []entry `json:"files"`
}

type entry struct {
	fleet.Content
	// Blocks are the lengths of its packed blocks.
	Blocks []int32 `json:"blocks,omitempty"`
}

type pack struct {
	packRow
	revision uint64
	// isWhole says that it was written or read through since the relay started, and that no read has failed since.
	isWhole atomic.Bool
}

// location is where a file's blocks are. Block i lies from bounds[i] to bounds[i+1] in the pack.
type location struct {
	pack   *pack
	size   int64
	bounds []int64
}

// file is one that is kept. The service's lock guards it.
type file struct {
	location
	// touched is the start of its grace period.
	touched time.Time
	claims  []claim
}

// claim says that someone who may upload for a scope has shown that they have the file.
type claim struct {
	scope string
	at    time.Time
}

func (f *file) claimOf(scope string) *claim {
	if i := slices.IndexFunc(f.claims, func(c claim) bool { return c.scope == scope }); i >= 0 {
		return &f.claims[i]
	}
	return nil
}

func (f *file) claim(scope string, at time.Time) {
	f.touched = at
	if c := f.claimOf(scope); c != nil {
		c.at = at
	} else {
		f.claims = append(f.claims, claim{scope, at})
	}
}

func (s *Service) load(ctx context.Context) (err error) {
	if s.table, err = store.OpenTable[packRow](ctx, s.Store, "content-packs"); err != nil {
		return err
	}
	rows, err := s.table.Rows(ctx)
	if err != nil {
		return err
	}
	kept := map[string]bool{}
	for _, row := range rows {
		if err := disk.CheckFormat("the store's content-packs table", row.Value.Format, format); err != nil {
			return err
		}
		kept[row.Value.Blob.ID] = true
		s.indexLocked(&pack{packRow: *row.Value, revision: row.Revision})
	}
	s.blobs, err = s.Store.Blobs(ctx, "content-blobs", kept)
	return err
}

// indexLocked makes a pack the place of its files. Of two copies the later counts, since the earlier may be damaged.
func (s *Service) indexLocked(p *pack) {
	s.packs[p] = true
	var at int64
	for _, e := range p.Files {
		bounds := append(make([]int64, 0, len(e.Blocks)+1), at)
		for _, length := range e.Blocks {
			at += int64(length)
			bounds = append(bounds, at)
		}
		f := s.files[e.SHA256]
		if f == nil {
			f = &file{touched: p.Stored}
			s.files[e.SHA256] = f
			s.used += costOf(e.Size)
		}
		f.location = location{p, e.Size, bounds}
		if p.Scope != "" {
			f.claim(p.Scope, p.Stored)
		}
	}
}

// addPack writes the row of a blob that has been stored. If that fails, the next start drops the blob.
func (s *Service) addPack(blob store.Blob, scope string, files []entry) error {
	p := &pack{packRow: packRow{Format: format, Blob: blob, Stored: time.Now().UTC(), Scope: scope, Files: files}}
	var err error
	if p.revision, err = s.table.Put(blob.ID, &p.packRow, 0); err != nil {
		return err
	}
	p.isWhole.Store(true)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.indexLocked(p)
	return nil
}

// isWhole reads a pack through if it has to, so that a file which the store has lost is asked for again.
func (s *Service) isWhole(ctx context.Context, p *pack) bool {
	if !p.isWhole.Load() && s.blobs.Whole(ctx, p.Blob) {
		p.isWhole.Store(true)
	}
	return p.isWhole.Load()
}

func (s *Service) locate(digest string) (location, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if f := s.files[digest]; f != nil {
		return f.location, true
	}
	return location{}, false
}

// packReader reads a pack through the cache.
type packReader struct {
	service *Service
	pack    *pack
}

// ReadAt implements io.ReaderAt, for a range that is within the pack.
func (r packReader) ReadAt(into []byte, at int64) (n int, err error) {
	s, blob := r.service, r.pack.Blob
	for n < len(into) {
		start := at - at%pieceSize
		piece, err := s.pieces.get(blob.ID+"."+strconv.FormatInt(start, 10), func() ([]byte, error) {
			piece := make([]byte, min(pieceSize, blob.Size-start))
			_, err := io.ReadFull(s.blobs.Read(s.ctx, blob, start), piece)
			return piece, err
		})
		if err != nil {
			r.pack.isWhole.Store(false)
			return n, err
		}
		copied := copy(into[n:], piece[at-start:])
		n += copied
		at += int64(copied)
	}
	return n, nil
}

// section returns the packed blocks from first up to end.
func (s *Service) section(at location, first, end int) *io.SectionReader {
	return io.NewSectionReader(packReader{s, at.pack}, at.bounds[first], at.bounds[end]-at.bounds[first])
}

// storedBlocks is a kept file as a transfer.Blocks.
type storedBlocks struct {
	ctx     context.Context
	service *Service
	digest  string
	at      location
}

func errNotHere(digest string) error {
	return fleet.NotFound("the relay has no file %s", fleet.Clip(digest, 80)).WithHint("apply, publish or push it again")
}

func (s *Service) blocksOf(ctx context.Context, digest string) (*storedBlocks, error) {
	at, isHere := s.locate(digest)
	if !isHere {
		return nil, errNotHere(digest)
	}
	return &storedBlocks{ctx, s, digest, at}, nil
}

func (b *storedBlocks) Size() int64 { return b.at.size }

func (b *storedBlocks) Block(index int) ([]byte, error) {
	for b.ctx.Err() == nil {
		section := b.service.section(b.at, index, index+1)
		packed := make([]byte, section.Size())
		_, err := io.ReadFull(section, packed)
		if err == nil {
			return packed, nil
		}
		// A sweep may have moved the file meanwhile.
		now, isHere := b.service.locate(b.digest)
		if !isHere || now.pack == b.at.pack {
			return nil, err
		}
		b.at = now
	}
	return nil, gateway.Stopping()
}

// OpenPacked is Open for the file as zstd.
func (s *Service) OpenPacked(digest string) (*io.SectionReader, error) {
	at, isHere := s.locate(digest)
	if !isHere {
		return nil, errNotHere(digest)
	}
	return s.section(at, 0, len(at.bounds)-1), nil
}

// blockSource gives the packed blocks of a file, then io.EOF, and by then knows its digest.
type blockSource interface {
	Block() ([]byte, error)
	Content() fleet.Content
}

// entryReader reads a source's blocks as one stream, and notes their lengths.
type entryReader struct {
	source blockSource
	blocks []int32
	unread []byte
}

func (r *entryReader) Read(into []byte) (n int, err error) {
	if len(r.unread) == 0 {
		if r.unread, err = r.source.Block(); err != nil {
			return 0, err
		}
		r.blocks = append(r.blocks, int32(len(r.unread)))
	}
	n = copy(into, r.unread)
	r.unread = r.unread[n:]
	return n, nil
}

func (r *entryReader) entry() entry { return entry{r.source.Content(), r.blocks} }
