// Package transfer owns how the bytes of files cross the network: resumed, verified, and only those that differ.
//
// A copy of a file or folder goes over a pipe. The bot and the client run the same sender and
// receiver, each on its own kind of Place.
//
// The sender walks its tree and sends an item for each name. The receiver answers each, in order,
// once it is on the disk, and the sender runs ahead of those answers by up to a window.
// Where the files may be there already, the receiver asks for offers: the sender then gives only each
// file's digest, and the receiver compares, and wants the rest. For a large file it first says
// what it has: a partial file and, if the sender may read it, the chunks of the old one.
// Version 0.1.0 is a receiver that asks for no offers, and a sender that makes none.
//
// The files of deployments, releases and plugins rest on the relay in between, by digest. See WriteUpload and Fetch.
// They share a copy's chunks, partial files and syncs. But the receiver chooses from the sender's
// chunks and not the other way round, since a relay may write a bot's files and yet not read them.
package transfer

import (
	"bufio"
	"crypto/sha256"
	"errors"
	"hash"
	"io"
	"io/fs"
	"os"
	"sync"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/partial"
	"github.com/edgectl/edgectl/internal/wire"
)

const (
	blockSize = 256 << 10
	// A file of up to smallFile is sent without asking what the receiver has, which saves a round trip.
	smallFile = 1 << 20
	// A file of up to tinyFile is not worth a round trip even if it has holes, or much of it is there.
	tinyFile = 64 << 10
	// maxHole bounds the work that one frame can ask for. A longer hole takes several.
	maxHole = 64 << 20
	// The window is how many items may be unanswered. See window.
	minWindow, maxWindow = 16, 1024
	// bufferSize is how much of the stream is read or written at once.
	bufferSize = 64 << 10
	// MaxEntries is how many names one folder may hold, and how many one copy may have waiting to be removed.
	MaxEntries = 1_000_000
)

// Source is a file or folder that can be sent. P is its own type.
type Source[P any] interface {
	io.Closer
	Stat() (fs.FileInfo, error)
	Open() (*os.File, error)
	ReadDir(each func(fs.FileInfo) bool) error
	// Enter returns the folder, held open.
	Enter() (P, error)
	// Child refuses anything but one plain name.
	Child(name string) (P, error)
}

// Place is a file or folder that can be received, and may not exist yet.
type Place[P any] interface {
	Source[P]
	// Where returns the folder that holds the place, and its name there.
	Where() (*os.Root, string)
	MakeFolder(mode fs.FileMode, owner *partial.Owner) (made bool, err error)
	Stage() (*partial.File, error)
	// OpenToCompare opens the file that is there, of which the sender learns only whether it is the same.
	OpenToCompare() (*os.File, error)
	// Remove removes one name from a folder, and follows no link.
	Remove(name string) error
}

// Pipe is one end of a copy.
type Pipe struct {
	in     *bufio.Reader
	frames *wire.Reader

	mu sync.Mutex // a receiver writes from two goroutines
	w  io.Writer
	// unsent holds whole frames.
	unsent  []byte
	failure error

	// Options come from the operator, and so never from a bot.
	Options wire.CopyOptions
	// Pack, if set, returns the frame that a sender sends for a piece of a file, in place of its Block.
	Pack func(data []byte, room *[]byte) wire.Frame
	// OnProgress, if set, is told how much of a file has been sent or received, of which kept was in a partial file.
	OnProgress func(item *wire.Item, done, kept int64)
	// OnBlock, if set, is told the size of each piece of a file that crosses the pipe, before compression.
	OnBlock func(size int)
	// OnPlaced, if set, is told of each item that the receiver has dealt with, on any goroutine.
	OnPlaced func(*wire.Placed)
}

// NewPipe returns an end on stream.
func NewPipe(stream io.ReadWriter) *Pipe { return newPipe(stream, stream, wire.CopyKinds) }

func newPipe(r io.Reader, w io.Writer, kinds wire.Kinds) *Pipe {
	in := bufio.NewReaderSize(r, bufferSize)
	frames := wire.NewReader(in, kinds, wire.MaxFrame)
	frames.Reuse = true // a block is written out at once, and the hashes of chunks are copied
	return &Pipe{w: w, in: in, frames: frames}
}

