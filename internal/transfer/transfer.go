// Package transfer owns a copy of a file or folder over a pipe. The bot and the
// client run the same sender and receiver, each on its own kind of Place.
package transfer

import (
	"crypto/sha256"
	"errors"
	"hash"
	"io"
	"io/fs"
	"os"

	"github.com/edgectl/edgectl/internal/partial"
	"github.com/edgectl/edgectl/internal/wire"
)

const (
	blockSize = 256 << 10
	// A file of up to smallFile is sent without asking what the receiver has, which saves a round trip.
	smallFile = 1 << 20
	// MaxEntries is how many names one folder may hold.
	MaxEntries = 1_000_000
)

// Place is a file or folder, which may not exist yet. P is its own type.
type Place[P any] interface {
	io.Closer
	Stat() (fs.FileInfo, error)
	Open() (*os.File, error)
	ReadDir(each func(fs.FileInfo) bool) error
	// Child refuses anything but one plain name.
	Child(name string) (P, error)
	Mkdir(mode fs.FileMode) error
	Stage() (*partial.File, error)
}

// Pipe is one end of a copy.
type Pipe struct {
	w      io.Writer
	frames *wire.Reader
	buf    []byte

	// Mode, if set, is the permissions of each file. Otherwise a file that is
	// replaced keeps its own, and a new one gets those of its source.
	Mode *fs.FileMode
	// OnProgress, if set, is told how much of a file has been sent or received, of which kept was there already.
	OnProgress func(item *wire.Item, done, kept int64)
	// OnPlaced, if set, is told of each item that the receiver has dealt with. A sender calls it on another goroutine.
	OnPlaced func(*wire.Placed)
}

// NewPipe returns an end on stream.
func NewPipe(stream io.ReadWriter) *Pipe {
	frames := wire.NewReader(stream, wire.CopyKinds, wire.MaxFrame)
	frames.Reuse = true // only a block points into its frame, and it is written out at once
	return &Pipe{w: stream, frames: frames}
}

// BrokenError is a failure of the stream, as against one of a file or a refusal.
type BrokenError struct{ Err error }

func (e *BrokenError) Error() string { return "the connection broke: " + e.Err.Error() }
func (e *BrokenError) Unwrap() error { return e.Err }

var errOrder = errors.New("the other end sent something that makes no sense here")

func (p *Pipe) write(frames ...wire.Frame) error {
	p.buf = p.buf[:0]
	for _, f := range frames {
		p.buf = wire.Append(p.buf, f)
	}
	if _, err := p.w.Write(p.buf); err != nil {
		return &BrokenError{err}
	}
	return nil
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
func Expect[F wire.Frame](p *Pipe) (F, error) {
	frame, err := p.next()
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

func (p *Pipe) placed(f *wire.Placed) {
	if p.OnPlaced != nil {
		p.OnPlaced(f)
	}
}

// digestOf starts a digest with the next size bytes of r.
func digestOf(r io.Reader, size int64) (hash.Hash, error) {
	digest := sha256.New()
	_, err := io.CopyN(digest, r, size)
	return digest, err
}

func sum(digest hash.Hash) [sha256.Size]byte { return [sha256.Size]byte(digest.Sum(nil)) }
