// Package wire owns the frames that cross a link, a session or a pipe, and the
// coalescing writer that sends them. What relay and bot store in binary is
// written by the same Codec.
//
// A frame is its length, a kind byte and its fields in order. Fields are only
// ever added at the end: a reader skips those it does not know, and leaves at
// zero those that the writer did not know.
package wire

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"math"
	"time"

	"github.com/edgectl/edgectl/fleet"
)

// ErrMalformed is returned for bytes that no version could have written.
var ErrMalformed = errors.New("malformed frame")

// Value lists its fields once, and the Codec either writes or reads them.
type Value interface{ Fields(c *Codec) }

// Codec writes or reads the fields of a Value. While writing it never changes
// them, so one Value can be written to many links at once.
type Codec struct {
	buf     []byte
	reading bool
	// state is set for the state of entities, which differs from a frame in two ways.
	// No field may be missing at its end, and its lengths and truths are signed numbers.
	state bool
	err   error
}

// WriteState returns a Codec that adds the state of entities to buf.
func WriteState(buf []byte) *Codec { return &Codec{buf: buf, state: true} }

// ReadState returns a Codec that reads what one from WriteState wrote.
func ReadState(data []byte) *Codec { return &Codec{buf: data, reading: true, state: true} }

// Data returns what has been written, or what is left to read.
func (c *Codec) Data() []byte { return c.buf }

// Err returns ErrMalformed once reading has failed.
func (c *Codec) Err() error { return c.err }

// Marshal returns v's fields.
func Marshal(v Value) []byte {
	var c Codec
	v.Fields(&c)
	return c.buf
}

// Unmarshal reads v's fields. Byte slices in v then point into data.
func Unmarshal(data []byte, v Value) error {
	c := Codec{buf: data, reading: true}
	v.Fields(&c)
	return c.err
}

// Reading reports whether fields are being read rather than written.
func (c *Codec) Reading() bool { return c.reading }

// Fail ends the reading, since what was read cannot be right.
func (c *Codec) Fail() { c.buf, c.err = nil, ErrMalformed }

// Uint is an unsigned number.
func (c *Codec) Uint(v *uint64) {
	if !c.reading {
		c.buf = binary.AppendUvarint(c.buf, *v)
		return
	}
	if len(c.buf) == 0 && !c.state {
		return
	}
	value, size := binary.Uvarint(c.buf)
	if size <= 0 {
		c.Fail()
		return
	}
	*v, c.buf = value, c.buf[size:]
}

// Int is a number, written as a signed one.
func Int[T ~int | ~int32 | ~int64 | ~uint8 | ~uint32 | ~uint64](c *Codec, v *T) {
	zigzag := uint64(int64(*v)<<1 ^ int64(*v)>>63)
	c.Uint(&zigzag)
	if c.reading {
		n := int64(zigzag>>1) ^ -int64(zigzag&1)
		if int64(T(n)) != n {
			// Where an int has 32 bits, the low bits of a huge number could pass a check of its limit.
			n = max(min(n, math.MaxInt32), math.MinInt32)
		}
		*v = T(n)
	}
}

// natural is a length or a truth.
func (c *Codec) natural(v *uint64) {
	if c.state {
		Int(c, v)
	} else {
		c.Uint(v)
	}
}

// Float is a number with all of its 64 bits.
func (c *Codec) Float(v *float64) {
	var bits [8]byte
	binary.LittleEndian.PutUint64(bits[:], math.Float64bits(*v))
	c.Array(bits[:])
	if c.reading {
		*v = math.Float64frombits(binary.LittleEndian.Uint64(bits[:]))
	}
}

// OptionalInt is a number that may be absent.
func (c *Codec) OptionalInt(v **int) {
	present := *v != nil
	c.Bool(&present)
	if !present {
		return
	}
	if c.reading {
		*v = new(int)
	}
	Int(c, *v)
}

// Bool is true or false.
func (c *Codec) Bool(v *bool) {
	var n uint64
	if *v {
		n = 1
	}
	c.natural(&n)
	if c.reading {
		*v = n != 0
	}
}

// Time is an instant, to the microsecond.
func (c *Codec) Time(v *time.Time) {
	var micro int64
	if !v.IsZero() {
		micro = v.UnixMicro()
	}
	Int(c, &micro)
	if c.reading && micro != 0 {
		*v = time.UnixMicro(micro).UTC()
	}
}

// Count is the length of what follows, each item of which takes at least a byte.
// It writes n, and returns the length that it wrote or read.
func (c *Codec) Count(n int) int {
	size := uint64(n)
	c.natural(&size)
	if c.reading && size > uint64(len(c.buf)) {
		c.Fail()
		return 0
	}
	return int(size)
}

func (c *Codec) take() []byte {
	n := c.Count(0)
	if n == 0 {
		return nil
	}
	taken := c.buf[:n:n]
	c.buf = c.buf[n:]
	return taken
}

// Bytes is a run of bytes.
func (c *Codec) Bytes(v *[]byte) {
	if c.reading {
		*v = c.take()
		return
	}
	c.Count(len(*v))
	c.buf = append(c.buf, *v...)
}

// String is text, or any bytes.
func (c *Codec) String(v *string) {
	if c.reading {
		*v = string(c.take())
		return
	}
	c.Count(len(*v))
	c.buf = append(c.buf, *v...)
}

// Array is a run of bytes whose length is fixed.
func (c *Codec) Array(v []byte) {
	switch {
	case !c.reading:
		c.buf = append(c.buf, v...)
	case len(c.buf) >= len(v):
		c.buf = c.buf[copy(v, c.buf):]
	case len(c.buf) > 0 || c.state:
		c.Fail()
	}
}

// List is a list of at most limit items. An item cannot gain fields later.
func List[T any](c *Codec, v *[]T, limit int, item func(*Codec, *T)) {
	n := c.Count(len(*v))
	if c.reading && n > limit {
		c.Fail()
		return
	}
	if c.reading && n > 0 {
		*v = make([]T, n)
	}
	for i := range *v {
		item(c, &(*v)[i])
	}
}

// JSON is a value for which room to grow matters more than speed.
func JSON[T any](c *Codec, v *T) {
	var text []byte
	if !c.reading {
		text, _ = json.Marshal(v) // frames hold only plain data
	}
	c.Bytes(&text)
	if c.reading && text != nil && json.Unmarshal(text, v) != nil {
		c.Fail()
	}
}

// Args are a run's arguments.
func (c *Codec) Args(v *fleet.Args) {
	List(c, (*[]fleet.Arg)(v), fleet.MaxArgCount, func(c *Codec, arg *fleet.Arg) {
		c.String(&arg.Name)
		c.Bytes((*[]byte)(&arg.Value))
	})
}

// Labels are a bot's labels.
func (c *Codec) Labels(v *fleet.Labels) {
	present := len(*v) > 0
	c.Bool(&present)
	if present {
		JSON(c, v)
	}
}

// Result is what came of a run, without the bot's name.
func (c *Codec) Result(v *fleet.Result) {
	c.String((*string)(&v.Status))
	c.Bytes((*[]byte)(&v.Output))
	c.String(&v.Stdout)
	c.String(&v.Stderr)
	c.OptionalInt(&v.ExitCode)
	c.String(&v.Error)
	micro := int64(v.DurationMS*1000 + 0.5)
	Int(c, &micro)
	if c.reading {
		v.DurationMS = float64(micro) / 1000
	}
	Int(c, &v.StdoutCut)
	Int(c, &v.StderrCut)
}