// BrokenError is a failure of the stream, as against one of a file or a refusal.
type BrokenError struct{ Err error }

func (e *BrokenError) Error() string { return "the connection broke: " + e.Err.Error() }
func (e *BrokenError) Unwrap() error { return e.Err }

func isBroken(err error) bool {
	_, broken := errors.AsType[*BrokenError](err)
	return broken
}

var errOrder = errors.New("the other end sent something that makes no sense here")

// errTooOld is the refusal of options by a bot that does not know them.
func errTooOld(options wire.CopyOptions) error {
	return fleet.Conflict("this bot's version does not know %s, so nothing was copied; upgrade it first", options.Flags())
}

// write keeps frames until there are enough to send. An end flushes before it waits for the other.
func (p *Pipe) write(frames ...wire.Frame) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, f := range frames {
		p.unsent = wire.Append(p.unsent, f)
	}
	if len(p.unsent) < bufferSize {
		return p.failure
	}
	return p.flushLocked()
}

func (p *Pipe) flush() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.flushLocked()
}

func (p *Pipe) flushLocked() error {
	if len(p.unsent) > 0 && p.failure == nil {
		if _, err := p.w.Write(p.unsent); err != nil {
			p.failure = &BrokenError{err}
		}
	}
	p.unsent = p.unsent[:0]
	return p.failure
}

// end sends what is unsent, and calls abort, which then has the stream to itself.
func (p *Pipe) end(abort func(error), err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	_ = p.flushLocked() // abort finds that out too
	p.failure = &BrokenError{err}
	abort(err)
}

func (p *Pipe) next() (wire.Frame, error) {
	frame, err := p.frames.Next()
	if err != nil {
		return nil, &BrokenError{err}
	}
	if problem, ok := frame.(*wire.Problem); ok {
		return nil, &problem.Problem
	}
	return frame, nil
}

// Expect returns the next frame, which must be an F.
func Expect[F wire.Frame](p *Pipe) (F, error) { return as[F](p.next()) }

func as[F wire.Frame](frame wire.Frame, err error) (F, error) {
	f, ok := frame.(F)
	if err == nil && !ok {
		err = errOrder
	}
	return f, err
}

func (p *Pipe) progress(item *wire.Item, done, kept int64) {
	if p.OnProgress != nil {
		p.OnProgress(item, done, kept)
	}
}

func (p *Pipe) crossed(data []byte) {
	if p.OnBlock != nil {
		p.OnBlock(len(data))
	}
}

func (p *Pipe) placed(f *wire.Placed) {
	if p.OnPlaced != nil {
		p.OnPlaced(f)
	}
}

// digestOf starts a digest with the first size bytes of r, or returns io.EOF if it has fewer. It reads them into room.
func digestOf(r io.ReaderAt, size int64, room *[]byte) (hash.Hash, error) {
	digest := sha256.New()
	return digest, eachBlock(r, span{0, size}, room, func(block []byte) error {
		digest.Write(block)
		return nil
	})
}

// span is a part of a file.
type span struct{ start, end int64 }

func (s span) size() int64 { return s.end - s.start }

// eachBlock reads a span into room, a block at a time. It returns io.EOF if r ends too soon.
func eachBlock(r io.ReaderAt, part span, room *[]byte, use func(block []byte) error) error {
	for at := part.start; at < part.end; at += blockSize {
		block := sized(room, int(min(blockSize, part.end-at)))
		if _, err := r.ReadAt(block, at); err != nil {
			return err
		}
		if err := use(block); err != nil {
			return err
		}
	}
	return nil
}

// sized returns size bytes of room, which it grows if need be.
func sized(room *[]byte, size int) []byte {
	if cap(*room) < size {
		*room = make([]byte, max(size, 2*cap(*room)))
	}
	return (*room)[:size]
}

var zeros [bufferSize]byte

func addZeros(digest hash.Hash, size int64) {
	for ; size > 0; size -= bufferSize {
		digest.Write(zeros[:min(size, bufferSize)])
	}
}

func sum(digest hash.Hash) [sha256.Size]byte { return [sha256.Size]byte(digest.Sum(nil)) }
