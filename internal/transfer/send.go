package transfer

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/partial"
	"github.com/edgectl/edgectl/internal/wire"
)

type sender[P Place[P]] struct {
	*Pipe
	after      []string
	haves      chan *wire.Have // closed when the receiver has no more to say
	block, zip []byte
}

// Send sends the source, less the files up to after, and returns once the receiver
// has it all. If the failure is the source's, it calls abort, which must end the stream.
func Send[P Place[P]](p *Pipe, source P, after []string, abort func(error)) error {
	s := &sender[P]{Pipe: p, after: after, haves: make(chan *wire.Have, 1)}
	heard := make(chan error, 1)
	go func() {
		heard <- s.listen()
		close(s.haves)
	}()
	var err error
	if p.Mode != nil {
		err = p.write(&wire.Item{Type: wire.ItemMode, Mode: int(p.Mode.Perm())})
	}
	if err == nil {
		err = s.send(source, nil)
	}
	if err == nil {
		err = p.write(&wire.Item{Type: wire.ItemEnd})
	}
	if _, broken := errors.AsType[*BrokenError](err); err == nil || broken {
		return <-heard // which knows why, if the receiver said
	}
	abort(err)
	<-heard
	return err
}

func (s *sender[P]) listen() error {
	for {
		frame, err := s.next()
		switch f := frame.(type) {
		case nil:
			if s.Mode != nil && strings.Contains(err.Error(), errOrder.Error()) {
				return fleet.Conflict("this bot's version cannot set a mode, so nothing was copied; upgrade it first")
			}
			return err
		case *wire.Have:
			select {
			case s.haves <- f:
			default:
			}
		case *wire.Placed:
			s.placed(f)
			if f.Type == wire.ItemEnd {
				return nil
			}
		}
	}
}

// unreadable tells of something in a folder and goes on. For the source itself it is the end.
func (s *sender[P]) unreadable(names []string, err error) error {
	if len(names) == 0 {
		return err
	}
	return s.write(&wire.Item{Type: wire.ItemFailed, Names: names, Reason: err.Error()})
}

func (s *sender[P]) send(place P, names []string) error {
	info, err := place.Stat()
	if err != nil {
		return s.unreadable(names, err)
	}
	if info.IsDir() {
		return s.folder(place, &wire.Item{Type: wire.ItemFolder, Names: names, Mode: int(info.Mode().Perm())})
	}
	f, err := place.Open()
	if err != nil {
		return s.unreadable(names, err)
	}
	defer f.Close()
	return s.file(f, names)
}

func (s *sender[P]) folder(place P, item *wire.Item) error {
	type child struct {
		name string
		kind fs.FileMode
	}
	var children []child
	err := place.ReadDir(func(info fs.FileInfo) bool {
		children = append(children, child{info.Name(), info.Mode().Type()})
		return len(children) <= MaxEntries
	})
	if len(children) > MaxEntries || len(item.Names) == wire.MaxDepth && len(children) > 0 {
		err = fmt.Errorf("a folder may hold %d names, and lie %d deep", MaxEntries, wire.MaxDepth)
	}
	if err != nil {
		return s.unreadable(item.Names, err)
	}
	if err := s.write(item); err != nil {
		return err
	}
	slices.SortFunc(children, func(a, b child) int { return strings.Compare(a.name, b.name) })
	for _, c := range children {
		names := append(slices.Clip(item.Names), c.name)
		leadsOn := len(names) < len(s.after) && slices.Equal(names, s.after[:len(names)])
		switch {
		case slices.Compare(names, s.after) <= 0 && !leadsOn, partial.IsName(c.name):
		case c.kind&fs.ModeSymlink != 0:
			err = s.write(&wire.Item{Type: wire.ItemSkipped, Names: names, Reason: "it is a link"})
		case c.kind&^fs.ModeDir != 0:
			err = s.write(&wire.Item{Type: wire.ItemSkipped, Names: names, Reason: "it is not a regular file"})
		default:
			err = s.child(place, names)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *sender[P]) child(folder P, names []string) error {
	place, err := folder.Child(names[len(names)-1])
	if err != nil {
		return s.unreadable(names, err)
	}
	defer place.Close()
	return s.send(place, names)
}

func (s *sender[P]) file(f *os.File, names []string) error {
	info, err := f.Stat()
	if err != nil {
		return s.unreadable(names, err)
	}
	item := &wire.Item{Names: names, Size: info.Size(), Mode: int(info.Mode().Perm()), Modified: info.ModTime()}
	if item.Size > smallFile {
		item.Type = wire.ItemLargeFile
		return s.large(f, item)
	}
	// The size of a file in /proc or /sys says nothing, so a small file is whatever it reads as.
	content := bytes.NewBuffer(s.block[:0])
	if _, err := content.ReadFrom(io.LimitReader(f, 2*smallFile+1)); err != nil {
		return s.unreadable(names, err)
	}
	s.block = content.Bytes()
	if len(s.block) > 2*smallFile {
		return s.unreadable(names, errors.New("it holds far more than its size says"))
	}
	item.Size = int64(len(s.block))
	if item.Size == 0 {
		return s.write(item, &wire.Digest{SHA256: sha256.Sum256(nil)})
	}
	return s.write(item, new(wire.BlockOf(s.block, &s.zip)), &wire.Digest{SHA256: sha256.Sum256(s.block)})
}

// large sends the file as long as it was when it was opened, so a log may grow meanwhile.
func (s *sender[P]) large(f *os.File, item *wire.Item) error {
	if err := s.write(item); err != nil {
		return err
	}
	have, ok := <-s.haves
	if !ok {
		return &BrokenError{io.ErrUnexpectedEOF}
	}
	kept := min(max(have.Size, 0), item.Size)
	digest, err := digestOf(f, kept)
	if err != nil || kept != have.Size || sum(digest) != have.SHA256 {
		kept, digest = 0, sha256.New()
	}
	if err := s.write(&wire.Have{Size: kept}); err != nil {
		return err
	}
	changed := fmt.Errorf("%s changed while it was being copied; try again", strings.Join(append([]string{"the source"}, item.Names...), "/"))
	s.block = slices.Grow(s.block[:0], blockSize)
	for at := kept; at < item.Size; {
		block := s.block[:min(blockSize, item.Size-at)]
		if _, err := f.ReadAt(block, at); errors.Is(err, io.EOF) {
			return changed
		} else if err != nil {
			return err
		}
		digest.Write(block)
		if err := s.write(new(wire.BlockOf(block, &s.zip))); err != nil {
			return err
		}
		at += int64(len(block))
		s.progress(item, at, kept)
	}
	// A file that was written to without growing may have been sent half old and half new.
	if now, err := f.Stat(); err != nil || now.Size() <= item.Size && !now.ModTime().Equal(item.Modified) {
		return changed
	}
	return s.write(&wire.Digest{SHA256: sum(digest)})
}
