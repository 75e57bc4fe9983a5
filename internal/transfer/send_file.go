package transfer

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"hash"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/edgectl/edgectl/internal/wire"
)

// content is an open file, as long as it was when it was opened, so a log may grow meanwhile.
type content struct {
	item wire.Item
	file *os.File
	// whole is all of a small file, and is nil for a large one.
	whole []byte
}

// ReadAt implements io.ReaderAt.
func (c *content) ReadAt(into []byte, at int64) (int, error) {
	if c.whole != nil {
		return bytes.NewReader(c.whole).ReadAt(into, at)
	}
	return c.file.ReadAt(into, at)
}

// nextData returns the next span that is not a hole.
func (c *content) nextData(at int64) span {
	rest := span{at, c.item.Size}
	if c.item.Size <= tinyFile {
		return rest
	}
	data := nextData(c.file, rest)
	// What was read is what is sent, whatever has become of the file since.
	if c.whole != nil && slices.ContainsFunc(c.whole[at:data.start], func(b byte) bool { return b != 0 }) {
		return rest
	}
	return data
}

// check returns the reason why what was read of the file cannot be sent, if there is one. err is that of the reading.
func (c *content) check(err error) error {
	if err == nil && c.whole == nil {
		// A file that was written to without growing may have been read half old and half new.
		now, err := c.file.Stat()
		if err != nil || now.Size() <= c.item.Size && !now.ModTime().Equal(c.item.Modified) {
			return c.changed()
		}
	}
	if !isBroken(err) && errors.Is(err, io.EOF) {
		return c.changed()
	}
	return err
}

func (c *content) changed() error {
	return fmt.Errorf("%s changed while it was being copied; try again", strings.Join(append([]string{"the source"}, c.item.Names...), "/"))
}

func (s *sender[P]) open(o offer[P]) (*content, error) {
	place := o.from
	if len(o.names) > 0 {
		var err error
		if place, err = o.from.Child(o.names[len(o.names)-1]); err != nil {
			return nil, err
		}
		defer place.Close()
	}
	f, err := place.Open()
	if err != nil {
		return nil, err
	}
	c, err := s.read(f, o.names)
	if err != nil {
		_ = f.Close()
	}
	return c, err
}

func (s *sender[P]) read(f *os.File, names []string) (*content, error) {
	info, err := f.Stat()
	if err != nil {
		return nil, err
	}
	c := &content{file: f, item: wire.Item{Names: names, Size: info.Size(), Mode: int(info.Mode().Perm()), Modified: info.ModTime()}}
	if c.item.Size > smallFile {
		return c, nil
	}
	// The size of a file in /proc or /sys says nothing, so a small file is whatever it reads as.
	buffer := bytes.NewBuffer(sized(&s.whole, int(c.item.Size)+bytes.MinRead)[:0])
	if _, err := buffer.ReadFrom(io.LimitReader(f, 2*smallFile+1)); err != nil {
		return nil, err
	}
	if buffer.Len() > 2*smallFile {
		return nil, errors.New("it holds far more than its size says")
	}
	c.whole, c.item.Size = buffer.Bytes(), int64(buffer.Len())
	return c, nil
}

// offer sends the digest of the file that was counted last, and keeps it in mind until it is answered.
func (s *sender[P]) offer(o offer[P]) error {
	c, err := s.open(o)
	if err != nil {
		return s.unreadable(o.names, err)
	}
	defer c.file.Close()
	digest, err := s.digest(c)
	if err == nil && len(o.names) > 0 {
		o.from, err = o.from.Enter()
	}
	if err != nil {
		return s.unreadable(o.names, err)
	}
	s.offers[s.sent-1] = o
	c.item.Type = wire.ItemOffer
	return s.write(&c.item, &wire.Digest{SHA256: digest})
}

func (s *sender[P]) digest(c *content) ([sha256.Size]byte, error) {
	if c.whole != nil {
		return sha256.Sum256(c.whole), nil
	}
	_ = s.flush() // so that the receiver has work meanwhile. The next write says if it failed
	digest, err := digestOf(c, c.item.Size, &s.block)
	return sum(digest), c.check(err)
}

