package transfer

import (
	"context"
	"encoding/binary"
	"os"
	"slices"

	"github.com/minio/highwayhash"

	"github.com/edgectl/edgectl/internal/partial"
	"github.com/edgectl/edgectl/internal/wire"
)

// plan says where each part of a wanted file comes from.
type plan struct {
	Wanted
	content wire.Content
	// kept is how much an earlier run left in the partial file. pieces are the rest, in order.
	kept   int64
	pieces []piece
}

// piece is a span of the new file. It comes from the relay, unless the old file has it at oldStart.
type piece struct {
	span
	isOld    bool
	oldStart int64
}

// add appends a piece, less what has been kept, and joins it to the last if it can.
func (p *plan) add(next piece) {
	skipped := max(p.kept-next.start, 0)
	next.start += skipped
	next.oldStart += skipped
	if next.size() <= 0 {
		return
	}
	if len(p.pieces) > 0 {
		last := &p.pieces[len(p.pieces)-1]
		if last.isOld == next.isOld && (!next.isOld || last.oldStart+last.size() == next.oldStart) {
			last.end = next.end
			return
		}
	}
	p.pieces = append(p.pieces, next)
}

func (p *plan) ask() *wire.ContentAsk {
	ask := &wire.ContentAsk{Content: p.content}
	for _, piece := range p.pieces {
		if !piece.isOld {
			ask.Spans = append(ask.Spans, wire.Span{Start: piece.start, End: piece.end})
		}
	}
	return ask
}

func (p *plan) reusesOld() bool {
	return slices.ContainsFunc(p.pieces, func(piece piece) bool { return piece.isOld })
}

// usesLocalBytes reports whether a wrong digest could be this machine's fault: a power cut may spoil a partial file, and an old one may change.
func (p *plan) usesLocalBytes() bool { return p.kept > 0 || p.reusesOld() }

// oldCopy reads as zeros where the old file has since gone. The new file's digest then shows it.
type oldCopy struct{ file *os.File }

func (p *plan) openOld() oldCopy {
	if !p.reusesOld() {
		return oldCopy{}
	}
	f, _ := p.OpenOld() // a nil file fails each read
	return oldCopy{f}
}

func (o oldCopy) ReadAt(into []byte, at int64) (int, error) {
	n, _ := o.file.ReadAt(into, at)
	clear(into[n:])
	return len(into), nil
}

func (o oldCopy) Close() { _ = o.file.Close() }

// hasOld reports whether there is an old file that is worth a round trip.
func (p *plan) hasOld() bool {
	if p.OpenOld == nil || p.Size-p.kept <= tinyFile {
		return false
	}
	f, err := p.OpenOld()
	if err != nil {
		return false
	}
	defer f.Close()
	info, err := f.Stat()
	return err == nil && info.Mode().IsRegular() && info.Size() > tinyFile
}

// prepare gives each plan its pieces.
func (r *fetcher) prepare(ctx context.Context, plans []*plan) error {
	var changed []*plan
	for _, p := range plans {
		if info, err := r.Into.Lstat(partial.NameFor(p.Name)); err == nil && info.Size() <= p.Size {
			p.kept = info.Size()
		}
		if p.hasOld() {
			changed = append(changed, p)
		} else {
			p.add(piece{span: span{0, p.Size}})
		}
	}
	lists, err := r.chunkLists(ctx, changed)
	if err != nil {
		return err
	}
	// Each file may ask for one span, and they share the rest.
	spare := wire.MaxSpans - len(plans)
	for i, p := range changed {
		spare -= p.choose(lists[i], p.findInOld(ctx, lists[i], &r.block), spare)
	}
	return ctx.Err()
}

// listedChunk is one of a file on the relay.
type listedChunk struct {
	hash uint64
	size int
}

// chunkLists fetches all the lists before any old file is read, so that the relay does not wait for this machine's disk.
func (r *fetcher) chunkLists(ctx context.Context, plans []*plan) ([][]listedChunk, error) {
	if len(plans) == 0 {
		return nil, nil
	}
	asks := make([]*wire.ContentAsk, len(plans))
	for i, p := range plans {
		asks[i] = &wire.ContentAsk{Content: p.content, WantsChunks: true}
	}
	answer, hangUp, err := r.ask(ctx, asks)
	if err != nil {
		return nil, err
	}
	defer hangUp()
	lists := make([][]listedChunk, len(plans))
	for i, p := range plans {
		list, err := answered[*wire.ChunkList](answer)
		if err != nil {
			return nil, err
		}
		r.crossed(len(list.Hashes) + 2*len(list.Sizes))
		if lists[i], err = checkChunkList(list, p.Size); err != nil {
			return nil, err
		}
	}
	return lists, nil
}

// checkChunkList returns the chunks, if a file of this size can be cut so.
func checkChunkList(list *wire.ChunkList, size int64) ([]listedChunk, error) {
	if len(list.Hashes) != len(list.Sizes)*hashSize {
		return nil, ErrMismatch
	}
	least := int64(1) << (chunkBits(size) - 1)
	chunks := make([]listedChunk, len(list.Sizes))
	for i, chunkSize := range list.Sizes {
		if size == 0 || int64(chunkSize) < min(least, size) || int64(chunkSize) > size {
			return nil, ErrMismatch
		}
		size -= int64(chunkSize)
		chunks[i] = listedChunk{binary.LittleEndian.Uint64(list.Hashes[i*hashSize:]), int(chunkSize)}
	}
	if size != 0 {
		return nil, ErrMismatch
	}
	return chunks, nil
}

const notFound = -1

// findInOld returns where the old file has each of the chunks, or notFound. If it cannot all be read, what could is still of use.
func (p *plan) findInOld(ctx context.Context, chunks []listedChunk, room *[]byte) map[listedChunk]int64 {
	found := make(map[listedChunk]int64, len(chunks))
	for _, chunk := range chunks {
		found[chunk] = notFound
	}
	f, err := p.OpenOld()
	if err != nil {
		return found
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return found
	}
	var at int64
	_ = eachChunk(f, span{0, info.Size()}, chunkBits(p.Size), room, func(data []byte) error {
		chunk := listedChunk{highwayhash.Sum64(data, p.content.SHA256[:]), len(data)}
		if found[chunk] == notFound {
			found[chunk] = at
		}
		at += int64(len(data))
		return ctx.Err()
	})
	return found
}

// choose takes from the old file what that has. Each gap that it leaves in what is fetched takes one more span.
// It returns how many it has left, which is no more than spare.
func (p *plan) choose(chunks []listedChunk, found map[listedChunk]int64, spare int) (gaps int) {
	var at int64
	for _, chunk := range chunks {
		next := piece{span: span{at, at + int64(chunk.size)}, oldStart: found[chunk]}
		next.isOld = next.oldStart != notFound
		if next.isOld && len(p.pieces) > 0 && !p.pieces[len(p.pieces)-1].isOld {
			next.isOld = gaps < spare
			gaps = min(gaps+1, spare)
		}
		p.add(next)
		at = next.end
	}
	return gaps
}
