package transfer

import (
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strings"

	"github.com/edgectl/edgectl/internal/partial"
	"github.com/edgectl/edgectl/internal/wire"
)

type sender[P Source[P]] struct {
	*Pipe
	after []string
	// answers has each Placed and Want. It and haves are closed when the receiver has no more to say.
	answers chan wire.Frame
	haves   chan have

	// sent and answered count items, less those that answer a Want.
	sent, answered int
	window         int
	takesOffers    bool
	// offers are the files that may yet be wanted, by index.
	offers map[int]offer[P]

	whole, block, zip []byte
}

// offer is a file in a folder that it holds open or, with no names, the source itself.
type offer[P Source[P]] struct {
	from  P
	names []string
}

// have is a Have that no longer points into its frame.
type have struct {
	wire.Have
	index *chunkIndex
}

// Send sends the source, less the files up to after, and returns once the receiver
// has it all. If the failure is the source's, it calls abort, which must end the stream.
func Send[P Source[P]](p *Pipe, source P, after []string, abort func(error)) error {
	s := &sender[P]{
		Pipe: p, after: after, answers: make(chan wire.Frame, 2*maxWindow), haves: make(chan have, 1),
		window: window(), offers: map[int]offer[P]{},
	}
	heard := make(chan error, 1)
	go func() {
		heard <- s.listen()
		close(s.answers)
		close(s.haves)
	}()
	err := s.all(source)
	for index := range s.offers {
		s.forget(index)
	}
	if err == nil || isBroken(err) {
		return <-heard // which knows why, if the receiver said
	}
	p.end(abort, err)
	<-heard
	return err
}

// listen never waits for the sender, which may itself be waiting to write.
func (s *sender[P]) listen() error {
	for first := true; ; first = false {
		frame, err := s.next()
		switch f := frame.(type) {
		case nil:
			if first && s.Options != (wire.CopyOptions{}) && strings.Contains(err.Error(), errOrder.Error()) {
				return errTooOld(s.Options)
			}
			return err
		case *wire.Have:
			index, err := newChunkIndex(f.Chunks)
			if err != nil || len(s.haves) > 0 {
				return errOrder
			}
			f.Chunks = wire.Chunks{}
			s.haves <- have{*f, index}
			continue
		case *wire.Placed:
			s.placed(f)
			if f.Type == wire.ItemEnd {
				return nil
			} else if f.Type == wire.ItemRemoved {
				continue
			}
		}
		if len(s.answers) == cap(s.answers) {
			return errOrder
		}
		s.answers <- frame
	}
}

func (s *sender[P]) all(source P) error {
	if s.Options != (wire.CopyOptions{}) {
		if err := s.announce(&wire.Item{Type: wire.ItemOptions}); err != nil {
			return err
		}
	}
	info, err := source.Stat()
	if err != nil {
		return err
	}
	if info.IsDir() {
		err = s.folder(source, nil, info.Mode())
	} else {
		err = s.single(source)
	}
	if err == nil {
		err = s.await(func() bool { return len(s.offers) == 0 })
	}
	if err == nil {
		err = s.write(&wire.Item{Type: wire.ItemEnd})
	}
	if err != nil {
		return err
	}
	return s.flush()
}

// announce sends an item that has no content.
func (s *sender[P]) announce(item *wire.Item) error {
	s.sent++
	return s.write(item)
}

// await deals with the answers that have come, and waits for more until done.
func (s *sender[P]) await(done func() bool) error {
	for {
		var answer wire.Frame
		select {
		case answer = <-s.answers:
		default:
			if done() {
				return nil
			}
			if err := s.flush(); err != nil {
				return err
			}
			answer = <-s.answers
		}
		if err := s.take(answer); err != nil {
			return err
		}
	}
}

var errHungUp = &BrokenError{io.ErrUnexpectedEOF}

