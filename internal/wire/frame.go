package wire

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"io"
	"iter"
	"slices"
)

// Version is the protocol version that a hello carries. It changes only if
// skipping unknown frames and fields is not enough.
const Version = 1

// Limits on the size of a frame.
const (
	// MaxFrame holds the largest action or result.
	MaxFrame = 4 << 20
	// MaxRelayFrame holds the names of the largest fleet.
	MaxRelayFrame = 32 << 20
)

// Kind says which frame follows. A number is never reused.
type Kind byte

// Frame is a Value with a kind.
type Frame interface {
	Value
	Kind() Kind
}

// Kinds makes the empty frame of each kind that a reader expects.
type Kinds map[Kind]func() Frame

// Of returns an empty frame of type F.
func Of[F any, P interface {
	*F
	Frame
}]() Frame {
	return P(new(F))
}

// Expect returns the kinds that these functions make.
func Expect(frames ...func() Frame) Kinds {
	kinds := Kinds{}
	for _, empty := range frames {
		kinds[empty().Kind()] = empty
	}
	return kinds
}

const lengthSize = 4

// Append adds f to buf.
func Append(buf []byte, f Frame) []byte {
	c := Codec{buf: buf}
	c.frame(f)
	return c.buf
}

func (c *Codec) frame(f Frame) {
	start := len(c.buf)
	c.buf = append(c.buf, 0, 0, 0, 0, byte(f.Kind()))
	f.Fields(c)
	binary.BigEndian.PutUint32(c.buf[start:], uint32(len(c.buf)-start-lengthSize))
}

// decode returns nil for a frame of an unknown kind.
func (kinds Kinds) decode(c *Codec, body []byte) (Frame, error) {
	if len(body) == 0 {
		return nil, ErrMalformed
	}
	empty := kinds[Kind(body[0])]
	if empty == nil {
		return nil, nil
	}
	f := empty()
	*c = Codec{buf: body[1:], reading: true}
	f.Fields(c)
	return f, c.err
}

// Split yields the frames that Append put in data. They point into it.
func (kinds Kinds) Split(data []byte) iter.Seq2[Frame, error] {
	return func(yield func(Frame, error) bool) {
		var c Codec
		for len(data) > 0 {
			if len(data) < lengthSize || uint64(binary.BigEndian.Uint32(data)) > uint64(len(data)-lengthSize) {
				yield(nil, ErrMalformed)
				return
			}
			end := lengthSize + int(binary.BigEndian.Uint32(data))
			f, err := kinds.decode(&c, data[lengthSize:end])
			if (f != nil || err != nil) && !yield(f, err) {
				return
			}
			data = data[end:]
		}
	}
}

// Reader reads frames from a stream.
type Reader struct {
	in    *bufio.Reader
	kinds Kinds
	limit int
	codec Codec
	// Reuse makes the byte slices of a frame valid only until the next is read.
	Reuse bool
	body  []byte
	// Allocate, if set, gives the memory of each frame, for a caller that reuses it when done with the frame.
	Allocate func(size int) []byte
	// Cork, if set, is held while frames that have arrived are being handed over.
	Cork *Cork
	hold hold
}

// NewReader returns a reader of frames of at most limit bytes.
func NewReader(in io.Reader, kinds Kinds, limit int) *Reader {
	// A relay holds one buffer for each bot, so it is small.
	return &Reader{in: bufio.NewReaderSize(in, 4<<10), kinds: kinds, limit: limit}
}

// Next returns the next frame of an expected kind, which the caller may keep unless Reuse is set.
// It returns io.EOF only between frames.
func (r *Reader) Next() (Frame, error) {
	r.hold.release(r.Cork, r.in.Buffered() > 0)
	for {
		head, err := r.in.Peek(lengthSize)
		if err != nil {
			return nil, cutShort(err, len(head) > 0)
		}
		size := binary.BigEndian.Uint32(head)
		if uint64(size) > uint64(r.limit) {
			return nil, fmt.Errorf("%w: it has %d bytes, and the limit is %d", ErrMalformed, size, r.limit)
		}
		_, _ = r.in.Discard(lengthSize) // they were just seen
		body := r.room(int(size))
		if _, err := io.ReadFull(r.in, body); err != nil {
			return nil, cutShort(err, true)
		}
		if f, err := r.kinds.decode(&r.codec, body); f != nil || err != nil {
			r.hold.take(r.Cork, r.in.Buffered() > 0)
			return f, err
		}
	}
}

func (r *Reader) room(size int) []byte {
	if r.Allocate != nil {
		return r.Allocate(size)
	}
	body := slices.Grow(r.body[:0], size)[:size]
	if r.Reuse {
		r.body = body
	}
	return body
}

func cutShort(err error, inFrame bool) error {
	if err == io.EOF && inFrame { //nolint:errorlint // readers return io.EOF itself
		return io.ErrUnexpectedEOF
	}
	return err
}

// Write sends one frame at once, on a stream that needs no Writer.
func Write(w io.Writer, f Frame) error {
	_, err := w.Write(Append(nil, f))
	return err
}