// send sends a file's content. mayBeThere says that it is worth asking what the receiver has of it.
func (s *sender[P]) send(o offer[P], mayBeThere bool) error {
	c, err := s.open(o)
	if err != nil {
		return s.unreadable(o.names, err)
	}
	defer c.file.Close()
	hasHoles := c.nextData(0).size() < c.item.Size
	if c.whole != nil && !mayBeThere && !hasHoles {
		return s.small(c)
	}
	c.item.Type = wire.ItemLargeFile
	if err := errors.Join(s.write(&c.item), s.flush()); err != nil {
		return err
	}
	has, ok := <-s.haves
	if !ok {
		return errHungUp
	}
	if has.TakesOffer && len(o.names) == 0 && len(s.offers) == 0 {
		return s.offer(o)
	}
	return s.large(c, has)
}

func (s *sender[P]) small(c *content) error {
	if err := s.write(&c.item); err != nil {
		return err
	}
	if err := s.data(c.whole); err != nil {
		return err
	}
	return s.write(&wire.Digest{SHA256: sha256.Sum256(c.whole)})
}

// data sends a piece of a file as it is.
func (s *sender[P]) data(piece []byte) error {
	for block := range slices.Chunk(piece, blockSize) {
		if err := s.write(s.pack(block)); err != nil {
			return err
		}
		s.crossed(block)
	}
	return nil
}

func (s *sender[P]) pack(block []byte) wire.Frame {
	if s.Pack != nil {
		return s.Pack(block, &s.zip)
	}
	return new(wire.BlockOf(block, &s.zip))
}

// large sends what the receiver does not have of a file.
func (s *sender[P]) large(c *content, has have) error {
	kept := min(max(has.Size, 0), c.item.Size)
	digest, err := digestOf(c, kept, &s.block)
	if err != nil || kept != has.Size || sum(digest) != has.SHA256 {
		kept, digest = 0, sha256.New()
	}
	err = s.write(&wire.Have{Size: kept})
	w := &fileWriter[P]{sender: s, content: c, index: has.index, digest: digest, at: kept, kept: kept}
	for err == nil && w.at < c.item.Size {
		data := span{w.at, c.item.Size}
		if has.TakesHoles {
			data = c.nextData(w.at)
		}
		err = w.upTo(data)
	}
	if err := c.check(err); err != nil {
		return err
	}
	return s.write(&wire.Digest{SHA256: sum(digest)})
}

// fileWriter sends the pieces of one large file.
type fileWriter[P Source[P]] struct {
	sender   *sender[P]
	content  *content
	index    *chunkIndex
	digest   hash.Hash
	at, kept int64
	// run is the receiver's chunks that have been found and not yet named, and runStart where in the file they begin.
	run      wire.Reuse
	runStart int64
}

// maxRun bounds a run of chunks, so that the receiver copies one while the sender looks for the next.
const maxRun = 4 << 20

// upTo sends the hole before data, and data.
func (w *fileWriter[P]) upTo(data span) error {
	for w.at < data.start {
		size := min(data.start-w.at, maxHole)
		if err := errors.Join(w.sender.write(&wire.Hole{Size: size}), w.sender.flush()); err != nil {
			return err
		}
		addZeros(w.digest, size)
		w.advance(size)
	}
	if w.index == nil {
		return eachBlock(w.content, data, &w.sender.block, w.literal)
	}
	if err := eachChunk(w.content, data, w.index.bits, &w.sender.block, w.chunk); err != nil {
		return err
	}
	return w.endRun()
}

func (w *fileWriter[P]) advance(size int64) {
	w.at += size
	w.sender.progress(&w.content.item, w.at, w.kept)
}

func (w *fileWriter[P]) literal(data []byte) error {
	w.digest.Write(data)
	if err := w.sender.data(data); err != nil {
		return err
	}
	w.advance(int64(len(data)))
	return nil
}

func (w *fileWriter[P]) chunk(data []byte) error {
	following := w.run.First + w.run.Count
	number, found := w.index.find(data, following)
	if !found || number != following || w.at-w.runStart >= maxRun {
		if err := w.endRun(); err != nil {
			return err
		}
	}
	if !found {
		return w.literal(data)
	}
	if w.run.Count == 0 {
		w.run.First, w.runStart = number, w.at
	}
	w.run.Count++
	w.digest.Write(data)
	w.advance(int64(len(data)))
	return nil
}

func (w *fileWriter[P]) endRun() error {
	if w.run.Count == 0 {
		return nil
	}
	err := w.sender.write(&w.run)
	w.run = wire.Reuse{First: w.run.First + w.run.Count}
	if err != nil || w.at-w.runStart < maxRun {
		return err
	}
	return w.sender.flush()
}
