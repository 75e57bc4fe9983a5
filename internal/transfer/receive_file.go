package transfer

import (
	"crypto/sha256"
	"errors"
	"hash"
	"io"
	"io/fs"
	"slices"
	"time"

	"github.com/edgectl/edgectl/internal/partial"
	"github.com/edgectl/edgectl/internal/wire"
)

func (r *receiver[P]) readOffer(p *pending) error {
	if p.Type != wire.ItemOffer {
		return errOrder
	}
	offered, err := Expect[*wire.Digest](r.Pipe)
	if err == nil {
		p.SHA256 = offered.SHA256
	}
	return err
}

// compare takes an offer, and wants the file unless it is there.
func (r *receiver[P]) compare(place P, p *pending) error {
	if err := r.readOffer(p); err != nil {
		return err
	}
	p.Unchanged = r.isThere(place, p)
	if p.Unchanged {
		return nil
	}
	if r.Options.DryRun {
		if info, err := place.Stat(); err == nil && info.IsDir() {
			_, err := place.Stage() // it refuses a folder, in the words that the copy would
			return err
		}
		return nil
	}
	p.isWanted = true
	want := &wire.Want{Index: r.count}
	if old, _ := r.openOld(place, &p.Item); old != nil {
		want.HasChunks = true
		_ = old.Close()
	}
	_ = r.write(want) // the next read says what went wrong
	return nil
}