func (s *sender[P]) take(answer wire.Frame) error {
	switch f := answer.(type) {
	case nil:
		return errHungUp
	case *wire.Placed:
		s.takesOffers = s.takesOffers || f.TakesOffers
		if f.Window > 0 {
			s.window = min(s.window, f.Window)
		}
		s.forget(s.answered)
		s.answered++
		return nil
	case *wire.Want:
		if o, ok := s.offers[f.Index]; ok && !s.Options.DryRun {
			defer s.forget(f.Index)
			return s.send(o, f.HasChunks)
		}
	}
	return errOrder
}

func (s *sender[P]) forget(index int) {
	if o := s.offers[index]; len(o.names) > 0 {
		_ = o.from.Close()
	}
	delete(s.offers, index)
}

// unreadable tells of something in a folder and goes on. For the source itself it is the end.
func (s *sender[P]) unreadable(names []string, err error) error {
	if len(names) == 0 {
		return err
	}
	return s.write(&wire.Item{Type: wire.ItemFailed, Names: names, Reason: err.Error()})
}

// entry is a name in a folder.
type entry struct {
	name string
	mode fs.FileMode
}

// list returns what a folder holds, by name.
func list[P Source[P]](folder P) (entries []entry, err error) {
	err = folder.ReadDir(func(info fs.FileInfo) bool {
		if !partial.IsName(info.Name()) {
			entries = append(entries, entry{info.Name(), info.Mode()})
		}
		return len(entries) <= MaxEntries
	})
	if len(entries) > MaxEntries {
		return nil, fmt.Errorf("a folder may hold %d names", MaxEntries)
	}
	slices.SortFunc(entries, func(a, b entry) int { return strings.Compare(a.name, b.name) })
	return entries, err
}

func (s *sender[P]) folder(place P, names []string, mode fs.FileMode) error {
	s.sent++
	folder, err := place.Enter()
	if err != nil {
		return s.unreadable(names, err)
	}
	defer folder.Close()
	entries, err := list(folder)
	if len(names) == wire.MaxDepth && len(entries) > 0 {
		err = fmt.Errorf("a folder may lie %d deep", wire.MaxDepth)
	}
	if err != nil {
		return s.unreadable(names, err)
	}
	if err := s.write(&wire.Item{Type: wire.ItemFolder, Names: names, Mode: int(mode.Perm())}); err != nil {
		return err
	}
	if len(names) == 0 {
		// The answer says whether to make offers.
		if err := s.await(func() bool { return s.answered >= s.sent }); err != nil {
			return err
		}
	}
	for _, e := range entries {
		if err := s.await(func() bool { return s.sent-s.answered < s.window }); err != nil {
			return err
		}
		if err := s.child(folder, append(slices.Clip(names), e.name), e.mode); err != nil {
			return err
		}
	}
	return nil
}

func (s *sender[P]) child(folder P, names []string, mode fs.FileMode) error {
	leadsOn := len(names) < len(s.after) && slices.Equal(names, s.after[:len(names)])
	isDone := slices.Compare(names, s.after) <= 0 && !leadsOn
	switch {
	case isDone && !s.Options.Delete:
		return nil
	case mode.IsDir():
		place, err := folder.Child(names[len(names)-1])
		if err != nil {
			s.sent++
			return s.unreadable(names, err)
		}
		defer place.Close()
		return s.folder(place, names, mode)
	case isDone:
		return s.announce(&wire.Item{Type: wire.ItemDone, Names: names})
	case mode&fs.ModeSymlink != 0:
		return s.announce(&wire.Item{Type: wire.ItemSkipped, Names: names, Reason: "it is a link"})
	case !mode.IsRegular():
		return s.announce(&wire.Item{Type: wire.ItemSkipped, Names: names, Reason: "it is not a regular file"})
	}
	s.sent++
	if s.takesOffers || s.Options.DryRun {
		return s.offer(offer[P]{folder, names})
	}
	return s.send(offer[P]{folder, names}, false)
}

// single sends a source that is one file.
func (s *sender[P]) single(source P) error {
	s.sent++
	if s.Options.DryRun {
		return s.offer(offer[P]{from: source})
	}
	return s.send(offer[P]{from: source}, true)
}