// isThere reports whether place has the file that is offered, with the rights that are asked for. It gives it the source's time.
// It always reads the file, since one with other content can have the same size and time.
func (r *receiver[P]) isThere(place P, p *pending) bool {
	f, err := place.OpenToCompare()
	if err != nil {
		return false
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil || info.Size() != p.Size || !r.rights.AreMet(info) {
		return false
	}
	if p.Size > smallFile {
		_ = r.flush() // so that the sender has work meanwhile
	}
	if digest, err := digestOf(f, p.Size, &r.block); err != nil || sum(digest) != p.SHA256 {
		return false
	}
	if r.Options.DryRun || info.ModTime().UnixMicro() == p.Modified.UnixMicro() {
		return true
	}
	parent, name := place.Where()
	return parent.Chtimes(name, time.Time{}, p.Modified) == nil
}

// openOld returns the file that item will replace, and its size, if that is worth reusing and the sender may learn of it.
func (r *receiver[P]) openOld(place P, item *wire.Item) (*oldFile, int64) {
	if item.Size <= tinyFile {
		return nil, 0
	}
	info, err := place.Stat()
	if err != nil || info.Size() <= tinyFile {
		return nil, 0
	}
	revealed, err := r.Reveal(place)
	if err != nil {
		return nil, 0
	}
	defer revealed.Close()
	f, err := revealed.Open()
	if err != nil {
		return nil, 0
	}
	return &oldFile{File: f}, info.Size()
}

// fileReader takes the pieces of one file.
type fileReader struct {
	file     *partial.File
	item     *wire.Item
	old      *oldFile
	digest   hash.Hash
	at, kept int64
}

// errOffered says that the sender has made an offer in place of the content.
var errOffered = errors.New("the file was offered")

// file takes a file's content, and leaves it in p, ready to be put in place.
func (r *receiver[P]) file(place P, p *pending) error {
	f, err := place.Stage()
	if err != nil {
		return err
	}
	in := &fileReader{file: f, item: &p.Item, digest: sha256.New()}
	if p.Type == wire.ItemLargeFile {
		err = r.agree(place, p, in)
	}
	if in.old != nil {
		defer in.old.Close()
	}
	if err == nil {
		err = r.fill(in)
	}
	if err == nil {
		err = f.Finish(r.rights, fs.FileMode(p.Mode).Perm(), p.Modified)
	}
	if err == nil {
		p.file, p.SHA256 = f, sum(in.digest)
		return nil
	}
	// Only a break is worth resuming. A full disk is better off without the piece.
	isResumable := (isBroken(err) || errors.Is(err, errOffered)) && p.Type == wire.ItemLargeFile && max(in.at, f.Size()) > 0
	if !isResumable {
		f.Discard()
	}
	_ = f.Close()
	if errors.Is(err, errOffered) {
		return r.compare(place, p)
	}
	return err
}

// agree tells the sender what there is of a large file, and hears how much of the partial file is right.
func (r *receiver[P]) agree(place P, p *pending, in *fileReader) (err error) {
	// Only all of a partial file is hashed. With a length of its choice, a sender could read one a byte at a time.
	have := &wire.Have{TakesHoles: true}
	if in.file.Size() <= p.Size {
		have.Size = in.file.Size()
	}
	digest, err := digestOf(in.file, have.Size, &r.block)
	if err != nil {
		return err
	}
	have.SHA256 = sum(digest)
	if p.isWanted {
		var size int64
		if in.old, size = r.openOld(place, &p.Item); in.old != nil {
			in.old.cut(size, &r.block)
			have.Chunks = in.old.chunks
		}
	} else if len(p.Names) == 0 {
		_, err := place.Stat()
		have.TakesOffer = err == nil
	}
	_ = r.write(have) // the next read says what went wrong
	frame, err := r.read()
	if offer, ok := frame.(*wire.Item); ok && have.TakesOffer && len(offer.Names) == 0 {
		p.Item = *offer
		return errOffered
	}
	agreed, err := as[*wire.Have](frame, err)
	if err == nil && agreed.Size == have.Size {
		in.digest, in.at, in.kept = digest, have.Size, have.Size
	}
	return err
}

func (r *receiver[P]) fill(in *fileReader) error {
	if in.file.Size() > 0 {
		if err := in.endAt(in.kept); err != nil {
			return err
		}
	}
	for in.at < in.item.Size {
		if err := r.piece(in); err != nil {
			return err
		}
		r.progress(in.item, in.at, in.kept)
	}
	sent, err := Expect[*wire.Digest](r.Pipe)
	if err == nil && sent.SHA256 != sum(in.digest) {
		err = errors.New("the copy's digest differs from the source's, so it was thrown away")
	}
	return err
}

func (r *receiver[P]) piece(in *fileReader) error {
	frame, err := r.next() // within a file, the sender waits for nothing
	switch f := frame.(type) {
	case nil:
		return err
	case *wire.Block:
		data, err := f.Unpack(&r.zip)
		if err != nil || len(data) == 0 {
			return errOrder
		}
		r.crossed(data)
		return in.add(data)
	case *wire.Hole:
		if f.Size <= 0 || f.Size > min(maxHole, in.item.Size-in.at) {
			return errOrder
		}
		addZeros(in.digest, f.Size)
		return in.endAt(in.at + f.Size)
	case *wire.Reuse:
		return in.reuse(f, &r.block)
	}
	return errOrder
}

func (in *fileReader) add(data []byte) error {
	if int64(len(data)) > in.item.Size-in.at {
		return errOrder
	}
	in.digest.Write(data)
	in.at += int64(len(data))
	_, err := in.file.Write(data)
	return err
}

// endAt cuts the file short, or adds a hole to it.
func (in *fileReader) endAt(size int64) error {
	if err := in.file.Truncate(size); err != nil {
		return err
	}
	in.at = size
	_, err := in.file.Seek(size, io.SeekStart)
	return err
}

func (in *fileReader) reuse(run *wire.Reuse, room *[]byte) error {
	if in.old == nil || run.First < 0 || run.Count <= 0 || run.Count > len(in.old.spans)-run.First {
		return errOrder
	}
	// Chunks that touch are read together.
	joined := slices.Clone(in.old.spans[run.First : run.First+1])
	for _, chunk := range in.old.spans[run.First+1 : run.First+run.Count] {
		if last := &joined[len(joined)-1]; last.end == chunk.start {
			last.end = chunk.end
		} else {
			joined = append(joined, chunk)
		}
	}
	for _, part := range joined {
		err := eachBlock(in.old, part, room, in.add)
		if errors.Is(err, io.EOF) {
			return errors.New("the file that is being replaced changed during the copy; try again")
		} else if err != nil {
			return err
		}
	}
	return nil
}
